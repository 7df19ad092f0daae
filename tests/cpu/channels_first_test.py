"""Bands cut the rows of a convolution, never its channels, whichever way the next kernel's loops run."""

import numpy as np
import pytest

from qfuse.api.pipeline import Goal
from qfuse.backends.cpu.planning.plan import Plan
from tests.support.layers import lowered_kernels
from tests.support.onnx_builder import Graph
from tests.support.running import CPUS, run_everywhere

ENDINGS = {
    "max_pool": lambda g, x: g.Flatten(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])),
    "average_pool": lambda g, x: g.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "row_maximum": lambda g, x: g.ReduceMax(x, [3]),
}


@pytest.mark.parametrize("goal", [Goal(2), Goal(1, "memory")], ids=str)
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_convolution_keeps_its_dot_product(ending, goal):
    random, graph = np.random.default_rng(0), Graph()
    x, w = (random.normal(size=shape).astype(np.float32) for shape in ((1, 3, 48, 48), (32, 3, 3, 3)))
    data = graph.bytes(ENDINGS[ending](graph, graph.Relu(graph.Conv(graph.input(x.shape), w, pads=[1] * 4))))
    assert "contraction" in [Plan.of(kernel).generator for kernel in lowered_kernels(data, CPUS[0], goal)]
    run_everywhere(data, [x], cpus=CPUS[:1], goal=goal)
