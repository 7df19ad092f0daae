"""Recognizes large weights that a model widens before a product or a lookup, so that they can stay as they are stored.

    weight = (stored - zero) * scale

Transposes and reshapes may come between the steps, and either step may be missing.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import DotDimensions, integers
from qfuse.dialects.tensor import ops_gen as tensor

# Fewer weights than this stay in a cache even when they are wide, and are then multiplied faster.
_MANY = 2**15
_WIDE = (ir.I32, ir.I64, ir.F32)
_STEPS = mhlo.ConvertOp | mhlo.SubtractOp | mhlo.MultiplyOp | mhlo.TransposeOp | mhlo.ReshapeOp
_MOST_STEPS = 16


class StoredWeights(NamedTuple):
    """Along each axis, an element of `zero` or `scale` serves a run of weights, or all of them."""

    stored: ir.Array
    element: ir.Type
    zero: ir.Array | None = None
    scale: ir.Array | None = None


def widens_many(op: ir.Operation) -> bool:
    if not isinstance(op, mhlo.ConvertOp) or (array := op.operand.constant) is None or ir.compact(array).size < _MANY:
        return False
    source, target = op.operand.shaped.element, op.result.shaped.element
    is_narrow = isinstance(source, ir.IntegerType) and 1 < source.width <= 16
    return (is_narrow and target in _WIDE) or (source, target) == (ir.F16, ir.F32)


def is_read_as_stored(value: ir.Value, steps: int = _MOST_STEPS) -> bool:
    """Whether all its uses lead, through the steps above, to the weights of layers or the tables of lookups."""
    return bool(steps) and all(
        (position == 1 and _is_layer(op))
        or (position == 0 and _is_lookup(op))
        or (
            isinstance(op, _STEPS)
            and all(_is_constant(each) for each in op.operands if each is not value)
            and is_read_as_stored(op.results[0], steps - 1)
        )
        for op, position in value.uses
    )


def _is_layer(op: ir.Operation) -> bool:
    """Whether it has one set of weights for each channel."""
    if isinstance(op, mhlo.ConvolutionOp):
        return set(integers(op, "lhs_dilation")) <= {1} and not any(integers(op, "window_reversal"))
    if isinstance(op, mhlo.DotGeneralOp) and not _is_constant(op.lhs):
        batching, free, _ = DotDimensions.of(op).split(1, op.rhs.shaped.rank)
        return not batching and len(free) == 1
    return False


def _is_lookup(op: ir.Operation) -> bool:
    return isinstance(op, tensor.ExtractOp) or (isinstance(op, mhlo.GatherOp) and not _is_constant(op.start_indices))


def _is_constant(value: ir.Value, steps: int = _MOST_STEPS // 2) -> bool:
    """Whether folding would make it one."""
    op = value.owner
    if steps and isinstance(op, _STEPS | mhlo.BroadcastInDimOp) and value.shaped.is_fixed:
        return all(_is_constant(each, steps - 1) for each in op.operands)
    return value.constant is not None


def is_deferred(value: ir.Value) -> bool:
    """Whether it is computed from many narrow weights and other constants alone."""
    return _is_constant(value, _MOST_STEPS) and _starts_narrow(value)


def _starts_narrow(value: ir.Value) -> bool:
    return isinstance(op := value.owner, _STEPS) and (widens_many(op) or any(map(_starts_narrow, op.operands)))


def as_stored(value: ir.Value) -> StoredWeights | None:
    """None unless the value is, bit for bit, what the formula gives."""
    op = value.owner
    if not isinstance(op, _STEPS) or value.shaped.element not in _WIDE:
        return None
    if widens_many(op):
        return StoredWeights(np.asarray(op.operands[0].constant), op.operands[0].shaped.element)
    source, *others = op.operands
    if isinstance(op, mhlo.MultiplyOp) and source.constant is not None:
        source, others = others[0], [source]
    if not (inner := as_stored(source)) or any(each.constant is None for each in others):
        return None
    other = ir.compact(np.asarray(others[0].constant)) if others else None
    match op:
        case mhlo.ConvertOp() if source.type.dtype.kind == "i" and inner.scale is None:
            return inner
        case mhlo.SubtractOp() if other is not None and inner.zero is None and inner.scale is None:
            # The difference must neither wrap nor round.
            return inner._replace(zero=other) if (np.abs(other, dtype=float) <= 2**16).all() else None
        case mhlo.MultiplyOp() if value.shaped.element == ir.F32 and inner.scale is None:
            return inner._replace(scale=other)
        case mhlo.TransposeOp():
            order = integers(op, "permutation")
            zero, scale = (None if each is None else each.transpose(order) for each in inner[2:])
            return StoredWeights(inner.stored.transpose(order), inner.element, zero, scale)
        case mhlo.ReshapeOp():
            sides = [None if each is None else _reshaped(each, source.shape, value.shape) for each in inner[2:]]
            is_kept = all((new is None) == (old is None) for new, old in zip(sides, inner[2:], strict=True))
            return StoredWeights(inner.stored.reshape(value.shape), inner.element, *sides) if is_kept else None
    return None


def _reshaped(side: ir.Array, old: Sequence[int], new: Sequence[int]) -> ir.Array | None:
    """Axes may merge as long as each element still serves one run."""
    if side.size == 1:
        return side.reshape([1] * len(new))
    axes, shape = list(zip(old, side.shape, strict=True)), []
    for size in new:
        total = count = 1
        while total < size:
            whole, own = axes.pop(0)
            if own > 1 and count < total:
                return None
            total, count = total * whole, count * own
        if total != size:
            return None
        shape.append(count)
    return side.reshape(shape) if math.prod(shape) == side.size else None
