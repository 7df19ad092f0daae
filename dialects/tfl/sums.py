"""Pools, convolutions and matrix products of held tensors: TOSA where it has them exactly, and linalg elsewhere."""

from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.geometry import Window, output_sizes, over_all_axes
from qfuse.dialects.linalg import layers
from qfuse.dialects.linalg.builders import Indexed, elementwise, generic
from qfuse.dialects.picked import Picked
from qfuse.dialects.tfl.formats import INT8, INT32, Format
from qfuse.dialects.tfl.tensors import FOLDS, Fold, Held, neutral
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.geometry import window_attributes

# An operand of a contraction, with the loop of each axis. The loop after the result's last is summed.
Factor = tuple[Held, Sequence[int]]


def _slide(x: Held, window: Window, channels: int) -> tuple[int, ...]:
    """The shape that a window gives on an image. The padded image too must be within the limits."""
    pixels = output_sizes(window, x.shape[1:-1], x.builder.location)
    x.typed([axis.low + size + axis.high for axis, size in zip(over_all_axes(window), x.shape, strict=True)])
    return (x.shape[0], *pixels, channels)


def _fit(x: Held, window: Window) -> tuple[Held, Window]:
    """TOSA needs the last window to end at the padded image's edge, so rows and columns past it are cut off."""
    axes = zip(window, x.shape[1:-1], strict=True)
    ends = [(axis.output_size(size) - 1) * axis.stride + axis.span - axis.low for axis, size in axes]
    if any(end < 1 for end in ends):
        padded = movement.pad(x, [(axis.low, axis.high) for axis in over_all_axes(window)], x.format.zero_point)
        return _fit(padded, [axis._replace(low=0, high=0) for axis in window])
    x = movement.pick(x, [Picked(0, size) for size in map(ir.minimum, (x.shape[0], *ends, x.shape[-1]), x.shape)])
    return x, [axis._replace(high=end - size) for axis, end, size in zip(window, ends, x.shape[1:-1], strict=True)]


def pool(fold: Fold, format: Format, x: Held, window: Window) -> Held:
    """Folds the held values of each window. Padding takes no part."""

    def build(type: ir.TensorType) -> ir.Value:
        if fold == "max" and not x.is_float:
            image, fitted = _fit(x, window)
            kernel = tuple(axis.size for axis in window)
            return image.operator(tosa.MaxPool2dOp, kernel=kernel, **window_attributes(fitted)).value
        start, wide = neutral(fold, type.element), type.element
        return layers.pool(x.builder, x.value, window, start, wide, lambda v, total: FOLDS[fold](total, v.to(wide)))

    return x.derive(_slide(x, window, x.shape[3]), format.held, build).viewed(format)


def _started(bias: Held, type: ir.TensorType) -> ir.Value:
    return elementwise(bias.builder, [bias.value], type.element, lambda value: value, type.shape)


def convolve(x: Held, filter: Held, bias: Held, window: Window, depthwise: bool = False) -> Held:
    """Sums products of centred values onto the bias, in its format.

    The filter is [outputs, *taps, inputs], or [1, *taps, outputs] if `depthwise`.
    If it is shallower than the image, the channels form groups.
    """
    zero_points = x.format.zero_point, filter.format.zero_point

    def in_tosa(type: ir.TensorType) -> ir.Value:
        image, fitted = _fit(x, window)
        weights = filter.reshape([*filter.shape[1:], 1]) if depthwise else filter
        operands = weights.value, bias.value, x.vector(zero_points[0]), filter.vector(zero_points[1])
        attrs = dict(window_attributes(fitted), dilation=tuple(axis.dilation for axis in window), acc_type=type.element)
        op = tosa.DepthwiseConv2dOp if depthwise else tosa.Conv2dOp if x.rank == 4 else tosa.Conv3dOp
        return image.operator(op, *operands, element=type.element, **attrs).value

    def in_linalg(type: ir.TensorType) -> ir.Value:
        """TOSA has no groups, no narrower float weights, and sums int16 in 48 bits, where LiteRT has 32 or 64."""
        axes, groups = ((1, 2, 0, 3), x.shape[3]) if depthwise else ((1, 2, 3, 0), x.shape[3] // filter.shape[3])
        padded, body = layers.pad_image(x.builder, x.value, window, zero_points[0]), layers.multiply_add(*zero_points)
        group_size = type.shape[3] // groups if depthwise or groups != 1 else None
        return layers.convolve(x.builder, padded, filter.value, axes, window, _started(bias, type), body, group_size)

    build = in_linalg if x.element == ir.I16 or filter.element == ir.F16 or filter.shape[-1] != x.shape[-1] else in_tosa
    return bias.derive(_slide(x, window, filter.shape[3 if depthwise else 0]), bias.element, build)


def sum_windows(x: Held, window: Window) -> Held:
    """Sums the centred bytes of each window, as a convolution with ones, which dot products make fast."""
    ones = x.beside(np.ones((1, *(axis.size for axis in window), x.shape[3])), INT8)
    return convolve(x, ones, x.beside(np.zeros(x.shape[3]), INT32), window, depthwise=True)


def contract(shape: Sequence[int], lhs: Factor, rhs: Factor, bias: Held) -> Held:
    """Sums products of centred values onto the bias, in its format. Axes of size 1 broadcast."""
    *loops, summed = ir.dims(len(shape) + 1)
    body = layers.multiply_add(lhs[0].format.zero_point, rhs[0].format.zero_point)

    def indexed(x: Held, axes: Sequence[int]) -> Indexed:
        sizes = zip(axes, x.shape, strict=True)
        return x.value, [summed if a == len(shape) else 0 if size == 1 != shape[a] else loops[a] for a, size in sizes]

    def build(type: ir.TensorType) -> ir.Value:
        return generic(bias.builder, [indexed(*lhs), indexed(*rhs)], (_started(bias, type), loops), body, type.rank + 1)

    return bias.derive(shape, bias.element, build)
