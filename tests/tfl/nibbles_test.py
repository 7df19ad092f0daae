"""Weights of 4 bits, with scales for channels or for blocks."""

import numpy as np
import pytest

import qfuse
from qfuse.api import pipeline
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.dialects.kernel.parts import kernels_in
from tests.support.running import CPUS, load, run_everywhere, run_free
from tests.support.tflite_builder import Graph, Tensor, constant
from tests.support.tflite_nibbles import BY_ROW, CASES, ODD, blocks, dense, layer, lookup


@pytest.mark.parametrize("name", CASES)
def test_every_stage_and_compiled_code_agree(name):
    model, x = CASES[name]
    (y,) = run_everywhere(model, [x], (*CPUS, "cortex-a76") if name == "blocks of 32" else ["host"])
    assert len(np.unique(y)) > 10


def test_blocks_are_summed_in_integers_for_any_batch():
    model, x = CASES["blocks of 32"]
    run_free(model, [[x], [x[:1]]])
    pipeline.lower(module := load(model), jit_machine().target, pipeline.Goal())
    assert Plan.of(kernels_in(module)[-1]).generator == "blockwise"


def added(weights):
    graph = Graph()
    return graph.serialize([graph.add("ADD", [weights, weights], Tensor(weights.shape, np.int8, 1.0))]), None


def changed(tensor, **fields):
    return Tensor(**vars(tensor) | fields)


@pytest.mark.parametrize(
    "case, message",
    [
        (added(BY_ROW), "INT4 tensors other than the weights"),
        (added(blocks(4, 32, 32)), "blockwise quantizations other than"),
        (lookup(ODD), "rows of odd length"),
        (lookup(BY_ROW, np.int8), "EMBEDDING_LOOKUP from INT4 to INT8"),
        (layer("DEPTHWISE_CONV_2D", np.int16), "DEPTHWISE_CONV_2D from INT4 to INT16"),
        (lookup(changed(BY_ROW, data=BY_ROW.data[1:])), "44 bytes of data do not fill"),
        (dense(blocks(4, 64, 32, blocks=(constant([1] * 8, np.float16), 24)), (1, 64)), "blocks of 24 do not fit"),
        (dense(blocks(4, 64, 32, blocks=(constant([1] * 8, np.float16), 0)), (1, 64)), "blocks of 0 do not fit"),
        (dense(blocks(4, 64, 32, blocks=(constant([1] * 7, np.float16), 32)), (1, 64)), "need 8 constant"),
        (dense(blocks(4, 64, 32, blocks=(constant([1] * 8, np.float32), 32)), (1, 64)), "float16 scales"),
        (dense(blocks(4, 64, 32, blocks=(constant([np.nan] * 8, np.float16), 32)), (1, 64)), "finite"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_litert_cannot_read_is_refused(case, message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.compile(case[0])
