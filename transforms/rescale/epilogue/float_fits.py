"""Searches for constants with which `floor(x * slope + offset)`, in float32, equals a step function at all its edges.

The forms, from the cheapest, with their instructions on x86. Each rounds down:

    fit_bits_scale     vfmadd, vcvtps2dq               the bits of the integer x + shift are read as a float
    fit_short_scale    vcvtdq2ps, vfmadd, vcvtps2dq
    fit_float_scale    the same with a second vfmadd   the slope is the sum of two floats

Each search gives a row for each channel: the two constants of its form, the offset for x >= 0, and that for x < 0.
The offsets differ where the original rounds ties away from zero. It gives None unless every edge of every channel fits.
"""

import numpy as np

from qfuse import ir
from qfuse.dialects.kernel.semantics import bits_scale, float_scale, round_down_to_float32
from qfuse.transforms.rescale.epilogue.step_function import EdgeCases

# Where an edge falls within float32's error of a step, a slightly different constant can put it on the right side.
# Each pair moves the offset by units of 2^-24, and the slope by parts in 2^32.
_NUDGES = [(offset, slope) for slope in sorted(range(-6, 7), key=abs) for offset in sorted(range(-5, 6), key=abs)]
# A slope of one float32 moves by whole units in its last place.
_SLOPE_NUDGES = sorted(range(-12, 13), key=abs)
# Within 2^22 of this float32, adding 1 to its bits adds 1 to its value.
_MIDDLE = 3 * 2**22
_MIDDLE_BITS = int(np.float32(_MIDDLE).view(np.int32))
_MOST_MOVES = 2**21
_FINITE_BITS = int(np.finfo(np.float32).max.view(np.int32))


def fit_bits_scale(cases: EdgeCases) -> ir.Array | None:
    """The shift and the slope of `bits_scale(x + shift, slope, offset)`.

    Between 2^23 and 2^24, floats are the whole numbers, and their bits count up with them. So x + shift, read as a
    float, is x plus a large constant, with no conversion. The offset has to cancel that constant times the slope, which
    leaves it too few bits to put each edge in its place. But each value of the shift needs another offset, so the
    search moves the shift until the offset that it needs is one that float32 has.
    """
    if (line := _fit_line(cases)) is None:
        return None
    slope, least, most = line
    edges = cases.points[:, :-2] if cases.limits[0] < cases.limits[1] else cases.points
    centre = (edges.min(1, keepdims=True) + edges.max(1, keepdims=True)) // 2
    # With `moves` added to the shift, offset + moves * slope must lie between these.
    least, most = (end + (centre - _MIDDLE) * slope for end in (least, most))
    coarse = np.spacing((np.abs(least) + _MOST_MOVES * slope).astype(np.float32)).astype(np.float64)
    fine = np.maximum(np.spacing(slope.astype(np.float32)), coarse * 2.0**-60)
    columns = (slope / fine, coarse / fine, np.ceil(least % coarse / fine), np.floor((most - least) / fine) - 2)
    moves = np.array([[first_hit(*row)] for row in np.hstack(columns).clip(max=2**62).astype(np.int64).tolist()])
    offset = np.ceil((least - moves * slope) / coarse) * coarse
    negative_offset = (offset - 2 * cases.bias * (cases.limits[0] < 0)).astype(np.float32)
    shift = _MIDDLE_BITS + moves - centre
    bits = cases.points + shift
    # Only while the bits are those of a finite, positive float does it rise with them.
    if not ((bits[:, -2:] >= 2**23) & (bits[:, -2:] <= _FINITE_BITS)).all():
        return None
    shift = shift.astype(np.int32)
    given = bits_scale(bits.astype(np.int32), slope, np.where(bits < shift, negative_offset, offset))
    fits = (given[:, -2:] > -(2**31)).all() and (given.clip(*cases.limits) == cases.values).all()
    return np.hstack([shift, slope, offset, negative_offset]) if fits else None


def fit_short_scale(cases: EdgeCases) -> ir.Array | None:
    """The slope of `float_scale(x, slope, 0, offset)`, and that 0. Each sign has an offset of its own to choose."""
    if (line := _fit_line(cases, apart=True)) is None:
        return None
    slope, least, most = line
    offsets = round_down_to_float32((least + most) / 2)[:, [0, -1]]
    offset = np.where(cases.points < 0, offsets[:, 1:], offsets[:, :1])
    fits = (float_scale(cases.points, slope, np.zeros(()), offset).clip(*cases.limits) == cases.values).all()
    return np.hstack([slope, 0 * slope, offsets]) if fits else None


def _fit_line(cases: EdgeCases, apart: bool = False) -> tuple[ir.Array, ir.Array, ir.Array] | None:
    """Columns: a float32 slope, and the ends of the real offsets with which floor(x * slope + offset) is right.

    The offset for negative inputs is less by twice the bias, or else it is found `apart`, in a second column.
    """
    points, values, (low, high) = cases.points[:, None], cases.values[:, None], cases.limits
    sides = np.concatenate([points >= 0, points < 0], axis=1) if apart and low < 0 and cases.bias.any() else True
    wanted = values + 2 * cases.bias[:, None] * (points < 0) if low < 0 and not apart else values
    floors = np.where(sides & (values > low), wanted, -np.inf)
    ceilings = np.where(sides & (values < high), wanted + 1, np.inf)
    nearest, pending = cases.slope.astype(np.float32), np.arange(len(points))
    slope, (least, most) = np.empty(nearest.shape), np.empty((2, *floors.shape[:2]))
    for nudge in _SLOPE_NUDGES:
        slope[pending] = np.maximum(nearest[pending] + nudge * np.spacing(nearest[pending]), 0)
        scaled = points[pending] * slope[pending, None]
        # Both offsets stay in [0, 1), so the candidate cannot fall where it changes from one to the other.
        least[pending] = (floors[pending] - scaled).max(2, initial=0)
        most[pending] = (ceilings[pending] - scaled).min(2, initial=1)
        pending = pending[((most - least)[pending] <= (2**-23 if apart else slope[pending] * 2**-18)).any(1)]
        if not len(pending):
            return slope, least, most
    return None


def first_hit(step: int, modulus: int, start: int, length: int) -> int:
    """The least count with (count * step - start) % modulus <= length, by Euclid's algorithm. 0 if there is none."""
    if -start % modulus <= length or not (step := step % modulus):
        return 0
    if -start % step > length:
        laps = first_hit(modulus, step, -(start + length) % step, length)
        start += laps * modulus
    return -(-start // step)


def fit_float_scale(cases: EdgeCases) -> ir.Array | None:
    """The two parts of the slope of `float_scale(x, high, low, offset)`."""
    points, values, slope, bias, limits = cases
    found = np.empty((len(points), 4))
    pending = np.arange(len(points))
    # Negative inputs that all give the lower limit need no offset of their own.
    negative = (points < 0) & (limits[0] < 0)
    solved = np.zeros((len(points), 2), bool)
    last_slope_nudge = 0
    for offset_nudge, slope_nudge in _NUDGES:
        if slope_nudge != last_slope_nudge:
            solved[pending], last_slope_nudge = False, slope_nudge
        nudged = slope[pending] * (1 + slope_nudge * 2.0**-32)
        high = round_down_to_float32(nudged)
        low = round_down_to_float32(nudged - high)
        offsets = round_down_to_float32(0.5 + bias[pending] * (1, -1) + offset_nudge * 2.0**-24)
        offset = np.where(negative[pending], offsets[:, 1:], offsets[:, :1]) if limits[0] < 0 else offsets[:, :1]
        wrong = float_scale(points[pending], high, low, offset).clip(*limits) != values[pending]
        right = ~np.stack([(wrong & ~negative[pending]).any(1), (wrong & negative[pending]).any(1)], axis=1)
        found[pending] = np.hstack([high, low, np.where(solved[pending], found[pending, 2:], offsets)])
        solved[pending] |= right
        pending = pending[~solved[pending].all(1)]
        if not len(pending):
            return found if limits[0] < 0 else found[:, [0, 1, 2, 2]]
    return None
