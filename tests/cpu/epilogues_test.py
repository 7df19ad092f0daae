"""Cheaper epilogues are chosen where they can be, and equal the literal ones on every input."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.dialects.kernel.semantics import bits_scale, float_scale
from qfuse.transforms.rescale.epilogue import float_fits, simplify
from tests.support.layers import Layers, lowered_kernels, op_names
from tests.support.running import CPUS, run_everywhere
from tests.support.tflite_builder import Graph, Tensor

BYTES = np.arange(-128, 128, dtype=np.int8)
FITS = ("fit_bits_scale", "fit_short_scale", "fit_float_scale")
needs_float_scale = pytest.mark.skipif(not jit_machine(CPUS[0]).target.float_scale, reason="only x86 has it")


def round_down(number):
    below = np.float32(float(number))
    return Fraction(float(below if Fraction(float(below)) <= number else np.nextafter(below, np.float32(-np.inf))))


@given(
    st.integers(-(2**31), 2**31 - 1) | st.integers(-(2**18), 2**18),
    st.floats(2**-30, 0.5, width=32),
    st.floats(2**-60, 2**-25, width=32),
    st.floats(0.25, 0.75, width=32),
)
def test_float_scale_is_modelled_as_in_exact_arithmetic(value, high, low, offset):
    x = round_down(Fraction(value))
    exact = round_down(x * Fraction(high) + round_down(x * Fraction(low) + Fraction(offset)))
    assert float_scale(np.array(value), *np.array([high, low, offset], np.float32)) == exact.__floor__()


@given(st.integers(2**23, 2**24), st.floats(2**-30, 2, width=32), st.integers(-300, 300))
def test_bits_scale_is_modelled_as_in_exact_arithmetic(number, slope, near):
    x, offset = np.float32(number), np.float32(near - number * slope)
    exact = Fraction(number) * Fraction(slope) + Fraction(float(offset))
    assert bits_scale(np.array(x).view(np.int32), np.array(slope, np.float32), np.array(offset)) == exact.__floor__()


@given(st.integers(0, 300), st.integers(1, 300), st.integers(0, 300), st.integers(0, 5))
def test_the_first_multiple_in_a_range_of_remainders_is_found(step, modulus, start, length):
    hits = [count for count in range(modulus) if (count * step - start) % modulus <= length]
    if hits:
        assert float_fits.first_hit(step, modulus, start % modulus, length) == hits[0]


@needs_float_scale
def test_sums_too_wide_for_the_bits_of_a_float_keep_another_form():
    text = (
        rescale([1234567890], [54], 0)
        .replace("i16", "i32")
        .replace("arith.extsi %a : i32 to i32", "arith.ori %a, %a : i32")
    )
    values = np.random.default_rng(0).integers(-(2**31), 2**31, (65536, 1)).astype(np.int32)
    assert "kernel.bits_scale" not in op_names(*lowered_kernels(text, CPUS[0]))
    assert len(np.unique(run_everywhere(text, [values])[0])) == 256


def rescale(multipliers, shifts, zero_point, mode="DOUBLE_ROUND", narrowed="within"):
    """A rescale of 16-bit values, with a channel for each multiplier."""
    count = len(multipliers)
    source, result = f"tensor<65536x{count}xi16>", f"tensor<65536x{count}xi8>"
    return f"""func.func @main(%x: {source}) -> {result} {{
      %m = arith.constant dense<{multipliers}> : tensor<{count}xi32>
      %s = arith.constant dense<{shifts}> : tensor<{count}xi8>
      %e = tensor.empty() : {result}
      %z = linalg.generic {{indexing_maps = [affine_map<(i, c) -> (i, c)>, affine_map<(i, c) -> (c)>,
            affine_map<(i, c) -> (c)>, affine_map<(i, c) -> (i, c)>], iterator_types = ["parallel", "parallel"]}}
          ins(%x, %m, %s : {source}, tensor<{count}xi32>, tensor<{count}xi8>) outs(%e : {result}) {{
      ^bb0(%a: i16, %multiplier: i32, %shift: i8, %old: i8):
        %wide = arith.extsi %a : i16 to i32
        %scaled = tosa.apply_scale %wide, %multiplier, %shift {{rounding_mode = {mode}}} : (i32, i32, i8) -> i32
        %zero_point = arith.constant {zero_point} : i32
        %least = arith.constant -128 : i32
        %most = arith.constant 127 : i32
        %moved = arith.addi %scaled, %zero_point : i32
        %above = arith.maxsi %moved, %least : i32
        %within = arith.minsi %above, %most : i32
        %byte = arith.trunci %{narrowed} : i32 to i8
        linalg.yield %byte : i8
      }} -> {result}
      return %z : {result}
    }}"""


def every_value(channels):
    return [np.repeat(np.arange(-(2**15), 2**15, dtype=np.int16)[:, None], channels, axis=1)]


@needs_float_scale
@pytest.mark.parametrize("failing", range(len(FITS)), ids=FITS)
@pytest.mark.parametrize(("zero_point", "mode"), [(-128, "DOUBLE_ROUND"), (3, "DOUBLE_ROUND"), (127, "SINGLE_ROUND")])
def test_a_requantization_becomes_each_float_form_with_the_same_steps(monkeypatch, failing, zero_point, mode):
    for name in FITS[:failing]:
        monkeypatch.setattr(simplify, name, lambda _: None)
    # Powers of two and 3/4 put exact ties on the edges. The last is a dead channel.
    multipliers = [2**30, 3 * 2**29, 2**31 - 1, *np.random.default_rng(0).integers(2**30, 2**31, 4).tolist(), 0]
    text = rescale(multipliers, [37, 35, 31, 32, 36, 38, 39, 31], zero_point, mode)
    (kernel,) = lowered_kernels(text, CPUS[0])
    assert [name for name in op_names(kernel) if "scale" in name] == [f"kernel.{'float' if failing else 'bits'}_scale"]
    assert len(np.unique(run_everywhere(text, every_value(8))[0])) == 256


@pytest.mark.parametrize(
    "text",
    [rescale([2**30, 1234567890], [36, 36], 0, narrowed="moved"), rescale([2**30, -1234567890], [36, 36], 0)],
    ids=["wraps around", "falls"],
)
def test_a_function_that_is_not_monotone_stays_literal(text):
    (kernel,) = lowered_kernels(text, CPUS[0])
    assert "tosa.apply_scale" in op_names(kernel)
    run_everywhere(text, every_value(2))


def binary(name, scales, zero_points):
    graph = Graph()
    lhs, rhs, output = (
        Tensor((256, 256), np.int8, scale, zero) for scale, zero in zip(scales, zero_points, strict=True)
    )
    options = dict(fused_activation_function="NONE")
    return graph.serialize([graph.add(name, [graph.input(lhs), graph.input(rhs)], output, **options)])


ALL_PAIRS = list(map(np.ascontiguousarray, np.meshgrid(BYTES, BYTES)))


@pytest.mark.parametrize("seed", range(4))
def test_an_addition_becomes_a_linear_sum(seed):
    rng = np.random.default_rng(seed)
    model = binary("ADD", rng.uniform(0.02, 0.1, 3), rng.integers(-128, 128, 3).tolist())
    assert "tosa.apply_scale" not in op_names(*lowered_kernels(model, CPUS[0]))
    run_everywhere(model, ALL_PAIRS)


def test_an_addition_with_ties_away_from_zero_stays_exact():
    run_everywhere(binary("ADD", (0.5, 0.5, 1.0), (0, 0, 0)), ALL_PAIRS)


def test_all_that_follows_from_one_byte_becomes_one_table():
    layers = Layers(2)
    x = layers.conv(layers.input((1, 6, 7, 5)), 40)
    gate = layers.graph.add("LOGISTIC", [x], Tensor(x.shape, np.int8, 1 / 256, -128))
    swish = layers.graph.add(
        "MUL", [x, gate], Tensor(x.shape, np.int8, x.scale / 2, -100), fused_activation_function="NONE"
    )
    case = layers.case([swish])
    (kernel,) = (op for op in lowered_kernels(case.model, CPUS[0]) if op.inputs)
    assert op_names(kernel).count("memref.load") == 1
    assert len(np.unique(run_everywhere(case.model, case.calls[0])[0])) > 20
