"""What every sum of products shares: the width of its sums, its bias, and the way from the sums to its output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.builders import at
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions.table import require_alike
from qfuse.dialects.tfl.fixed_point import Multiplier, multiply
from qfuse.dialects.tfl.formats import FLOAT, INT8, INT16, INT32, INT64, Format, require
from qfuse.dialects.tfl.tensors import Held, elementwise, reduce

DOUBLE = Format(ir.F64)


@dataclass(frozen=True)
class Layer:
    """The products of `input` and `filter` are summed onto `bias`, and then given to `finish`.

    `scales` brings the sums to the output, with one entry or one for each channel. `late_bias` is a bias that cannot
    start the sums, and `input_scales` has the scale of each sample of a float input that was quantized on the fly.
    """

    op: Any
    out: Format
    input: Held
    filter: Held
    bias: Held
    scales: ir.Array
    late_bias: Held | None = None
    input_scales: Held | None = None

    @property
    def _activation(self) -> str:
        return getattr(self.op, "fused_activation_function", "NONE")

    def channels(self, chosen: ir.Array) -> Layer:
        """The layer that has only these output channels. The caller sees to the filter."""

        def choose(vector: Held) -> Held:
            if vector.literal is not None:
                return vector.beside(vector.literal[chosen], vector.format)
            indices = vector.beside(chosen, INT32)
            return elementwise(vector.format, lambda index, vector: at(vector, index), indices, reads=[vector])

        scales = self.scales[chosen] if len(self.scales) > 1 else self.scales
        return replace(self, bias=choose(self.bias), late_bias=self.late_bias and choose(self.late_bias), scales=scales)

    def finish(self, sums: Held) -> Held:
        if self.input_scales:
            return self._dequantize(sums, self.input_scales)
        if self.out.is_float:
            return activate(sums, self._activation)
        if self.late_bias:
            sums = elementwise(INT64, lambda total, bias: total.to(ir.I64) + bias, sums, self.late_bias)
        if isinstance(self.op, tfl.FullyConnectedOp) and not self.op.micro:
            return elementwise(self.out, self._round_in_float64, sums, sums.beside(self.scales, DOUBLE))
        multiplier = Multiplier.of(self.scales)
        if sums.format == INT32:
            return sums.rescale(multiplier, self.out, self._activation)
        require((multiplier.exponent < 8).all(), "needs multipliers below 128 for its 64-bit sums")
        short = np.minimum(multiply(multiplier.significand, 1, 16), 2**15 - 1)
        parameters = sums.beside(short, INT64), sums.beside(14 - multiplier.exponent, INT64)
        return elementwise(self.out, self._round_once, sums, *parameters)

    def _round_in_float64(self, total: Scalar, scale: Scalar) -> Scalar:
        return self.out.store_whole((total.to(ir.F64) * scale).apply(math.RoundOp), self._activation)

    def _round_once(self, total: Scalar, significand: Scalar, shift: Scalar) -> Scalar:
        return self.out.store(((((total * significand) >> shift) + 1) >> 1).to(ir.I32), self._activation)

    def _dequantize(self, sums: Held, input_scales: Held) -> Held:
        def formula(total: Scalar, input_scale: Scalar, scale: Scalar, bias: Scalar) -> Scalar:
            return FLOAT.activate(total.to(ir.F32) * (input_scale * scale) + bias, self._activation)

        assert self.late_bias
        return elementwise(FLOAT, formula, sums, input_scales, sums.beside(self.scales, FLOAT), self.late_bias)


def activate(x: Held, activation: str) -> Held:
    return x if activation == "NONE" else elementwise(x.format, lambda value: x.format.activate(value, activation), x)


def layer(op: Any, out: Format, x: Held, filter: Held, bias: Held | None, axis: int) -> Layer:
    """`axis` is the filter's axis of output channels."""
    require_alike(x.format, out)
    require(x.size and filter.size, "cannot take empty tensors")
    channels, is_matmul = filter.shape[axis], isinstance(op, tfl.BatchMatmulOp)

    def zeros(format: Format) -> Held:
        array = np.broadcast_to(np.zeros((), format.held.dtype), channels)
        return replace(x.beside(array, format), literal=array)

    biases = [FLOAT] if out.is_float else [INT64, INT32] if out.held == ir.I16 else [INT32]
    narrow = getattr(op, "quantized_bias_type", "") == "INT32"
    bias = bias or zeros(biases[-1 if narrow else 0])
    require(bias.format in biases and bias.size == channels, f"needs a bias of {channels} {biases[0].kind} values")
    bias = bias.reshape([channels])
    filters = {"float32": ["float32", "int8"], "int16": ["int16" if is_matmul else "int8"]}.get(out.kind, [out.kind])
    filters += ["float16"] * (out.is_float and isinstance(op, tfl.Conv2dOp | tfl.FullyConnectedOp))
    require(filter.format.kind in filters, f"does not support {filter.format.kind} weights on {out.kind} tensors")
    if filter.format.is_float:
        return Layer(op, out, x, filter, bias, np.ones(1))
    scales = filter.format.scales_along(axis, channels)
    if out.is_float:
        require(filter.format.zero_point == 0, "needs int8 weights to have zero point 0")
        x, input_scales = _quantize_samples(op, x, scales)
        return Layer(op, out, x, filter, zeros(INT32), scales, bias, input_scales)
    scales = x.format.scale * scales / out.scale
    if bias.format == INT64 and _fits_32_bits(filter, axis):
        return Layer(op, out, x, filter, zeros(INT32), scales, bias)
    return Layer(op, out, x, filter, bias, scales)


def _fits_32_bits(filter: Held, axis: int) -> bool:
    """Whether no sum of these weights times int16 values can leave 32 bits."""
    if filter.literal is None:
        return False
    others = tuple(other for other in range(filter.rank) if other != axis)
    return bool(abs(filter.literal.astype(np.int32) - filter.format.zero_point).sum(others).max() < 2**16)


def _quantize_samples(op: Any, x: Held, scales: ir.Array) -> tuple[Held, Held]:
    """The steps and the scale of each image, or each row, quantized to 8 bits by its own range."""
    if hasattr(op, "asymmetric_quantize_inputs"):
        axes, asymmetric = [x.rank - 1], op.asymmetric_quantize_inputs
    else:
        axes = [1, 2, 3]
        asymmetric = not isinstance(op, tfl.Conv2dOp) or np.ptp(scales) > 0

    if not asymmetric:
        reach = reduce("max", axes, FLOAT, lambda value: value.apply(math.AbsfOp), x)
        gain = elementwise(FLOAT, lambda reach: (reach > 0).select(127 / reach, 0), reach)
        steps = elementwise(INT8, lambda value, gain: _nearest(value * gain).clip(-127, 127).to(ir.I8), x, gain)
        return steps, elementwise(FLOAT, lambda reach: reach / 127, reach)
    return quantize_asymmetrically(x, axes)[:2]


def quantize_asymmetrically(x: Held, axes: Sequence[int]) -> tuple[Held, Held, Held]:
    """The steps from the zero point, the scale, and the zero point of int8 as a float."""

    def step(low: Scalar, high: Scalar) -> Scalar:
        return (high > low).select((high - low).to(ir.F64) / 255, 1)

    def zero(low: Scalar, high: Scalar) -> Scalar:
        """It is counted from the end of the range that is nearer."""
        below, above = (end.to(ir.F64) / step(low, high) for end in (low, high))
        return _nearest((1 - below < above).select(-128 - below, 127 - above)).to(ir.F32)

    def centred(value: Scalar, gain: Scalar, zero_point: Scalar) -> Scalar:
        return (_nearest(zero_point + value * gain).clip(-128, 127) - zero_point).to(ir.I16)

    low = reduce("min", axes, FLOAT, lambda value: value.minimum(0), x)
    high = reduce("max", axes, FLOAT, lambda value: value.maximum(0), x)
    scale = elementwise(FLOAT, lambda low, high: step(low, high).to(ir.F32), low, high)
    zero_point = elementwise(FLOAT, zero, low, high)
    steps = elementwise(INT16, centred, x, elementwise(FLOAT, lambda scale: 1 / scale, scale), zero_point)
    return steps, scale, zero_point


def _nearest(value: Scalar) -> Scalar:
    return value.apply(math.RoundOp)
