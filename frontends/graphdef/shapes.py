"""TensorFlow's ops that move elements, or that give shapes."""

from collections.abc import Iterator, Sequence
from typing import Literal

from qfuse import ir
from qfuse.dialects.arrays import blocks, movement
from qfuse.dialects.arrays.geometry import resize_source
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.picked import Masks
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
    Pack=lambda *inputs, axis=0: movement.stack(inputs, axis),
    Unpack=lambda x, *, axis=0: movement.unstack(x, x.shape[x.axis(axis)], axis),
    Slice=lambda x, begin, size: movement.box(x, x.integers(begin, "begin"), x.integers(size, "size")),
    SpaceToBatchND=lambda x, block, pads: blocks.space_to_batch(x, x.integers(block, "block_shape"), _pairs(pads), 0),
    BatchToSpaceND=lambda x, block, crops: blocks.batch_to_space(x, x.integers(block, "block_shape"), _pairs(crops)),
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
    return movement.split_with_rest(x, x.integers(size_splits, "size_splits"), _axis(axis))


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
    return movement.index(x, masks, list(zip(*lists, strict=True)))


@OPERATORS.of("GatherV2")
def gather(x: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int = 0) -> Tensor:
    if batch_dims:
        raise x.error("unsupported attribute: batch_dims")
    return movement.take(x, indices, _axis(axis), from_end=False)


def _sources(x: Tensor, size: Tensor, *modes: bool) -> Iterator[tuple[int, Tensor]]:
    """Each axis, with where its output pixels lie in the input."""
    height, width = x.counted(x.integers(size, "size"), 2, "sizes")
    if not all(ir.at_most(1, each) for each in (height, width, *x.of_rank(4, 4).shape[1:3])):
        raise x.error(f"cannot resize {list(x.shape)} to {height} by {width}")
    for axis, new in ((1, height), (2, width)):
        yield axis, resize_source(movement.iota(x, [new], 0, ir.F32), x.shape[axis], new, *modes)


@OPERATORS.of("ResizeNearestNeighbor")
def resize_nearest(x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    for axis, positions in _sources(x, size, align_corners, half_pixel_centers):
        nearest = (positions.to(ir.F64) + align_corners / 2).apply(mhlo.FloorOp).clip(0, x.shape[axis] - 1)
        x = movement.gather(x, nearest.to(ir.I32), axis)
    return x


@OPERATORS.of("ResizeBilinear")
def resize_bilinear(
    x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    for axis, positions in _sources(x, size, align_corners, half_pixel_centers):
        x = movement.interpolate(x.to(ir.F32), (positions - half_pixel_centers / 2).clip(0, x.shape[axis] - 1), axis)
    return x
