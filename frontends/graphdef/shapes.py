"""TensorFlow's ops that move elements, or that give shapes."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.picked import Masks, Picked
from qfuse.frontends.traced import Operators


def _axis(axis: Tensor) -> int:
    (number,) = axis.counted(axis.integers(axis, "axis"), 1, "axis")
    return number


def _pairs(pads: Tensor) -> list[tuple[int, int]]:
    amounts = pads.integers(pads, "paddings")
    if not all(ir.at_most(0, amount) for amount in amounts) or len(amounts) % 2:
        raise pads.error("paddings must be pairs, and not negative")
    return list(zip(amounts[::2], amounts[1::2], strict=True))


OPERATORS = Operators(
    Fill=lambda dims, value: value.broadcast_to(dims.integers(dims, "dims"), []),
    Range=lambda start, limit, delta: movement.steps(start, limit, delta),
    Reshape=lambda x, shape: x.reshape(x.integers(shape, "shape")),
    ExpandDims=lambda x, axis: movement.unsqueeze(x, [_axis(axis)]),
    Transpose=lambda x, order: x.transpose(x.integers(order, "perm")),
    BroadcastTo=lambda x, shape: x.broadcast_to(x.integers(shape, "shape")),
    Tile=lambda x, multiples: movement.tile(x, x.integers(multiples, "multiples")),
    Pack=lambda *inputs, axis=0: movement.concatenate([movement.unsqueeze(x, [axis]) for x in inputs], axis),
    Pad=lambda x, pads: movement.pad(x, _pairs(pads), 0),
    PadV2=lambda x, pads, fill: movement.pad(x, _pairs(pads), fill),
)


@OPERATORS.of("Shape")
def shape_of(x: Tensor, *, out_type: ir.Type = ir.I32) -> Tensor:
    return x.sizes(x.shape, out_type)


@OPERATORS.of("Squeeze")
def squeeze(x: Tensor, *, squeeze_dims: Sequence[int] = ()) -> Tensor:
    return movement.squeeze(x, squeeze_dims or None)


@OPERATORS.of("ConcatV2")
def concatenate(first: Tensor, *others: Tensor) -> Tensor:
    return movement.concatenate([first, *others[:-1]], _axis(others[-1]))


@OPERATORS.of("MirrorPad")
def mirror_pad(x: Tensor, pads: Tensor, *, mode: Literal["REFLECT", "SYMMETRIC"]) -> Tensor:
    return movement.pad_from_inside(x, _pairs(pads), "reflect" if mode == "REFLECT" else "symmetric")


@OPERATORS.of("Split")
def split(axis: Tensor, x: Tensor, *, num_split: int) -> Sequence[Tensor]:
    return movement.split_evenly(x, num_split, _axis(axis))


@OPERATORS.of("SplitV")
def split_unevenly(x: Tensor, size_splits: Tensor, axis: Tensor) -> Sequence[Tensor]:
    sizes = x.integers(size_splits, "size_splits")
    rest = x.shape[x.axis(_axis(axis))] - sum(sizes) - 1
    return movement.split(x, [rest if size == -1 else size for size in sizes], _axis(axis))


@OPERATORS.of("Unpack")
def unpack(x: Tensor, *, axis: int = 0) -> Sequence[Tensor]:
    return [movement.squeeze(part, [axis]) for part in movement.split_evenly(x, x.shape[x.axis(axis)], axis)]


@OPERATORS.of("Slice")
def slice_(x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    slices = []
    starts, lengths = (x.counted(x.integers(each, "begin and size"), x.rank, "bounds") for each in (begin, size))
    for start, length, whole in zip(starts, lengths, x.shape, strict=True):
        end = whole if length == -1 else start + length
        slices.append(Picked(start, end - start))
        if not all(map(ir.at_most, (0, start, end), (start, end, whole))):
            raise x.error(f"cannot take the elements from {start} to {end} of {whole}")
    return movement.pick(x, slices)


@OPERATORS.of("StridedSlice")
def strided_slice(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    lists = (x.counted(x.integers(each, "bounds"), begin.size, "bounds") for each in (begin, end, strides))
    masks = Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    if not (found := masks.apply(x.shape, list(zip(*lists, strict=True)))):
        raise x.error(f"its bounds do not fit {list(x.shape)}")
    return movement.pick(x, found[0]).reshape(found[1])


@OPERATORS.of("GatherV2")
def gather(x: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int = 0) -> Tensor:
    if batch_dims:
        raise x.error("unsupported attribute: batch_dims")
    return movement.take(x, indices, _axis(axis), from_end=False)


def _blocks(x: Tensor, block_shape: Tensor) -> list[int]:
    blocks = x.integers(block_shape, "block_shape")
    if min(blocks, default=0) < 1 or len(blocks) >= x.rank:
        raise x.error(f"a tensor of rank {x.rank} cannot have blocks of {blocks}")
    return blocks


@OPERATORS.of("SpaceToBatchND")
def space_to_batch(x: Tensor, block_shape: Tensor, pads: Tensor) -> Tensor:
    blocks = _blocks(x, block_shape)
    count, rest = len(blocks), x.shape[len(blocks) + 1 :]
    x = movement.pad(x, [(0, 0), *_pairs(pads), *[(0, 0)] * len(rest)], 0)
    sizes = [size // block for size, block in zip(x.shape[1 : count + 1], blocks, strict=True)]
    x = x.reshape([x.shape[0], *(size for pair in zip(sizes, blocks, strict=True) for size in pair), -1])
    return x.transpose(_blocks_first(count)).reshape([-1, *sizes, *rest])


@OPERATORS.of("BatchToSpaceND")
def batch_to_space(x: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    blocks = _blocks(x, block_shape)
    sizes, rest = x.shape[1 : len(blocks) + 1], x.shape[len(blocks) + 1 :]
    x = x.reshape([*blocks, -1, *sizes, math.prod(rest)]).transpose(np.argsort(_blocks_first(len(blocks))).tolist())
    x = x.reshape([-1, *(size * block for size, block in zip(sizes, blocks, strict=True)), *rest])
    return movement.pad(x, [(0, 0), *((-low, -high) for low, high in _pairs(crops)), *[(0, 0)] * len(rest)], 0)


def _blocks_first(count: int) -> list[int]:
    """From [batch, size, block, size, block, ..., rest] to [blocks..., batch, sizes..., rest]."""
    return [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]


def _source_positions(x: Tensor, axis: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    """Where the centre of each output pixel lies, counted from the edge of the input if centres are at halves."""
    ends = int(align_corners and ir.at_most(2, new))
    scale = x.like(x.shape[axis] - ends, ir.F32) / (new - ends)
    return (movement.iota(x, [new], 0, ir.F32) + half_pixel_centers / 2) * scale


def _new_sizes(x: Tensor, size: Tensor) -> list[tuple[int, int]]:
    """Each axis with its size."""
    height, width = x.counted(x.integers(size, "size"), 2, "sizes")
    if not all(ir.at_most(1, each) for each in (height, width, *x.of_rank(4, 4).shape[1:3])):
        raise x.error(f"cannot resize {list(x.shape)} to {height} by {width}")
    return [(1, height), (2, width)]


@OPERATORS.of("ResizeNearestNeighbor")
def resize_nearest(x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    for axis, new in _new_sizes(x, size):
        positions = _source_positions(x, axis, new, align_corners, half_pixel_centers)
        nearest = (positions.to(ir.F64) + align_corners / 2).apply(mhlo.FloorOp).clip(0, x.shape[axis] - 1)
        x = movement.gather(x, nearest.to(ir.I32), axis)
    return x


@OPERATORS.of("ResizeBilinear")
def resize_bilinear(
    x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    for axis, new in _new_sizes(x, size):
        positions = _source_positions(x, axis, new, align_corners, half_pixel_centers) - half_pixel_centers / 2
        x = movement.interpolate(x.to(ir.F32), positions.clip(0, x.shape[axis] - 1), axis)
    return x
