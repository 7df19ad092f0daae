"""Which layers between marks become integers, why the others do not, and that `interpret` gives the same bits."""

import numpy as np
import pytest

import qfuse
from qfuse import ir
from qfuse.api.loading import ModelFile
from qfuse.api.reports.inspection import inspect
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.frontends.options import ImportOptions
from qfuse.transforms.quantize import stage
from qfuse.transforms.quantize.passes_gen import XlaHloCpuFusion, XlaHloPropagateQuant
from tests.support.layers import lowered_kernels
from tests.support.onnx_builder import Graph
from tests.support.quantized import product_types, quantized_module, run_both_ways, steps_apart
from tests.support.running import CPUS, SPEED, assert_same, load, run_compiled

STEP, ZERO_POINT = 0.05, np.int8(-5)


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


X = noise(2, 8, 6, 7)


def weights(graph, shape=(8, 8, 3, 3), axis=0, size=0.002):
    scales = (1 + np.abs(noise(shape[axis]))) * np.float32(size)
    return graph.DequantizeLinear((noise(*shape) * 40).clip(-127, 127).astype(np.int8), scales, axis=axis)


def conv(graph, x, *bias, **keywords):
    return graph.Conv(x, weights(graph, **keywords), *bias, pads=[1] * 4)


def marked(layers, shape=X.shape, scale=1 / 32, zero_point=ZERO_POINT, step=STEP):
    graph = Graph()
    y = layers(graph, graph.qdq(graph.input(shape), scale, zero_point))
    return graph.bytes(graph.qdq(y, step, zero_point) if step else y)


def float_reasons(data):
    """All but that of the kernels which quantize the input and dequantize the output."""
    report = inspect(ModelFile.read(data), ImportOptions(), jit_machine(CPUS[0]), SPEED)
    return {kernel.why_float for kernel in report.kernels} - {None, "the model has float tensors here"}


def clip(graph, x, low, high):
    return graph.Clip(x, np.float32(low), np.float32(high))


NEAREST = dict(mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor")
ON_A_GRID = {
    "relu": lambda g, x: conv(g, g.Relu(x), noise(8)),
    "clip_to_levels": lambda g, x: conv(g, clip(g, x, -0.25, 1.5)),
    "clip_beyond_the_grid": lambda g, x: conv(g, clip(g, x, 0, 6.01)),
    "relu_then_pool": lambda g, x: conv(g, g.MaxPool(g.Relu(x), kernel_shape=[2, 2])),
    "pool_then_relu": lambda g, x: g.Relu(g.MaxPool(conv(g, x, noise(8)), kernel_shape=[2, 2])),
    "cast": lambda g, x: conv(g, g.Cast(x, to=1)),
    "nearest": lambda g, x: conv(g, g.Resize(x, "", np.float32([1, 1, 2, 2]), **NEAREST)),
    "joined_sums": lambda g, x: g.Concat(conv(g, x, noise(8)), g.Relu(conv(g, x, size=0.001)), axis=1),
    "bias_of_its_own_scale": lambda g, x: conv(g, x, g.DequantizeLinear(np.int32(noise(8) * 99), np.float32(0.007))),
    "bias_beyond_32_bits": lambda g, x: conv(g, x, noise(8), size=np.where(np.arange(8) % 2, 0.002, 1e-9)),
    "scales_on_inputs": lambda g, x: conv(g, x, noise(8), axis=1),
    "transposed_scales_on_inputs": lambda g, x: g.ConvTranspose(x, weights(g), noise(8), strides=[2, 2]),
    "gate": lambda g, x: g.Mul(x, g.qdq(conv(g, x), 0.011, np.int8(3))),
    "difference": lambda g, x: g.Sub(g.qdq(conv(g, x), 0.011, np.int8(3)), x),
}


@pytest.mark.parametrize("name", ON_A_GRID)
def test_a_layer_whose_operands_lie_on_a_grid_is_in_integers(name):
    data = marked(ON_A_GRID[name])
    (as_written,), (in_integers,) = run_both_ways(data, [X])
    apart, module = steps_apart(in_integers, as_written, STEP), quantized_module(data)
    assert apart.max() <= 1 and apart.mean() < 0.05
    assert set(product_types(module)) == {"integers"}
    assert sum(op.name == "mhlo.uniform_dequantize" for op in module.walk()) == 1


def test_a_softmax_stores_no_float64():
    kernels = lowered_kernels(marked(lambda g, x: g.Softmax(x, axis=1), step=1 / 256), CPUS[0])
    assert ir.F64 not in {kernel.output.shaped.element for kernel in kernels}


def test_marks_on_operands_alone_give_integer_sums():
    data = marked(lambda g, x: g.Relu(conv(g, g.Relu(x), noise(8))), step=None)
    assert_same(*run_both_ways(data, [X]), "in integers")
    assert product_types(quantized_module(data)) == ["integers"]


def test_bytes_that_were_cast_to_wider_integers_are_multiplied_as_bytes():
    graph, scale = Graph(), np.float32(1 / 32)
    wide = graph.Cast(graph.QuantizeLinear(graph.input(X.shape), scale, np.int8(0)), to=6)
    data = graph.bytes(conv(graph, graph.DequantizeLinear(wide, scale)))
    assert_same(*run_both_ways(data, [X]), "in integers")
    assert product_types(quantized_module(data)) == ["integers"]


def test_sixteen_bits_are_summed_in_integers_if_the_weights_allow():
    """By their types alone, these 288 products could overflow. The input is the worst for the first channel."""
    shape = (4, 32, 3, 3)
    data = marked(lambda g, x: conv(g, x, noise(4), shape=shape), (1, *shape[1:]), 1 / 8192, np.uint16(0), 0.01)
    (as_written,), (in_integers,) = run_both_ways(data, [np.sign(noise(*shape)[:1]) * 9])
    assert steps_apart(in_integers, as_written, 0.01).max() <= 1
    assert product_types(quantized_module(data)) == ["integers"]


IN_FLOAT = {
    "its first operand is not quantized": marked(lambda g, x: conv(g, clip(g, x, 0, 1.01))),
    "its second operand is not quantized": marked(lambda g, x: g.Conv(x, noise(8, 8, 1, 1))),
    "the scale of its weights changes within a sum": marked(lambda g, x: conv(g, x, axis=1), step=1e-4),
    "its sums could overflow 32 bits": marked(
        lambda g, x: conv(g, x, shape=(2, 256, 3, 3)), (1, 256, 3, 3), 1e-4, np.uint16(0)
    ),
    "its sums are in integers, but the 'mhlo.add' after them": marked(lambda g, x: conv(g, x, noise(8)), step=None),
}


@pytest.mark.parametrize("reason", IN_FLOAT)
def test_inspect_says_why_a_layer_is_in_float(reason):
    assert any(each.startswith(reason) for each in float_reasons(IN_FLOAT[reason]))


@pytest.mark.parametrize(
    ("left_out", "expected"),
    [((), ["integers"] * 2), (XlaHloPropagateQuant, ["integers", "floats"]), (XlaHloCpuFusion, ["floats"] * 2)],
)
def test_only_regions_and_their_specs_make_layers_integer(left_out, expected):
    module = load(marked(lambda g, x: conv(g, g.Relu(g.qdq(conv(g, x), 0.04, np.int8(0))))))
    ir.PassManager([each for each in stage.PASSES if not isinstance(each, left_out)]).run(module)
    assert product_types(module) == expected


BETWEEN_MARKS = {
    "sigmoid": lambda g, x: g.Sigmoid(x),
    "gelu": lambda g, x: g.Gelu(x),
    "softmax": lambda g, x: g.Softmax(x, axis=3),
    "softmax_of_channels": lambda g, x: g.Softmax(x, axis=1),
    "norm": lambda g, x: g.LayerNormalization(x, noise(40), noise(40)),
    "pool": lambda g, x: g.AveragePool(g.Tanh(x), kernel_shape=[3, 3], pads=[1] * 4),
    "mean": lambda g, x: g.GlobalAveragePool(g.Exp(x)),
    "resize": lambda g, x: g.Resize(x, "", np.float32([1, 1, 3, 3]), mode="linear"),
}


@pytest.mark.parametrize("name", BETWEEN_MARKS)
def test_every_target_gives_the_bits_of_the_interpreter(name):
    """The floats before the last mark are compared too, since few of their last bits would tip it."""
    graph, x = Graph(), noise(1, 21, 9, 40)
    y = BETWEEN_MARKS[name](graph, graph.qdq(graph.input(x.shape), 0.023, np.int8(0)))
    data = graph.bytes(y, graph.qdq(y, 1e-4, np.int16(0)))
    expected = qfuse.interpret(data)(x)
    for cpu in CPUS:
        assert_same(run_compiled(load(data), [x], jit_machine(cpu)), expected, cpu, tolerance=0)
