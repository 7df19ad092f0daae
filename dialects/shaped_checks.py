"""Checks the ops that `tensor` and `memref` share."""

import math
from typing import Any

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.shaped import Slice, fits, is_inside, kept_dimensions


def verify_slice(op: ir.Operation) -> None:
    """The whole is the destination of an insertion, or the source of an extraction."""
    inserts = "dest" in op.DEFINITION.operands
    whole, part = (value.shaped for value in (op.operands[1::-1] if inserts else (op.operands[0], op.results[0])))
    offsets, sizes, strides = (getattr(op, f"static_{name}") for name in Slice._fields)
    for name, constants in zip(Slice._fields, (offsets, sizes, strides), strict=True):
        mixed.check_count(op, name[:-1], constants, op.group(name), whole.rank)
    if kept_dimensions(sizes, part.shape) is None or whole.element != part.element:
        raise op.error(f"type '{part}' does not match the sizes of the slice")
    for axis, along in enumerate(zip(offsets, sizes, strides, whole.shape, strict=True)):
        if ir.DYNAMIC not in along and not is_inside(*along):
            raise op.error(f"slice along dimension {axis} runs out-of-bounds")


def verify_indices(op: ir.Operation) -> None:
    """The indices follow the operand that they index."""
    count = len(op.group("indices"))
    if count != (rank := op.operands[-count - 1].shaped.rank):
        raise op.error(f"incorrect number of indices: expected {rank}, but got {count}")


def verify_compatible(op: ir.Operation) -> None:
    """The two values of a cast or a copy."""
    first, second = (value.type for value in (*op.operands, *op.results))
    same_shape = not isinstance(second, ir.ShapedType) or fits(first, second.shape)
    if not same_shape or ir.element_type(first) != ir.element_type(second):
        raise op.error(f"requires compatible shapes and the same element type, but got '{first}' and '{second}'")


def verify_reshape(op: Any) -> None:
    if ir.element_type(op.source.type) != ir.element_type(op.result.type):
        raise op.error("element types of source and result should be the same")
    if isinstance(op.result.type, ir.ShapedType) and op.shape.shape != (op.result.type.rank,):
        raise op.error("length of shape operand differs from the result's rank")


def verify_reinterpretation(op: Any) -> None:
    result = op.result.shaped
    for name, count in zip(Slice._fields, (1, result.rank, result.rank), strict=True):
        mixed.check_count(op, name[:-1], getattr(op, f"static_{name}"), op.group(name), count)
    if not fits(result, op.static_sizes) or ir.element_type(op.source.type) != result.element:
        raise op.error(f"type '{result}' does not match the sizes and the source's element type")


def verify_regrouping(op: Any) -> None:
    few, many = op.result.shaped, op.source.shaped
    if op.name.endswith("expand_shape"):
        few, many = many, few
        mixed.check_count(op, "output shape", op.static_output_shape, op.output_shape, many.rank)
        if not fits(many, op.static_output_shape):
            raise op.error(f"type '{many}' does not match the output shape")
    groups = op.reassociation or [range(many.rank)]
    if len(op.reassociation) != few.rank or [axis for group in groups for axis in group] != list(range(many.rank)):
        raise op.error("expected a group of consecutive dimensions for each collapsed one")
    sizes = [[many.shape[axis] for axis in group] for group in groups]
    merged = tuple(ir.DYNAMIC if ir.DYNAMIC in group else math.prod(group) for group in sizes)
    if not all(map(ir.agree, merged, few.shape or (1,))) or few.element != many.element:
        raise op.error(f"expected the collapsed type to match '{many}', but got '{few}'")
