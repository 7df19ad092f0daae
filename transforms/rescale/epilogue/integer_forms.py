"""Requantizations in integers alone, for CPUs whose floats are slow, or cannot be made to round down."""

from collections.abc import Callable

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.math import ops_gen as math
from qfuse.transforms.rescale.epilogue.float_fits import first_hit
from qfuse.transforms.rescale.epilogue.step_function import EdgeCases

# With no longer a shift, the offset has room for a zero point.
LONGEST_SHIFT = 21
_MULTIPLIER_NUDGES = sorted(range(-4, 5), key=abs)
# `rounded_product` takes a float64's 53 bits in three parts of this many, and inputs of up to `PRODUCT_BITS`.
_PART = 18
PRODUCT_BITS = 44


def shifts_for(slope: ir.Array, dropped: int) -> ir.Array:
    """The longest with which slope * 2^(dropped + shift) fits 31 bits. It is negative for too steep a slope."""
    return np.asarray(
        np.minimum(-np.frexp(np.maximum(slope * (1 + 2.0**-20), 2.0**-64))[1] + 31 - dropped, LONGEST_SHIFT)
    )


def fit_high_product(cases: EdgeCases, dropped: int, most_shift: int = LONGEST_SHIFT) -> ir.Array | None:
    """Columns for `((x + move) * multiplier >> dropped) + offset >> shift`, which is a multiply-add and a shift.

    The high half of a product is one instruction, such as `sqdmulh` on AArch64, which drops 31 bits, or `mulh` on
    RISC-V, which drops 32. The offset is added after those bits are gone, so it is too coarse to put each edge in its
    place. `move` does that, and costs nothing, as it is added to the layer's bias at compile time.
    """
    points, values, (low, high) = cases.points, cases.values.astype(np.int64), cases.limits
    shift = np.minimum(shifts_for(cases.slope, dropped), most_shift).astype(np.int64)
    if shift.min() < 0:
        return None
    unit, far = 2 ** (dropped + shift), 2**62
    multiplier = nearest = np.round(cases.slope * unit).astype(np.int64)
    least, room = np.zeros_like(nearest), np.full_like(nearest, -1)
    for nudge in _MULTIPLIER_NUDGES:
        # Bounds on what may be added to the 64-bit product. With no edge in reach, one of them is missing.
        tried = np.maximum(nearest + nudge, 0)
        slack = values * unit - points * tried
        floor = np.where(values > low, slack, -far).max(1, keepdims=True)
        ceiling = np.where(values < high, slack + unit - 1, far - 1).min(1, keepdims=True)
        floor = np.where(floor == -far, np.minimum(ceiling, 0), floor)
        better = ceiling - floor > room
        multiplier, least, room = np.where(better, (tried, floor, ceiling - floor), (multiplier, least, room))
        if (room > nearest >> 12).all():
            break
    if room.min() < 0:
        return None
    rows = np.hstack([multiplier, least, room]).tolist()
    move = np.array([[first_hit(step, 2**dropped, start % 2**dropped, length)] for step, start, length in rows])
    offset = -((move * multiplier - least) >> dropped)
    total = ((points + move) * multiplier >> dropped) + offset
    wraps = np.abs(points + move).max() >= 2**31 or np.abs(total).max() >= 2**31 - (2**8 << LONGEST_SHIFT)
    fits = not wraps and ((total >> shift).clip(low, high) == values).all()
    return np.hstack([move, multiplier, offset, shift]) if fits else None


def rounded_product(x: Scalar, scale: ir.Array, parameter: Callable[[ir.Array, ir.Type], Scalar]) -> Scalar:
    """What math.round gives for the float64 product of an i64 and a scale below 2^16.

    Rounding the product to 53 bits matters only where it makes a tie. Adding half its last place does the same.
    """
    fraction, exponent = np.frexp(scale)
    bits = (fraction * 2.0**53).astype(np.int64)
    shift = np.minimum(53 - 2 * _PART - exponent, 62)
    magnitude = x.apply(math.AbsiOp)
    low, middle, high = (magnitude * parameter(bits >> _PART * part & 2**_PART - 1, ir.I64) for part in range(3))

    def top(added: Scalar | int) -> Scalar:
        return high + (middle + (low + added >> _PART) >> _PART)

    half_place = 1 << 64 - top(0).apply(math.CtlzOp) >> 54 - 2 * _PART
    rounded = (top(half_place) >> parameter(shift - 1, ir.I64)) + 1 >> 1
    return (x < 0).select(-rounded, rounded)
