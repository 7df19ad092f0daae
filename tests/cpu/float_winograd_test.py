"""Float convolutions by Winograd's method: any image, the same bits however the work is divided, and infinities."""

import numpy as np
import pytest

import qfuse
from qfuse.api import pipeline
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from tests.support.layers import lowered_kernels
from tests.support.onnx_builder import Graph
from tests.support.running import CPUS, assert_same, load, run_compiled, run_free


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def convolutions(shape, channels, window, count=1, **options):
    g, depth = Graph(), shape[1]
    x = g.input(shape)
    for _ in range(count):
        weights = normal(channels, depth, *window) / 16
        x, depth = g.Conv(x, weights, normal(channels), pads=[side // 2 for side in window] * 2, **options), channels
        x = g.LeakyRelu(x)
    return g.bytes(x)


def tile_sizes(model, cpu="host"):
    return [Plan.of(op).winograd for op in lowered_kernels(model, cpu) if Plan.of(op).generator == "float_winograd"]


@pytest.mark.parametrize(
    ("shape", "channels", "window", "options", "size"),
    [
        ((1, 32, 9, 16), 48, (3, 3), {}, 4),
        ((2, 27, 7, 19), 41, (3, 3), {}, 4),
        ((1, 24, 3, 5, 14), 70, (3, 3, 3), {}, 4),
        ((3, 40, 93), 56, (3,), {}, 4),
        ((1, 20, 9, 21), 48, (5, 5), {}, 2),
        ((1, 33, 12, 22), 64, (2, 4), {}, 3),
        ((1, 48, 23, 6), 64, (3, 1), {}, 4),
        ((1, 32, 13, 15), 64, (3, 3), dict(strides=[2, 1], dilations=[2, 1]), 4),
    ],
)
def test_windows_and_the_edges_of_tiles(shape, channels, window, options, size):
    model, x = convolutions(shape, channels, window, **options), normal(*shape)
    expected = qfuse.interpret(model)(x)
    for cpu in CPUS:
        assert tile_sizes(model, cpu) == [size]
        assert_same(run_compiled(load(model), [x], jit_machine(cpu)), [expected], cpu, tolerance=2e-6)


def test_the_plan_for_aarch64():
    model, x = convolutions((1, 22, 5, 11), 27, (3, 3)), normal(1, 22, 5, 11)
    assert tile_sizes(model, "cortex-a76") == [4]
    assert_same(run_compiled(load(model), [x], jit_machine("cortex-a76")), [qfuse.interpret(model)(x)], "NEON")


def test_any_image():
    model = convolutions(["n", 36, "h", "w"], 40, (3, 3))
    sizes = ((1, 5, 7), (1, 1, 1), (2, 3, 2), (1, 4, 4), (3, 9, 30))
    run_free(model, [[normal(n, 36, h, w)] for n, h, w in sizes], goal=pipeline.Goal(2), stages=False)


@pytest.mark.parametrize("shape", [(3, 32, 61, 50), (3, 32, 2501)])
def test_the_bits_depend_on_neither_threads_nor_memory_nor_the_batch(shape):
    window, x = (3,) * (len(shape) - 2), normal(*shape)
    model, single = (convolutions((batch, *shape[1:]), 48, window, count=3) for batch in (3, 1))
    assert tile_sizes(model) == [4, 4, 4]
    expected = qfuse.compile(model, cache=False)(x)
    for options in (dict(threads=3), dict(optimize="memory")):
        np.testing.assert_array_equal(qfuse.compile(model, cache=False, **options)(x), expected)
    np.testing.assert_array_equal(qfuse.compile(single, cache=False)(x[1:2]), expected[1:2])


def test_infinities_and_nan_reach_only_the_outputs_of_their_windows():
    model, x = convolutions((1, 32, 12, 18), 40, (3, 3)), normal(1, 32, 12, 18)
    x[0, 3, 1, 4], x[0, 9, 5, 17], x[0, 31, 9, 7], x[0, 0, 9, 8] = np.inf, np.nan, -np.inf, np.inf
    # Its transform overflows, though no product does.
    x[0, 5, 11, 14] = 3e38
    expected = qfuse.interpret(model)(x)
    assert tile_sizes(model) and np.isinf(expected).any() and np.isnan(expected).any()
    for cpu in CPUS:
        (actual,) = run_compiled(load(model), [x], jit_machine(cpu))
        assert_same([actual], [expected], cpu)
        assert_same([actual[:, :, :10]], [expected[:, :, :10]], cpu)


def test_a_huge_value_leaves_its_neighbours_alone():
    model, x = convolutions((1, 32, 12, 18), 40, (3, 3)), normal(1, 32, 12, 18)
    x[0, :, :, 5] = -1e30
    actual, expected = (np.delete(run(model)(x), [4, 5, 6], 3) for run in (qfuse.compile, qfuse.interpret))
    assert_same([actual], [expected], "outside its windows")
