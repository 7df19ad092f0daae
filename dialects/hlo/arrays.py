"""The HLO ops that move or sum elements, in NumPy. Each function takes the op and its operands' arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from qfuse import ir
from qfuse.dialects.arith.semantics import unsigned, width_of
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import (
    ConvDimensions,
    DotDimensions,
    GatherDimensions,
    WindowAxis,
    integers,
    spread,
    window_of,
)
from qfuse.dialects.hlo.shapes import inverse, pick


def iota(op: mhlo.IotaOp) -> Any:
    return np.broadcast_to(np.indices(op.result.shape, sparse=True)[op.iota_dimension], op.result.shape)


def broadcast_in_dim(op: mhlo.BroadcastInDimOp, operand: ir.Array) -> Any:
    axes, shape = integers(op, "broadcast_dimensions"), op.result.shape
    added = [axis for axis in range(len(shape)) if axis not in axes]
    ordered = operand.transpose(sorted(range(len(axes)), key=axes.__getitem__))
    # In the body of a reduction, a value of rank 0 stands for many.
    return np.broadcast_to(np.expand_dims(ordered, added), shape) if shape else operand


def regroup_bits(op: mhlo.BitcastConvertOp, operand: ir.Array) -> Any:
    """Between widths, the last dimension holds the pieces of a wide element, the lowest first."""
    source, target = width_of(op.operand.type), width_of(op.result.type)
    bits = unsigned(operand.view(f"u{operand.itemsize}"), op.operand).astype(np.uint64)
    shifts = np.arange(0, max(source, target), min(source, target), dtype=np.uint64)
    bits = (bits[..., None] >> shifts) & np.uint64(2**target - 1) if source > target else (bits << shifts).sum(-1)
    return bits.astype(f"u{op.result.type.dtype.itemsize}").view(op.result.type.dtype)


def slice_box(op: mhlo.SliceOp, operand: ir.Array) -> Any:
    return operand[tuple(map(slice, *(integers(op, name) for name in op.DEFINITION.attrs)))]


def _pad(operand: ir.Array, fill: Any, amounts: Sequence[Sequence[int]]) -> ir.Array:
    """`amounts` has the low, high and interior padding of each dimension."""
    pairs = list(zip(operand.shape, amounts, strict=True))
    shape = [max(0, low + spread(size, interior + 1) + high) for size, (low, high, interior) in pairs]
    places = [low + np.arange(size) * (interior + 1) for size, (low, _, interior) in pairs]
    inside = [(place >= 0) & (place < size) for place, size in zip(places, shape, strict=True)]
    result = np.full(shape, fill, operand.dtype)
    result[np.ix_(*(place[kept] for place, kept in zip(places, inside, strict=True)))] = operand[np.ix_(*inside)]
    return result


def pad(op: mhlo.PadOp, operand: ir.Array, fill: ir.Array) -> Any:
    return _pad(operand, fill, list(zip(*(integers(op, name) for name in op.DEFINITION.attrs), strict=True)))


def _fitted_box(shape: Sequence[int], sizes: Sequence[int], starts: Sequence[ir.Array]) -> tuple[slice, ...]:
    corner = (max(0, min(int(start), whole - size)) for start, whole, size in zip(starts, shape, sizes, strict=True))
    return tuple(slice(start, start + size) for start, size in zip(corner, sizes, strict=True))


def dynamic_slice(op: mhlo.DynamicSliceOp, operand: ir.Array, *starts: ir.Array) -> Any:
    return operand[_fitted_box(operand.shape, op.result.shape, starts)]


def dynamic_update_slice(op: ir.Operation, operand: ir.Array, update: ir.Array, *starts: ir.Array) -> Any:
    result = operand.copy()
    result[_fitted_box(operand.shape, update.shape, starts)] = update
    return result


def gather(op: mhlo.GatherOp, operand: ir.Array, starts: ir.Array) -> Any:
    numbers, shape, sizes = GatherDimensions.of(op), op.result.shape, integers(op, "slice_sizes")
    if 0 in shape:
        return np.zeros(shape)
    loops, vector = np.indices(shape, sparse=True), numbers.index_vector_dim
    batch = [loop for axis, loop in enumerate(loops) if axis not in numbers.offset_dims]
    corners = np.moveaxis(starts[..., None] if vector == starts.ndim else starts, vector, 0)
    corners = np.minimum(corners, 2**32).astype(np.int64) if corners.dtype == np.uint64 else corners.astype(np.int64)
    place: list[Any] = [0] * operand.ndim
    for axis, corner in zip(numbers.start_index_map, corners, strict=True):
        place[axis] = np.clip(corner[tuple(batch)], 0, operand.shape[axis] - sizes[axis])
    for axis, paired in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
        place[axis] = batch[paired - (paired > vector)]
    for axis, offset in zip(numbers.kept(operand.ndim), numbers.offset_dims, strict=True):
        place[axis] = place[axis] + loops[offset]
    return np.broadcast_to(operand[tuple(place)], shape)


def _matmul(lhs: ir.Array, rhs: ir.Array) -> Any:
    """float64 goes through BLAS, and is exact on integers while every sum stays below 2^53."""
    if lhs.dtype.kind == "f":
        return lhs.astype(np.float64) @ rhs.astype(np.float64)
    peaks = (max(-int(side.min(initial=0)), int(side.max(initial=0))) for side in (lhs, rhs))
    wide = np.float64 if lhs.shape[-1] * math.prod(peaks) < 2**53 else np.int64
    return (lhs.astype(wide) @ rhs.astype(wide)).astype(np.int64)


def dot_general(op: mhlo.DotGeneralOp, *operands: ir.Array) -> Any:
    stacks = []
    for side, operand in enumerate(operands):
        groups = DotDimensions.of(op).split(side, operand.ndim)
        sizes = [math.prod(pick(operand.shape, axes)) for axes in groups]
        stacks.append(operand.transpose(sum(groups, ())).reshape(sizes))
    return _matmul(stacks[0], stacks[1].swapaxes(1, 2)).reshape(op.result.shape)


def windows(operand: ir.Array, fill: Any, window: Sequence[WindowAxis]) -> ir.Array:
    """Every window: the dimensions of the output, and then those of the window."""
    padded = _pad(operand, fill, [(axis.low, axis.high, axis.base_dilation - 1) for axis in window])
    counts = [axis.output_size(size) for axis, size in zip(window, operand.shape, strict=True)]
    steps = [axis.stride for axis in window] + [axis.dilation for axis in window]
    shape = counts + [axis.size for axis in window]
    strides = [stride * step * (size > 1) for stride, step, size in zip(padded.strides * 2, steps, shape, strict=True)]
    return as_strided(padded, shape, strides, writeable=False)


def convolution(op: mhlo.ConvolutionOp, image: ir.Array, kernel: ir.Array) -> Any:
    numbers, groups = ConvDimensions.of(op), op.feature_group_count * op.batch_group_count
    image, kernel = image.transpose(numbers.input), kernel.transpose(numbers.kernel)
    kernel = np.flip(kernel, tuple(np.flatnonzero(integers(op, "window_reversal"))))
    window, shape = [WindowAxis(1), *window_of(op), WindowAxis(kernel.shape[-2])], pick(op.result.shape, numbers.output)
    parts = np.split(image, groups, 0 if op.batch_group_count > 1 else -1)
    terms, sums = math.prod(kernel.shape[:-1]), []
    for part, weights in zip(parts, np.split(kernel, groups, -1), strict=True):
        rows = windows(part, 0, window).reshape(math.prod(shape[:-1]), terms) if terms else np.zeros((0, 0))
        sums.append(_matmul(rows, weights.reshape(terms, weights.shape[-1])))
    return (np.concatenate(sums, 1).reshape(shape) if terms else np.zeros(shape)).transpose(inverse(numbers.output))
