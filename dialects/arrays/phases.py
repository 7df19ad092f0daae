"""A transposed convolution as a plain one, which multiplies none of the zeros between its input's pixels.

Each input pixel gives a *cell* of `stride` output pixels along an axis, and a pixel's place in its cell is its *phase*.
A phase uses only every `stride`-th weight. With a stride of 2 and the weights w0 to w3:

    cell c, phase 0 = x[c] * w0 + x[c - 1] * w2
    cell c, phase 1 = x[c] * w1 + x[c - 1] * w3

So the phases are computed side by side, as the channels of one convolution, and then spread over the pixels. The pixel
of a cell and a phase is `cell * stride + phase - low`.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.blocks import depth_to_space, interleaved
from qfuse.dialects.arrays.geometry import Window, WindowAxis
from qfuse.dialects.arrays.tensor import TensorT
from qfuse.dialects.picked import Picked


class Phases(NamedTuple):
    """How one axis is cut into cells and phases."""

    stride: int
    # The window of a phase that has the most taps, and the taps of zero that give all phases as many.
    window: WindowAxis
    zeros: int
    # The result's pixels, among those of all cells.
    kept: Picked

    @staticmethod
    def of(forward: WindowAxis, inputs: int, outputs: int) -> "Phases":
        """`forward` is the window of the convolution that is transposed."""
        size, stride, low = forward[:3]
        taps, first, last = -(-size // stride), low // stride if ir.is_fixed(low) else 0, (low + outputs - 1) // stride
        window = WindowAxis(taps, low=taps - 1 - first, high=ir.maximum(last + 1 - inputs, 0))
        return Phases(stride, window, -size % stride, Picked(low - first * stride, outputs))


def spread(cells: TensorT, axes: Sequence[Phases]) -> TensorT:
    pixels = depth_to_space(cells, [axis.stride for axis in axes])
    batch, *_, channels = (Picked(0, size) for size in pixels.shape)
    return movement.pick(pixels, [batch, *(axis.kept for axis in axes), channels])


def convolve(
    x: TensorT,
    weights: TensorT,
    zero: float,
    axes: Sequence[Phases],
    plain: Callable[[TensorT, TensorT, Window], TensorT],
) -> TensorT:
    """The weights are [outputs, *taps, inputs], and hold `zero` for 0. `plain` convolves an input with new ones."""
    (outputs, *_, inputs), count = weights.shape, len(axes)
    taps, strides = [axis.window.size for axis in axes], [axis.stride for axis in axes]
    weights = movement.pad(weights, [(0, 0), *((0, axis.zeros) for axis in axes), (0, 0)], zero)
    weights = weights.reshape([outputs, *interleaved(taps, strides), inputs])
    weights = weights.transpose([*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)])
    weights = movement.reverse(weights.reshape([math.prod(strides) * outputs, *taps, inputs]), range(1, count + 1))
    if not (weights.is_float and any(axis.zeros for axis in axes)):
        return spread(plain(x, weights, [axis.window for axis in axes]), axes)

    # A weight of 0 would turn an infinite input into NaN, so each phase is computed without those of its own.
    def alone(index: int, phase: tuple[int, ...]) -> TensorT:
        source, window = x, [axis.window for axis in axes]
        for at, (own, axis) in enumerate(zip(phase, axes, strict=True)):
            if own >= axis.stride - axis.zeros:
                source, window[at] = _without_first_tap(source, at + 1, axis.window)
        taps = (Picked(axis.window.size - own.size, own.size) for axis, own in zip(axes, window, strict=True))
        return plain(
            source, movement.pick(weights, [Picked(index * outputs, outputs), *taps, Picked(0, inputs)]), window
        )

    return spread(movement.concatenate(list(itertools.starmap(alone, enumerate(np.ndindex(*strides)))), -1), axes)


def _without_first_tap(x: TensorT, axis: int, window: WindowAxis) -> tuple[TensorT, WindowAxis]:
    """A window's only tap stays, and reads zeros."""

    def moved(start: int, added: int) -> TensorT:
        padded = movement.pad(x, [(0, added if each == axis else 0) for each in range(x.rank)], 0)
        return movement.pick_along(padded, axis, Picked(start, padded.shape[axis] - start))

    if window.size == 1:
        return moved(x.shape[axis], x.shape[axis]), window
    if window.low > 0:
        return x, window._replace(size=window.size - 1, low=window.low - 1)
    return moved(1, window.high), window._replace(size=window.size - 1, high=0)
