"""Layers whose weights have a scale for each block of a row."""

from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.builders import filled, generic
from qfuse.dialects.linalg.layers import with_sides
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions.weighted import quantize_asymmetrically
from qfuse.dialects.tfl.formats import FLOAT, INT8, Format, require
from qfuse.dialects.tfl.tensors import Held, elementwise


def scales_of(op: Any, out: Format, weights: Held) -> Held:
    scales = op.block_scales.array
    require(out == FLOAT and weights.format == INT8, "needs plain int8 weights and a float32 result for its blocks")
    fits = scales.size and scales.ndim == weights.rank == 2 and ir.is_fixed(*weights.shape)
    fits = fits and weights.size and len(scales) == weights.shape[0] and weights.shape[1] % scales.shape[1] == 0
    require(fits, f"cannot scale weights of shape {list(weights.shape)} by blocks of shape {list(scales.shape)}")
    return weights.beside(scales, FLOAT)


def fully_connected(op: tfl.FullyConnectedOp, out: Format, x: Held, filter: Held, bias: Held | None) -> Held:
    """Each row is quantized by its own range. Its zero point is taken off the finished sums, so that bytes meet."""
    scales, units = scales_of(op, out, filter), filter.shape[0]
    require(x.format == FLOAT and filter.literal is not None, "needs a float32 input and constant blockwise weights")
    require(not bias or (bias.format, bias.size) == (FLOAT, units), f"needs a bias of {units} float32 values")
    steps, row_scales, zero_points = quantize_asymmetrically(x, [x.rank - 1])
    stored = elementwise(INT8, lambda step, zero: (step.to(ir.I32) + zero.to(ir.I32)).to(ir.I8), steps, zero_points)
    *rows, unit, depth = ir.dims(x.rank + 1)

    def add(value: Scalar, row_scale: Scalar, weight: Scalar, scale: Scalar, total: Scalar) -> Scalar:
        return total + value.to(ir.I32).to(ir.F32) * row_scale * (weight.to(ir.F32) * scale)

    def build(type: ir.TensorType) -> ir.Value:
        inputs = with_sides(stored.value, [*rows, depth], [row_scales.value])
        inputs += with_sides(filter.value, [unit, depth], [scales.value])
        return generic(x.builder, inputs, (filled(x.builder, type.shape, 0, ir.F32), [*rows, unit]), add, x.rank + 1)

    def finish(total: Scalar, offset: Scalar, weight_sum: Scalar, bias: Scalar) -> Scalar:
        return FLOAT.activate(total - offset * weight_sum + bias, op.fused_activation_function)

    assert op.block_scales is not None and filter.literal is not None
    blocks = np.einsum("...i->...", filter.literal.reshape(*scales.shape, -1), dtype=np.int32)
    weight_sums = x.beside((blocks * op.block_scales.array).sum(1), FLOAT)
    offsets = elementwise(FLOAT, lambda zero, scale: zero * scale, zero_points, row_scales)
    bias = bias.reshape([units]) if bias else x.beside(0, FLOAT)
    return elementwise(FLOAT, finish, x.derive((*x.shape[:-1], units), ir.F32, build), offsets, weight_sums, bias)
