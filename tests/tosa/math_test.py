"""Expanded math against the functions that it replaces."""

import itertools

import numpy as np
import pytest

import qfuse
from qfuse import ir
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.transforms.math.passes_gen import MathExpand
from tests.support.tosa_programs import evaluate, scalar_loop

TYPES = {"f16": np.float16, "f32": np.float32, "f64": np.float64}
UNARY = "exp exp2 expm1 tanh log log2 log10 log1p cbrt atan rsqrt trunc".split()  # noqa: SIM905
# The name, the number of operands, and the most units in the last place that it may be off.
BOTH_WIDTHS = [*((f"math.{name}", 1, 3) for name in UNARY), ("math.atan2", 2, 3), ("math.copysign", 2, 0)]
NARROW_ONLY = [("math.sin", 1, 1), ("math.cos", 1, 1), ("math.tan", 1, 1), ("math.fma", 3, 1), ("arith.remf", 2, 0)]
FLOAT_CASES = [
    *((*case, type) for case in BOTH_WIDTHS for type in ("f32", "f64")),
    *((*case, "f32") for case in NARROW_ONLY),
    ("math.erf", 1, 3, "f32"),
    ("math.erf", 1, 40, "f64"),
    ("math.powf", 2, 1, "f32"),
    ("math.powf", 2, 2000, "f64"),
    ("math.exp", 1, 1, "f16"),
]


def float_samples(dtype, count):
    """Every combination of special values, random bit patterns, and numbers of everyday size."""
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    special = [0, 0.5, 1, 2, 3, np.pi, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, np.log(info.max)]
    corners = np.array(list(itertools.product([*special, *np.negative(special)], repeat=count)), dtype).T
    patterns = rng.integers(0, 256, (count, 20000 * info.bits // 8), np.uint8).view(dtype)
    everyday = [rng.normal(0, spread, (count, 10000)).astype(dtype) for spread in (1, 5, 60, 500)]
    return list(np.concatenate([corners, patterns, *everyday], axis=1))


def assert_within_ulps(actual, expected, ulps):
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    actual, expected = (array[~np.isnan(expected)] for array in (actual, expected))
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))
    steps = np.subtract(*(abs(array).view(f"i{array.itemsize}") for array in (actual, expected)))
    assert abs(steps).max() <= ulps


def program(name, count, type, size, results=1):
    body = f"{name} {', '.join(['%a', '%b', '%c'][:count])} : {type}"
    return scalar_loop(body, [type] * count, [type] * results, size)


@pytest.mark.parametrize(("name", "count", "ulps", "type"), FLOAT_CASES)
def test_float_functions_are_accurate(name, count, ulps, type):
    inputs = float_samples(TYPES[type], count)
    text = program(name, count, type, len(inputs[0]))
    (expected,) = evaluate(text, inputs)
    assert_within_ulps(*evaluate(text, inputs, [MathExpand()]), expected, ulps)
    if type != "f16":
        assert_within_ulps(qfuse.compile(text.encode())(*inputs), expected, ulps)


def after_a_sum(name, element, size):
    """The function of each row's sum, which is its one number that is not 0."""
    return f"""func.func @main(%x: tensor<{size}x2x{element}>) -> tensor<{size}xf32> {{
      %zero = stablehlo.constant dense<-0.0> : tensor<{element}>
      %sums = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
        : (tensor<{size}x2x{element}>, tensor<{element}>) -> tensor<{size}x{element}>
      %narrow = stablehlo.convert %sums : (tensor<{size}x{element}>) -> tensor<{size}xf32>
      %y = {name} %narrow : tensor<{size}xf32>
      return %y : tensor<{size}xf32>
    }}""".encode()


@pytest.mark.parametrize("name", ["exp", "expm1", "tanh", "log", "log1p", "erf"])
def test_multiply_adds_are_fused_only_after_a_sum_of_float32(name):
    (x,) = float_samples(np.float32, 1)
    (expected,) = evaluate(text := program(f"math.{name}", 1, "f32", len(x)), [x])
    (unfused,) = evaluate(text, [x], [MathExpand()])
    with np.errstate(invalid="ignore"):
        rows = {type: np.stack([x, np.full_like(x, -0.0)], 1).astype(TYPES[type]) for type in ("f32", "f64")}
    results = {type: qfuse.compile(after_a_sum(f"math.{name}", type, len(x)))(rows[type]) for type in rows}
    assert_within_ulps(results["f32"], expected, 3)
    assert_within_ulps(results["f64"], unfused, 0)
    assert np.array_equal(results["f32"], unfused, equal_nan=True) != jit_machine().target.has_fma


def test_sine_of_the_floats_nearest_to_multiples_of_pi():
    # The last is the f32 that comes closest of all to a multiple of pi / 2.
    angles = np.append(np.arange(1, 20000) * (np.pi / 2), 16367173 * 2.0**72).astype(np.float32)
    for name, function in (("math.sin", np.sin), ("math.cos", np.cos)):
        (actual,) = evaluate(program(name, 1, "f32", len(angles)), [angles], [MathExpand()])
        assert_within_ulps(actual, function(angles.astype(np.float64)).astype(np.float32), 1)


INTEGER_CASES = {
    "arith.floordivsi": lambda width, a, b: [a // b],
    "arith.ceildivsi": lambda width, a, b: [-(-a // b)],
    "arith.ceildivui": lambda width, a, b: [-(-(a % 2**width) // (b % 2**width))],
    "arith.mulsi_extended": lambda width, a, b: [a * b, a * b >> width],
    "arith.mului_extended": lambda width, a, b: [a * b, (a % 2**width) * (b % 2**width) >> width],
    "math.ctpop": lambda width, a: [(a % 2**width).bit_count()],
    "math.cttz": lambda width, a: [(a & -a).bit_length() - 1 if a else width],
}


@pytest.mark.parametrize("width", [8, 32, 48, 64])
@pytest.mark.parametrize("name", INTEGER_CASES)
def test_integer_ops_are_exact(name, width):
    reference, type = INTEGER_CASES[name], ir.IntegerType(width)
    (low, high), count = type.limits, reference.__code__.co_argcount - 1
    values = [low, high, *range(-4, 5), *np.random.default_rng(0).integers(low, high, 20).tolist()]
    rows = [row for row in itertools.product(values, repeat=count) if row[1:] != (0,) and row != (low, -1)]
    expected = [[(value - low) % 2**width + low for value in reference(width, *row)] for row in rows]
    text, inputs = program(name, count, str(type), len(rows), len(expected[0])), list(np.array(rows, type.dtype).T)
    for passes in ([], [MathExpand()]):
        assert np.transpose(evaluate(text, inputs, passes)).tolist() == expected


def test_an_unsigned_index_cast_extends_with_zeros():
    text = scalar_loop("arith.index_castui %a : i8 to index", ["i8"], ["index"], 2)
    for passes in ([], [MathExpand()]):
        assert evaluate(text, [np.array([-1, 5], np.int8)], passes)[0].tolist() == [255, 5]
