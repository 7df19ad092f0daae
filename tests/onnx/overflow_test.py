"""Float layers between marks stay right where their sums would not fit 32 bits."""

import numpy as np
import pytest

import qfuse
from tests.support.onnx_builder import Graph

ONE, ZERO = np.float32(1), np.uint8(0)


def brightest(graph, *shape):
    return graph.DequantizeLinear(graph.input(shape, np.uint8), ONE, ZERO), np.full(shape, 255, np.uint8)


def test_a_sum_of_very_many_bytes():
    x, values = brightest(graph := Graph(), 1, 2**23 + 2**16)
    assert qfuse.compile(graph.bytes(graph.ReduceSum(x)))(values) == pytest.approx(255 * values.size, rel=0.01)


@pytest.mark.parametrize(("depth", "bias"), [(34000, 0), (1000, 2**31 - 1000)], ids=["products", "bias"])
def test_a_product_with_a_bias(depth, bias):
    x, values = brightest(graph := Graph(), 1, depth)
    weights = graph.DequantizeLinear(np.full((depth, 2), 255, np.uint8), ONE, ZERO)
    sums = graph.Add(graph.MatMul(x, weights), graph.DequantizeLinear(np.int32([bias] * 2), ONE))
    model = qfuse.compile(graph.bytes(graph.QuantizeLinear(sums, np.float32(2**24), ZERO)))
    assert model(values).tolist() == [[round((depth * 255**2 + bias) / 2**24)] * 2]


def test_a_float_bias_of_more_steps_than_32_bits_hold():
    x, values = brightest(graph := Graph(), 1, 4)
    sums = graph.MatMul(x, graph.DequantizeLinear(np.zeros((4, 2), np.uint8), ONE, ZERO))
    model = qfuse.compile(
        graph.bytes(graph.QuantizeLinear(graph.Add(sums, np.float32([3e9] * 2)), np.float32(2**24), ZERO))
    )
    assert model(values).tolist() == [[round(3e9 / 2**24)] * 2]
