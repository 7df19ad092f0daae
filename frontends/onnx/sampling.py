"""ONNX's operators that read an image between its pixels, at places that arrive at run time."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Literal, Unpack

from qfuse import ir
from qfuse.dialects.arrays import control, geometry, indexing, movement
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.frontends.onnx import layers
from qfuse.frontends.onnx.indexing import counting, unravelled
from qfuse.frontends.traced import Operators

OPERATORS = Operators()
# The index of a neighbour along one axis and its weight. If it may lie outside the image, whether it is inside follows.
Taps = Sequence[tuple[Tensor, ...]]
# Indices beyond this are outside any image, and sums of them do not overflow.
_FAR = 2**29
# For one bin. A region that asks for more is far larger than any image.
_MOST_SAMPLES = 2**24


def cubic(distance: Tensor, a: float) -> Tensor:
    """Keys' cubic convolution kernel."""
    d = distance.apply(mhlo.AbsOp)
    near, far = (d * (a + 2) - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a
    return d.compare("LE", 1).select(near, d.compare("LT", 2).select(far, 0))


def _taps(place: Tensor, mode: str) -> list[tuple[Tensor, Tensor]]:
    whole = place.apply(mhlo.RoundNearestEvenOp if mode == "nearest" else mhlo.FloorOp)
    index, fraction = whole.clip(-_FAR, _FAR).to(ir.I32), place - whole
    if mode.endswith("cubic"):
        return [(index + step, cubic(fraction - step, -0.75)) for step in range(-1, 3)]
    return [(index, place.like(1))] if mode == "nearest" else [(index, -fraction + 1), (index + 1, fraction)]


def _terms(
    x: Tensor, before: Sequence[Tensor | int], axes: Sequence[Taps], after: Sequence[int], shape: Sequence[int]
) -> Iterator[Tensor]:
    """Each neighbour times its weight."""
    for taps in itertools.product(*axes):
        indices, weights, *conditions = zip(*taps, strict=True)
        term = indexing.elements_at(x, [*before, *indices, *after], shape) * functools.reduce(operator.mul, weights)
        # A weight of 0 would not hide an infinity at the image's edge.
        for each_inside in conditions:
            term = functools.reduce(lambda first, other: first.apply(mhlo.AndOp, other), each_inside).select(term, 0)
        yield term


def _or_zero(index: Tensor, weight: Tensor, size: int) -> tuple[Tensor, ...]:
    """A neighbour outside the image counts as 0."""
    return (nearest := index.clip(0, size - 1)), weight, nearest.compare("EQ", index)


@OPERATORS.of("GridSample", "com.microsoft.GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] | None = None,
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    batch, *pixels, count = grid.of_rank(x.rank, x.rank).shape
    if not (x.is_float and ir.agree(batch, x.of_rank(3, 5).shape[0]) and ir.agree(count, x.rank - 2)):
        raise x.error(f"unsupported grid of shape {list(grid.shape)} on {x.value.type}")

    def inside(index: Tensor, weight: Tensor, size: int) -> tuple[Tensor, ...]:
        if padding_mode == "reflection":
            return movement.inside(index, size, "reflect" if align_corners else "symmetric"), weight
        return _or_zero(index, weight, size) if padding_mode == "zeros" else (index.clip(0, size - 1), weight)

    axes = []
    for part, size in zip(movement.split_evenly(grid.to(x.element), x.rank - 2, -1)[::-1], x.shape[2:], strict=True):
        share = part.reshape([batch, 1, *pixels]) + 1
        place = share / 2 * (size - 1) if align_corners else (share * size - 1) / 2
        axes.append([inside(*tap, size) for tap in _taps(place, mode or "linear")])
    return functools.reduce(operator.add, _terms(x, [0, 1], axes, [], [*x.shape[:2], *pixels]))


@OPERATORS.of("DeformConv")
def deformed_convolution(
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **attributes: Unpack[layers.WindowAttributes],
) -> Tensor:
    """The samples of each window are laid out in a row, and a plain convolution sums the rows."""
    window, (batch, channels, *image) = layers.padded_window(x, attributes, w), x.shape
    pixels, count = geometry.output_sizes(window, image, x.builder.location), math.prod(w.shape[2:])
    source = movement.move_axis(x, 1, -1).reshape([batch, *image, offset_group, channels // max(offset_group, 1)])
    shape = [batch, *pixels, count, *source.shape[-2:]]

    def by_tap(given: Tensor, parts: int) -> list[Tensor]:
        given = x.like(given).reshape([batch, offset_group, count, parts, *pixels])
        return movement.split_evenly(given.transpose([0, *range(4, given.rank), 2, 1, 3]), parts, -1)

    axes, taps = [], unravelled(counting(x, shape, len(shape) - 3), w.shape[2:])
    for at, (axis, tap, offset) in enumerate(zip(window, taps, by_tap(offsets, len(image)), strict=True)):
        place = (counting(x, shape, 1 + at) * axis.stride + tap * axis.dilation - axis.low).to(x.element) + offset
        axes.append([_or_zero(*each, image[at]) for each in _taps(place, "linear")])
    rows = functools.reduce(operator.add, _terms(source, [0], axes, [len(shape) - 2, len(shape) - 1], shape))
    rows = (rows * by_tap(mask, 1)[0] if mask else rows).reshape([batch, math.prod(pixels), count, channels])
    y = layers.convolution(rows.transpose([0, 3, 1, 2]), w.reshape([*w.shape[:2], 1, count]), bias, group=group)
    return y.reshape([batch, w.shape[0], *pixels])


@OPERATORS.of("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] | None = None,
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    operator_set: int,
) -> Tensor:
    """For each region, a loop over the samples of a bin. Each step takes that sample of all bins and channels."""
    is_centred = operator_set >= 16 and coordinate_transformation_mode != "output_half_pixel"
    image, shape = x.of_rank(4, 4).transpose([0, 2, 3, 1]), [output_height, output_width, x.shape[1]]
    corners = movement.reverse(x.like(rois).reshape([rois.of_rank(2, 2).shape[0], 2, 2]), [2])
    starts, ends = movement.unstack(corners * spatial_scale - is_centred / 2, 2, 1)
    bins = (ends - starts if is_centred else (ends - starts).maximum(1)) / x.typed(shape).shape[:2]
    counts = x.like(sampling_ratio).broadcast_to(bins.shape) if sampling_ratio > 0 else bins.apply(mhlo.CeilOp)

    def of_region(sample: Tensor, *pairs: Tensor) -> Sequence[Tensor]:
        start, extent, count = (movement.unstack(pair, 2, 0) for pair in pairs)
        rows, columns = (each.clip(0, _FAR).to(ir.I64) for each in count)
        # With too many samples, one step reads from a sample that does not exist, and so fails the call.
        is_sane = (rows * columns).compare("LE", _MOST_SAMPLES)
        sample, steps = is_sane.select(sample, -1), is_sane.select(rows * columns, 1)

        def taps(axis: int, step: Tensor) -> Taps:
            size, bin = image.shape[1 + axis], counting(x, shape, axis).to(x.element)
            place = start[axis] + bin * extent[axis] + (step.to(x.element) + 0.5) * extent[axis] / count[axis]
            is_near = place.clip(-1, size).compare("EQ", place)
            return [(at.clip(0, size - 1), w, is_near) for at, w in _taps(place.clip(0, size - 1), "linear")]

        def add(step: Tensor, so_far: Tensor) -> Sequence[Tensor]:
            axes = taps(0, step / columns), taps(1, step.apply(mhlo.RemainderOp, columns))
            terms = _terms(image, [sample], axes, [2], shape)
            if mode == "avg":
                return step + 1, so_far + functools.reduce(operator.add, terms)
            most = functools.reduce(Tensor.maximum, terms)
            return step + 1, step.compare("EQ", 0).select(most, most.maximum(so_far))

        _, total = control.repeat(
            [rows.like(0), x.like(0).broadcast_to(shape)], lambda at, _: at.compare("LT", steps), add
        )
        return [(total / steps.maximum(1).to(x.element) if mode == "avg" else total).transpose([2, 0, 1])]

    return control.scan([batch_indices.of_rank(1, 1), starts, bins, counts], [], of_region)[0]
