"""The model zoo against LiteRT's reference kernels and TensorFlow Lite Micro."""

import csv
import functools

import numpy as np
import pytest
import tflite

import qfuse
from qfuse.backends.cpu.runtime.machine import jit_machine
from tests.support import tflite_oracle as oracle
from tests.support.running import CPUS, assert_same, load, run_compiled
from tests.support.shared import SHARED
from tests.support.tflite_random import patterns

MODELS = SHARED / "models"
NAMES = sorted(path.stem for path in (MODELS / "tflite").glob("*.tflite"))
assert NAMES, f"there are no models in {MODELS}"
CORE = [*(f"tiny_{name}_int8" for name in ("ad01", "kws", "resnet", "vww", "sww")), "keras_mobilenet_v2_int8"]
STREAMING = ["mww_okay_nabu", "tflm_dtln", "tflm_mnist_lstm_int8"]
FOR_MICRO = [*CORE[:5], *STREAMING, "tflm_hello_world_int8", "tflm_micro_speech", "tflm_person_detect", "mcunet_vww"]
# Their float outputs come from exact arithmetic alone.
TOLERANCES = {"coral_movenet_lightning": 0, "mcunet_detection": 0, "mcunet_vww": 0, "tiny_kws_hybrid": 0.02}


def read(name):
    return (MODELS / "tflite" / f"{name}.tflite").read_bytes()


@functools.cache
def compiled(name):
    return qfuse.compile(read(name))


def for_litert(data):
    """LiteRT rejects a vector that is quantized along axis 3, which old converters wrote for biases."""
    data = bytearray(data)
    graph = tflite.Model.GetRootAs(data).Subgraphs(0)
    for tensor in map(graph.Tensors, range(graph.TensorsLength())):
        if tensor.ShapeLength() == 1 and (parameters := tensor.Quantization()) and parameters.QuantizedDimension():
            data[parameters._tab.Pos + parameters._tab.Offset(16)] = 0
    return bytes(data)


def calls_for(name):
    """Noise, smooth, all-minimum and all-maximum inputs; more rounds for models with state, fewer for large ones."""
    rng, specs = np.random.default_rng(0), compiled(name).inputs
    rounds = [zip(*(patterns(rng, np.abs(spec.shape), spec.dtype) for spec in specs), strict=True) for _ in range(10)]
    count = 40 if name in STREAMING else 4 if name in CORE or name.startswith("tiny") else 1
    return [list(call) for calls in rounds for call in calls][:count]


def outputs_of(model, inputs):
    results = model(*inputs)
    return results if isinstance(results, tuple) else [results]


@pytest.mark.parametrize("name", NAMES)
def test_outputs_and_inner_tensors(name):
    data, calls, tolerance = read(name), calls_for(name), TOLERANCES.get(name, 1e-5)
    answers = oracle.litert(for_litert(data), calls, inner=True)
    inner = (qfuse.compile if name in CORE else qfuse.interpret)(data, outputs=list(answers[0].inner))
    compiled(name).reset()
    for index, (inputs, answer) in enumerate(zip(calls, answers, strict=True)):
        assert_same(outputs_of(compiled(name), inputs), answer.outputs, f"call {index}", tolerance)
        assert_same(outputs_of(inner, inputs), list(answer.inner.values()), f"inner, call {index}", tolerance)
    assert max(len(np.unique(tensor)) for tensor in answers[0].inner.values()) > 4
    for cpu in CPUS if name in CORE + STREAMING else ():
        assert_same(run_compiled(load(data), calls[0], jit_machine(cpu)), answers[0].outputs, cpu)


@pytest.mark.parametrize("name", FOR_MICRO)
def test_micro(name):
    calls, model = calls_for(name), qfuse.compile(read(name), reference="tflm")
    for index, (inputs, expected) in enumerate(zip(calls, oracle.micro(read(name), calls), strict=True)):
        assert_same(outputs_of(model, inputs), expected, f"call {index}", tolerance=0)


def test_labelled_inputs_get_their_classes():
    with (MODELS / "inputs" / "expected.tsv").open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["model"].endswith(".tflite")]
    found = []
    for row in rows:
        model = compiled(row["model"].removesuffix(".tflite"))
        model.reset()
        found.append(str(model(np.load(MODELS / "inputs" / row["input"])).argmax()))
    assert rows and found == [row["top_class"] for row in rows]


def test_a_batch():
    name, batch = "tiny_kws_int8", np.random.default_rng(0).integers(-128, 128, (5, 49, 10, 1)).astype(np.int8)
    assert_same([compiled(name)(batch)], oracle.litert(read(name), [[batch]])[0].outputs, "a batch of 5")
