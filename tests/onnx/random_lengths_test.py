"""Random graphs with a length, against the interpreter on static shapes."""

import numpy as np
import pytest

import qfuse
from tests.support.builds import count_builds
from tests.support.onnx_builder import Graph
from tests.support.running import assert_same

# Stands for the length in a shape. It is a prime that no other size reaches.
N = 1009


def steps(g, x, shape, axis, spelled):
    """The operators that can come next, each as a function that adds it and the shape that it gives."""
    before, size, after, axes = shape[:axis], shape[axis], shape[axis + 1 :], np.int64([axis])
    order = [*range(axis, len(shape)), *range(axis)]

    def reshaped(new):
        return lambda: g.Reshape(x, spelled(new)), new

    yield lambda: g.Transpose(x, perm=order), [shape[each] for each in order]
    yield lambda: g.Softmax(x, axis=axis), shape
    yield lambda: g.CumSum(g.Abs(x), axes[0]), shape
    yield lambda: g.Max(x, g.ReduceMean(x, axes)), shape
    yield lambda: g.ReduceMax(x, axes), [*before, 1, *after]
    yield reshaped([*before, 1, size, *after])
    if after:
        yield lambda: g.Gather(x, np.int64(-1), axis=axis), [*before, *after]
    if size != N:
        yield lambda: g.Concat(g.Tanh(x), g.Neg(x), axis=axis), [*before, 2 * size, *after]
    if 1 < size != N:
        yield lambda: g.Slice(x, np.int64([1]), np.int64([size]), axes), [*before, size - 1, *after]
    if size % 2 == 0:
        yield reshaped([*before, 2, size // 2, *after])
    if after and (N not in (size, after[0]) or 1 in (size, after[0])):
        yield reshaped([*before, size * after[0], *after[1:]])
    if size == 1 and shape.count(N) < 2:
        yield lambda: g.Expand(x, spelled([*before, N, *after])), [*before, N, *after]
    if len(shape) > 1 and shape.count(N) < 2:
        swap = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        yield lambda: g.MatMul(g.Abs(x), g.Transpose(g.Abs(x), perm=swap)), [*shape[:-1], shape[-2]]


def random_graph(random, shape):
    g = Graph()
    outputs = [g.input(["n" if size == N else size for size in shape])]
    length = g.Gather(g.Shape(outputs[0]), np.int64([shape.index(N)]))

    def spelled(shape):
        return g.Concat(*(length if size == N else np.int64([size]) for size in shape), axis=0)

    for _ in range(6):
        choices = [
            step for step in steps(g, outputs[-1], shape, random.integers(len(shape)), spelled) if len(step[1]) < 6
        ]
        add, shape = choices[random.integers(len(choices))]
        outputs.append(add())
    return g.bytes(outputs[-1], outputs[random.integers(6)])


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_takes_any_length(seed, monkeypatch):
    random, builds = np.random.default_rng(seed), count_builds(monkeypatch)
    shape = random.permutation([N, random.choice([1, 2, 3]), random.choice([1, 6, 17])]).tolist()
    data = random_graph(random, shape)
    model = qfuse.compile(data, cache=False, threads=1 + seed % 2)
    for length in (2, random.integers(3, 128), 128):
        x = random.normal(size=[length if size == N else size for size in shape]).astype(np.float32)
        assert_same(model(x), qfuse.interpret(data)(x), f"at length {length}", 1e-4)
    assert builds == ["n"]
