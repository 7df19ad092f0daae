"""Whatever surrounds a convolution, it reaches a dot product, and gives the right answer on every target."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from qfuse.api import pipeline
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.dialects.kernel.parts import kernels_in
from tests.support.onnx_builder import Graph
from tests.support.plans import general_products
from tests.support.running import CPUS, assert_same, load_free, run_everywhere, run_free

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def noise(dtype, *shape):
    return np.frombuffer(RANDOM.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize), dtype).reshape(shape)


def check(data, *inputs, cpus=("host",)):
    expected = ReferenceEvaluator(data).run(None, {f"x{index}": x for index, x in enumerate(inputs)})
    assert_same(run_everywhere(data, inputs, cpus), expected, "against onnx.reference")
    assert not general_products(data, inputs)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.float32])
@pytest.mark.parametrize(("rows", "columns"), [(5, 16), (21, 35), (32, 7), (2, 40)])
def test_a_transpose_at_the_edges_of_its_tiles(dtype, rows, columns):
    g, x = Graph(), noise(np.int16, 2, rows, 3, columns).astype(dtype)
    check(g.bytes(g.Transpose(g.input(x.shape, dtype), perm=[0, 3, 2, 1])), x, cpus=CPUS)


def test_a_transpose_of_free_sizes():
    g = Graph()
    data = g.bytes(g.Neg(g.Transpose(g.input(["a", "b"]))))
    run_free(data, [[normal(*shape)] for shape in ((19, 33), (1, 1), (3, 17), (16, 2))], CPUS)


@pytest.mark.parametrize("threads", [1, 2])
def test_winograds_method_takes_any_image(threads):
    g = Graph()
    data = g.bytes(g.ConvInteger(g.input([1, 64, "h", "w"], np.uint8), noise(np.int8, 40, 64, 3, 3) // 2, pads=[1] * 4))
    pipeline.lower(module := load_free(data), jit_machine("haswell").target, goal := pipeline.Goal(threads))
    assert any(Plan.of(op).winograd for op in kernels_in(module))
    calls = [[noise(np.uint8, 1, 64, *size)] for size in ((5, 7), (1, 1), (3, 9), (4, 4), (33, 2), (30, 45))]
    run_free(data, calls, ("host", "haswell"), goal=goal, stages=False)


@pytest.mark.parametrize("seed", range(12))
def test_a_transposed_convolution(seed):
    random, g = np.random.default_rng(seed), Graph()
    rank, channels = random.choice([1, 2, 2, 2, 3]), random.choice([1, 3, 17])
    strides = random.integers(2, 5 - rank // 2, rank)
    sizes, extra, pads = (
        strides + random.integers(0, 3, rank),
        random.integers(0, 2, rank),
        random.integers(0, 2, 2 * rank),
    )
    x, window = normal(2, 5, *random.integers(2, 6, rank)), dict(strides=strides.tolist(), pads=pads.tolist())
    y = g.ConvTranspose(
        g.input(x.shape), normal(5, channels, *sizes), normal(channels), output_padding=extra.tolist(), **window
    )
    check(g.bytes(g.Relu(g.Mul(y, normal(channels, *[1] * rank)))), x)


@pytest.mark.parametrize("strides", [[1, 1], [1, 2]])
def test_a_large_pool_keeps_nan_and_the_sign_of_zero(strides):
    g, x = Graph(), -np.abs(normal(1, 3, 19, 12))
    x[0, 0, 4, 5], x[0, 1, :9], x[0, 1, 3, 3] = np.nan, -0.0, 0.0
    data = g.bytes(g.MaxPool(g.input(x.shape), kernel_shape=[7, 9], pads=[3, 2, 1, 4], strides=strides))
    (y,) = run_everywhere(data, [x], CPUS, tolerance=0)
    padded = np.pad(x, [(0, 0), (0, 0), (3, 1), (2, 4)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (7, 9), (2, 3))[:, :, :, :: strides[1]]
    np.testing.assert_array_equal(y, windows.max((4, 5)))
    assert (np.signbit(y[0, 1]) == np.signbit(windows[0, 1]).all((2, 3))).all()


@pytest.mark.parametrize(
    ("channels", "depth", "size"), [(1, 32, 1), (3, 20, 3), (4, 18, 3), (7, 16, 3), (1, 4, 3), (2, 12, 1), (4, 8, 2)]
)
def test_a_float_convolution_with_few_channels(channels, depth, size):
    g, x = Graph(), normal(2, depth, 5, 19)
    y = g.Conv(g.input(x.shape), normal(channels, depth, size, size), normal(channels), pads=[1, 0, 1, 1])
    check(g.bytes(g.Tanh(g.Mul(y, np.float32(0.1)))), x, cpus=CPUS)


def test_an_infinite_pixel_reaches_only_its_own_outputs():
    g, x = Graph(), normal(1, 1, 4, 4)
    x[0, 0, 1, 2] = np.inf
    (y,) = run_everywhere(g.bytes(g.ConvTranspose(g.input(x.shape), normal(1, 2, 3, 3), strides=[2, 2])), [x], ["host"])
    assert np.argwhere(~np.isfinite(y[0, 0])).tolist() == [[row, column] for row in (2, 3, 4) for column in (4, 5, 6)]


@pytest.mark.parametrize(("groups", "weights"), [(1, np.int8), (1, np.uint8), (8, np.int8)])
def test_a_convolution_with_a_zero_point_that_arrives_at_run_time(groups, weights):
    g, x = Graph(), noise(np.uint8, 1, 8, 9, 7)
    operands = g.input(x.shape, np.uint8), noise(weights, 8, 8 // groups, 3, 3), g.input([], np.uint8), weights(3)
    data = g.bytes(g.ConvInteger(*operands, pads=[1, 2, 0, 1], strides=[1, 2], group=groups))
    check(data, x, np.array(201, np.uint8), cpus=CPUS)
