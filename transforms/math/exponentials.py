"""Exponentials, logarithms and what is made of them, for f32 and f64."""

import math

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.transforms.math.floats import (
    bits,
    copysign,
    format_of,
    in_float64,
    interpolated,
    magnitude,
    nearest_integer,
    polynomial,
    power_of_two,
    truncate,
)

_LN2 = math.log(2)
# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
_LN2_PARTS = {32: (0.693359375, _LN2 - 0.693359375), 64: (2977044472 / 2**32, -4.2009150726810846e-11)}
# 2^r, fitted on [-0.5, 0.5] for the least relative error, which is 1.1e-7.
_POWER_OF_TWO = (1, 0.693147, 0.24022242, 0.055507336, 0.009671513, 0.0013264727)


def _small_expm1(r: Scalar) -> Scalar:
    """For |r| <= ln 2 / 2. In float64 it is Taylor's series."""
    series = [1 / math.factorial(n) for n in range(2, 14)]
    if r.element == ir.F32:
        series = interpolated(np.polynomial.Polynomial(series), -_LN2 / 2, _LN2 / 2, 4)
    return r + r * r * polynomial(r, series)


def _split(x: Scalar) -> tuple[Scalar, Scalar]:
    """k and p, such that e^x = 2^k * (1 + p)."""
    high, low = _LN2_PARTS[format_of(x).bits]
    whole, exponent = nearest_integer(x * (1 / _LN2))
    return exponent, _small_expm1(x - whole * high - whole * low)


def _scaled(p: Scalar, exponent: Scalar) -> Scalar:
    """2^exponent * (1 + p), in two steps, so that the result may overflow or be subnormal.

    Each takes half of the exponent. At the least one that `_reach` allows, both factors are 0, and no step is slow.
    """
    layout = format_of(p)
    biased = exponent + _reach(p)
    first = (biased << (layout.nmant - 1)) & (-1 << layout.nmant)
    second = (biased << layout.nmant) - first
    return (p + 1) * first.bitcast(p.element) * second.bitcast(p.element)


def _reach(x: Scalar) -> int:
    return 2 * (format_of(x).maxexp - 1)


def exp(x: Scalar) -> Scalar:
    exponent, p = _split(x.clip(-_reach(x) * _LN2, _reach(x) * _LN2))
    return _scaled(p, exponent)


def softmax_power(x: Scalar) -> Scalar:
    """e^x for a float32 x <= 0, within 3e-7, in fewer steps than `exp` takes.

    The power of two is 2^24 times too large, and the polynomial as much too small, so the product may be subnormal.
    """
    bias = 127 + 24
    exponent, magic = (x * (1 / _LN2)).maximum(-bias), 1.5 * 2**23 + bias
    # Its lowest bits are the nearest integer, plus the bias. At the least one, the power of two is 0.
    shifted = exponent + magic
    fraction = polynomial(exponent - (shifted - magic), (each / 2**24 for each in _POWER_OF_TWO))
    return fraction * (bits(shifted) << 23).bitcast(ir.F32)


def exp2(x: Scalar) -> Scalar:
    x = x.clip(-_reach(x), _reach(x))
    whole, exponent = nearest_integer(x)
    return _scaled(_small_expm1((x - whole) * _LN2), exponent)


def expm1(x: Scalar) -> Scalar:
    exponent, p = _split(x.clip(-50, format_of(x).maxexp * _LN2 + 0.1))
    half = power_of_two(exponent - 1, x)
    return (magnitude(x) < float(format_of(x).eps) / 4).select(x, (half * p + (half - 0.5)) * 2)


def tanh(x: Scalar) -> Scalar:
    exponent, p = _split(magnitude(x).minimum(20) * 2)
    scale = power_of_two(exponent, x)
    grown = scale * p + (scale - 1)
    return copysign(grown / (grown + 2), x)


def _log_parts(x: Scalar) -> tuple[Scalar, Scalar]:
    """k and ln m, where x = 2^k * m and m is within a factor of sqrt(2) of 1."""
    layout = format_of(x)
    subnormal = x < float(layout.tiny)
    raw = bits(subnormal.select(x * 2.0**layout.nmant, x))
    exponent = (raw - bits(x.like(math.sqrt(0.5)))) >> layout.nmant
    f = (raw - (exponent << layout.nmant)).bitcast(x.element) - 1
    # ln(1 + f) = 2 atanh(s) = 2s + s * rest, and 2s = f - s * f.
    s = f / (f + 2)
    square = s * s
    rest = square * polynomial(square, (2 / (2 * n + 3) for n in range(4 if x.element == ir.F32 else 10)))
    whole = exponent.to(ir.I32).to(x.element)
    return subnormal.select(whole - layout.nmant, whole), f - s * (f - rest)


def _log_limits(x: Scalar, usual: Scalar) -> Scalar:
    unusual = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(usual, unusual)


def log(x: Scalar) -> Scalar:
    (whole, fraction), (high, low) = _log_parts(x), _LN2_PARTS[format_of(x).bits]
    return _log_limits(x, whole * high + (whole * low + fraction))


def log2(x: Scalar) -> Scalar:
    whole, fraction = _log_parts(x)
    return _log_limits(x, whole + fraction * (1 / _LN2))


@in_float64
def log10(x: Scalar) -> Scalar:
    return log(x) / math.log(10)


def log1p(x: Scalar) -> Scalar:
    rounded = x + 1
    lost = ((rounded > 0) & (rounded < math.inf)).select((x - (rounded - 1)) / rounded, 0)
    return rounded.equals(1).select(x, log(rounded) + lost)


@in_float64
def power(x: Scalar, y: Scalar) -> Scalar:
    """With the special cases of C's `pow`."""
    size = magnitude(x)
    result = size.equals(1).select(1, exp(y * log(size)))
    whole, half = truncate(y).equals(y), y * 0.5
    result = (whole & truncate(half).differs(half)).select(copysign(result, x), result)
    undefined = (x < 0) & ((size < math.inf) | y.is_nan()) & ~whole
    return y.equals(0).select(1, undefined.select(math.nan, result))


@in_float64
def cube_root(x: Scalar) -> Scalar:
    size = magnitude(x)
    guess = exp(log(size) / 3)
    refined = guess + (size / (guess * guess) - guess) / 3
    return ((size > 0) & (size < math.inf)).select(copysign(refined, x), x)
