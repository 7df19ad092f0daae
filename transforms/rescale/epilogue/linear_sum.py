"""Fits integer multiplies and a shift to a function of one or two 8-bit values, such as a quantized addition."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qfuse import ir

# A second multiply for each input, where one is too coarse, adds this many bits to the coefficients.
_FINE_BITS = 6
# Only the cases nearest to a step's edge constrain the search. The result is then checked on all.
_TIGHTEST_CASES = 192


class LinearSum(NamedTuple):
    """clip((sum of input * coefficient + constant) >> (shift + fine_bits), *limits), in 32-bit arithmetic."""

    coefficients: Sequence[int]
    constant: int
    shift: int
    fine_bits: int
    limits: tuple[int, int]

    def apply(self, inputs: Sequence[Any]) -> Any:
        """Works on int32 arrays and on traced scalars. Partial sums may wrap around."""

        def combine(part: Any) -> Any:
            terms = [x * _wrapped(part(coefficient)) for x, coefficient in zip(inputs, self.coefficients, strict=True)]
            return sum(terms[1:], terms[0]) + _wrapped(part(self.constant))

        total = combine(lambda number: number >> self.fine_bits)
        if self.fine_bits:
            total = total + (combine(lambda number: number % 2**self.fine_bits) >> self.fine_bits)
        return (total >> self.shift).clip(*self.limits)


def _wrapped(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31


def fit_linear_sum(
    inputs: Sequence[ir.Array], wanted: ir.Array, slopes: Sequence[float], intercept: float
) -> LinearSum | None:
    """`inputs` list every case. `slopes` and `intercept` describe the function before it rounds and saturates."""
    ideal = sum((x * slope for x, slope in zip(inputs, slopes, strict=True)), np.float64(intercept + 0.5))
    if not np.abs(ideal).max() < 2**20:
        return None
    shift, limits = 31 - int(np.abs(ideal).max() + 2).bit_length(), (int(wanted.min()), int(wanted.max()))
    cases = np.stack(inputs).astype(np.int64)

    def tightest(slack: ir.Array, binding: ir.Array) -> ir.Array:
        slack = np.where(binding, slack, np.inf)
        chosen = np.argpartition(slack, min(_TIGHTEST_CASES, len(slack) - 1))[:_TIGHTEST_CASES]
        return np.asarray(chosen[binding[chosen]])

    floors, ceilings = tightest(ideal - wanted, wanted > limits[0]), tightest(wanted + 1 - ideal, wanted < limits[1])
    if not len(floors):
        return None
    for fine_bits, steps in ((0, range(-3, 4)), (_FINE_BITS, range(-96, 97, 3))):
        unit = 2 ** (shift + fine_bits)
        candidates = np.array(list(itertools.product(steps, repeat=len(inputs)))) + [
            round(slope * unit) for slope in slopes
        ]
        least = (wanted[floors].astype(np.int64) * unit - candidates @ cases[:, floors]).max(1)
        most = ((wanted[ceilings].astype(np.int64) + 1) * unit - 1 - candidates @ cases[:, ceilings]).min(1)
        best = int(np.argmax(most - least))
        fit = LinearSum(candidates[best].tolist(), int(least[best] + most[best]) // 2, shift, fine_bits, limits)
        if (fit.apply([x.astype(np.int32) for x in inputs]) == wanted).all():
            return fit
    return None
