"""The HLO ops that move or sum elements, in NumPy. Each function takes the op and its operands' arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects import windows
from qfuse.dialects.arith.semantics import unsigned, width_of
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions, DotDimensions, GatherDimensions, integers, window_of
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


def pad(op: mhlo.PadOp, operand: ir.Array, fill: ir.Array) -> Any:
    amounts = zip(*(integers(op, name) for name in op.DEFINITION.attrs), strict=True)
    return windows.pad(operand, fill, [(low, high, gap + 1) for low, high, gap in amounts])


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
    batch = [loops[axis] for axis in numbers.batch(len(shape))]
    corners = np.moveaxis(starts[..., None] if vector == starts.ndim else starts, vector, 0)
    corners = np.minimum(corners, 2**32).astype(np.int64) if corners.dtype == np.uint64 else corners.astype(np.int64)
    place: list[Any] = [0] * operand.ndim
    for axis, corner in zip(numbers.start_index_map, corners, strict=True):
        place[axis] = np.clip(corner[tuple(batch)], 0, operand.shape[axis] - sizes[axis])
    for axis, offset in numbers.running(operand.ndim, len(shape)).items():
        place[axis] = place[axis] + loops[offset]
    return np.broadcast_to(operand[tuple(place)], shape)


def dot_general(op: mhlo.DotGeneralOp, *operands: ir.Array) -> Any:
    stacks = []
    for side, operand in enumerate(operands):
        groups = DotDimensions.of(op).split(side, operand.ndim)
        sizes = [math.prod(pick(operand.shape, axes)) for axes in groups]
        stacks.append(operand.transpose(sum(groups, ())).reshape(sizes))
    return windows.matrix_product(stacks[0], stacks[1].swapaxes(1, 2)).reshape(op.result.shape)


def convolution(op: mhlo.ConvolutionOp, image: ir.Array, kernel: ir.Array) -> Any:
    numbers, groups = ConvDimensions.of(op), op.feature_group_count * op.batch_group_count
    image, kernel = image.transpose(numbers.input), kernel.transpose(numbers.kernel)
    kernel = np.flip(kernel, tuple(np.flatnonzero(integers(op, "window_reversal"))))
    if 0 in kernel.shape + op.result.shape:
        return np.zeros(op.result.shape)
    # A group of the batch is as a group of channels.
    image = np.concatenate(np.split(image, op.batch_group_count), -1)
    return windows.convolve(image, kernel, window_of(op), groups).transpose(inverse(numbers.output))
