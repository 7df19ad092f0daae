"""Prepares TOSA for fusion: reshapes move out from between a layer and the elementwise ops that follow it."""

import math

from qfuse import ir
from qfuse.dialects.tosa import builders, shapes
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.transforms.common import constants
from qfuse.transforms.legalize.tosa import simplify_gen
from qfuse.transforms.legalize.tosa.simplify_steps import is_static

_PATTERNS = ir.Patterns(simplify_gen.PATTERNS)
_PATTERNS.on(*tosa.DIALECT.ops.values())(constants.fold)


def simplify(function: ir.Operation) -> None:
    ir.rewrite_greedily(function, _PATTERNS)


def _shape_before(operand: ir.Value, after: tuple[int, ...], before: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape in which an operand broadcasts against `before` as it now does against `after`."""
    if operand.shape == after:
        return before
    if operand.shaped.size == 1:
        return (1,) * len(before)
    if before[-1:] == after[-1:] and math.prod(operand.shape[:-1]) == 1:
        return (1,) * (len(before) - 1) + operand.shape[-1:]
    return None


@_PATTERNS.on(*tosa.DIALECT.ops.values())
def _sink_reshape(op: ir.Operation, rewriter: ir.Rewriter) -> ir.Replacement:
    """f(reshape(x), y) becomes reshape(f(x, reshape(y))), where one op alone reads a computed x."""
    if not shapes.is_elementwise(op) or not is_static(op):
        return None
    data, result = shapes.data_operands(op), op.results[0].shaped
    # Only the first candidate counts. It stays first, so two reshapes cannot take turns forever.
    source = next(filter(None, (_reshaped_result(value, result.shape) for value in data)), None)
    if source is None or (getattr(op, "per_channel", False) and source.shape[-1:] != result.shape[-1:]):
        return None
    if any(_is_fusable(value) and not isinstance(value.owner, tosa.ReshapeOp) for value in data):
        return None
    # What several ops read is stored, and is better stored narrow.
    if result.dtype.itemsize > source.type.dtype.itemsize and len(op.results[0].users) > 1:
        return None
    targets = [target for value in data if (target := _shape_before(value, result.shape, source.shape)) is not None]
    if len(targets) != len(data):
        return None
    moved = [
        source if _reshaped_result(value, result.shape) is source else builders.reshape(rewriter, value, target)
        for value, target in zip(data, targets, strict=True)
    ]
    type = ir.TensorType(source.shape, result.element)
    computed = rewriter.value(op.create([*moved, *op.operands[len(data) :]], [type], op.attributes))
    return builders.reshape(rewriter, computed, result.shape)


def _is_fusable(value: ir.Value) -> bool:
    return isinstance(value.owner, ir.Operation) and value.constant is None and len(value.users) == 1


def _reshaped_result(value: ir.Value, shape: tuple[int, ...]) -> ir.Value | None:
    op = value.owner
    if isinstance(op, tosa.ReshapeOp) and value.shape == shape and is_static(op) and len(value.users) == 1:
        return op.input1 if _is_fusable(op.input1) else None
    return None
