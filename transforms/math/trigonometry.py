"""Circular functions, and the error function."""

import functools
import math

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.transforms.math.exponentials import exp
from qfuse.transforms.math.floats import (
    bits,
    copysign,
    fitted,
    magnitude,
    nearest_integer,
    polynomial,
    truncate,
)

# A piece of this many bits times an f32 is exact in f64. Seven pieces reach 64 bits below the largest f32's last.
_PIECE_BITS, _PIECES = 28, 7


@functools.cache
def _two_over_pi() -> list[float]:
    """As a sum of pieces. Machin: pi / 4 = 4 atan(1/5) - atan(1/239)."""
    one, length = 1 << 256, _PIECE_BITS * _PIECES

    def arc_cotangent(n: int) -> int:
        return sum((-1 if k % 2 else 1) * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(64))

    digits = (one << length) // (8 * arc_cotangent(5) - 2 * arc_cotangent(239))
    ends = range(_PIECE_BITS, length + 1, _PIECE_BITS)
    return [math.ldexp((digits >> (length - end)) % 2**_PIECE_BITS, -end) for end in ends]


# Fitted on [0, 4] for the least relative error of erf, which is then 8e-9 before rounding.
_ERF = (0.12837917, 0.5570428, 0.016713314, -0.052716535, -0.0014890668, 0.004100918, -0.0007104456, 3.8341233e-05)


def _quarter_turns(x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """For any f32 = q * pi / 2 + r: q modulo 4, sin r and cos r, the last two in f64."""
    wide = x.to(ir.F64)
    rest, quadrant = wide.like(0), wide.like(0, ir.I64)
    for piece in _two_over_pi():
        term = wide * piece
        rest += term - truncate(term * 0.25) * 4
        whole, count = nearest_integer(rest)
        rest, quadrant = rest - whole, quadrant + count
    r = rest * (math.pi / 2)
    square = r * r
    sine, cosine = (polynomial(square, ((-1) ** n / math.factorial(2 * n + odd) for n in range(6))) for odd in (1, 0))
    return quadrant, r * sine, cosine


def _sine(quadrant: Scalar, sine: Scalar, cosine: Scalar) -> Scalar:
    value = (quadrant & 1).equals(0).select(sine, cosine)
    return (quadrant & 2).equals(0).select(value, -value)


def sin(x: Scalar) -> Scalar:
    return x.equals(0).select(x, _sine(*_quarter_turns(x)).to(x.element))


def cos(x: Scalar) -> Scalar:
    quadrant, sine, cosine = _quarter_turns(x)
    return _sine(quadrant + 1, sine, cosine).to(x.element)


def tan(x: Scalar) -> Scalar:
    quadrant, sine, cosine = _quarter_turns(x)
    return x.equals(0).select(x, (quadrant & 1).equals(0).select(sine / cosine, -cosine / sine).to(x.element))


def atan2(y: Scalar, x: Scalar) -> Scalar:
    rise, run = magnitude(y), magnitude(x)
    # Equal sides are at 45 degrees even if they are infinite, unless they are zero.
    slope = rise.equals(run).select((rise > 0).to(x.element), rise.minimum(run) / rise.maximum(run))
    steep = slope > math.tan(math.pi / 8)
    t = steep.select((slope - 1) / (slope + 1), slope)
    angle = t * polynomial(t * t, ((-1) ** n / (2 * n + 1) for n in range(9 if t.element == ir.F32 else 20)))
    angle = steep.select(angle + math.pi / 4, angle)
    angle = (rise > run).select(math.pi / 2 - angle, angle)
    return copysign((bits(x) < 0).select(math.pi - angle, angle), y)


def atan(x: Scalar) -> Scalar:
    return atan2(x, x.like(1))


def erf(x: Scalar) -> Scalar:
    """Taylor's series below 1. Above, the logarithm of 1 - erf is smooth, until the result rounds to 1."""
    if x.element == ir.F32:
        return _narrow_erf(x)
    series = (2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(19))
    size = magnitude(x).minimum(6)
    square = size * size
    tail = exp(fitted(size, lambda z: math.log(math.erfc(z) * math.exp(z * z)), 1, 6, 26) - square)
    return copysign((size < 1).select(size * polynomial(square, series), 1 - tail), x)


def _narrow_erf(x: Scalar) -> Scalar:
    """GELU runs this on a model's widest tensors, so it is one short polynomial, for 8 (1 - erfc^(1/8)).

    From n (1 - r), a step gives n / 2 (1 - r^2). Unlike squaring r itself, that keeps the digits of a small result.
    """
    size = magnitude(x).minimum(4)
    result = size * polynomial(size, _ERF) + size
    for n in (8, 4, 2):
        result = result * (-0.5 / n) * result + result
    return copysign(result, x)
