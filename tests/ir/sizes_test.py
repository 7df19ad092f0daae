"""Free sizes: their arithmetic, their limits and their conditions agree with those of plain numbers."""

import itertools
import operator
import os
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qfuse import ir
from qfuse.dialects.picked import Picked
from qfuse.ir.sizes import limits, substitute
from tests.support.op_samples import read

MOST = {"a": 9, "b": 6}
POINTS = [dict(zip(MOST, values, strict=True)) for values in itertools.product(range(10), range(7))]
OPERATORS = [operator.add, operator.sub, operator.mul, ir.minimum, ir.maximum]
FORMULAS = st.recursive(
    st.sampled_from([*MOST, *MOST, -3, 0, 1, 2, 5]),
    lambda inner: (
        st.tuples(st.sampled_from(OPERATORS), inner, inner)
        | st.tuples(st.sampled_from([operator.floordiv, operator.mod]), inner, st.sampled_from([2, 3, 4, 8, -2]))
    ),
    max_leaves=7,
)


def compute(formula, values):
    if isinstance(formula, tuple):
        return formula[0](*(compute(each, values) for each in formula[1:]))
    return values.get(formula, formula)


def declared(most=MOST):
    unknowns = ir.Unknowns(most)
    return unknowns, {name: unknowns.declare(name) for name in MOST}


@given(FORMULAS)
def test_a_size_has_the_value_of_its_formula_within_its_limits(formula):
    unknowns, names = declared()
    size = compute(formula, names)
    low, high = limits(size)
    again = unknowns.parse(str(size))
    for point in POINTS:
        assert low <= compute(formula, point) == substitute(size, point) == substitute(again, point) <= high


@given(FORMULAS, FORMULAS, st.sampled_from([(ir.at_most, operator.le), (ir.agree, operator.eq)]), FORMULAS)
def test_conditions_admit_just_the_values_that_meet_them(left, right, relation, later):
    unknowns, names = declared()
    possible = relation[0](compute(left, names), compute(right, names))
    meeting = [point for point in POINTS if relation[1](compute(left, point), compute(right, point))]
    if not possible:
        assert not meeting
        return
    for each in (unknowns, ir.Unknowns().read(unknowns.lines())):
        assert [point for point in POINTS if not each.broken_by(point)] == meeting
    size = compute(later, names)
    for point in meeting:
        assert limits(size)[0] <= compute(later, point) == substitute(size, point) <= limits(size)[1]
        assert all(point[name] == substitute(value, point) for name, value in unknowns.solved.items())


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("QFUSE_SEEDS", "0:3").split(":"))))
def test_sizes_that_build_on_each_other_stay_within_their_limits(seed):
    """As along a network, where each layer's padding and size come from those before."""
    choose = random.Random(seed).choice
    for _ in range(30):
        unknowns = ir.Unknowns(most := {"a": 75, "b": 3})
        grid = dict(zip(most, np.indices((76, 4)), strict=True))
        known = [(unknowns.declare(name), grid[name]) for name in choose(["a", "ab"])]
        for _ in range(8):
            (x, xs), (y, ys), factor, constant = choose(known), choose(known), choose([-2, -1, 1, 3]), choose([0, 1, 5])
            size, values, divisor = x + factor * y + constant, xs + factor * ys + constant, choose([1, 2, 2, 3, 4])
            on_sizes, on_arrays = choose(
                [(operator.add,) * 2] * 3 + [(ir.minimum, np.minimum), (ir.maximum, np.maximum)]
            )
            size, values = on_sizes(size // divisor, x), on_arrays(values // divisor, xs)
            known.append((size, values))
            assert limits(size)[0] <= values.min() and values.max() <= limits(size)[1], size
            assert all(substitute(size, {"a": a, "b": a % 4}) == values[a, a % 4] for a in range(0, 76, 5)), size


INDICES = st.sampled_from([None, -20, -3, -1, 0, 1, 2, 20, 2**63 - 1, "b", (operator.sub, 0, "b")])


@given(st.sampled_from(["a", 5, (operator.add, "a", "b")]), INDICES, INDICES, st.sampled_from([1, 2, 3, -1, -2]))
def test_slices_follow_pythons_rules(size, start, stop, step):
    unknowns, names = declared()
    picked = Picked.of(compute(size, names), slice(compute(start, names), compute(stop, names), step))
    admitted = [point for point in POINTS if not unknowns.broken_by(point)]
    assert len(admitted) > len(POINTS) / 2
    for point in admitted:
        wanted = range(compute(size, point))[compute(start, point) : compute(stop, point) : step]
        assert Picked(*(substitute(each, point) for each in picked)).indices.tolist() == list(wanted)


def test_sizes_that_are_equal_come_out_alike():
    _, names = declared({})
    a, b = names.values()
    assert ((a + 1) // 2 + 1) // 2 == -(-a // 4) == (a + 3) // 4
    assert (a * (a + b) * 64) // (a * 16) == 4 * a + 4 * b
    assert limits(a % 2) == (0, 1)
    assert a + b - a - b == 0


def test_an_order_that_depends_on_the_values_is_refused():
    _, names = declared({})
    for question in (lambda a, b: a < b, lambda a, b: a > 5, lambda a, b: range(a), lambda a, b: a / 2):
        with pytest.raises(ir.NeedsFixedSize) as caught:
            question(**names)
        assert "a" in caught.value.names


def test_only_as_few_sizes_as_needed_are_taken_to_be_positive():
    unknowns, names = declared({})
    assert names["a"] + names["b"] > 0
    assert unknowns.broken_by({"a": 0, "b": 3}) and not unknowns.broken_by({"a": 3, "b": 0})


PROGRAM = """
func.func @main(%x: tensor<?{n}x?{2 * 'a b' + 1}xf32>) -> tensor<?{n}x?{'a b'}xf32>
    attributes {qfuse.unknowns = unknowns<"n ~ 4", "'a b' ~ 1", "1 <= n <= 8">} {
  %sizes = arith.constant dense<[?{n}, 2]> : tensor<2xi64>
  %size = arith.constant ?{min(n, 3)} : index
  %0 = tensor.extract_slice %x[0, 1] [?{n}, ?{'a b'}] [1, 2] : tensor<?{n}x?{2 * 'a b' + 1}xf32>
    to tensor<?{n}x?{'a b'}xf32>
  return %0 : tensor<?{n}x?{'a b'}xf32>
}"""


def test_free_sizes_are_read_as_they_are_printed_and_bound_to_plain_mlir():
    module = read(PROGRAM)
    assert str(read(str(module))) == str(module)
    assert ir.unknowns_of(module.regions[0].block.first).broken_by({"n": 9, "a b": 1})
    ir.bind(module, {"n": 5, "a b": 3})
    ir.verify(module)
    for text in ("tensor<5x7xf32>", "dense<[5, 2]>", "constant 3 : index", "[0, 1] [5, 3] [1, 2]"):
        assert text in str(module)
    assert "unknowns" not in str(module)
