"""One program for all sizes gives what the oracles do: for .tflite, JAX exports, real ONNX exports and C callers."""

import ctypes
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qfuse
from qfuse.tools.cli.main import main
from tests.support.builds import count_builds
from tests.support.c_program import STRICT
from tests.support.onnx_builder import Graph
from tests.support.onnx_oracle import random_network
from tests.support.running import assert_same, run_free
from tests.support.shared import SHARED

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


KERNEL, MATRIX = normal(3, 3, 3, 8), normal(6, 6) / 3


def convolved(x):
    y = jax.lax.conv_general_dilated(x, KERNEL, (2, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return jax.nn.relu(y).mean((1, 2))


def scanned(x):
    return jax.lax.scan(lambda state, row: (jnp.tanh(state @ MATRIX + row),) * 2, jnp.zeros(6), x)[1]


@pytest.mark.parametrize(
    ("function", "spec", "shapes"),
    [
        (lambda x: x.reshape(x.shape[0], -1, 2).max(2), "b, 2*h", [(1, 2), (3, 70)]),
        (lambda x: jnp.concatenate([x, x[:, :1] * 2], 1).sum(0), "b, n", [(1, 1), (4, 33)]),
        (scanned, "b, 6", [(1, 6), (37, 6)]),
        (lambda x: jnp.cumsum(x, 0) + jax.lax.cummax(x, 1, reverse=True), "b, n", [(1, 1), (19, 5)]),
        (convolved, "b, h + 3, w + 3, 3", [(1, 4, 4, 3), (2, 37, 18, 3)]),
    ],
)
def test_a_jax_export_compiles_once(function, spec, shapes, monkeypatch):
    argument, builds = jax.ShapeDtypeStruct(jax.export.symbolic_shape(spec), np.float32), count_builds(monkeypatch)
    model = qfuse.compile(jax.export.export(jax.jit(function))(argument).mlir_module().encode(), cache=False)
    for x in (normal(*shape) for shape in shapes):
        assert_same([model(x)], [np.asarray(function(x))], f"at {x.shape}")
    assert len(builds) == 1


def test_a_text_detector_takes_any_picture(monkeypatch):
    path, builds = SHARED / "models/exports/text_detector.onnx", count_builds(monkeypatch)
    model = qfuse.compile(path, cache=False)
    images = [normal(1, 3, *size) for size in ((32, 32), (96, 160), (224, 32))]
    results = [model(x) for x in images]
    assert len(builds) == 1
    assert_same([results[1]], [qfuse.compile(path, input_shapes=[images[1].shape])(images[1])], "static", 0)


@pytest.mark.parametrize("seed", [2, 7, 12, 13])
def test_a_random_network_keeps_within_its_buffers(seed):
    network = random_network(seed, symbolic=True)
    _, channels, *sizes = network.shapes[0]
    shapes = [(2, channels, *(13, 21, 10)[: len(sizes)]), (1, channels, *[8] * len(sizes))]
    run_free(network.model.SerializeToString(), [[normal(*shape)] for shape in shapes], stages=False)


@pytest.mark.parametrize("cpu", ["host", "any"])
def test_a_c_function_takes_the_sizes(tmp_path, cpu):
    g = Graph()
    pooled = g.MaxPool(g.Conv(g.input(["n */", 3, "t"]), normal(5, 3, 3)), kernel_shape=[2], strides=[2])
    (path := tmp_path / "net.onnx").write_bytes(g.bytes(pooled))
    assert main(["compile", str(path), f"--out={tmp_path}", "--max_sizes=n */=3,t=50", f"--target_cpu={cpu}"]) == 0
    (tmp_path / "call.c").write_text("""#include "net.h"
    _Static_assert(NET_MAX_SIZE_N == 3 && NET_OUTPUT0_COUNT == 3 * 5 * 24 && NET_ERROR_BAD_SIZE == 3, "the bounds");
    static _Alignas(NET_ARENA_ALIGN) char arena[NET_ARENA_BYTES];
    int call(int n, int t, const float *x, float *y, int64_t *shape) {
      net_init(arena);
      return 10 * net_shapes(n, t, 0, shape) + net_run(arena, n, t, x, y);
    }""")
    subprocess.run(["cc", *STRICT, "-shared", "-fPIC", "call.c", "net.o", "-o", "net.so"], cwd=tmp_path, check=True)

    def call(n, t, x):
        arrays = x, np.zeros(3 * 5 * 24, np.float32), np.zeros(3, np.int64)
        status = ctypes.CDLL(tmp_path / "net.so").call(n, t, *(ctypes.c_void_p(each.ctypes.data) for each in arrays))
        return status, arrays[1][: arrays[2].prod()].reshape(arrays[2])

    model = qfuse.compile(path)
    for x in (normal(1, 3, 4), normal(3, 3, 50), normal(2, 3, 17)):
        status, y = call(len(x), x.shape[2], x)
        assert status == 0 and np.array_equal(y, model(x))
    assert [call(n, t, x)[0] for n, t in ((4, 9), (1, 51), (1, 3), (-1, 9))] == [33] * 4
