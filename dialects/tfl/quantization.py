"""The integer parameters that LiteRT derives from scales. Semantics and lowerings share them."""

from typing import Any, NamedTuple

import numpy as np

from qfuse import ir
from qfuse.dialects.math.semantics import round_half_away
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.geometry import reduced_axes

# ADD gives each input this many fractional bits before it brings them to a common scale.
ADD_HEADROOM = 20

_ACTIVATION_RANGES = {"NONE": (None, None), "RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


class Multiplier(NamedTuple):
    """significand * 2^(exponent - 31), for a tensor or for each channel."""

    significand: ir.Array
    exponent: ir.Array

    @staticmethod
    def of(real: Any) -> "Multiplier":
        fraction, exponent = np.frexp(np.atleast_1d(real).astype(np.float64))
        significand = round_half_away(fraction * 2**31).astype(np.int64)
        carry = significand >> 31
        significand, exponent = significand >> carry, exponent + carry
        representable = exponent >= -31
        return Multiplier(significand * representable, exponent * representable)


def quantization(value: ir.Value) -> ir.QuantizedType:
    element = value.shaped.element
    assert isinstance(element, ir.QuantizedType)
    return element


def scale(value: ir.Value) -> float:
    return quantization(value).scales[0]


def zero_point(value: ir.Value) -> int:
    return quantization(value).zero_points[0]


def activation_limits(output: ir.Value, activation: str) -> tuple[int, int]:
    """The stored values that a fused activation lets through."""
    limits = quantization(output).limits
    with np.errstate(over="ignore"):
        low, high = (
            limit
            if real is None
            else np.clip(zero_point(output) + round_half_away(np.float32(real) / np.float32(scale(output))), *limits)
            for real, limit in zip(_ACTIVATION_RANGES[activation], limits, strict=True)
        )
    return int(low), int(high)


def accumulator_scale(op: tfl.Conv2dOp | tfl.DepthwiseConv2dOp | tfl.FullyConnectedOp) -> ir.Array:
    return np.asarray(scale(op.input) * np.array(quantization(op.filter).scales) / scale(op.output))


def add_multipliers(op: tfl.AddOp) -> tuple[Multiplier, Multiplier, Multiplier]:
    """Those of the two inputs, and that of their sum."""
    common = 2 * max(scale(op.lhs), scale(op.rhs))
    total = common / (2**ADD_HEADROOM * scale(op.output))
    return Multiplier.of(scale(op.lhs) / common), Multiplier.of(scale(op.rhs) / common), Multiplier.of(total)


def mean_multiplier(op: tfl.MeanOp) -> Multiplier:
    count = int(np.prod([op.input.shape[axis] for axis in reduced_axes(op)]))
    significand, exponent = Multiplier.of(scale(op.input) / scale(op.output))
    extra_bits = np.minimum(min(count.bit_length() - 1, 32), 31 + exponent)
    return Multiplier((significand << extra_bits) // count, exponent - extra_bits)
