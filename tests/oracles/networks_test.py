"""Random ordinary networks compile, and agree with ONNX Runtime. `QFUSE_SEEDS=100:200` chooses other seeds.

Steps add up over a quantized model, so ONNX Runtime runs each layer on our own inputs to it, and must land within one
step of our result. The plain builds must then give every bit of the run that showed those inner tensors.
"""

import os

import numpy as np
import onnx
import pytest

import qfuse
from tests.support.onnx_oracle import form_of, in_layers, random_network, rounded_tensors, session
from tests.support.plans import general_products
from tests.support.quantized import product_types, quantized_module
from tests.support.running import assert_same

SEEDS = range(*map(int, os.environ.get("QFUSE_SEEDS", "0:10").split(":")))
# Each float op may be off by this share of the largest magnitude in its tensor.
FLOAT_ERROR = 1e-5


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def longest_path(model):
    depths = {}
    for node in model.graph.node:
        depths |= dict.fromkeys(node.output, 1 + max((depths.get(name, 0) for name in node.input), default=0))
    return max(depths.values())


def check_layers(model, form, x, tensors):
    """`tensors` has the outputs, and then the inner tensors, by name."""
    inner = dict(list(tensors.items())[len(model.graph.output) :])
    layers = in_layers(model, {name: array.dtype for name, array in inner.items()})
    expected = session(layers.SerializeToString(), optimized=form == "qoperator")(x, *inner.values())
    for (name, actual), wanted in zip(tensors.items(), expected, strict=True):
        if name in inner and wanted.dtype.kind != "f":
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), name
            assert np.abs(actual.astype(int) - wanted).max() <= 1, name
        else:
            assert_same([actual], [wanted], name, FLOAT_ERROR * longest_path(layers))
    assert any(len(np.unique(array)) > 4 for array in expected), "the tensors hardly vary"


@pytest.mark.filterwarnings("error:.*compiled again")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_network(seed):
    network, form = random_network(seed), form_of(seed)
    print(network.description)
    data, inputs = network.model.SerializeToString(), network.inputs()
    goals = {}, dict(threads=2), dict(optimize="memory")
    builds = [qfuse.compile(data, cache=False, **goal) for goal in goals]

    assert not general_products(data, inputs[:1])

    inner = rounded_tensors(network.model)
    names = [*(port.name for port in network.model.graph.output), *inner]
    is_integer = form in ("qdq", "qoperator") and "floats" not in product_types(quantized_module(data, inputs[:1]))
    # Only the sums of 16-bit activations can overflow.
    has_16_bits = any(each.data_type == onnx.TensorProto.UINT16 for each in network.model.graph.initializer)
    assert is_integer or form != "qdq" or has_16_bits
    if is_integer:
        showing = qfuse.interpret(data, outputs=names)
    else:
        # Sums of float products are taken in another order by the interpreter.
        showing = qfuse.compile(data, cache=False, outputs=names) if inner else builds[0]

    for x in inputs:
        tensors = as_list(showing(x))
        check_layers(network.model, form, x, dict(zip(names, tensors, strict=True)))
        for goal, build in zip(goals, builds, strict=True):
            assert_same(as_list(build(x)), tensors[: len(network.model.graph.output)], f"with {goal}", tolerance=0)
