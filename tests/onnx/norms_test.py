"""A norm reads its input where it lies, and stores nothing of that size but its result."""

import numpy as np
import pytest

from tests.support.onnx_builder import Graph
from tests.support.running import CPUS, lowered, run_free

RANDOM = np.random.default_rng(0)


def spelled_out(g, x):
    centred = g.Sub(x, g.ReduceMean(x, [-1]))
    return g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, np.float32(2)), [-1]), np.float32(1e-5))))


NORMS = {
    "spelled_out": (spelled_out, -1),
    "layer": (lambda g, x: g.LayerNormalization(x, np.ones(50, np.float32)), -1),
    "two_axes": (lambda g, x: g.MeanVarianceNormalization(x, axes=[0, 1]), (0, 1)),
}


@pytest.mark.parametrize("name", NORMS)
def test_the_differences_from_the_mean_are_never_stored(name):
    (norm, axes), g = NORMS[name], Graph()
    model = g.bytes(norm(g, g.input([3, "n", 50])))
    calls = [[RANDOM.normal(3, 2, (3, length, 50)).astype(np.float32)] for length in (4, 70)]
    for (x,), (y,) in zip(calls, run_free(model, calls, CPUS), strict=True):
        np.testing.assert_allclose(y, (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True), atol=1e-4)
    assert sum(not each.inputs and each.output.value.shape[-1:] == (50,) for each in lowered(model)) == 1
