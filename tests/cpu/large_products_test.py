"""Products whose operands outgrow a core's cache. They run in strips and prefetch, which must change no result."""

import numpy as np
import pytest

from qfuse.api.pipeline import Goal
from qfuse.backends.cpu.codegen import lookahead
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from tests.support.layers import lowered_kernels
from tests.support.onnx_builder import Graph
from tests.support.running import CPUS, load, run_compiled


def drawn(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def dense(rows, weights):
    graph = Graph()
    return graph.bytes(graph.MatMulInteger(graph.input([rows, len(weights)], np.uint8), weights))


def strips(model):
    return [plan.strip for op in lowered_kernels(model, CPUS[0]) if (plan := Plan.of(op)).generator == "contraction"]


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("threads", [1, 2])
def test_many_rows_run_in_strips_of_which_the_last_is_short(cpu, threads):
    weights, x = drawn(np.int8, 252, 131), drawn(np.uint8, 3001, 252)
    model = dense(len(x), weights)
    (strip,) = strips(model)
    assert 0 < strip < len(x) and len(x) % strip
    assert strips(dense(100, weights)) == [0]
    (actual,) = run_compiled(load(model), [x], jit_machine(cpu), Goal(threads))
    np.testing.assert_array_equal(actual, x.astype(np.float64) @ weights)


@pytest.mark.parametrize(("heads", "is_far"), [(3, False), (150, True)])
def test_only_large_batches_of_matrices_are_prefetched(monkeypatch, heads, is_far):
    asked, prefetch = [], lookahead.prefetch
    monkeypatch.setattr(lookahead, "prefetch", lambda *arguments: asked.append(prefetch(*arguments)))
    queries, keys = (drawn(np.int8, heads, *shape).astype(np.float32) for shape in ((37, 32), (32, 48)))
    graph = Graph()
    model = graph.bytes(graph.MatMul(graph.input(queries.shape), graph.input(keys.shape)))
    (actual,) = run_compiled(load(model), [queries, keys], jit_machine(CPUS[0]))
    np.testing.assert_array_equal(actual, queries @ keys)
    assert bool(asked) == is_far
