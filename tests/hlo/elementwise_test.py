"""Elementwise ops on every pair of 8-bit integers and on the edges of floats, against plain Python and NumPy."""

import math

import numpy as np
import pytest

from qfuse import ir
from tests.support.hlo_programs import Program
from tests.support.running import CPUS, run_everywhere

EDGES = np.float32([0, -0.0, 0.5, -0.5, 1.5, -2.5, 3.7, 127.5, -128.9, 255.9, 3e9, -3e9, 1e20, np.inf, -np.inf, np.nan])


def quotient(a, b):
    return math.trunc(a / b) if b else -1


def power(a, b):
    return pow(a, b, 256) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0


INTEGER_OPS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": quotient,
    "remainder": lambda a, b: a - quotient(a, b) * b,
    "power": power,
    "maximum": max,
    "minimum": min,
    "xor": lambda a, b: a ^ b,
    "shift_left": lambda a, b: a << b % 256,
    "shift_right_logical": lambda a, b: a % 256 >> b % 256,
    "shift_right_arithmetic": lambda a, b: (a + 128) % 256 - 128 >> b % 256,
}
UNARY_INTEGER_OPS = {
    "negate": lambda a: -a,
    "not": lambda a: ~a,
    "sign": lambda a: (a > 0) - (a < 0),
    "popcnt": lambda a: (a % 256).bit_count(),
    "count_leading_zeros": lambda a: 8 - (a % 256).bit_length(),
}
COMPARISONS = dict(EQ=np.equal, NE=np.not_equal, LT=np.less, LE=np.less_equal, GT=np.greater, GE=np.greater_equal)


def run(program, *results):
    return run_everywhere(program.text(*results), program.inputs, CPUS[:1])


def compare(program, operands, direction, kind="NOTYPE"):
    attributes = f"comparison_direction = #stablehlo<comparison_direction {direction}>"
    return program.op(
        "compare", operands, None, ir.I1, f"{attributes}, compare_type = #stablehlo<comparison_type {kind}>"
    )


@pytest.mark.parametrize("type", [ir.I8, ir.UI8], ids=str)
def test_every_pair_of_bytes(type):
    p, numbers = Program(), range(type.limits[0], type.limits[1] + 1)
    pair = [p.given(grid, type) for grid in np.meshgrid(numbers, numbers, indexing="ij")]
    results = [p.op(name, pair) for name in INTEGER_OPS] + [p.op(name, pair[:1]) for name in UNARY_INTEGER_OPS]
    expected = [[[function(a, b) % 256 for b in numbers] for a in numbers] for function in INTEGER_OPS.values()]
    expected += [[[function(a) % 256] * 256 for a in numbers] for function in UNARY_INTEGER_OPS.values()]
    for name, actual, wanted in zip(INTEGER_OPS | UNARY_INTEGER_OPS, run(p, *results), expected, strict=True):
        np.testing.assert_array_equal(actual.view(np.uint8), wanted, name)


@pytest.mark.parametrize("type", [ir.I1, ir.I8, ir.UI8, ir.F32], ids=str)
def test_comparisons(type):
    p, numbers = Program(), EDGES if type == ir.F32 else np.arange(type.limits[0], type.limits[1] + 1)
    pair = [p.given(grid, type) for grid in np.meshgrid(numbers, numbers)]
    results = run(p, *(compare(p, pair, direction) for direction in COMPARISONS))
    np.testing.assert_array_equal(results, [function(*p.inputs) for function in COMPARISONS.values()])


def test_total_order():
    p, ordered = Program(), np.float32([-np.nan, -np.inf, -1, -0.0, 0, 1e-40, 1, np.inf, np.nan])
    pair = [p.given(grid, ir.F32) for grid in np.meshgrid(ordered, ordered, indexing="ij")]
    np.testing.assert_array_equal(run(p, compare(p, pair, "GE", "TOTALORDER"))[0], np.tri(len(ordered), dtype=bool))


@pytest.mark.parametrize("source", [ir.F32, ir.F64], ids=str)
def test_floats_saturate_to_integers(source):
    p, types = Program(), [ir.IntegerType(width, prefix) for width in (8, 32, 64) for prefix in ("i", "ui")]
    reals = p.given(EDGES, source)
    *integers, truths = run(p, *(p.op("convert", [reals], None, type) for type in (*types, ir.I1)))
    for actual, (low, high) in zip(integers, (type.limits for type in types), strict=True):
        assert actual.tolist() == [0 if math.isnan(x) else int(min(max(x, low), high)) for x in EDGES.tolist()]
    assert truths.tolist() == (EDGES != 0).tolist()


def test_booleans_add_as_or():
    p = Program()
    pair = [p.given(bits, ir.I1) for bits in ([0, 0, 1, 1], [0, 1, 0, 1])]
    results = run(p, p.op("add", pair), p.op("multiply", pair), p.op("convert", pair[:1], None, ir.F32))
    np.testing.assert_array_equal(results, [[0, 1, 1, 1], [0, 0, 0, 1], [0, 0, 1, 1]])


def test_bits_are_regrouped_lowest_first():
    p = Program()
    reals = p.input((3, 2), ir.F32)
    pieces = p.op("bitcast_convert", [reals], (3, 2, 4), ir.UI8)
    split, joined = run(p, pieces, p.op("bitcast_convert", [reals], (3,), ir.I64))
    assert split.tobytes() == joined.tobytes() == p.inputs[0].tobytes()


def test_chlo_broadcasts_as_numpy_does_or_as_told():
    text = """func.func @main(%a: tensor<2x1x3xf32>, %b: tensor<4x1xf32>, %c: tensor<2xf32>)
        -> (tensor<2x4x3xf32>, tensor<2x4x3xi1>, tensor<2x4x3xf32>) {
      %0 = chlo.broadcast_subtract %a, %b : (tensor<2x1x3xf32>, tensor<4x1xf32>) -> tensor<2x4x3xf32>
      %1 = chlo.broadcast_compare %c, %0 {broadcast_dimensions = array<i64: 0>,
        comparison_direction = #chlo<comparison_direction LT>} : (tensor<2xf32>, tensor<2x4x3xf32>) -> tensor<2x4x3xi1>
      %2 = chlo.erfc %0 : tensor<2x4x3xf32> -> tensor<2x4x3xf32>
      return %0, %1, %2 : tensor<2x4x3xf32>, tensor<2x4x3xi1>, tensor<2x4x3xf32>
    }"""
    a, b, c = (Program(len(shape)).random(shape, ir.F32) * 2 for shape in ((2, 1, 3), (4, 1), (2,)))
    difference, less, tail = run_everywhere(text, [a, b, c], CPUS[:1])
    np.testing.assert_array_equal(difference, a - b)
    np.testing.assert_array_equal(less, c[:, None, None] < a - b)
    np.testing.assert_allclose(tail, np.vectorize(math.erfc)(a - b), rtol=1e-5)
