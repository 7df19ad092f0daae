"""The element types that TOSA operators combine, and the check that a result has the shape that its operands give."""

from __future__ import annotations

from typing import Any

from qfuse import ir
from qfuse.dialects.shaped import compatible
from qfuse.dialects.tosa import elements, shapes
from qfuse.dialects.tosa import ops_gen as tosa


def verify_shape(op: ir.Operation) -> None:
    shape, type = shapes.output_shape(op), op.results[0].type
    if shape is not None and isinstance(type, ir.TensorType) and not compatible(shape, type.shape):
        raise op.error(f"gives a result of shape {shapes.spell(shape)}, but its type is '{type}'")


def _check_same(op: ir.Operation, *values: ir.Value) -> None:
    types = list(
        dict.fromkeys(elements.storage(value) for value in values if not isinstance(value.type, ir.OpaqueType))
    )
    if len(types) > 1:
        raise op.error(f"requires the same element type, but got '{types[0]}' and '{types[1]}'")


def _kind(op: ir.Operation, value: ir.Value) -> tuple[bool, int]:
    """Whether the elements are floats, and their width."""
    element = elements.storage(value)
    if not isinstance(element, ir.IntegerType | ir.FloatType):
        raise op.error(f"expects a tensor of numbers, but got '{value.type}'")
    return isinstance(element, ir.FloatType), element.width


def _check_holds(op: ir.Operation, wide: ir.Value, *narrow: ir.Value) -> None:
    floats, width = _kind(op, wide)
    for value in narrow:
        if _kind(op, value)[0] != floats or _kind(op, value)[1] > width:
            raise op.error(f"cannot give '{elements.storage(wide)}' results from '{elements.storage(value)}' operands")


def check_single(op: ir.Operation, name: str) -> ir.Value:
    (value,) = op.group(name)
    if not isinstance(value.type, ir.TensorType) or value.shape != (1,):
        raise op.error(f"expects '{name}' to have shape [1], but got '{value.type}'")
    return value


def check_zero_point_type(op: ir.Operation, name: str) -> ir.Value:
    """Gives the zero point of the operand or result of this name."""
    (value,), zero_point = op.group(name), check_single(op, f"{name}_zp")
    if _kind(op, value) != _kind(op, zero_point):
        raise op.error(
            f"expected {name} and {name}_zp to both be integer or float of the same bitwidth,"
            f" but got '{elements.storage(value)}' vs. '{elements.storage(zero_point)}'"
        )
    return zero_point


def _check_zero_points(op: ir.Operation) -> None:
    for name in (name.removesuffix("_zp") for name in op.DEFINITION.operands if name.endswith("_zp")):
        value = check_zero_point_type(op, name)
        if value.constant is not None and value.constant.any() and _kind(op, value) != (False, 8):
            raise op.error(f"{name} zero point must be zero for types other than 8-bit integers")


def verify_uniform(op: ir.Operation) -> None:
    _check_same(op, *op.operands, *op.results)
    verify_shape(op)


def verify_elementwise(op: ir.Operation) -> None:
    # Most such ops have one type throughout, which leaves nothing to check.
    type = op.results[0].type
    if op.operands[0].type is not type or op.operands[-1].type is not type:
        verify_uniform(op)


def verify_comparison(op: ir.Operation) -> None:
    _check_same(op, *op.operands)
    verify_shape(op)


def verify_select(op: tosa.SelectOp) -> None:
    _check_same(op, op.input2, op.input3, op.output)
    verify_shape(op)


def verify_indexed(op: ir.Operation) -> None:
    _check_same(op, *op.operands[::2], *op.results)
    verify_shape(op)


def verify_with_zero_points(op: Any) -> None:
    _check_same(op, op.operands[0], op.output)
    _check_zero_points(op)
    verify_shape(op)


def verify_average(op: tosa.AvgPool2dOp) -> None:
    if not elements.is_float(op.input) and _kind(op, op.input)[1] > 16:
        raise op.error("takes integers of at most 16 bits")
    verify_with_zero_points(op)


def verify_products(op: Any) -> None:
    _check_holds(op, op.output, *op.operands)
    accumulator = getattr(op, "acc_type", elements.storage(op.output))
    if not isinstance(accumulator, ir.FloatType if elements.is_float(op.output) else ir.IntegerType):
        raise op.error(f"cannot give '{elements.storage(op.output)}' results from an '{accumulator}' accumulator")
    _check_zero_points(op)
    verify_shape(op)


def verify_mul(op: tosa.MulOp) -> None:
    _check_same(op, op.input1, op.input2)
    _check_holds(op, op.output, op.input1)
    shift = check_single(op, "shift").constant
    if shift is not None and not 0 <= shift.item() <= (63 if _kind(op, op.input1) == (False, 32) else 0):
        raise op.error(f"requires a shift of 0, or of up to 63 for i32 operands, but got {shift.item()}")
    verify_shape(op)


def verify_clamp(op: tosa.ClampOp) -> None:
    bounds = []
    for bound in (op.min_val, op.max_val):
        number = isinstance(bound, ir.IntegerAttr | ir.FloatAttr)
        type = getattr(bound, "type", None)
        if not number or (isinstance(type, ir.FloatType), getattr(type, "width", 0)) != _kind(op, op.input):
            raise op.error("min/max attributes types are incompatible with input/output element types")
        bounds.append(elements.attribute_value(bound, elements.storage(op.input)))
    if not bounds[0] <= bounds[1]:
        raise op.error(f"expected min_val <= max_val, got min_val={op.min_val}, max_val={op.max_val}")
    verify_uniform(op)


def verify_table(op: tosa.TableOp) -> None:
    types = tuple(map(elements.storage, (op.input1, op.table, op.output)))
    entries = {(ir.I8, ir.I8, ir.I8): 256, (ir.I16, ir.I16, ir.I32): 513}.get(types)  # type: ignore[arg-type]
    if entries is None:
        raise op.error("looks up i8 in a table of i8 to give i8, or i16 in a table of i16 to give i32")
    if isinstance(op.table.type, ir.TensorType) and not compatible(op.table.shape, [entries]):
        raise op.error(f"requires a table of {entries} entries, but got '{op.table.type}'")
    verify_shape(op)


def verify_resize(op: tosa.ResizeOp) -> None:
    _check_holds(op, op.output, op.input)
    if (
        op.mode == "BILINEAR"
        and elements.storage(op.output) not in (ir.I32, ir.I48, ir.I64)
        and not elements.is_float(op.input)
    ):
        raise op.error("gives bilinear integer results in i32, i48 or i64")
    verify_shape(op)


def verify_apply_scale(op: tosa.ApplyScaleOp) -> None:
    if any(_kind(op, value)[1] > 64 for value in (*op.operands, op.output)):
        raise op.error("takes integers of at most 64 bits")
    if len({ir.with_element(value.type, ir.I1) for value in (*op.operands, op.output)}) > 1:
        raise op.error("requires the same shape for all operands and results")


def verify_constant(op: tosa.ConstOp) -> None:
    declared = op.values.type
    element = ir.storage_type(declared.element)
    if element != elements.storage(op.output):
        raise op.error("expected same attr/result element types")
    if not isinstance(op.output.type, ir.TensorType) or declared.shape != op.output.shape:
        raise op.error("failed to verify that all of {values, output} have same shape")


def _check_rank(op: ir.Operation, rank: int) -> None:
    if rank < 0 or shapes.shape_rank(op.results[0]) != rank:
        raise op.error(f"gives a shape of rank {rank}, but its type is '{op.results[0].type}'")


def verify_constant_shape(op: tosa.ConstShapeOp) -> None:
    if op.values.type.element != ir.INDEX or op.values.type.rank != 1:
        raise op.error(f"expects 'values' to be a list of index, but got '{op.values.type}'")
    # The empty shape is also written with one element.
    if (op.values.type.size, shapes.shape_rank(op.output)) != (1, 0):
        _check_rank(op, op.values.type.size)


def verify_dim(op: tosa.DimOp) -> None:
    if isinstance(op.input1.type, ir.TensorType):
        shapes.check_axis(op, len(op.input1.shape))
    _check_rank(op, 1)


def verify_shape_arithmetic(op: ir.Operation) -> None:
    ranks = list(map(shapes.shape_rank, op.operands))
    for rank in [sum(ranks)] if isinstance(op, tosa.ConcatShapeOp) else ranks:
        _check_rank(op, rank)
