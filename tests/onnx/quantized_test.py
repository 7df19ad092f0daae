"""ONNX's quantized operators, against their formulas."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import qfuse
from qfuse.backends.cpu.planning.plan import Plan
from tests.support.layers import lowered_kernels
from tests.support.onnx_builder import Graph
from tests.support.quantized import product_types, quantized_module, run_both_ways, steps_apart
from tests.support.running import CPUS, run_everywhere

RANDOM = np.random.default_rng(0)


def integers(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


@pytest.mark.parametrize("zero_point", [np.int8(-3), np.uint8(129), np.int16(1001)])
def test_quantize_rounds_ties_to_even_before_it_adds_the_zero_point(zero_point):
    graph, x = Graph(), np.float32([*np.arange(-300, 300) / 4, 1e30, -np.inf])
    data = graph.bytes(graph.QuantizeLinear(graph.input(x.shape), np.float32(0.5), zero_point))
    limits = np.iinfo(zero_point.dtype)
    expected = (np.rint(x * 2) + zero_point).clip(limits.min, limits.max)
    np.testing.assert_array_equal(run_everywhere(data, [x])[0], expected)


@pytest.mark.parametrize("b_zero", [np.int8(5), np.int8([0, -128, 127, 1, 2])])
def test_qlinear_matmul_is_exact(b_zero):
    graph, a, b = Graph(), integers(np.uint8, 2, 3, 40), integers(np.int8, 40, 5)
    a_scale, b_scale, y_scale = np.float32(0.02), np.float32(0.01) + b_zero * np.float32(1e-5), np.float32(0.3)
    operands = graph.input(a.shape, a.dtype), a_scale, np.uint8(131), b, b_scale, b_zero, y_scale, np.uint8(101)
    sums = (a.astype(int) - 131) @ (b.astype(int) - b_zero)
    expected = (np.rint(sums * (a_scale * b_scale / y_scale)) + 101).clip(0, 255)
    np.testing.assert_array_equal(run_everywhere(graph.bytes(graph.QLinearMatMul(*operands)), [a])[0], expected)


def test_dynamic_quantization_stays_close_in_integers():
    graph, x, w = Graph(), RANDOM.normal(size=(1, 5, 32)).astype(np.float32), integers(np.int8, 32, 7)
    stored, scale, zero_point = graph.DynamicQuantizeLinear(graph.input(x.shape), count=3)
    data = graph.bytes(graph.Mul(graph.Cast(graph.MatMulInteger(stored, w, zero_point), to=1), scale))
    step = np.float32((x.max() - x.min()) / 255)
    np.testing.assert_allclose(run_everywhere(data, [x])[0], np.rint(x / step) @ w * step, atol=1e-3)
    assert product_types(quantized_module(data)) == ["integers"]


@pytest.mark.parametrize("b_zero", [np.int8(0), np.int8(-7), integers(np.int8, 288)])
def test_a_zero_point_that_arrives_at_run_time_adds_no_pass_over_the_weights(b_zero):
    graph, a, b, a_zero = Graph(), integers(np.uint8, 1, 3, 256), integers(np.int8, 256, 288), np.array(201, np.uint8)
    data = graph.bytes(graph.MatMulInteger(graph.input(a.shape, a.dtype), b, graph.input([], a.dtype), b_zero))
    expected = (a.astype(int) - a_zero) @ (b.astype(int) - b_zero)
    np.testing.assert_array_equal(run_everywhere(data, [a, a_zero])[0], expected)
    assert [Plan.of(kernel).generator for kernel in lowered_kernels(data, "znver4") if kernel.inputs] == ["contraction"]


def test_dynamic_quantization_of_zeros_has_scale_one():
    graph = Graph()
    data = graph.bytes(*graph.DynamicQuantizeLinear(graph.input([2]), count=3))
    assert [each.tolist() for each in run_everywhere(data, [np.zeros(2, np.float32)])] == [[0, 0], 1, 0]


def weights(graph, shape, axis, spread=0.004):
    scales = RANDOM.uniform(0.5, 1, shape[axis]).astype(np.float32) * np.float32(spread)
    return graph.DequantizeLinear(integers(np.int8, *shape), scales, axis=axis)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


KERNELS = {
    "conv": lambda g, x: g.Relu(g.Conv(x, weights(g, (5, 4, 3, 2), 0), floats(5), pads=[1, 0, 1, 1], strides=[2, 1])),
    "grouped": lambda g, x: g.Clip(g.Conv(x, weights(g, (6, 2, 1, 1), 0), group=2), np.float32(-1), np.float32(0.5)),
    "transposed": lambda g, x: g.ConvTranspose(x, weights(g, (4, 3, 3, 2), 1), floats(3), strides=[2, 2]),
    "huge_bias": lambda g, x: g.Conv(x, weights(g, (5, 4, 1, 1), 0, 1e-12), floats(5)),
    "coarse_sums": lambda g, x: g.Conv(x, g.DequantizeLinear(np.int8([[[[0]]] * 4] * 9), np.float32(20)), floats(9)),
    "gemm": lambda g, x: g.Gemm(g.Flatten(x, axis=3), weights(g, (9, 6), 0), floats(9), transB=1),
    "transposed_weights": lambda g, x: g.MatMul(x, g.Transpose(weights(g, (9, 6), 0))),
    "trained_weights": lambda g, x: g.MatMul(x, g.qdq(floats(6, 3), 0.02, np.int8(0))),
    "two_activations": lambda g, x: g.MatMul(x, g.Transpose(g.qdq(g.Tanh(x), 0.01, np.uint8(128)), perm=[0, 1, 3, 2])),
    "add": lambda g, x: g.Relu(g.Add(x, g.qdq(g.Sigmoid(x), 0.004, np.uint8(0)))),
    "pools": lambda g, x: g.AveragePool(
        g.MaxPool(x, kernel_shape=[2, 2], pads=[1] * 4), kernel_shape=[3, 3], pads=[1] * 4
    ),
    "mean": lambda g, x: g.GlobalAveragePool(g.Pad(x, [0, 0, 1, 0, 0, 0, 0, 2])),
    "join": lambda g, x: g.Concat(x, g.qdq(g.Abs(x), 0.013, np.uint8(0)), axis=1),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_qdq_kernel_is_within_a_step_in_integers(name):
    graph, x = Graph(), floats(2, 4, 5, 6)
    y = KERNELS[name](graph, graph.qdq(graph.input(x.shape), 0.023, np.int8(-5)))
    data = graph.bytes(graph.qdq(y, 0.031, np.uint8(120)))
    (as_written,), (in_integers,) = run_both_ways(data, [x])
    apart = steps_apart(in_integers, as_written, 0.031)
    assert apart.max() <= 1 and apart.mean() < 0.05
    assert "floats" not in product_types(quantized_module(data))


@pytest.mark.parametrize("axis", [0, None])
def test_a_product_that_integers_cannot_give_stays_float(axis):
    """Either the scales vary along the axis that is summed over, or the weights have none."""
    graph, x = Graph(), floats(4, 6)
    w = floats(6, 3) if axis is None else weights(graph, (6, 3), axis)
    data = graph.bytes(graph.MatMul(graph.qdq(graph.input(x.shape), 0.02, np.int8(1)), w))
    (as_written,), (lowered,) = run_both_ways(data, [x])
    np.testing.assert_allclose(lowered, as_written, atol=1e-5)
    assert product_types(quantized_module(data)) == ["floats"]


def test_sums_that_would_overflow_stay_float():
    graph, x = Graph(), np.full((1, 70_000), 255, np.uint8)
    operands = (graph.DequantizeLinear(each, np.float32(1)) for each in (graph.input(x.shape, x.dtype), x.T))
    assert product_types(quantized_module(graph.bytes(graph.MatMul(*operands)))) == ["floats"]


def test_two_convolutions_that_meet_in_a_sum_store_only_bytes():
    graph, x = Graph(), floats(1, 4, 6, 6)
    source = graph.qdq(graph.input(x.shape), 0.023, np.int8(-5))
    convolutions = [graph.Conv(source, weights(graph, (8, 4, 1, 1), 0), floats(8)) for _ in range(2)]
    total = graph.Add(*(graph.qdq(each, 0.03, np.int8(2)) for each in convolutions))
    data = graph.bytes(graph.QuantizeLinear(total, np.float32(0.05), np.int8(0)))
    assert {str(kernel.output.shaped.element) for kernel in lowered_kernels(data, CPUS[0])} == {"i8"}
    (as_written,), (in_integers,) = run_both_ways(data, [x])
    assert steps_apart(in_integers, as_written, 1).max() <= 1


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_linear_resize_of_bytes_rounds_once(dtype):
    graph, x = Graph(), np.random.default_rng(1).integers(0, 256, (1, 2, 5, 4)).astype(dtype)
    model = graph.model(graph.Resize(graph.input(x.shape, dtype), "", np.float32([1, 1, 2, 4]), mode="linear"))
    (expected,) = ReferenceEvaluator(model).run(None, {"x0": x})
    np.testing.assert_array_equal(run_everywhere(model.SerializeToString(), [x], cpus=CPUS[:1])[0], expected)


def test_an_empty_axis_has_no_scales():
    graph, scales = Graph(), np.float32([])
    stored = graph.QuantizeLinear(graph.input([3, 0]), scales, np.int8([]))
    (y,) = run_everywhere(graph.bytes(graph.DequantizeLinear(stored, scales)), [np.zeros((3, 0), np.float32)])
    assert y.shape == (3, 0)


@pytest.mark.parametrize("zero_point", [np.int8(-3), np.uint8(3), np.int16(3)])
def test_nan_is_stored_as_the_least_value(zero_point):
    graph = Graph()
    root = graph.Sqrt(graph.DequantizeLinear(graph.input([2], np.int8), np.float32(1)))
    data = graph.bytes(*(graph.QuantizeLinear(x, np.float32(1), zero_point) for x in (root, graph.input([2]))))
    for load in (qfuse.interpret, qfuse.compile):
        for stored in load(data)(np.int8([-1, 4]), np.float32([np.nan, 2])):
            assert stored.tolist() == [np.iinfo(zero_point.dtype).min, zero_point + 2]
