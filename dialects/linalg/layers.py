"""The loop nests of convolutions, pools and resizes, whatever their dialect. The caller gives the arithmetic.

An image's batch is its first axis, and its channels are its last.
"""

import functools
import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays.geometry import Window, WindowAxis, over_all_axes
from qfuse.dialects.linalg.builders import Body, Indexed, at, filled, generate, generic, loop_index, table
from qfuse.dialects.tensor.builders import empty, pad, size_of


def multiply_add(*zero_points: float) -> Body:
    """The body of a sum of products, whose two factors are widened and lose their zero points."""

    def centred(value: Scalar, zero_point: float) -> Scalar:
        return value - zero_point if zero_point else value

    return lambda lhs, rhs, total: (
        total + centred(lhs.to(total.type), zero_points[0]) * centred(rhs.to(total.type), zero_points[1])
    )


def pad_image(builder: ir.Builder, image: ir.Value, window: Window, fill: float) -> ir.Value:
    whole = over_all_axes(window)
    return pad(builder, image, [axis.low for axis in whole], [axis.high for axis in whole], fill)


def _place(axis: WindowAxis, position: ir.AffineExpr, tap: ir.AffineExpr | int) -> ir.AffineExpr:
    return position * axis.stride + tap * axis.dilation


def with_sides(weights: ir.Value, indices: Sequence[ir.AffineExpr | int], sides: Iterable[ir.Value]) -> list[Indexed]:
    """Indexes the weights and their sides, which are tensors of scales or zero points.

    A side has the weights' rank. With 64 weights and 2 scales along an axis, weight i has scale i // 32.
    """

    def coarse(side: ir.Value) -> list[ir.AffineExpr | int]:
        sizes = zip(indices, weights.shape, side.shape, strict=True)
        return [
            index if own == whole != 1 else index // (whole // own) if own > 1 else 0 for index, whole, own in sizes
        ]

    return [(weights, indices), *((side, coarse(side)) for side in sides)]


def convolve(
    builder: ir.Builder,
    padded: ir.Value,
    weights: ir.Value,
    axes: Sequence[int],
    window: Window,
    init: ir.Value,
    body: Body,
    group_size: int | None = None,
    batch_groups: int = 1,
    sides: Iterable[ir.Value] = (),
) -> ir.Value:
    """Folds `body(input, weight, *sides, total)` onto `init`. `axes` are the weights' taps, inputs and outputs.

    If the channels form groups, each gives `group_size` outputs. Groups of one input need no loop over it.
    """
    rank, (depth, channels) = len(init.shape), (weights.shape[axis] for axis in axes[-2:])
    depthwise = depth == 1 and group_size is not None
    loops = ir.dims(rank + len(window) + (not depthwise))
    (batch, *pixel, channel), taps = loops[:rank], loops[rank : rank + len(window)]
    source: ir.AffineExpr | int = 0 if depthwise else loops[-1]
    by_axis = dict(zip(axes, (*taps, source, channel), strict=True))
    if group_size is not None:
        source = channel // group_size * depth + source
    if batch_groups > 1:
        batch = channel // (channels // batch_groups) * init.shape[0] + batch
    image: Indexed = padded, (batch, *map(_place, window, pixel, taps), source)
    factors = [image, *with_sides(weights, [by_axis[axis] for axis in range(rank)], sides)]
    return generic(builder, factors, (init, loops[:rank]), body, len(loops))


def fold_windows(builder: ir.Builder, padded: ir.Value, window: Window, init: ir.Value, body: Body) -> ir.Value:
    """Folds `body(element, total)` onto `init`, over a window that has all the tensor's axes."""
    moving = [axis for axis, each in enumerate(window) if each.size != 1]
    loops = ir.dims(len(window) + len(moving))
    taps = dict(zip(moving, loops[len(window) :], strict=True))
    inputs = [
        (padded, [_place(each, loops[axis], taps.get(axis, 0)) for axis, each in enumerate(window)]),
        # Only its shape matters: it gives the inner loops their sizes.
        (empty(builder, [window[axis].size for axis in moving], padded.shaped.element), list(taps.values())),
    ]
    return generic(builder, inputs, (init, loops[: len(window)]), lambda value, _, sum: body(value, sum), len(loops))


def pool(builder: ir.Builder, image: ir.Value, window: Window, start: float, element: ir.Type, body: Body) -> ir.Value:
    """Folds `body(element, total)` over each window. `start` also pads the image, so it must be neutral."""
    pixels = map(WindowAxis.output_size, window, image.shape[1:])
    sizes = size_of(builder, image, 0), *pixels, size_of(builder, image, len(window) + 1)
    init = filled(builder, sizes, start, element)
    return fold_windows(builder, pad_image(builder, image, window, start), over_all_axes(window), init, body)


def by_cell_count(builder: ir.Builder, image: ir.Value, window: Window, element: ir.Type, formula: Body) -> ir.Value:
    """A formula of how many of each window's cells lie inside the image. It broadcasts to the pool's result."""
    axes = list(zip(window, image.shape[1:], strict=False))

    def entry(*positions: Scalar) -> Scalar:
        counts = (
            axis.cells(position, 0, size) if axis.low or axis.high else position.like(axis.size)
            for (axis, size), position in zip(axes, positions, strict=False)
        )
        return formula(functools.reduce(operator.mul, counts))

    shape = [axis.output_size(size) if axis.low or axis.high else 1 for axis, size in axes]
    return table(builder, [*shape, 1], element, entry)


class Sampling(NamedTuple):
    """How an axis gets a new size. Formulas of an output's position give the inputs that it reads, and weights."""

    size: int
    sources: Sequence[Body]
    weights: Sequence[Body] = ()
    weight_type: ir.Type = ir.I32


def resample(
    builder: ir.Builder, image: ir.Value, samplings: Mapping[int, Sampling], element: ir.Type, blend: Body
) -> ir.Value:
    """`blend` takes the element at each combination of sources, the last axis's changing fastest, and the weights."""
    axes, loops = range(len(image.shape)), ir.dims(len(image.shape))
    sources, weights = list[Indexed](), list[Indexed]()
    for axis, (size, places, factors, type) in sorted(samplings.items()):
        sources += [(table(builder, [size], ir.I32, formula), [loops[axis]]) for formula in places]
        weights += [(table(builder, [size], type, formula), [loops[axis]]) for formula in factors]

    def body(*entries: Scalar) -> Scalar:
        near, rest = entries[-1], iter(entries[:-1])
        places = [
            [next(rest) for _ in samplings[axis].sources] if axis in samplings else [loop_index(near, axis)]
            for axis in axes
        ]
        return blend(*[at(near.like(image), *place) for place in itertools.product(*places)], *rest)

    sizes = [samplings[axis].size if axis in samplings else size_of(builder, image, axis) for axis in axes]
    return generate(builder, sizes, element, body, *sources, *weights)
