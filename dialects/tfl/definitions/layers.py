"""Convolutions and matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import phases
from qfuse.dialects.arrays.geometry import Window, WindowAxis, padded_same
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions import blockwise, weighted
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
from qfuse.dialects.tfl.formats import Format, require
from qfuse.dialects.tfl.sums import contract, convolve
from qfuse.dialects.tfl.tensors import Held

defines = Definitions()

_MOST_PHASES = 2**12


def window_of(op: Any, image: Sequence[int], size: Sequence[int]) -> Window:
    axes = "dhw"[-len(size) :]
    strides = [getattr(op, f"stride_{axis}") for axis in axes]
    dilations = [getattr(op, f"dilation_{axis}_factor", 1) for axis in axes]
    require(min(*size, *strides, *dilations) > 0, "needs a positive filter size, stride and dilation")
    explicit = getattr(op, "explicit_padding", None)
    pads = explicit or (0, 0) * len(size)
    fits = len(pads) == 2 * len(size) and all(ir.at_most(0, amount) for amount in pads)
    require(fits, "needs four amounts of padding, none of them negative")
    window = list(map(WindowAxis, size, strides, pads[::2], pads[1::2], [1] * len(size), dilations))
    return window if explicit or op.padding == "VALID" else padded_same(window, image[1:-1])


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
    _require_depth(x, filter, groups and not rest and not channels % groups)
    if depth == 1 < groups:
        return _depthwise(layer, layer.filter.transpose([3, 1, 2, 0]), window)
    return layer.finish(convolve(layer.input, layer.filter, layer.bias, window))


@defines(REALS, tfl.DepthwiseConv2dOp)
def depthwise_conv_2d(op: tfl.DepthwiseConv2dOp, out: Format, x: Held, filter: Held, bias: Held | None = None) -> Held:
    layer = _convolution(op, out, x, filter, bias, 3)
    _require_depth(x, filter, filter.shape[0] == 1 and not filter.shape[3] % x.shape[3])
    return _depthwise(layer, layer.filter, window_of(op, x.shape, filter.shape[1:3]))


def _depthwise(layer: Layer, filter: Held, window: Window) -> Held:
    """A depth multiplier becomes a plain convolution of the only channel, or else a repetition of each channel."""
    x, channels = layer.input, filter.shape[3]
    if x.shape[3] == 1 < channels:
        return layer.finish(convolve(x, filter.transpose([3, 1, 2, 0]), layer.bias, window))
    if x.shape[3] < channels:
        x = x.broadcast_to([*x.shape, channels // x.shape[3]], range(4)).reshape([*x.shape[:3], channels])
    return layer.finish(convolve(x, filter, layer.bias, window, depthwise=True))


def _require_depth(x: Held, filter: Held, fits: object) -> None:
    require(fits, f"has a filter of shape {list(filter.shape)}, which does not fit {x.shape[-1]} input channels")


def _volume(op: Any, out: Format, x: Held, filter: Held, bias: Held | None, order: list[int]) -> Layer:
    require_rank("input", x, 5)
    require_alike(x.format, filter.format)
    return weighted.layer(op, out, x, filter.transpose(order), bias, 0)


@defines(FLOATS, tfl.Conv3dOp)
def conv_3d(op: tfl.Conv3dOp, out: Format, x: Held, filter: Held, bias: Held | None = None) -> Held:
    layer = _volume(op, out, x, filter, bias, [4, 0, 1, 2, 3])
    _require_depth(x, filter, ir.agree(x.shape[4], filter.shape[3]))
    return layer.finish(convolve(x, layer.filter, layer.bias, window_of(op, x.shape, filter.shape[:3])))


def _transposed(layer: Layer, forward: Window, pixels: Sequence[int]) -> Held:
    count = math.prod(axis.stride for axis in forward)
    require(count <= _MOST_PHASES, f"has strides whose product is above {_MOST_PHASES}")
    require(all(axis.dilation == 1 for axis in forward), "does not support dilation")

    def plain(x: Held, weights: Held, window: Window) -> Held:
        own = layer.channels(np.arange(weights.shape[0]) % layer.filter.shape[0])
        return own.finish(convolve(x, weights, own.bias, window))

    axes = list(map(phases.Phases.of, forward, layer.input.shape[1:], pixels))
    return phases.convolve(layer.input, layer.filter, layer.filter.format.zero_point, axes, plain)


@defines(REALS, tfl.TransposeConvOp, subject=2)
@defines(FLOATS, tfl.Conv3dTransposeOp, subject=2)
def transpose_conv(op: ir.Operation, out: Format, sizes: Held, filter: Held, x: Held, bias: Held | None = None) -> Held:
    if isinstance(op, tfl.Conv3dTransposeOp):
        layer = _volume(op, out, x, filter, bias, [3, 0, 1, 2, 4])
    else:
        layer = _convolution(op, out, x, filter, bias, 0)
    shape, (channels, *taps, depth) = sizes.listed("output shape", x.rank), layer.filter.shape
    forward = window_of(op, shape, taps)
    fits = all(ir.at_most(1, size) for size in shape) and shape[-1] == channels
    fits = fits and all(map(ir.agree, (shape[0], *map(WindowAxis.output_size, forward, shape[1:]), depth), x.shape))
    require(fits, f"cannot give the shape {shape} from {list(x.shape)} with a filter of {list(filter.shape)}")
    return _transposed(layer, forward, shape[1:-1])


@defines(FLOATS, tfl.TransposeConvBiasOp)
def transpose_conv_bias(op: tfl.TransposeConvBiasOp, out: Format, x: Held, filter: Held, bias: Held) -> Held:
    """It cuts off what a convolution of its input, not of its result, would pad."""
    require_alike(x.format, filter.format)
    layer, forward = _convolution(op, out, x, filter, bias, 0), window_of(op, x.shape, filter.shape[1:3])
    _require_depth(x, filter, ir.agree(x.shape[3], filter.shape[3]))
    axes = zip(forward, x.shape[1:3], strict=True)
    return _transposed(layer, forward, [(n - 1) * axis.stride + axis.size - axis.low - axis.high for axis, n in axes])


@defines(REALS, tfl.FullyConnectedOp)
def fully_connected(op: tfl.FullyConnectedOp, out: Format, x: Held, filter: Held, bias: Held | None = None) -> Held:
    require_rank("filter", filter, 2)
    units, depth = filter.shape
    fits = x.rank and ir.agree(x.shape[-1], depth) if op.keep_num_dims else ir.agree(x.size % depth, 0)
    require(fits, f"cannot cut an input of shape {list(x.shape)} into rows of {depth}")
    x = x if op.keep_num_dims else x.reshape([x.size // depth, depth])
    if op.block_scales is not None:
        return blockwise.fully_connected(op, out, x, filter, bias)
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
