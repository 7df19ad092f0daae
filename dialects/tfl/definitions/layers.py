"""Convolutions, matrix products and pools."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import phases
from qfuse.dialects.arrays.geometry import Window, WindowAxis, padded_same
from qfuse.dialects.linalg.layers import by_cell_count
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions import weighted
from qfuse.dialects.tfl.definitions.table import (
    FLOATS,
    REALS,
    SIGNED_REALS,
    Definitions,
    broadcast_shape,
    require_alike,
    require_rank,
)
from qfuse.dialects.tfl.definitions.weighted import Layer
from qfuse.dialects.tfl.formats import FLOAT, INT32, Format, require
from qfuse.dialects.tfl.sums import contract, convolve, pool, sum_windows
from qfuse.dialects.tfl.tensors import Held, elementwise

defines = Definitions()

_MOST_TRANSPOSED_STRIDE = 64
# A sum of this many bytes, times a reciprocal of this many bits, fits 32 bits and errs by less than 1 / (2 * cells).
_MOST_CELLS = 128
_RECIPROCAL_BITS = 23
LONGEST_SIDE = 2**24


def window_of(op: Any, image: tuple[int, ...], size: tuple[int, ...]) -> Window:
    strides = op.stride_h, op.stride_w
    dilations = getattr(op, "dilation_h_factor", 1), getattr(op, "dilation_w_factor", 1)
    require(min(*size, *strides, *dilations) > 0, "needs a positive filter size, stride and dilation")
    explicit = getattr(op, "explicit_padding", None)
    pads = explicit or (0,) * 4
    fits = len(pads) == 4 and all(ir.at_most(0, amount) for amount in pads)
    require(fits, "needs four amounts of padding, none of them negative")
    window = list(map(WindowAxis, size, strides, pads[::2], pads[1::2], (1, 1), dilations))
    return window if explicit or op.padding == "VALID" else padded_same(window, image[1:3])


def _convolution(op: Any, out: Format, x: Held, filter: Held, bias: Held | None, axis: int) -> Layer:
    require_rank("input", x, 4)
    require_rank("filter", filter, 4)
    layer = weighted.layer(op, out, x, filter, bias, axis)
    require(filter.format.offset or not filter.format.zero_point, "needs int8 weights to have zero point 0")
    return layer


@defines(REALS, tfl.Conv2dOp)
def conv_2d(op: tfl.Conv2dOp, out: Format, x: Held, filter: Held, bias: Held | None = None) -> Held:
    layer = _convolution(op, out, x, filter, bias, 0)
    window, (channels, _, _, depth) = window_of(op, x.shape, filter.shape[1:3]), filter.shape
    groups, rest = divmod(x.shape[3] if ir.is_fixed(x.shape[3]) or not ir.agree(x.shape[3], depth) else depth, depth)
    fits = groups and not rest and not channels % groups
    require(fits, f"has a filter of shape {list(filter.shape)}, which does not fit {x.shape[3]} input channels")
    if depth == 1 < groups:
        return _depthwise(layer, layer.filter.transpose([3, 1, 2, 0]), window)
    return layer.finish(convolve(layer.input, layer.filter, layer.bias, window))


@defines(REALS, tfl.DepthwiseConv2dOp)
def depthwise_conv_2d(op: tfl.DepthwiseConv2dOp, out: Format, x: Held, filter: Held, bias: Held | None = None) -> Held:
    layer = _convolution(op, out, x, filter, bias, 3)
    fits = filter.shape[0] == 1 and not filter.shape[3] % x.shape[3]
    require(fits, f"has a filter of shape {list(filter.shape)}, which does not fit {x.shape[3]} input channels")
    return _depthwise(layer, layer.filter, window_of(op, x.shape, filter.shape[1:3]))


def _depthwise(layer: Layer, filter: Held, window: Window) -> Held:
    """A depth multiplier becomes a plain convolution of the only channel, or else a repetition of each channel."""
    x, channels = layer.input, filter.shape[3]
    if x.shape[3] == 1 < channels:
        return layer.finish(convolve(x, filter.transpose([3, 1, 2, 0]), layer.bias, window))
    if x.shape[3] < channels:
        x = x.broadcast_to([*x.shape, channels // x.shape[3]], range(4)).reshape([*x.shape[:3], channels])
    return layer.finish(convolve(x, filter, layer.bias, window, depthwise=True))


@defines(REALS, tfl.TransposeConvOp, subject=2)
def transpose_conv(
    op: tfl.TransposeConvOp, out: Format, sizes: Held, filter: Held, x: Held, bias: Held | None = None
) -> Held:
    layer, shape = _convolution(op, out, x, filter, bias, 0), tuple(sizes.listed("output shape", 4))
    channels, height, width, depth = filter.shape
    forward = window_of(op, shape, (height, width))
    fits = all(ir.at_most(1, size) for size in shape) and shape[3] == channels
    fits = fits and all(map(ir.agree, (shape[0], *map(WindowAxis.output_size, forward, shape[1:]), depth), x.shape))
    require(fits, f"cannot give the shape {list(shape)} from {list(x.shape)} with a filter of {list(filter.shape)}")
    require(max(op.stride_h, op.stride_w) <= _MOST_TRANSPOSED_STRIDE, f"has a stride above {_MOST_TRANSPOSED_STRIDE}")
    layer = layer.channels(np.tile(np.arange(channels), op.stride_h * op.stride_w))

    def plain(weights: Held, window: Window) -> Held:
        return layer.finish(convolve(layer.input, weights, layer.bias, window))

    axes = list(map(phases.Phases.of, forward, x.shape[1:], shape[1:]))
    return phases.convolve(layer.filter, layer.filter.format.zero_point, axes, plain)


@defines(REALS, tfl.FullyConnectedOp)
def fully_connected(op: tfl.FullyConnectedOp, out: Format, x: Held, filter: Held, bias: Held | None = None) -> Held:
    require_rank("filter", filter, 2)
    units, depth = filter.shape
    fits = x.rank and ir.agree(x.shape[-1], depth) if op.keep_num_dims else ir.agree(x.size % depth, 0)
    require(fits, f"cannot cut an input of shape {list(x.shape)} into rows of {depth}")
    x = x if op.keep_num_dims else x.reshape([x.size // depth, depth])
    layer, last = weighted.layer(op, out, x, filter, bias, 0), x.rank - 1
    factors = (layer.input, [*range(last), last + 1]), (layer.filter, [last, last + 1])
    return layer.finish(contract((*x.shape[:-1], units), *factors, layer.bias))


@defines(SIGNED_REALS, tfl.BatchMatmulOp)
def batch_matmul(op: tfl.BatchMatmulOp, out: Format, lhs: Held, rhs: Held) -> Held:
    require(min(lhs.rank, rhs.rank) >= 2, "needs operands of rank 2 or more")
    (rows, depth), (rhs_depth, columns) = (
        lhs.shape[-2:][:: -1 if op.adj_x else 1],
        rhs.shape[-2:][:: -1 if op.adj_y else 1],
    )
    require(ir.agree(depth, rhs_depth), f"cannot multiply {list(lhs.shape)} by {list(rhs.shape)}")
    shape = (*broadcast_shape(lhs.shape[:-2], rhs.shape[:-2]), rows, columns)
    row, column, inner = range(len(shape) - 2, len(shape) + 1)
    if lhs.format.is_float and rhs.format.is_quantized:
        # With more batch axes the reference gives some rows the scales of others.
        batch_axes = sum(size not in (0, 1) for size in shape[:-2])
        require(not op.adj_x and batch_axes < 2, "supports hybrid weights only with one batch axis and without adj_x")
    layer = weighted.layer(op, out, lhs, rhs, None, rhs.rank - (2 if op.adj_y else 1))
    lhs_loops = [*range(len(shape) - lhs.rank, row), *((inner, row) if op.adj_x else (row, inner))]
    rhs_loops = [*range(len(shape) - rhs.rank, row), *((column, inner) if op.adj_y else (inner, column))]
    return layer.finish(contract(shape, (layer.input, lhs_loops), (layer.filter, rhs_loops), layer.bias))


def _pool_window(op: Any, out: Format, x: Held) -> Window:
    require_rank("input", x, 4)
    require_alike(x.format, out)
    window = window_of(op, x.shape, (op.filter_height, op.filter_width))
    sides = *x.shape[1:3], op.filter_height, op.filter_width
    require(all(ir.at_most(size, LONGEST_SIDE) for size in sides), "has an image or a window wider than 2^24")
    return window


@defines(REALS, tfl.MaxPool2dOp)
def max_pool_2d(op: tfl.MaxPool2dOp, out: Format, x: Held) -> Held:
    return weighted.activate(pool("max", out, x, _pool_window(op, out, x)), op.fused_activation_function)


def _by_count(x: Held, window: Window, format: Format, formula: Callable[[Scalar], Scalar]) -> Held:
    """A formula of how many of each window's cells lie inside the image. It broadcasts to the output."""
    return x.holding(by_cell_count(x.builder, x.value, window, format.held, formula)).viewed(format)


def _average(op: Any, out: Format, x: Held, divide: Callable[[Scalar, Scalar], Scalar]) -> Held:
    """`divide` takes a window's sum, and the number of its cells that lie inside the image."""
    window, format = _pool_window(op, out, x), FLOAT if out.is_float else INT32
    sums = pool("sum", format, x, window)

    def formula(total: Scalar, count: Scalar) -> Scalar:
        return out.activate(divide(total, count), op.fused_activation_function)

    return elementwise(out, formula, sums, _by_count(x, window, format, lambda count: count))


def _average_bytes(op: tfl.AveragePool2dOp, out: Format, x: Held, window: Window) -> Held:
    """The reciprocal of the count is a hair too great, so that ties go away from zero."""

    def reciprocal_of(count: Scalar) -> Any:
        return 2**_RECIPROCAL_BITS / count + 1

    def start_of(count: Scalar) -> Any:
        return (x.format.zero_point + out.offset) * count * reciprocal_of(count) + 2 ** (_RECIPROCAL_BITS - 1)

    def formula(total: Scalar, reciprocal: Scalar, start: Scalar) -> Scalar:
        mean = ((total * reciprocal + start) >> _RECIPROCAL_BITS) - out.offset
        return mean.clip(*out.activation_limits(op.fused_activation_function)).to(out.held)

    return elementwise(
        out, formula, sum_windows(x, window), *(_by_count(x, window, INT32, each) for each in (reciprocal_of, start_of))
    )


@defines(REALS, tfl.AveragePool2dOp)
def average_pool_2d(op: tfl.AveragePool2dOp, out: Format, x: Held) -> Held:
    window = _pool_window(op, out, x)
    cells, pixels = op.filter_height * op.filter_width, tuple(map(WindowAxis.output_size, window, x.shape[1:]))
    if out.held == ir.I8 and x.size and cells <= _MOST_CELLS and pixels != (1, 1):
        return _average_bytes(op, out, x, window)

    def divide(total: Scalar, count: Scalar) -> Scalar:
        if out.is_float:
            return total / count
        half = count >> 1
        if out.offset:
            return ((total + count * out.offset + half) / count - out.offset).to(out.held)
        return ((total > 0).select(total + half, total - half) / count).to(out.held)

    return _average(op, out, x, divide)


@defines(FLOATS, tfl.L2Pool2dOp)
def l2_pool_2d(op: tfl.L2Pool2dOp, out: Format, x: Held) -> Held:
    squares = elementwise(FLOAT, lambda value: value * value, x)
    return _average(op, out, squares, lambda total, count: (total / count).apply(math.SqrtOp))
