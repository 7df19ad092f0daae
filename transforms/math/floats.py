"""The steps that the expansions share: bits of floats, and polynomials."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.math import ops_gen as math


def format_of(x: Scalar) -> "np.finfo[np.float64]":
    return np.finfo(x.element.dtype)


def bits(x: Scalar) -> Scalar:
    return x.bitcast(ir.IntegerType(format_of(x).bits))


def magnitude(x: Scalar) -> Scalar:
    return x.apply(math.AbsfOp)


def copysign(x: Scalar, sign: Scalar) -> Scalar:
    top = 1 << (format_of(x).bits - 1)
    return ((bits(x) & (top - 1)) | (bits(sign) & -top)).bitcast(x.element)


def truncate(x: Scalar) -> Scalar:
    return copysign(magnitude(x).apply(math.FloorOp), x)


def nearest_integer(x: Scalar) -> tuple[Scalar, Scalar]:
    """Of a small number, as a float and as an integer. Unlike `fptosi`, it is defined for NaN."""
    magic = x.like(1.5 * 2 ** format_of(x).nmant)
    shifted = x + magic
    return shifted - magic, bits(shifted) - bits(magic)


def power_of_two(exponent: Scalar, like: Scalar) -> Scalar:
    """The result must be a normal number."""
    layout = format_of(like)
    return ((exponent + (layout.maxexp - 1)) << layout.nmant).bitcast(like.element)


def polynomial(x: Scalar, coefficients: Iterable[float]) -> Scalar:
    """The constant term comes first."""
    *lower, highest = map(float, coefficients)
    return functools.reduce(lambda total, coefficient: total * x + coefficient, reversed(lower), x.like(highest))


def interpolated(function: Callable[[Any], Any], low: float, high: float, degree: int) -> list[float]:
    """The coefficients of the polynomial that meets `function` at the Chebyshev points of a range."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return list(series.convert(kind=np.polynomial.Polynomial).coef)


def fitted(x: Scalar, function: Callable[[Any], Any], low: float, high: float, degree: int) -> Scalar:
    """The polynomial that meets `function` at the Chebyshev points of a range."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return polynomial((x - (low + high) / 2) * (2 / (high - low)), np.polynomial.chebyshev.cheb2poly(series.coef))


def in_float64(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    return lambda *operands: function(*(operand.to(ir.F64) for operand in operands)).to(operands[0].element)
