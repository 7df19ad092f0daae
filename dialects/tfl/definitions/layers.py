"""Convolutions, matrix products and pools."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.math import ops_gen as math_ops
from qfuse.dialects.picked import Picked
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions import weighted
from qfuse.dialects.tfl.definitions.table import FLOATS, REALS, SIGNED_REALS, Definitions, require_alike, require_rank
from qfuse.dialects.tfl.definitions.weighted import Layer
from qfuse.dialects.tfl.formats import FLOAT, INT32, Format, require
from qfuse.dialects.tfl.tensors import Tensor, broadcast_shape, contract, elementwise
from qfuse.dialects.windows import Window

defines = Definitions()

_MOST_TRANSPOSED_STRIDE = 64
# A sum of this many bytes, times a reciprocal of this many bits, fits 32 bits and errs by less than 1 / (2 * cells).
_MOST_CELLS = 128
_RECIPROCAL_BITS = 23
LONGEST_SIDE = 2**24


def window_of(op: Any, image: tuple[int, ...], size: tuple[int, ...]) -> Window:
    """SAME pads so that the output is the input divided by the stride, with the odd cell at the end."""
    dilation = getattr(op, "dilation_h_factor", 1), getattr(op, "dilation_w_factor", 1)
    window = Window(size, (op.stride_h, op.stride_w), dilation)
    require(min(*size, *window.stride, *dilation) > 0, "needs a positive filter size, stride and dilation")
    if explicit := getattr(op, "explicit_padding", None):
        require(
            len(explicit) == 4 and all(ir.at_most(0, amount) for amount in explicit),
            "needs four amounts of padding, none of them negative",
        )
        return window._replace(before=explicit[::2], after=explicit[1::2])
    if op.padding == "VALID":
        return window
    totals = [
        ir.maximum(span - 1 - (extent - 1) % step, 0)
        for extent, step, span in zip(image[1:3], window.stride, window.span, strict=True)
    ]
    return window._replace(before=[total // 2 for total in totals], after=[total - total // 2 for total in totals])


def _convolution(op: Any, out: Format, x: Tensor, filter: Tensor, bias: Tensor | None, axis: int) -> Layer:
    require_rank("input", x, 4)
    require_rank("filter", filter, 4)
    layer = weighted.layer(op, out, x, filter, bias, axis)
    require(filter.format.offset or not filter.format.zero_point, "needs int8 weights to have zero point 0")
    return layer


@defines(REALS, tfl.Conv2dOp)
def conv_2d(op: tfl.Conv2dOp, out: Format, x: Tensor, filter: Tensor, bias: Tensor | None = None) -> Tensor:
    layer = _convolution(op, out, x, filter, bias, 0)
    window, (channels, _, _, depth) = window_of(op, x.shape, filter.shape[1:3]), filter.shape
    groups, rest = divmod(x.shape[3] if ir.is_fixed(x.shape[3]) or not ir.agree(x.shape[3], depth) else depth, depth)
    fits = groups and not rest and not channels % groups
    require(fits, f"has a filter of shape {list(filter.shape)}, which does not fit {x.shape[3]} input channels")
    if depth == 1 < groups:
        return _depthwise(layer, layer.filter.transpose(3, 1, 2, 0), window)
    return layer.finish(layer.input.convolve(layer.filter, layer.bias, window))


@defines(REALS, tfl.DepthwiseConv2dOp)
def depthwise_conv_2d(
    op: tfl.DepthwiseConv2dOp, out: Format, x: Tensor, filter: Tensor, bias: Tensor | None = None
) -> Tensor:
    layer = _convolution(op, out, x, filter, bias, 3)
    fits = filter.shape[0] == 1 and not filter.shape[3] % x.shape[3]
    require(fits, f"has a filter of shape {list(filter.shape)}, which does not fit {x.shape[3]} input channels")
    return _depthwise(layer, layer.filter, window_of(op, x.shape, filter.shape[1:3]))


def _depthwise(layer: Layer, filter: Tensor, window: Window) -> Tensor:
    """A depth multiplier becomes a plain convolution of the only channel, or else a repetition of each channel."""
    x, channels = layer.input, filter.shape[3]
    if x.shape[3] == 1 < channels:
        return layer.finish(x.convolve(filter.transpose(3, 1, 2, 0), layer.bias, window))
    if x.shape[3] < channels:
        x = x.reshape(*x.shape, 1).broadcast(*x.shape, channels // x.shape[3]).reshape(*x.shape[:3], channels)
    return layer.finish(x.convolve(filter, layer.bias, window, depthwise=True))


@defines(REALS, tfl.TransposeConvOp, subject=2)
def transpose_conv(
    op: tfl.TransposeConvOp, out: Format, sizes: Tensor, filter: Tensor, x: Tensor, bias: Tensor | None = None
) -> Tensor:
    """One convolution gives all the stride's phases as channels, which are then spread over the pixels."""
    layer, shape = _convolution(op, out, x, filter, bias, 0), tuple(sizes.integers("output shape", 4))
    channels, height, width, depth = filter.shape
    forward = window_of(op, shape, (height, width))
    fits = all(ir.at_most(1, size) for size in shape) and shape[3] == channels
    fits = fits and all(map(ir.agree, (shape[0], *forward.output_size(shape), depth), x.shape))
    require(fits, f"cannot give the shape {list(shape)} from {list(x.shape)} with a filter of {list(filter.shape)}")
    require(max(forward.stride) <= _MOST_TRANSPOSED_STRIDE, f"has a stride above {_MOST_TRANSPOSED_STRIDE}")
    (down, across), (top, left) = forward.stride, forward.before
    rows, columns = math.ceil(height / down), math.ceil(width / across)
    phases = (
        layer.filter.pad({1: (0, -height % down), 2: (0, -width % across)})
        .reshape(channels, rows, down, columns, across, depth)
        .slice({1: Picked(rows - 1, rows, -1), 3: Picked(columns - 1, columns, -1)})
        .transpose(2, 4, 0, 1, 3, 5)
        .reshape(down * across * channels, rows, columns, depth)
    )
    after = (
        ir.maximum(-(-(top + shape[1]) // down) - x.shape[1], 0),
        ir.maximum(-(-(left + shape[2]) // across) - x.shape[2], 0),
    )
    window = Window((rows, columns), (1, 1), before=(rows - 1, columns - 1), after=after)
    layer = layer.channels(np.tile(np.arange(channels), down * across))
    result = layer.finish(layer.input.convolve(phases, layer.bias, window))
    batch, rows, columns, _ = result.shape
    result = result.reshape(batch, rows, columns, down, across * channels).transpose(0, 1, 3, 2, 4)
    result = result.reshape(batch, rows * down, columns * across, channels)
    return result.slice({1: Picked(top, shape[1]), 2: Picked(left, shape[2])})


@defines(REALS, tfl.FullyConnectedOp)
def fully_connected(
    op: tfl.FullyConnectedOp, out: Format, x: Tensor, filter: Tensor, bias: Tensor | None = None
) -> Tensor:
    require_rank("filter", filter, 2)
    units, depth = filter.shape
    fits = x.rank and ir.agree(x.shape[-1], depth) if op.keep_num_dims else ir.agree(x.size % depth, 0)
    require(fits, f"cannot cut an input of shape {list(x.shape)} into rows of {depth}")
    x = x if op.keep_num_dims else x.reshape(x.size // depth, depth)
    layer, last = weighted.layer(op, out, x, filter, bias, 0), x.rank - 1
    factors = (layer.input, [*range(last), last + 1]), (layer.filter, [last, last + 1])
    return layer.finish(contract((*x.shape[:-1], units), *factors, layer.bias))


@defines(SIGNED_REALS, tfl.BatchMatmulOp)
def batch_matmul(op: tfl.BatchMatmulOp, out: Format, lhs: Tensor, rhs: Tensor) -> Tensor:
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


def _pool_window(op: Any, out: Format, x: Tensor) -> Window:
    require_rank("input", x, 4)
    require_alike(x.format, out)
    window = window_of(op, x.shape, (op.filter_height, op.filter_width))
    require(
        all(ir.at_most(size, LONGEST_SIDE) for size in (*x.shape[1:3], *window.size)),
        "has an image or a window wider than 2^24",
    )
    return window


@defines(REALS, tfl.MaxPool2dOp)
def max_pool_2d(op: tfl.MaxPool2dOp, out: Format, x: Tensor) -> Tensor:
    return weighted.activate(x.pool("max", out, _pool_window(op, out, x)), op.fused_activation_function)


def _by_count(x: Tensor, window: Window, format: Format, formula: Callable[[Scalar], Scalar]) -> Tensor:
    """A formula of how many of each window's cells lie inside the image. It broadcasts to the output."""
    sizes = zip(window.output_size(x.shape), window.before, window.after, strict=True)
    shape = [size if before or after else 1 for size, before, after in sizes]

    def inside(position: Scalar, axis: int) -> Scalar:
        start = position * window.stride[axis] - window.before[axis]
        whole = start.like(window.size[axis])
        return (
            (start + whole).minimum(x.shape[axis + 1]) - start.maximum(0)
            if window.before[axis] or window.after[axis]
            else whole
        )

    return x.table(
        [*shape, 1], format, lambda row, column, _: formula(inside(row, 0) * inside(column, 1)).to(format.held)
    )


def _average(op: Any, out: Format, x: Tensor, divide: Callable[[Scalar, Scalar], Scalar]) -> Tensor:
    """`divide` takes a window's sum, and the number of its cells that lie inside the image."""
    window, format = _pool_window(op, out, x), FLOAT if out.is_float else INT32
    sums = x.pool("sum", format, window)

    def formula(total: Scalar, count: Scalar) -> Scalar:
        return out.activate(divide(total, count), op.fused_activation_function)

    return elementwise(out, formula, sums, _by_count(x, window, format, lambda count: count))


def _average_bytes(op: tfl.AveragePool2dOp, out: Format, x: Tensor, window: Window) -> Tensor:
    """The reciprocal of the count is a hair too great, so that ties go away from zero."""

    def reciprocal_of(count: Scalar) -> Any:
        return 2**_RECIPROCAL_BITS / count + 1

    def start_of(count: Scalar) -> Any:
        return (x.format.zero_point + out.offset) * count * reciprocal_of(count) + 2 ** (_RECIPROCAL_BITS - 1)

    def formula(total: Scalar, reciprocal: Scalar, start: Scalar) -> Scalar:
        mean = ((total * reciprocal + start) >> _RECIPROCAL_BITS) - out.offset
        return mean.clip(*out.activation_limits(op.fused_activation_function)).to(out.held)

    return elementwise(
        out, formula, x.sum_windows(window), *(_by_count(x, window, INT32, each) for each in (reciprocal_of, start_of))
    )


@defines(REALS, tfl.AveragePool2dOp)
def average_pool_2d(op: tfl.AveragePool2dOp, out: Format, x: Tensor) -> Tensor:
    window = _pool_window(op, out, x)
    if out.held == ir.I8 and x.size and math.prod(window.size) <= _MOST_CELLS and window.output_size(x.shape) != (1, 1):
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
def l2_pool_2d(op: tfl.L2Pool2dOp, out: Format, x: Tensor) -> Tensor:
    squares = elementwise(FLOAT, lambda value: value * value, x)
    return _average(op, out, squares, lambda total, count: (total / count).apply(math_ops.SqrtOp))
