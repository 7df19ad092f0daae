"""`tosa.rescale` against the specification's arithmetic, restated on Python's unbounded integers."""

from fractions import Fraction
from math import floor
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from qfuse import ir
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.transforms.legalize.tosa.passes_gen import TosaToArith, TosaToLinalg
from tests.support.running import CPUS, run_everywhere
from tests.support.tosa_cases import I8, I16, I32, Program
from tests.support.tosa_programs import evaluate


class Side(NamedTuple):
    width: int
    unsigned: bool
    zero_point: int

    @property
    def limits(self):
        return ir.IntegerType(self.width, "ui" if self.unsigned else "i").limits


class Rescale(NamedTuple):
    source: Side
    target: Side
    scale32: bool
    double_round: bool
    # A multiplier and a shift for each channel.
    scales: list

    def scaled(self, value, multiplier, shift):
        centred = value - self.source.zero_point
        nudge = (2**30 if centred >= 0 else -(2**30)) if self.double_round and shift > 31 else 0
        return floor(Fraction(centred * multiplier + nudge, 2**shift) + Fraction(1, 2))

    def answer(self, value, multiplier, shift):
        low, high = self.target.limits
        return min(max(self.scaled(value, multiplier, shift) + self.target.zero_point, low), high)

    def is_defined(self, value, multiplier, shift):
        low, high = self.source.limits
        fits = not self.scale32 or -(2 ** (shift - 1)) <= value - self.source.zero_point < 2 ** (shift - 1)
        results = (self.scaled(value, multiplier, shift) + offset for offset in (0, self.target.zero_point))
        return low <= value <= high and fits and all(-(2**31) <= result < 2**31 for result in results)

    def edge_values(self, multiplier, shift):
        """The ends of the range, and both sides of ties: near zero, where the output saturates, and at random."""
        rng, zero_point = np.random.default_rng(shift), self.source.zero_point
        ends = [limit - self.target.zero_point for limit in self.target.limits]
        results = [*range(-3, 3), *ends, ends[0] - 1, *rng.integers(*ends, 12).tolist()]
        ties = [(2 * result + 1) * 2 ** (shift - 1) + nudge for result in results for nudge in (0, -(2**30), 2**30)]
        values = [tie // max(multiplier, 1) + step + zero_point for tie in ties for step in (-1, 0, 1)]
        values += [*self.source.limits, zero_point - 2 ** (shift - 1), zero_point + 2 ** (shift - 1) - 1]
        values += rng.integers(*self.source.limits, 20).tolist()
        return [value if self.is_defined(value, multiplier, shift) else zero_point for value in values]


@st.composite
def sides(draw, widths):
    width = draw(st.sampled_from(widths))
    unsigned = width <= 16 and draw(st.booleans())
    low, high = Side(width, unsigned, 0).limits
    if width == 8:
        return Side(width, unsigned, draw(st.sampled_from([low, low + 128, high]) | st.integers(low, high)))
    return Side(width, unsigned, draw(st.sampled_from([32768, 0])) if unsigned else 0)


@st.composite
def rescales(draw):
    source, target = draw(sides([32, 8, 16, 48])), draw(sides([8, 16, 32]))
    scale32 = source.width < 48 and draw(st.sampled_from([True, True, False]))
    bits = 31 if scale32 else 15
    multipliers = st.integers(2 ** (bits - 1), 2**bits - 1) | st.sampled_from([0, 1, 2 ** (bits - 1), 2**bits - 1])
    shifts = st.integers(bits - 4, bits + 16) | st.integers(2, 62) | st.sampled_from([2, 31, 32, 33, 62])
    scales = draw(st.lists(st.tuples(multipliers, shifts), min_size=1, max_size=5))
    return Rescale(source, target, scale32, scale32 and draw(st.booleans()), scales)


def stored(values, width):
    return (np.array(values, np.int64) + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)


@pytest.mark.parametrize("constant", [True, False])
@settings(max_examples=30)
@given(rescales())
@example(Rescale(Side(8, True, 128), Side(16, False, 0), True, False, [(2**30, 23)]))
@example(Rescale(Side(16, True, 32768), Side(8, False, -128), True, True, [(2**31 - 1, 38), (2**30, 32)]))
@example(Rescale(Side(16, False, 0), Side(16, True, 32768), False, False, [(2**15 - 1, 14)]))
@example(Rescale(Side(32, False, 0), Side(32, False, 0), True, True, [(2**31 - 1, shift) for shift in range(2, 63)]))
def test_rescale_is_the_specifications_arithmetic(constant, case):
    p, (source, target) = Program(), (ir.IntegerType(side.width) for side in case[:2])
    columns = [case.edge_values(*scale) for scale in case.scales]
    answers = [
        [case.answer(value, *scale) for value in column] for column, scale in zip(columns, case.scales, strict=True)
    ]
    parameter, (multipliers, shifts) = p.constant if constant else p.given, zip(*case.scales, strict=True)
    p.add(
        tosa.RescaleOp,
        p.given(stored(columns, source.width).T, source),
        parameter(multipliers, I32 if case.scale32 else I16),
        parameter(shifts, I8),
        parameter(stored([case.source.zero_point], source.width), source),
        parameter(stored([case.target.zero_point], target.width), target),
        element=target,
        scale32=case.scale32,
        rounding_mode="DOUBLE_ROUND" if case.double_round else "SINGLE_ROUND",
        per_channel=len(shifts) > 1,
        input_unsigned=case.source.unsigned,
        output_unsigned=case.target.unsigned,
    )
    expected = stored(answers, target.width).T
    np.testing.assert_array_equal(*run_everywhere(p.text(), p.inputs, CPUS if constant else CPUS[-1:]), expected)
    for use_32_bit in (False, True):
        passes = [TosaToLinalg(), TosaToArith(include_apply_rescale=True, use_32_bit=use_32_bit)]
        np.testing.assert_array_equal(*evaluate(p.text(), p.inputs, passes), expected)
