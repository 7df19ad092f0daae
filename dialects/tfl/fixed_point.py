"""LiteRT's fixed-point arithmetic, on 64-bit integers. Qm.n has m integer bits and n fractional ones.

A function that takes `Any` works alike on NumPy arrays and on traced scalars. `bits` counts the bits of a number
without its sign: 31 or 15.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.math import ops_gen as math_ops
from qfuse.dialects.math.semantics import round_half_away
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.semantics import scale


class Multiplier(NamedTuple):
    """significand * 2^(exponent - 31), for a tensor or for each channel."""

    significand: ir.Array
    exponent: ir.Array

    @staticmethod
    def of(real: Any) -> "Multiplier":
        fraction, exponent = np.frexp(np.nan_to_num(np.atleast_1d(real).astype(np.float64)))
        significand = round_half_away(fraction * 2**31).astype(np.int64)
        carry = significand == 2**31
        significand, exponent = significand >> carry, exponent.astype(np.int64) + carry
        representable = exponent >= -31
        return Multiplier(significand * representable, exponent * representable)

    @property
    def left_shift(self) -> Any:
        """The reference shifts 32-bit integers, on a CPU that takes the amount modulo 32."""
        return self.exponent.clip(0, 2**31) & 31

    @property
    def right_shift(self) -> ir.Array:
        return (-self.exponent).clip(0, 2**31)

    def over(self, count: Any) -> "Multiplier":
        """This multiplier divided by a count of at most 2^31, as a mean has it. A `Scalar` count gives scalars."""
        significand, exponent = (part.item() for part in self)
        extra_bits = (31 - leading_zeros(count)).clip(-1, 31 + exponent)
        scaled = significand << extra_bits
        return Multiplier(scaled / count if isinstance(count, Scalar) else scaled // count, exponent - extra_bits)

    def on_array(self, value: ir.Array) -> Any:
        """Scales as most integer kernels do: one rounding for the significand, another for the exponent.

        That is TOSA's double rounding, once a positive exponent has been applied as a shift.
        """
        shifted = (value.astype(np.int64) << self.left_shift).astype(np.int32)
        return scale(shifted, self.significand, 31 + self.right_shift, double_round=True).reshape(value.shape)

    def __call__(self, value: Scalar) -> Scalar:
        """`on_array` for a 32-bit scalar."""
        parts = self.left_shift, self.significand, 31 + self.right_shift
        left, significand, shift = (part.to(ir.I32) if isinstance(part, Scalar) else part.item() for part in parts)
        if not isinstance(significand, Scalar) and significand < 0:
            return -self._replace(significand=-self.significand)(value)
        value = value << left if left else value
        operands = value.value, value.like(significand).value, value.like(shift, ir.I8).to(ir.I8).value
        return value.emit(tosa.ApplyScaleOp(*operands, ir.I32, rounding_mode="DOUBLE_ROUND"))


def fixed(real: float, fractional_bits: int = 31) -> int:
    return round(math.ldexp(real, fractional_bits))


def multiply(lhs: Any, rhs: Any, bits: int = 31) -> Any:
    """The product over 2^bits, with ties rounded up."""
    return (lhs * rhs + 2 ** (bits - 1)) >> bits


def shift_right(value: Any, amount: Any) -> Any:
    """The value over 2^amount, with ties away from zero."""
    half = (1 << amount) >> 1
    return (value + half + ((value >> 63) & ((0 - half) >> 63))) >> amount


def saturate(value: Any, bits: int = 31) -> Any:
    return value.clip(-(2**bits), 2**bits - 1)


def leading_zeros(value: Any) -> Any:
    """Those of the low 32 bits."""
    if isinstance(value, Scalar):
        return value.to(ir.I32).apply(math_ops.CtlzOp).to(ir.I64)
    return 32 - np.frexp(value & 0xFFFFFFFF)[1].astype(np.int64)


def exp_of_negative(value: ir.Array, integer_bits: int, bits: int = 31) -> Any:
    """Q0 out: a Taylor series about -1/8 for the last quarter, then a factor for each higher bit."""

    def times(lhs: Any, rhs: Any) -> Any:
        return multiply(lhs, rhs, bits)

    quarter = 2 ** (bits - integer_bits - 2)
    last_quarter = value % quarter - quarter
    x = (last_quarter << integer_bits) + fixed(1 / 8, bits)
    square = times(x, x)
    higher = shift_right(times(square, square), 2) + times(square, x)
    series = x + shift_right(times(higher, fixed(1 / 3, bits)) + square, 1)
    centre = fixed(math.exp(-1 / 8), bits)
    result = saturate(centre + times(series, centre), bits)
    for bit in range(min(integer_bits + 2, 7)):
        factor = fixed(math.exp(-(2**bit) / 4), bits)
        result = np.where((last_quarter - value) & (quarter << bit), times(result, factor), result)
    return np.where(value == 0, 2**bits - 1, np.where(value < -128 * quarter, 0, result))


def twice_reciprocal(value: Any, bits: int = 31) -> Any:
    """2 / (1 + value) in Q2, for a Q0 value in [0, 1), by three Newton steps."""
    half = (value + 2**bits) >> 1
    estimate = fixed(48 / 17, bits - 2) + multiply(half, fixed(-32 / 17, bits - 2), bits)
    for _ in range(3):
        error = 2 ** (bits - 2) - multiply(half, estimate, bits)
        estimate = estimate + saturate(multiply(estimate, error, bits) * 4, bits)
    return estimate


def reciprocal(value: Any) -> Any:
    """One over a positive value that has been shifted into [1, 2), in Q0.31."""
    return saturate(twice_reciprocal(((value & 0xFFFFFFFF) << leading_zeros(value)) - 2**31) * 2)


def logistic(value: ir.Array, integer_bits: int, bits: int) -> Any:
    """Q0 out."""
    upper = saturate(twice_reciprocal(exp_of_negative(-abs(value), integer_bits, bits), bits) * 2, bits)
    return np.select([value > 0, value < 0], [upper, 2**bits - 1 - upper], 2 ** (bits - 1))


def tanh(value: ir.Array, integer_bits: int, bits: int) -> Any:
    """Q0 out."""
    ratio = twice_reciprocal(exp_of_negative(-abs(value), integer_bits + 1, bits), bits) - 2 ** (bits - 2)
    return np.sign(value) * saturate(ratio * 4, bits)


def inverse_sqrt(value: Any) -> tuple[Any, Any]:
    """A Q0.31 significand and a right shift, by five Newton steps in Q3.28. The value must exceed 1."""
    pairs = ((leading_zeros(value) - 1) >> 1) - 1
    half = shift_right(((value << (2 * pairs + 2)) >> 2) >> 1, 1)
    estimate: Any = 2**28
    for _ in range(5):
        cube = multiply(multiply(estimate, estimate), estimate) * 64
        estimate = saturate((multiply(estimate, 3 << 27) - multiply(half, cube)) * 8)
    shift = (11 - pairs).clip(0, 31)
    return multiply(estimate, fixed(math.sqrt(0.5))) << (shift - (11 - pairs)), shift


def logarithm(value: Scalar, integer_bits: int) -> Scalar:
    """Q5.26 out, for a value of 1 or more: a power of root 2 is split off, and a rational function does the rest."""
    root = 2**0.25
    zeros, lower_zeros = leading_zeros(value), leading_zeros(multiply(value, fixed(0.5**0.5))) - 1
    rest = saturate(multiply(value << (zeros - 1), fixed(0.5**0.5)) * 2).minimum(saturate(value << lower_zeros))
    power = (((integer_bits - zeros) << 25) + 2**23).maximum(((integer_bits - lower_zeros) << 25) - 2**23)
    mean, offset = (rest + fixed(1 / root) + 1) >> 1, (rest - fixed(1 / root)) * 2
    square = multiply(offset, offset)
    numerator = multiply(offset, rest) + multiply(multiply(offset, square), fixed(11 / 240 * root))
    factor = offset + fixed(2 / root - root) + multiply(square, fixed(root / 20))
    inverse = saturate(twice_reciprocal(multiply(mean, factor) + multiply(offset, fixed(root / 4))) * 2)
    result: Scalar = saturate((multiply(power, fixed(math.log(2))) + multiply(shift_right(numerator, 6), inverse)) * 2)
    return result
