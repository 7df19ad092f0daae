"""`qfuse quantize`."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import qfuse
from qfuse.tools.cli.main import main
from tests.support import tflite_programs
from tests.support.float_models import encoder

TOKENS = np.random.default_rng(0).integers(100, size=(16, 12))


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my model.onnx").write_bytes(encoder()[0].SerializeToString())
    np.savez_compressed("my samples.npz", x0=np.asfortranarray(TOKENS))


def test_it_writes_what_the_function_gives_and_reports(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["quantize", "my model.onnx", "--input=my samples.npz", "--output=small one.onnx"]) == 0
    assert Path("small one.onnx").read_bytes() == (content := qfuse.quantize("my model.onnx", TOKENS))
    report, progress = capsys.readouterr()
    assert f"{os.path.getsize('my model.onnx'):,}" in report and f"{len(content):,}" in report
    assert "In float, as neither operand is a constant:\n  MatMul node 'MatMul6'\n  MatMul node 'MatMul8'" in report
    assert "calibrating on sample 12" in progress and progress.endswith("\r\x1b[K")


def test_stablehlo_is_not_written_under_the_name_of_another_format(capsys):
    Path("m.tflite").write_bytes(tflite_programs.branch())
    assert main(["quantize", "m.tflite", "--input=my samples.npz", "--output=small.tflite"]) == 1
    assert "name a .mlir file" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input=my samples.npz", "--output=./my model.onnx"], "the output would replace an input"),
        (["--input=my samples.npz", "--output=link"], "the output would replace an input"),
        (["--input=my samples.npz", "--output=my samples.npz"], "the output would replace an input"),
        (["--input=my samples.npz", "--output=no/out.onnx"], "its folder does not exist"),
        (["--input=my samples.npz"], "--output"),
        (["--input=few.npy", "--output=old.onnx"], "at least 8 samples"),
        (["--input=cut.npy", "--output=old.onnx"], "not a whole .npy or .npz file"),
        (["--input=far.npy", "--output=old.onnx"], "out of range"),
        (["--input=few.npy", "--input=few.npy", "--output=old.onnx"], "but got 2 by position"),
    ],
)
def test_a_mistake_changes_no_file(capsys, flags, message):
    np.save("few.npy", TOKENS[:3])
    np.save("far.npy", TOKENS + 100)
    Path("cut.npy").write_bytes(Path("few.npy").read_bytes()[:-8])
    Path("old.onnx").write_text("old")
    os.link("my model.onnx", "link")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["quantize", "my model.onnx", *flags]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
