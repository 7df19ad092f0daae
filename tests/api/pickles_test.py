"""Pickles hold only plain data, and those of every release open.

Each file in `stored` was written by the qfuse that brought its format, and must never be written again. It maps a
case's name to a pickled model that has had two calls, the files that it needs, and its next inputs and outputs.
"""

import copy
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qfuse
from qfuse.api import loading, pickles_format1
from qfuse.dialects.kernel import convention
from qfuse.frontends import options
from tests.support.small_models import RUNNING_SUM

STORED = {
    f"{file.stem}: {name}": case
    for file in sorted(Path(__file__).with_name("stored").glob("*.pickle"))
    for name, case in pickle.loads(file.read_bytes()).items()
}


class OnlyPublicNames(pickle.Unpickler):
    def find_class(self, module, name):
        assert (module, name) == ("qfuse", "unpickle_model")
        return super().find_class(module, name)


def record_of(model):
    return model.__reduce__()[1][0]


def goes_on(model, case):
    for x, expected in case["calls"]:
        results = model(np.array(x, model.inputs[0].dtype))
        for actual, wanted in zip(results if len(expected) > 1 else [results], expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-6)


@pytest.mark.parametrize("name", STORED)
def test_a_stored_model_goes_on_and_pickles_again_whole(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file, data in STORED[name]["files"].items():
        Path(file).write_bytes(data)
    model = pickle.loads(STORED[name]["pickle"])
    for file in STORED[name]["files"]:
        Path(file).unlink()
    again = OnlyPublicNames(io.BytesIO(pickle.dumps(model))).load()
    goes_on(model, STORED[name])
    goes_on(again, STORED[name])


@pytest.mark.parametrize("format", ["format1", "format2"])
def test_every_keyword_is_kept(format):
    record = record_of(pickle.loads(STORED[f"{format}: inner tensor, compiled"]["pickle"]))
    assert record["compile_keywords"] == dict(threads=2, optimize="memory", target_cpu="cortex-m4", cache=False)
    assert record["import_keywords"]["input_shapes"] == ((2, 2),)
    record = record_of(pickle.loads(STORED[f"{format}: micro, interpreted"]["pickle"]))
    assert (record["compile_keywords"], record["import_keywords"]["reference"]) == (None, "tflm")


@pytest.mark.parametrize("format", ["format1", "format2"])
def test_stored_state_outlives_the_arenas_layout(format, monkeypatch, tmp_path):
    offsets = convention.state_offsets
    monkeypatch.setenv("QFUSE_CACHE", str(tmp_path))
    monkeypatch.setattr(convention, "state_offsets", lambda sizes: [2 * start + 192 for start in offsets(sizes)])
    case = STORED[f"{format}: two states, compiled"]
    model = pickle.loads(case["pickle"])
    assert model.arena_bytes >= 448
    goes_on(model, case)


def test_format_1_outlives_the_classes_that_it_names(monkeypatch):
    case = STORED["format1: inner tensor, compiled"]
    monkeypatch.setattr(loading, "ModelFile", pickles_format1.Old)
    monkeypatch.setattr(options, "ImportOptions", pickles_format1.Old)
    goes_on(pickle.loads(case["pickle"]), case)


@pytest.mark.parametrize("format", ["format1", "format2"])
def test_a_new_process_needs_no_import(format):
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    data, environment = STORED[f"{format}: two states, compiled"]["pickle"], {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert b"qfuse.Model" in subprocess.check_output(
        [sys.executable, "-c", script], input=data, env=os.environ | environment
    )


def test_state_is_in_the_models_own_terms_and_alike_for_both_backends():
    case = STORED["format2: variables after a new shape, interpreted"]
    record = record_of(pickle.loads(case["pickle"]))
    assert {name: (each["dtype"], each["shape"]) for name, each in record["state"].items()} == {
        "a": ("float32", (2,)),
        "b": ("float32", (2,)),
    }
    record["compile_keywords"] = dict(threads=1, optimize="speed", target_cpu="host", cache=True)
    record["state"] = dict(reversed(record["state"].items()))
    goes_on(qfuse.unpickle_model(record), case)


def test_a_newer_format_and_foreign_state_are_refused():
    with pytest.raises(qfuse.Error, match=r"pickled in format 3, .* upgrade qfuse"):
        qfuse.unpickle_model({"format": 3})
    record = record_of(qfuse.compile(RUNNING_SUM))
    record["state"]["state0"]["dtype"] = "float32"
    with pytest.raises(qfuse.Error, match=r"holds the state .*float32.* but the model has .*int32"):
        qfuse.unpickle_model(record)


@pytest.mark.parametrize("make", [qfuse.compile, qfuse.interpret])
def test_several_outputs_pickle(make):
    text = b"""!T = tensor<2xi8>
    func.func @main(%x: !T) -> (!T {qfuse.name = "class"}, !T {qfuse.name = "minus/x"}) {
      %y = stablehlo.negate %x : !T
      return %x, %y : !T, !T
    }"""
    results = make(text)(np.int8([1, 2]))
    for same in (pickle.loads(pickle.dumps(results)), copy.deepcopy(results)):
        assert (same._fields, same[0].tolist(), same.minus_x.tolist()) == (("_0", "minus_x"), [1, 2], [-1, -2])
