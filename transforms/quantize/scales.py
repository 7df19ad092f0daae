"""The spec of an op's result, where those of its operands decide it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qfuse import ir
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions, DotDimensions, integers, window_of
from qfuse.dialects.hlo.shapes import pick
from qfuse.dialects.hlo.syntax import sole_combiner
from qfuse.dialects.hlo.trace import Broadcast, Reshape
from qfuse.dialects.tensor.length import function_with_length, greatest_shape

Product = mhlo.ConvolutionOp | mhlo.DotOp | mhlo.DotGeneralOp
Spec = ir.QuantizedType
_MOST = ir.I32.limits[1]


def splat(value: ir.Value) -> float | None:
    """The one number in a constant."""
    source = value.owner.operand.owner if isinstance(value.owner, mhlo.DynamicBroadcastInDimOp) else value.owner
    return source.value.array.flat[0].item() if isinstance(source, mhlo.ConstantOp) and source.value.is_splat else None


def data_operands(op: ir.Operation) -> Sequence[ir.Value]:
    """The operands whose elements make up the result, if the op does nothing but move or pick them."""
    match op:
        case mhlo.ReshapeOp() | mhlo.TransposeOp() | mhlo.BroadcastInDimOp() | mhlo.SliceOp() | mhlo.ConcatenateOp():
            return op.operands
        case mhlo.DynamicReshapeOp() | mhlo.DynamicBroadcastInDimOp() if function_with_length(op.parent):
            return op.operands[:1]
        case mhlo.ReverseOp() | mhlo.PadOp() | mhlo.ReduceWindowOp() | mhlo.ReduceOp() if len(op.results) == 1:
            return op.operands[:1]
    return ()


def kept_spec(op: ir.Operation, specs: Sequence[ir.Type], filler: ir.Value) -> Spec | None:
    """The result's spec, if its elements are those of data operands with these specs. `filler` is the last operand."""
    spec = specs[0] if specs else None
    if not isinstance(spec, Spec) or any(other != spec for other in specs):
        return None
    if spec.axis is not None:
        return _moved_axis(op, spec, spec.axis)
    if isinstance(op, mhlo.PadOp):
        return spec if splat(filler) == 0 and spec.limits[0] <= spec.zero_points[0] <= spec.limits[1] else None
    if op.regions:
        return (
            spec
            if isinstance(sole_combiner(op), mhlo.MaximumOp) and splat(filler) == -math.inf and _never_empty(op)
            else None
        )
    return spec


def _never_empty(op: ir.Operation) -> bool:
    """Whether each result takes in an element, so that the initial value never shows."""
    return 0 not in op.operands[0].shape and all(
        axis.base_dilation == 1 and max(axis.low, axis.high) < (axis.size if axis.dilation == 1 else 1)
        for axis in (window_of(op) if isinstance(op, mhlo.ReduceWindowOp) else ())
    )


def _moved_axis(op: ir.Operation, spec: Spec, axis: int) -> Spec | None:
    before, after = greatest_shape(op.operands[0]), greatest_shape(op.results[0])
    if isinstance(op, mhlo.TransposeOp):
        return replace(spec, axis=integers(op, "permutation").index(axis))
    if isinstance(op, mhlo.ReverseOp):
        return None if axis in integers(op, "dimensions") else spec
    if isinstance(op, Broadcast):
        moved = integers(op, "broadcast_dimensions")[axis]
        return replace(spec, axis=moved) if after[moved] == before[axis] else None
    if not isinstance(op, Reshape) or min(*before, *after, 1) < 1:
        return None
    # The scale changes every `run` elements. It must still depend on just one of the new axes.
    run = math.prod(before[axis + 1 :])
    for moved, size in enumerate(after):
        stride = math.prod(after[moved + 1 :])
        if run % stride == 0 and size * stride % (run * before[axis]) == 0:
            return picked(spec, np.arange(size) * stride // run % before[axis], moved)
    return None


def picked(spec: Spec, indices: ir.Array, axis: int) -> Spec:
    scales, zero_points = (tuple(np.take(each, indices).tolist()) for each in (spec.scales, spec.zero_points))
    return replace(spec, scales=scales, zero_points=zero_points, axis=axis)


def reach(spec: Spec) -> int:
    """The greatest distance of a stored value from its zero point."""
    return max(spec.limits[1] - min(spec.zero_points), max(spec.zero_points) - spec.limits[0])


def _summed_axes(op: ir.Operation) -> Sequence[int]:
    """Those of the weights."""
    if isinstance(op, mhlo.ConvolutionOp):
        return ConvDimensions.of(op).kernel[:-1]
    return DotDimensions.of(op).rhs_contracting_dimensions


def headroom(op: ir.Operation, lhs: Spec, rhs: Spec) -> int:
    """How much can be added to any sum of the product within int32."""
    return _MOST - math.prod(pick(greatest_shape(op.operands[1]), _summed_axes(op))) * reach(lhs) * reach(rhs)


def sum_spec(op: ir.Operation, lhs: ir.Type, rhs: ir.Type) -> Spec | None:
    """The spec of the int32 sums of a convolution or a dot, if they can be had from the stored integers."""
    if not (isinstance(lhs, Spec) and isinstance(rhs, Spec)) or lhs.axis is not None:
        return None
    if (
        max(lhs.storage.width, rhs.storage.width) > 8
        or ir.DYNAMIC in greatest_shape(op.operands[1])
        or headroom(op, lhs, rhs) < 0
    ):
        return None
    axis = None if rhs.axis is None else _result_axes(op).get(rhs.axis)
    with np.errstate(all="ignore"):
        scales = np.multiply(lhs.scales[0], rhs.scales, dtype=lhs.expressed.dtype)
    if (axis is None) != (rhs.axis is None) or not (
        np.isfinite(scales) & (scales >= np.finfo(scales.dtype).tiny)
    ).all():
        return None
    return Spec(ir.I32, lhs.expressed, tuple(scales.tolist()), (0,) * len(scales), axis)


def _result_axes(op: ir.Operation) -> dict[int, int]:
    """For each axis of the weights that is not summed over, its place in the result."""
    if isinstance(op, mhlo.ConvolutionOp):
        layout = ConvDimensions.of(op)
        return {layout.kernel[-1]: layout.output[-1]}
    free = DotDimensions.of(op).split(1, len(op.operands[1].shape))[1]
    return {axis: len(op.results[0].shape) - len(free) + index for index, axis in enumerate(free)}
