"""A function with dynamic sizes and its arguments' shapes in; the same function with static sizes out.
Those may be free sizes.

Ops are visited once, in order. Sizes become constants, arithmetic on them folds, and each result learns its shape
from a rule, or else from running the op on zeros. A size that depends on the contents of an argument stays dynamic.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator, can_evaluate
from qfuse.dialects import mixed, shaped
from qfuse.dialects.hlo import shapes as hlo_shapes
from qfuse.dialects.hlo.custom_calls import assert_shapes, is_shape_assertion
from qfuse.dialects.hlo.expansions import refine, sizing_operands
from qfuse.dialects.hlo.support import is_hlo
from qfuse.dialects.linalg.structure import shape_of
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.checks import padded_shape
from qfuse.dialects.tosa import builders, shapes
from qfuse.ir import limits
from qfuse.ir.core import SEGMENT_SIZES
from qfuse.transforms.common.constants import materialize
from qfuse.transforms.common.signatures import update_signature
from qfuse.transforms.shapes.arithmetic import fold_sizes
from qfuse.transforms.shapes.ranks import fold_descriptors

Shape = tuple[int, ...]
_READS_SIZES = ("dim", "rank", "get_dimension_size", "shape_of")
_CONTROL_FLOW = ("for", "forall", "while", "if", "case", "WhileRegion", "IfRegion")


def is_open(type: ir.Type) -> bool:
    """Whether a size, or the rank, is unknown."""
    return isinstance(type, ir.UnrankedType) or (isinstance(type, ir.ShapedType) and not type.is_static)


def needs_specializing(module: ir.Operation) -> bool:
    for op in module.walk():
        values = () if op.has(ir.Trait.CONSTANT) else op.defined_values
        if any(is_open(value.type) or _is_tosa_shape(value.type) for value in values):
            return True
    return False


def specialize_from_text(function: ir.Operation, shapes: Sequence[str]) -> None:
    for text in shapes:
        if not re.fullmatch(r"([0-9]{1,18}(x[0-9]{1,18})*)?", text):
            raise ir.Error(f"expected a shape such as 2x49x10, but got '{text}'", function.location)
    specialize(function, [tuple(map(int, filter(None, text.split("x")))) for text in shapes] or None)


def specialize(function: Any, input_shapes: Sequence[Shape] | None) -> None:
    block = function.body.block
    if input_shapes is not None and len(input_shapes) != len(block.arguments):
        raise ir.Error(f"expected {len(block.arguments)} input shapes, but got {len(input_shapes)}", function.location)
    for index, argument in enumerate(block.arguments):
        _fix_argument(function, argument, None if input_shapes is None else tuple(input_shapes[index]))
    if len(function.body.blocks) > 1:
        raise function.error("has several blocks, so its sizes cannot be specialized")
    _specialize_block(block)
    while fold_descriptors(function):
        _specialize_block(block)
    ir.erase_dead_ops(function)
    update_signature(function)


def _fix_argument(function: ir.Operation, argument: ir.Value, shape: Shape | None) -> None:
    type, name = argument.type, f"input {argument.index}"
    declared: Shape = getattr(type, "shape", ())
    if isinstance(type, ir.UnrankedType):
        declared = (ir.DYNAMIC,) * (1 if shape is None else len(shape))
    shape = tuple(1 if size == ir.DYNAMIC else size for size in declared) if shape is None else shape
    if not shapes.compatible(declared, shape) or not all(ir.at_most(0, size) for size in shape):
        raise ir.Error(f"{name} has type '{type}', and cannot take the shape {list(shape)}", function.location)
    _set_shape(function, argument, shape)


def _set_shape(op: ir.Operation, value: ir.Value, shape: Sequence[int]) -> None:
    type = value.type
    if not is_open(type):
        return
    if isinstance(type, ir.UnrankedType):
        type = (ir.TensorType if type.container == "tensor" else ir.MemRefType)(tuple(shape), type.element)
    assert isinstance(type, ir.ShapedType)
    if not shapes.compatible(type.shape, shape):
        raise op.error(f"gives a result of shape {shapes.spell(shape)}, but its type is '{type}'")
    value.type = replace(
        type,
        shape=tuple(ir.integer(new) if old == ir.DYNAMIC else old for old, new in zip(type.shape, shape, strict=True)),
    )
    check_limits(op, value.type)


def check_limits(op: ir.Operation, type: ir.Type) -> None:
    if isinstance(type, ir.ShapedType):
        if type.rank > limits.RANK:
            raise op.error(f"has a value of type '{type}', over the limit of rank {limits.RANK}")
        if type.is_fixed and max((type.size, *type.shape)) > limits.ELEMENTS:
            raise op.error(f"has a value of type '{type}', over the limit of 2^31 elements")


def _is_tosa_shape(type: ir.Type) -> bool:
    return isinstance(type, ir.OpaqueType) and type.text.startswith("!tosa.shape")


def _may_be_size(value: ir.Value) -> bool:
    """Whether it is a number, or a short list of them or of pairs, as for padding."""
    type, shape = value.type, shape_of(value)
    short = not is_open(type) and ir.is_fixed(*shape) and shape[1:] in ((), (2,)) and sum(shape[:1]) <= limits.RANK
    return _is_tosa_shape(type) or (short and isinstance(ir.element_type(type), ir.IntegerType | ir.IndexType))


def _specialize_block(block: ir.Block) -> None:
    for op in block:
        if op.regions and op.name.rpartition(".")[2] in _CONTROL_FLOW:
            _specialize_control_flow(op)
            continue
        for region in op.regions:
            if len(region.blocks) == 1:
                _specialize_block(region.block)
        if is_shape_assertion(op) and all(value.known is not None for value in op.operands):
            assert_shapes(op, *map(_stand_in, op.operands))
            op.erase()
        elif not _fold(op):
            op = _absorb_constant_sizes(op)
            if is_hlo(op) and (sizing := sizing_operands(op)) and not any(is_open(each.type) for each in op.operands):
                op = refine(op) if all(value.known is not None for value in sizing) else op
            if any(is_open(result.type) for result in op.results):
                for result, shape in zip(op.results, _result_shapes(op), strict=False):
                    _set_shape(op, result, shape)
                if _fold(op):
                    continue
            if op.name.startswith("tosa."):
                ir.verify(op)


def _specialize_control_flow(op: ir.Operation) -> None:
    """Carried values keep their shapes, and come last among operands, block arguments and results."""

    def bind(values: Sequence[ir.Value], sources: Sequence[ir.Value]) -> None:
        for value, source in zip(reversed(values), reversed(sources), strict=False):
            if isinstance(source.type, ir.ShapedType):
                _set_shape(op, value, source.shape)

    if op.name.endswith("hlo.while"):
        _pass_on_sizes(op)
    carried = yielded = op.operands
    for block in (region.block for region in op.regions if region.blocks):
        bind(block.arguments, carried)
        _specialize_block(block)
        yielded = block.terminator.operands
        if block.terminator.name == "scf.condition":
            carried = yielded
    bind(op.results, carried if op.name in ("scf.while", "scf.forall") else yielded)


def _pass_on_sizes(loop: ir.Operation) -> None:
    """JAX hands the sizes to a loop as values that it carries and never changes."""
    condition, body = (region.block for region in loop.regions)
    for position, init in enumerate(loop.operands):
        if (
            init.known is not None
            and _may_be_size(init)
            and body.terminator.operands[position] is body.arguments[position]
        ):
            for value in (condition.arguments[position], body.arguments[position], loop.results[position]):
                value.replace_uses(init)


def _stand_in(value: ir.Value) -> ir.Array:
    if value.known is not None:
        return value.known[: shapes.shape_rank(value)] if _is_tosa_shape(value.type) else value.known
    return np.broadcast_to(np.zeros((), value.type.dtype), tuple(map(int, shape_of(value))))


def _run(op: ir.Operation) -> list[ir.Array]:
    try:
        return Evaluator().apply(op, [_stand_in(value) for value in op.operands])
    except (ValueError, IndexError) as error:
        raise op.error(f"does not fit the shapes of its operands: {error}") from None


def _fold(op: ir.Operation) -> bool:
    """Replaces an op that computes sizes by constants, and a cast that only hides them by its operand."""
    if op.name in ("tensor.cast", "memref.cast") and not is_open(op.operands[0].type) and is_open(op.results[0].type):
        _set_shape(op, op.results[0], op.operands[0].shape)
    if op.name in ("tensor.cast", "memref.cast") and op.operands[0].type == op.results[0].type:
        op.replace_with(op.operands)
        return True
    if op.regions or not op.operands or not op.results or not op.has(ir.Trait.PURE) or not can_evaluate(op):
        return False
    reads_sizes = op.name.rpartition(".")[2] in _READS_SIZES and not is_open(op.operands[0].type)
    if any(value.known is None for value in op.operands[reads_sizes:]) or not all(map(_may_be_size, op.results)):
        return False
    if reads_sizes and not ir.is_fixed(*shape_of(op.operands[0])):
        arrays: list[ir.Array] | None = [np.array(_read_sizes(op), object)]
    else:
        arrays = fold_sizes(op) if any(ir.has_free_sizes(value.known) for value in op.operands) else _run(op)
    if arrays is None:
        return False
    builder = ir.Builder.before(op)
    op.replace_with(
        [
            builders.shape_constant(builder, array.tolist())
            if _is_tosa_shape(result.type)
            else materialize(builder, array, result.type)
            for array, result in zip(arrays, op.results, strict=True)
        ]
    )
    return True


def _read_sizes(op: Any) -> Any:
    shape = op.operands[0].shape
    if op.name.endswith(("rank", "shape_of")):
        return len(shape) if op.name.endswith("rank") else shape
    axis = int(op.operands[1].known if len(op.operands) > 1 else op.axis if op.name == "tosa.dim" else op.dimension)
    if not 0 <= axis < len(shape) or not ir.at_most(shape[axis], 2**31 - 1):
        raise op.error(f"asks for dimension {axis} of an operand of shape {shapes.spell(shape)}")
    return [shape[axis]] if op.name == "tosa.dim" else shape[axis]


def _absorb_constant_sizes(op: Any) -> ir.Operation:
    """Moves constant operands into the `static_*` lists or the type that they fill."""
    groups = {name: op.group(name) for name in op.DEFINITION.operands}
    lists = {name: f"static_{name}" for name in groups if f"static_{name}" in op.DEFINITION.attrs}
    allocates = op.name in ("tensor.empty", "tensor.generate", "memref.alloc", "memref.alloca")
    names = list(groups)[:1] if allocates else list(lists)
    if all(value.known is None for name in names for value in groups[name]):
        return op  # type: ignore[no-any-return]
    attributes, types = dict(op.attributes), [result.type for result in op.results]
    for name in names:
        values = (value if value.known is None else ir.integer(value.known.item()) for value in groups[name])
        groups[name], static = mixed.split(
            mixed.merge(types[0].shape if allocates else getattr(op, lists[name]), values)
        )
        if name in ("sizes", "output_shape") or allocates:
            if any(size != ir.DYNAMIC and not ir.at_most(0, size) for size in static):
                raise op.error(f"has a negative size in {shapes.spell(static)}")
            if "dest" not in groups:
                kept = shaped.kept_dimensions(types[0].shape if allocates else getattr(op, lists[name]), types[0].shape)
                if kept is not None:
                    _set_shape(op, op.results[0], [static[axis] for axis in kept])
        if not allocates:
            attributes[lists[name]] = ir.DenseArray(ir.I64, static)
    if op.DEFINITION.segmented:
        attributes[SEGMENT_SIZES] = ir.DenseArray(ir.I32, tuple(map(len, groups.values())))
    operands = [value for group in groups.values() for value in group]
    regions = [region.take() for region in op.regions]
    new = ir.Builder.before(op).add(op.create(operands, [result.type for result in op.results], attributes, regions))
    op.replace_with(new.results)
    return new  # type: ignore[no-any-return]


def _result_shapes(op: ir.Operation) -> list[Shape]:
    """Empty if they cannot be known."""
    if destinations := [name for name in ("outputs", "dest") if name in op.DEFINITION.operands]:
        return [value.shape for value in op.group(destinations[0])]
    if op.name.endswith("hlo.optimization_barrier") and not any(is_open(value.type) for value in op.operands):
        return list(map(shape_of, op.operands))
    if isinstance(op, tensor.PadOp):
        return [padded_shape(op.source.shape, op.static_low, op.static_high)]
    if op.name == "bufferization.to_tensor" and isinstance(op.operands[0].type, ir.ShapedType):
        return [op.operands[0].shape]
    if isinstance(op, tensor.CollapseShapeOp) and op.source.shaped.is_static:
        return [tuple(math.prod(op.source.shape[axis] for axis in group) for group in op.reassociation)]
    if type(op) is ir.Operation or any(is_open(value.type) for value in op.operands):
        return []
    if op.name.startswith("tosa."):
        # An operand may have had no rank until now.
        ir.verify(op)
        return [shape for shape in [shapes.output_shape(op)] if shape is not None]
    has_rule = is_hlo(op) and op.name.partition(".")[2] not in hlo_shapes.STRUCTURAL
    ranked = all(isinstance(result.type, ir.ShapedType) for result in op.results)
    if has_rule and ranked and ir.DYNAMIC not in (shape := hlo_shapes.result_shape(op)):
        return [tuple(shape)] * len(op.results)
    if op.has(ir.Trait.ELEMENTWISE):
        return [max(map(shape_of, op.operands), key=len)] * len(op.results)
    inner = [each for each in op.walk() if each is not op]
    local = {block for each in op.walk() for block in each.blocks}
    captured = [value for each in inner for value in each.operands if value.block not in local]
    if any(value.known is None for value in (*_sizes(op), *captured)) or not (ir.is_pure(op) and can_evaluate(op)):
        return []
    return [array.shape for array in _run(op)]


def _sizes(op: ir.Operation) -> Sequence[ir.Value]:
    """The operands whose values may decide a result's shape. Data can be a short list of integers too."""
    if is_hlo(op):
        return sizing_operands(op)
    data = op.group("source") if "source" in op.DEFINITION.operands else ()
    # Beside a region, a number is an initial value, unless it is an index.
    sizes = (value for value in op.operands if (value.type == ir.INDEX if op.regions else _may_be_size(value)))
    return [value for value in sizes if value not in data]
