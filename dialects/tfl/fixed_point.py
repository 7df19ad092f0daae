"""LiteRT's fixed-point arithmetic, on 64-bit integers. Qm.n has m integer bits and n fractional ones.

A function that takes `Any` works alike on NumPy arrays and on traced scalars.
"""

import math
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.tfl.quantization import Multiplier

_INT32 = (-(2**31), 2**31 - 1)
# Softmax sums its exponentials in Q12.19.
SUM_INTEGER_BITS = 12


def _fixed(real: float, fractional_bits: int = 31) -> int:
    return round(math.ldexp(real, fractional_bits))


def multiply(lhs: Any, rhs: Any) -> Any:
    """The product over 2^31, with ties rounded up."""
    return (lhs * rhs + 2**30) >> 31


def shift_right(value: Any, bits: Any) -> Any:
    """The value over 2^bits, with ties away from zero."""
    half = (1 << bits) >> 1
    return (value + half + ((value >> 63) & ((0 - half) >> 63))) >> bits


def double_round(value: ir.Array, multiplier: Multiplier) -> Any:
    """Scales as most integer kernels do: one rounding for the significand, another for the exponent."""
    widened = (value.astype(np.int64) << np.maximum(multiplier.exponent, 0)).astype(np.int32)
    return shift_right(multiply(widened, multiplier.significand), np.maximum(-multiplier.exponent, 0)).reshape(
        value.shape
    )


def _exp_of_negative(value: ir.Array) -> Any:
    """Q5.26 in, Q0.31 out: a Taylor series about -1/8 for the last quarter, then a factor for each higher bit."""
    quarter = 2**24
    last_quarter = value % quarter - quarter
    x = last_quarter * 32 + _fixed(1 / 8)
    square = multiply(x, x)
    higher = shift_right(multiply(square, square), 2) + multiply(square, x)
    series = x + shift_right(multiply(higher, _fixed(1 / 3)) + square, 1)
    result = _fixed(math.exp(-1 / 8)) + multiply(series, _fixed(math.exp(-1 / 8)))
    for bit in range(7):
        result = np.where(
            (last_quarter - value) & (quarter << bit), multiply(result, _fixed(math.exp(-(2**bit) / 4))), result
        )
    return np.where(value == 0, _INT32[1], result)


def softmax_exponentials(beta: float, input_scale: float) -> ir.Array:
    """exp(-beta * input_scale * d) in Q0.31, for each distance d of 0 to 255 from a row's maximum."""
    significand, exponent = Multiplier.of(min(beta * input_scale * 2**26, _INT32[1]))
    distance = np.arange(256)
    in_range = distance <= (31 << 26) >> exponent
    return np.where(in_range, _exp_of_negative(multiply(-(distance * in_range) << exponent, significand)), 0)


def softmax_reciprocal(total: Any, leading_zeros: Any) -> Any:
    """One over the sum shifted into [1, 2), in Q0.31, by three Newton steps in Q2.29."""
    half = ((total & 0xFFFFFFFF) << leading_zeros) >> 1
    estimate = _fixed(48 / 17, 29) + multiply(half, _fixed(-32 / 17, 29))
    for _ in range(3):
        estimate = estimate + (multiply(estimate, 2**29 - multiply(half, estimate)) * 4).clip(*_INT32)
    return (estimate * 2).clip(*_INT32)


def softmax_share(exponential: Any, reciprocal: Any, leading_zeros: Any) -> Any:
    """The probability in 256ths, from 0 to 255."""
    return shift_right(multiply(reciprocal, exponential), SUM_INTEGER_BITS + 31 - 8 - leading_zeros).clip(0, 255)
