"""Shapes and quantization that the tfl ops need. A file's shapes are never trusted."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.dialects.tfl import geometry
from qfuse.dialects.tfl import ops_gen as tfl


def _expect_shape(op: ir.Operation, what: str, value: ir.Value, expected: Sequence[int]) -> None:
    if value.shape != tuple(expected):
        raise op.error(f"expects its {what} to have shape {list(expected)}, but it has {list(value.shape)}")


def _expect_int8(op: ir.Operation, *activations: ir.Value) -> None:
    for element in (value.shaped.element for value in activations):
        if not (isinstance(element, ir.QuantizedType) and element.storage == ir.I8 and element.axis is None):
            raise op.error(f"supports only int8 activations with one scale, not '{element}'")


def _expect_weights(op: tfl.Conv2dOp | tfl.DepthwiseConv2dOp | tfl.FullyConnectedOp, axis: int) -> None:
    _expect_int8(op, op.input, op.output)
    element = op.filter.shaped.element
    assert isinstance(element, ir.QuantizedType)
    if element.storage != ir.I8 or element.axis not in (None, axis) or any(element.zero_points):
        raise op.error("supports only int8 weights with zero point 0, and one scale or one for each output channel")
    if op.bias and (op.bias.type.dtype != np.int32 or op.bias.shape != (op.filter.shape[axis],)):
        raise op.error(f"expects an int32 bias of shape [{op.filter.shape[axis]}], not '{op.bias.type}'")


def verify_constant(op: tfl.PseudoConstOp) -> None:
    if (op.value.type.shape, op.value.type.dtype) != (op.output.shape, op.output.type.dtype):
        raise op.error(f"holds '{op.value.type}', which cannot be a '{op.output.type}'")


def verify_convolution(op: tfl.Conv2dOp | tfl.DepthwiseConv2dOp) -> None:
    depthwise = isinstance(op, tfl.DepthwiseConv2dOp)
    _expect_weights(op, 3 if depthwise else 0)
    channels, filter = op.input.shape[3], op.filter.shape
    if (filter[0] != 1 or filter[3] % channels) if depthwise else filter[3] != channels:
        raise op.error(f"has a filter of shape {list(filter)}, which does not fit {channels} input channels")
    pixels = geometry.window_of(op).output_size(op.input.shape)
    _expect_shape(op, "output", op.output, (op.input.shape[0], *pixels, filter[3 if depthwise else 0]))


def verify_fully_connected(op: tfl.FullyConnectedOp) -> None:
    _expect_weights(op, 0)
    units, depth = op.filter.shape
    if op.input.shaped.size % depth or (op.keep_num_dims and op.input.shape[-1:] != (depth,)):
        raise op.error(f"cannot cut an input of shape {list(op.input.shape)} into rows of {depth}")
    rows = op.input.shape[:-1] if op.keep_num_dims else (op.input.shaped.size // depth,)
    _expect_shape(op, "output", op.output, (*rows, units))


def verify_binary(op: tfl.AddOp) -> None:
    _expect_int8(op, op.lhs, op.rhs, op.output)
    try:
        _expect_shape(op, "output", op.output, np.broadcast_shapes(op.lhs.shape, op.rhs.shape))
    except ValueError:
        raise op.error(f"cannot broadcast {list(op.lhs.shape)} with {list(op.rhs.shape)}") from None


def verify_pool(op: tfl.AveragePool2dOp | tfl.MaxPool2dOp) -> None:
    _expect_int8(op, op.input, op.output)
    pixels = geometry.window_of(op).output_size(op.input.shape)
    _expect_shape(op, "output", op.output, (op.input.shape[0], *pixels, op.input.shape[3]))


def verify_reduction(op: tfl.MeanOp) -> None:
    _expect_int8(op, op.input, op.output)
    axes = geometry.reduced_axes(op)
    shape = [
        1 if axis in axes else size for axis, size in enumerate(op.input.shape) if op.keep_dims or axis not in axes
    ]
    _expect_shape(op, "output", op.output, shape)


def verify_reshape(op: tfl.ReshapeOp) -> None:
    if (op.input.shaped.size, op.input.type.dtype) != (op.output.shaped.size, op.output.type.dtype):
        raise op.error(f"cannot reshape '{op.input.type}' into '{op.output.type}'")


def verify_softmax(op: tfl.SoftmaxOp) -> None:
    _expect_int8(op, op.input, op.output)
    _expect_shape(op, "output", op.output, op.input.shape or (1,))
    source, result = op.input.shaped.element, op.output.shaped.element
    assert isinstance(source, ir.QuantizedType) and isinstance(result, ir.QuantizedType)
    if result.zero_points != (-128,) or abs(result.scales[0] * 256 - 1) > 0.001:
        raise op.error("needs an output with scale 1/256 and zero point -128")
    if not op.beta * source.scales[0] > 2**-26:
        raise op.error("needs beta times the input scale to exceed 2^-26")
