"""Ops that only move or pick values, and the spec that their results keep."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qfuse import ir
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import integers, window_of
from qfuse.dialects.hlo.syntax import sole_combiner
from qfuse.dialects.hlo.trace import is_free_broadcast
from qfuse.ir.sizes import divides

Spec = ir.QuantizedType
# For each operand of an op that limits values: 0 if it may be a lower bound, and 1 if an upper one.
SIDES: dict[object, tuple[int | None, ...]] = {
    mhlo.MaximumOp: (0, 0),
    mhlo.MinimumOp: (1, 1),
    mhlo.ClampOp: (0, None, 1),
}


def splat(value: ir.Value) -> float | None:
    """The one number in a constant."""
    source = value.owner.operand.owner if is_free_broadcast(value.owner) else value.owner
    if not isinstance(source, mhlo.ConstantOp) or not source.value.is_splat or source.value.has_free_sizes:
        return None
    return source.value.array.flat[0].item()  # type: ignore[no-any-return]


def data_operands(op: object) -> Sequence[ir.Value]:
    """The first operands, whose elements make up the result, if the op does nothing but move or pick them."""
    match op:
        case mhlo.ReshapeOp() | mhlo.TransposeOp() | mhlo.BroadcastInDimOp() | mhlo.SliceOp() | mhlo.ConcatenateOp():
            return op.operands
        case mhlo.MaximumOp() | mhlo.MinimumOp() | mhlo.ClampOp():
            return op.operands
        case mhlo.ReverseOp() | mhlo.PadOp() | mhlo.GatherOp() | mhlo.ReduceWindowOp() | mhlo.ReduceOp():
            return op.operands[:1] if len(op.results) == 1 else ()
    return ()


def kept_spec(op: ir.Operation, operands: Sequence[ir.Value], specs: Sequence[ir.Type]) -> Spec | None:
    """The result's spec, if its elements lie on the one grid of these operands, which have these specs."""
    sides, count = SIDES.get(type(op), ()), len(data_operands(op))
    bounds = {index: bound for index in range(count) if sides and (bound := splat(operands[index])) is not None}
    found = {spec for index, spec in enumerate(specs[:count]) if index not in bounds}
    if len(found) != 1 or not isinstance(spec := found.pop(), Spec):
        return None
    if spec.axis is not None:
        return _moved_axis(op, spec, spec.axis)
    if isinstance(op, mhlo.PadOp):
        return spec if splat(operands[1]) == 0 and _is_level(0, spec) else None
    if op.regions:
        is_maximum = isinstance(sole_combiner(op), mhlo.MaximumOp) and splat(operands[1]) == -math.inf
        return spec if is_maximum and _never_empty(op) else None
    return spec if all(_is_level(bound, spec, sides[index]) for index, bound in bounds.items()) else None


def _is_level(number: float, spec: Spec, side: int | None = None) -> bool:
    """To float32's precision. A lower or an upper bound may also lie beyond that `side` of the grid."""
    level, (low, high) = number / spec.scales[0], (limit - spec.zero_points[0] for limit in spec.limits)
    level = max(level, low) if side == 0 else min(level, high) if side == 1 else level
    return low - 0.5 < level < high + 0.5 and math.isclose(level, round(level), rel_tol=2**-22)


def _never_empty(op: ir.Operation) -> bool:
    """Whether each result takes in an element, so that the initial value never shows."""
    shape, folded = op.operands[0].shape, integers(op, "dimensions") if isinstance(op, mhlo.ReduceOp) else ()
    is_filled = 0 not in shape and all(shape[axis] == ir.DYNAMIC or ir.at_most(1, shape[axis]) for axis in folded)
    return is_filled and all(
        axis.base_dilation == 1 and max(axis.low, axis.high) < (axis.size if axis.dilation == 1 else 1)
        for axis in (window_of(op) if isinstance(op, mhlo.ReduceWindowOp) else ())
    )


def _moved_axis(op: ir.Operation, spec: Spec, axis: int) -> Spec | None:
    before, after = op.operands[0].shape, op.results[0].shape
    if isinstance(op, mhlo.TransposeOp):
        return replace(spec, axis=integers(op, "permutation").index(axis))
    if isinstance(op, mhlo.ReverseOp):
        return None if axis in integers(op, "dimensions") else spec
    if isinstance(op, mhlo.BroadcastInDimOp):
        moved = integers(op, "broadcast_dimensions")[axis]
        return replace(spec, axis=moved) if after[moved] == before[axis] else None
    if not isinstance(op, mhlo.ReshapeOp) or {0, ir.DYNAMIC} & {*before, *after}:
        return None
    # The scale changes every `run` elements. It must still depend on just one of the new axes.
    run = math.prod(before[axis + 1 :])
    for moved, size in enumerate(after):
        stride = math.prod(after[moved + 1 :])
        if ir.is_fixed(size) and divides(stride, run) and size % (run // stride * before[axis]) == 0:
            indices = np.arange(size) // (run // stride) % before[axis]
            scales, zero_points = (tuple(np.take(each, indices).tolist()) for each in (spec.scales, spec.zero_points))
            return replace(spec, scales=scales, zero_points=zero_points, axis=moved)
    return None
