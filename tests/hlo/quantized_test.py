"""The corners of quantized arithmetic, and a whole network on the integer kernels."""

import dataclasses

import numpy as np
import pytest

import qfuse
from qfuse import ir
from qfuse.api import pipeline
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.dialects.arrays.geometry import WindowAxis
from qfuse.dialects.hlo.attributes import ConvDimensions
from tests.support.hlo_programs import Program, channels_first_network, lists
from tests.support.hlo_reference import by_definition, dequantize, quantize
from tests.support.running import CPUS, load, run_everywhere

BYTES = np.arange(-128, 128)
INT32_EDGES = [-(2**31), -(2**31) + 1, -(2**30), -1000, -1, 0, 1, 1000, 2**30, 2**31 - 2, 2**31 - 1]


def q(scale, zero_point=0, storage=ir.I8):
    return ir.QuantizedType(storage, ir.F32, (scale,), (zero_point,))


def run(program, *results):
    return run_everywhere(program.text(*results), program.inputs, CPUS[:1])


def assert_as_defined(program, result):
    (actual,) = run(program, result)
    np.testing.assert_array_equal(actual, by_definition(program.text(result), program.inputs))
    return actual


@pytest.mark.parametrize("scales", [(1, 2), (1, 6), (5, 6), (0.25, 16)], ids=str)
@pytest.mark.parametrize("name", ["uniform_quantize", "add"])
def test_exact_ties_go_to_even(name, scales):
    p, source = Program(), q(scales[0], 2)
    operands = [p.given(grid, source) for grid in np.meshgrid(BYTES, BYTES)]
    assert_as_defined(p, p.op(name, operands[: 1 + (name == "add")], None, q(scales[1], 3)))


@pytest.mark.parametrize("storage", [ir.I8, ir.I32], ids=str)
@pytest.mark.parametrize("scale", [1e-3, 0.37, 1, 4.1, 1.7e7, 3e12])
@pytest.mark.parametrize("zero_point", [0, 5])
def test_wide_values_saturate_when_requantized(storage, scale, zero_point):
    p = Program()
    result = p.op("uniform_quantize", [p.given(INT32_EDGES, q(1, zero_point, ir.I32))], None, q(scale, -3, storage))
    # A multiplier has 31 bits, so a result near 2^29 may be a step from float64's. Float32 would be 32 from it.
    np.testing.assert_allclose(run(p, result)[0], by_definition(p.text(result), p.inputs), rtol=2**-28)


def test_wide_sums_saturate():
    p = Program()
    total = p.op("add", [p.given(grid, q(2, 4, ir.I32)) for grid in np.meshgrid(INT32_EDGES, INT32_EDGES)])
    assert assert_as_defined(p, total)[-1, -1] == 2**31 - 1


def test_sums_beyond_32_bits_are_exact():
    p, shape = Program(), (1, 1, 600)
    image, kernel = p.given(np.full(shape, -32768), q(1, 0, ir.I16)), p.constant(np.full((1, 600, 1), -128), q(1))
    sums = p.convolve(image, kernel, ConvDimensions.channels_last(3), [WindowAxis(1)], q(30011111.0))
    assert assert_as_defined(p, sums).item() == 84


def test_hybrid_dot_dequantizes_its_weights():
    p, type = Program(), ir.QuantizedType(ir.UI8, ir.F32, (0.5, 0.03, 2), (3, 128, 255), 1)
    weights = p.random((5, 3), type)
    product = p.op("dot", [p.input((2, 5), ir.F32), p.constant(weights, type)], (2, 3))
    np.testing.assert_allclose(run(p, product)[0], p.inputs[0] @ dequantize(weights, type), rtol=1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_transpose_to_a_type_of_either_axis(axis):
    p, type = Program(), ir.QuantizedType(ir.I8, ir.F32, (0.5, 0.3), (3, -7), 0)
    moved = p.op(
        "transpose", [p.input((2, 2), type)], None, dataclasses.replace(type, axis=axis), lists(permutation=(1, 0))
    )
    assert (assert_as_defined(p, moved) == p.inputs[0].T).all() == (axis == 1)


def test_average_pool_sums_in_a_wider_type():
    p, narrow, wide, mean = Program(), q(0.1, -9), q(0.1, 4, ir.I32), q(0.91, 1)
    window = [WindowAxis(1), WindowAxis(3, 2, 1, 1), WindowAxis(3, 2, 1, 1), WindowAxis(1)]
    sums = p.pool(p.input((1, 5, 5, 3), narrow), p.constant(-9, narrow), window, "add", wide)
    padded = np.pad(dequantize(p.inputs[0], narrow), [(0, 0), (1, 1), (1, 1), (0, 0)])
    expected = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2].sum((4, 5))
    np.testing.assert_array_equal(run(p, p.op("uniform_quantize", [sums], None, mean))[0], quantize(expected, mean))


def test_narrow_reduction_saturates_step_by_step():
    p, type = Program(), q(0.5, 1)
    total = p.reduce(p.given([[101, 101, -99], [11, 21, 31]], type), p.constant(1, type), [1], "add")
    assert run(p, total)[0].tolist() == [27, 61]


def test_fake_quant_call_rounds_to_its_levels():
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %min = mhlo.constant dense<0.0> : tensor<f32>
      %max = mhlo.constant dense<6.0> : tensor<f32>
      %bits = mhlo.constant dense<2> : tensor<i32>
      %narrow = mhlo.constant dense<false> : tensor<i1>
      %y = mhlo.custom_call @fake_quant_with_min_max_vars(%x, %min, %max, %bits, %narrow)
        : (tensor<4xf32>, tensor<f32>, tensor<f32>, tensor<i32>, tensor<i1>) -> tensor<4xf32>
      return %y : tensor<4xf32>
    }"""
    assert run_everywhere(text, [np.float32([-3, 1.2, 4.9, 50])], CPUS[:1])[0].tolist() == [0, 2, 4, 6]


def test_network_gives_one_answer_everywhere():
    p = Program(1)
    assert len(np.unique(run_everywhere(p.text(channels_first_network(p)), p.inputs)[0])) > 12


def test_network_runs_on_integer_kernels_with_channels_last():
    p, after = Program(1), {}
    module = load(p.text(channels_first_network(p)))
    pipeline.lower(
        module, jit_machine(CPUS[0]).target, pipeline.Goal(), lambda done, op: after.update({done.FLAG: op.clone()})
    )

    ops = list(after["hlo-propagate-layouts"].walk())
    first = next(index for index, op in enumerate(ops) if op.name == "mhlo.convolution")
    assert [op.results[0].shape for op in ops if op.name == "mhlo.transpose"] == [(1, 16, 16, 3)]
    assert not [op.name for op in ops[first:] for result in op.results if result.type.dtype.kind == "f"]

    plans = [op.attributes["plan"] for op in module.walk() if "plan" in op.attributes]
    generators = [plan.get("generator").value for plan in plans]
    assert [each for each in generators if each in ("contraction", "depthwise")] == [
        "contraction",
        "depthwise",
        "contraction",
        "contraction",
    ]


def test_a_conversion_that_wraps_around_does_not_keep_its_operands_range():
    p = Program()
    wrapped = p.op("convert", [p.given(BYTES + 128, ir.UI8)], None, ir.I8)
    x = p.op("bitcast_convert", [wrapped], None, q(1.0))
    (actual,) = run(p, p.op("add", [x, x], None, q(1.0)))
    np.testing.assert_array_equal(actual, (2 * (BYTES + 128).astype(np.int8).astype(int)).clip(-128, 127))


def test_a_product_of_dequantized_values_keeps_its_wider_float_type():
    lhs, rhs = q(0.5, 3), q(0.25)
    text = f"""func.func @main(%a: tensor<3x3x{lhs}>, %b: tensor<3x3x{rhs}>) -> tensor<3x3xf64> {{
      %x = quant.dcast %a : tensor<3x3x{lhs}> to tensor<3x3xf32>
      %y = quant.dcast %b : tensor<3x3x{rhs}> to tensor<3x3xf32>
      %0 = "mhlo.dot"(%x, %y) : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf64>
      return %0 : tensor<3x3xf64>
    }}"""
    a, b = BYTES[::14][:18].astype(np.int8).reshape(2, 3, 3)
    np.testing.assert_array_equal(qfuse.compile(text.encode(), cache=False)(a, b), ((a - 3.0) * 0.5) @ (b * 0.25))
