"""The levels that an activation is rounded to, and the range that makes the error least."""

from typing import NamedTuple

import numpy as np

from qfuse import ir

STEPS = 255
# Each end of a range is tried at these fractions of the furthest value.
_FRACTIONS = 2 ** (-np.arange(19, dtype=np.float32) / 8)
# Errors of one sign add up, so clipping counts for more than rounding.
_CLIPPING = 2
_TINY = 1e-30


class Grid(NamedTuple):
    """Of unsigned bytes."""

    step: float
    zero_point: int


def fit_grid(rows: ir.Array, counts: ir.Array, gains: ir.Array) -> tuple[Grid, float]:
    """The grid, and its noise. A row's squared errors count `counts` times, and a channel's `gains` times."""

    def clipped(rows: ir.Array) -> tuple[ir.Array, ir.Array]:
        ends = max(rows.max(), 0) * _FRACTIONS
        row, channel = np.divmod(np.flatnonzero(rows > ends[-1]), rows.shape[1])
        # For each end, the sums of 1, x and x^2 over all x beyond it give that of (x - end)^2.
        x, weights = rows[row, channel].astype(np.float64), counts[row] * gains[channel]
        first = len(ends) - np.searchsorted(ends[::-1], x)
        ones, plain, squares = (np.bincount(first, weights * x**power, len(ends)).cumsum() for power in range(3))
        return ends, np.maximum(squares - 2 * ends * plain + ends.astype(np.float64) ** 2 * ones, 0)

    (highs, above), (lows, below) = clipped(rows), clipped(-rows)
    # Rounding to a step leaves a variance of step^2 / 12, but zero is exact.
    steps = (lows[:, None] + highs) / STEPS
    noises = steps**2 / 12 * (counts @ (rows != 0) @ gains) + _CLIPPING * (below[:, None] + above)
    best = np.unravel_index(noises.argmin(), noises.shape)
    step = float(steps[best]) if steps[best] > _TINY else 1.0
    return Grid(step, round(float(lows[best[0]]) / step)), float(noises[best])
