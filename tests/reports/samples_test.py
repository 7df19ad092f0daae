import sys
from pathlib import Path

import numpy as np
import pytest

import qfuse
from qfuse import TensorSpec
from qfuse.tools.cli.main import main
from tests.support.reported_models import residual_block, samples

INT8 = np.dtype(np.int8)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(residual_block())


@pytest.mark.parametrize(("shape", "join"), [((4, 6, 6, 5), np.concatenate), ((4, 1, 6, 6, 5), np.stack)])
@pytest.mark.parametrize("flag", ["--input=x.npy", "--input=x=x.npy"])
def test_run_takes_a_stack(capsys, shape, join, flag):
    np.save("x.npy", samples(4).reshape(shape))
    assert main(["run", "m.tflite", flag, "--output=y.npy"]) == 0
    model = qfuse.interpret("m.tflite")
    np.testing.assert_array_equal(np.load("y.npy"), join([model(each[None]) for each in samples(4)]), strict=True)
    assert capsys.readouterr() == ("", "")


def test_progress_shows_on_a_terminal(capsys, monkeypatch):
    np.save("x.npy", samples(4))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["run", "m.tflite", "--input=x.npy", "--output=y.npy"]) == 0
    shown = capsys.readouterr().err
    assert "sample 1 of 4" in shown and shown.endswith("\r\x1b[K")


@pytest.mark.parametrize("shape", [(4, 6, 6, 4), (0, 6, 6, 5), (6, 6, 5), ()])
def test_a_wrong_shape_is_no_stack(capsys, shape):
    np.save("x.npy", np.zeros(shape, np.int8))
    assert main(["run", "m.tflite", "--input=x.npy"]) == 1
    assert f"but got int8{list(shape)}" in capsys.readouterr().err


def test_quantize_rounds_to_even_and_clamps():
    spec = TensorSpec("x", (7,), INT8, 0.5, -3)
    stored = spec.quantize([0, 0.25, 0.75, -1.1, 100, -100, np.inf])
    np.testing.assert_array_equal(stored, np.int8([-3, -3, -1, -5, 127, -128, 127]), strict=True)
    np.testing.assert_array_equal(spec.dequantize(stored), np.float32([0, 0, 1, -1, 65, -62.5, 65]), strict=True)


def test_every_stored_value_comes_back():
    spec, stored = TensorSpec("x", (-1,), np.dtype(np.uint8), 0.0123, 200), np.arange(256, dtype=np.uint8)
    np.testing.assert_array_equal(spec.quantize(spec.dequantize(stored)), stored, strict=True)


def test_scales_for_each_channel_and_float_tensors():
    spec = TensorSpec("x", (-1, 2, 3), INT8, (1.0, 0.5), (0, 1))
    assert spec.quantize(np.full((2, 2, 3), 2.0)).tolist() == [[[2] * 3, [5] * 3]] * 2
    assert TensorSpec("x", (1,), np.dtype(np.float32)).quantize([0.1]).dtype == np.float32


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TensorSpec("x", (1,), INT8, 0.5, 0).quantize([np.nan]), "NaN"),
        (lambda: TensorSpec("x", (1,), INT8, 0.5, 0).dequantize([0.5]), "expected the integers"),
        (lambda: TensorSpec("x", (1,), INT8).quantize([1]), "no scale"),
        (lambda: TensorSpec("x", (2, 2), INT8, (1.0, 2.0), (0, 0)).quantize(np.ones((2, 2))), "which axis"),
    ],
)
def test_what_cannot_be_converted_is_refused(call, message):
    with pytest.raises(qfuse.Error, match=message):
        call()
