import inspect
import io
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from absl import flags as absl_flags

import qfuse
from qfuse.api.samples import random_inputs
from qfuse.api.signature import TensorSpec
from qfuse.tools.cli import compile_flags
from qfuse.tools.cli.main import COMMANDS, main
from qfuse.tools.cli.timing import format_seconds, time_in_turns
from tests.support.onnx_builder import Graph

MODEL = """
!T = tensor<4xi32>
#all = affine_map<(i) -> (i)>
func.func @main(%a: !T {qfuse.name = "a"}, %b: !T {qfuse.name = "b=c"})
    -> (!T {qfuse.name = "file"}, !T {qfuse.name = "scope/product:0"}) {
  %init = tensor.empty() : !T
  %r:2 = linalg.generic {indexing_maps = [#all, #all, #all, #all], iterator_types = ["parallel"]}
      ins(%a, %b : !T, !T) outs(%init, %init : !T, !T) {
  ^bb0(%x: i32, %y: i32, %o: i32, %p: i32):
    %difference = arith.subi %x, %y : i32
    %product = arith.muli %x, %y : i32
    linalg.yield %difference, %product : i32, i32
  } -> (!T, !T)
  return %r#0, %r#1 : !T, !T
}
func.func @same(%a: !T) -> !T {
  return %a : !T
}
func.func @twice(%a: !T) -> (!T {qfuse.name = "y"}, !T {qfuse.name = "y"}) {
  return %a, %a : !T, !T
}
"""
A, B = np.int32([10, 20, 30, 40]), np.int32([1, 2, 3, 4])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my model.mlir").write_text(MODEL)
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.save("x=y.npy", B)
    np.save("floats.npy", np.float32(A))
    np.save("objects.npy", np.array([{}], object))
    np.savez("named.npz", **{"b=c": B, "a": A})
    np.savez("unnamed.npz", A, B)
    Path("text.npy").write_text("1 2 3 4")
    Path("empty.npy").touch()
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-1])
    Path("cut.npz").write_bytes(Path("named.npz").read_bytes()[:-30])


def run(*flags):
    return main(["run", "my model.mlir", *flags])


def error_of(capsys):
    out, err = capsys.readouterr()
    assert not out and err.count("qfuse: error: ") == 1
    return err


@pytest.mark.parametrize(
    "sources",
    [
        ["a.npy", "b.npy"],
        ["a.npy", "x=y.npy"],
        ["b=c=b.npy", "a=a.npy"],
        ["b=c=x=y.npy", "a.npy"],
        ["named.npz"],
        ["unnamed.npz"],
    ],
    ids=" ".join,
)
def test_inputs_by_position_and_by_name(sources, capsys):
    assert run(*(f"--input={source}" for source in sources), "--output=y.npz") == 0
    with np.load("y.npz") as saved:
        assert {name: array.tolist() for name, array in saved.items()} == {
            "file": [9, 18, 27, 36],
            "scope/product:0": [10, 40, 90, 160],
        }
    assert capsys.readouterr() == ("", "")


def test_outputs_are_printed(capsys):
    assert run("--input=named.npz") == 0
    assert capsys.readouterr().out == "file: int32[4]\n[ 9 18 27 36]\nscope/product:0: int32[4]\n[ 10  40  90 160]\n"


def test_one_output_goes_to_a_npy_file():
    assert run("--entry=same", "--input", "a.npy", "--output=Y.NPY") == 0
    assert np.load("Y.NPY").tolist() == A.tolist()


def test_outputs_of_one_name_are_all_kept():
    assert run("--entry=twice", "--input=a.npy", "--output=y.npz") == 0
    with np.load("y.npz") as saved:
        assert list(saved) == ["y", "y_1"]


def test_random_data_is_announced_and_repeats(capsys):
    assert run() == 0
    first = capsys.readouterr()
    assert "seeded random data" in first.err
    assert run() == 0
    assert capsys.readouterr() == first


def test_random_data_fits_each_kind_of_input():
    specs = [
        TensorSpec("image", (-1, 4096), np.dtype(np.int8), 0.5, 0),
        TensorSpec("indices", (64,), np.dtype(np.int32)),
        TensorSpec("mask", (64,), np.dtype(bool)),
        TensorSpec("gain", (), np.dtype(np.float32)),
    ]
    image, indices, mask, _ = map(TensorSpec.check, specs, random_inputs(specs))
    assert image.shape == (1, 4096) and (image.min(), image.max()) == (-128, 127)
    assert set(indices) == set(mask) == {0, 1}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input=a.npy"], "expected the inputs (a: int32[4], b=c: int32[4])"),
        (["--input=floats.npy", "--input=b.npy"], "expected a: int32[4], but got float32[4]"),
        (["--input=named.npz", "--input=a=a.npy"], "'a' is given twice"),
        (["--input=a=named.npz"], "needs a .npy file"),
        (["--input=c=a.npy"], "does not start with the name of an input: a, b=c"),
        (["--input=missing.npy"], "missing.npy: cannot read the file: No such file"),
        (["--input=."], "cannot read the file"),
        *(
            ([f"--input={name}"], f"{name}: this is not a whole .npy or .npz file")
            for name in ("text.npy", "empty.npy", "cut.npy", "cut.npz", "objects.npy")
        ),
        (["--output=y.npy"], "holds one array, but there are 2"),
        (["--output=missing/y.npz"], "missing/y.npz: cannot write the file"),
        (["--output=."], "cannot write the file"),
        (["--target_cpu=z80"], "z80"),
        (["--reference=best"], "litert|tflm"),
        (["--input_shapes=1x4"], "as in 1,8,8,1:1,4"),
        (["--seconds=1"], "`qfuse run --help` lists the flags"),
        (["a.npy"], "takes one model, but got my model.mlir, a.npy"),
    ],
)
def test_a_mistake_gives_one_message_and_no_file(flags, message, capsys):
    before = sorted(os.listdir())
    assert run(*flags) == 1
    assert message in error_of(capsys)
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["walk"], "there is no command 'walk'"),
        (["run"], "takes one model, but got none"),
        (["run", "missing.tflite"], "missing.tflite: cannot read the file"),
        (["bench", "a.npy"], "a.npy: "),
        (["bench", "my model.mlir", "--seconds=nan"], "must be from 0 to 3600"),
    ],
)
def test_a_wrong_command_line_gives_one_message(arguments, message, capsys):
    assert main(arguments) == 1
    assert message in error_of(capsys)


def test_a_name_that_is_not_plain_text_is_spelled_out(capsys):
    Path("odd.mlir").write_text(MODEL.replace('"file"', r'"x\1B\00\FF"'))
    command = ["run", "odd.mlir", "--input=unnamed.npz"]
    assert main(command) == 0
    assert capsys.readouterr().out.startswith(r"x\x1b\x00\udcff: int32[4]")
    assert main([*command, "--output=y.npz"]) == 0
    assert np.array_equal(np.load("y.npz")["x\x1b" + r"\x00\udcff"], A - B)


def test_a_name_that_the_output_cannot_encode_is_spelled_out(monkeypatch):
    Path("cat.mlir").write_text(MODEL.replace('"file"', '"\u732b"'), encoding="utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = [sys.executable, "-m", "qfuse.tools.cli.main", "run", "cat.mlir", "--input=unnamed.npz"]
    assert subprocess.check_output(command).startswith(rb"\u732b: int32[4]")


def test_the_header_and_the_object_cannot_share_a_file(capsys):
    assert main(["compile", "my model.mlir", "--entry=same", "--out_header=m", "--out_function_object=./m"]) == 1
    assert "two outputs cannot go to one file" in error_of(capsys)
    assert not Path("m").exists()


def test_a_failed_write_keeps_the_old_file(monkeypatch, capsys):
    def fill_the_disk(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    Path("y.npz").write_text("old")
    before = sorted(os.listdir())
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    assert run("--output=y.npz") == 1
    assert "No space left" in error_of(capsys)
    assert Path("y.npz").read_text() == "old" and sorted(os.listdir()) == before


def test_an_output_goes_through_a_link_and_keeps_its_mode():
    Path("private.npz").touch(0o600)
    Path("link.npz").symlink_to("private.npz")
    assert run("--output=link.npz") == 0
    assert Path("link.npz").is_symlink() and Path("private.npz").read_bytes().startswith(b"PK")
    assert Path("private.npz").stat().st_mode & 0o777 == 0o600


def test_help_shows_one_command(capsys):
    assert main(["--help"]) == 0
    overview = capsys.readouterr().out
    for name in COMMANDS:
        assert f"\n  {name} " in overview
        assert main([name, "--help"]) == 0
        text = capsys.readouterr().out
        assert f"example: qfuse {name} " in text and "--logtostderr" not in text
        assert ("--seconds" in text) == (name == "bench")


def test_the_compiler_s_flags_are_its_keywords():
    values = absl_flags.FlagValues()
    compile_flags.define(values)
    _, *keywords = inspect.signature(qfuse.compile).parameters.values()
    assert values.flag_values_dict().items() <= {(keyword.name, keyword.default) for keyword in keywords}
    values(["qfuse", "--input_shapes=1, 8,3::4", "--outputs=a,b"])
    assert (values.input_shapes, values.outputs) == ([(1, 8, 3), (), (4,)], ["a", "b"])


def save_model_with_conditions():
    """Its sizes cannot all be 1, nor all the same."""
    g = Graph()
    x, past, whole = g.input(["n", 2]), g.input(["past", 2]), g.input(["total", 2])
    joined = g.Concat(g.Concat(past, x, axis=0), whole, axis=1)
    Path("sizes.onnx").write_bytes(g.bytes(g.Neg(g.Reshape(joined, [-1, 5, 4]))))


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("run", "float32[1, 5, 4]"),
        ("run --max_sizes=n=7,past=9", "float32[3, 5, 4]"),
        ("inspect", "float32[1, 5, 4]"),
        ("inspect --max_sizes=n=7,past=9", "float32[3, 5, 4]"),
        ("verify", "all agree"),
        ("bench --seconds=0", "20th percentile"),
    ],
)
def test_free_sizes_that_nobody_gives_meet_the_conditions(capsys, command, printed):
    save_model_with_conditions()
    assert main([*command.split(), "sizes.onnx"]) == 0
    assert printed in capsys.readouterr().out


def test_verify_holds_inputs_to_the_bounds(capsys):
    g = Graph()
    Path("rows.onnx").write_bytes(g.bytes(g.Neg(g.input(["n", 2]))))
    np.save("rows.npy", np.ones((4, 2), np.float32))
    assert main(["verify", "rows.onnx", "--input=rows.npy", "--max_sizes=n=4"]) == 0
    assert main(["verify", "rows.onnx", "--input=rows.npy", "--max_sizes=n=3"]) == 1
    assert "the size 'n' is 4" in capsys.readouterr().err


def test_a_state_runs_through_a_stack():
    np.save("stack.npy", np.stack([A, B, B]))
    assert run("--state=a=file", "--input=stack.npy", "--output=out.npy") == 0
    np.testing.assert_array_equal(np.load("out.npy"), [0 * A, -A * B, (-A - B) * B])


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"qfuse {qfuse.__version__}\n"


def test_the_process_reads_and_writes_pipes():
    command = [sys.executable, "-m", "qfuse.tools.cli.main", "run", "my model.mlir", "--entry=same"]
    command += ["--input=/dev/stdin", "--output=/dev/stdout"]
    done = subprocess.run(command, input=Path("a.npy").read_bytes(), capture_output=True, check=True)
    assert np.load(io.BytesIO(done.stdout))["output0"].tolist() == A.tolist()
    failed = subprocess.run(command, input=b"", capture_output=True)
    assert failed.returncode == 1 and b"Traceback" not in failed.stderr


def test_bench_reports_times_and_memory(capsys):
    assert main(["bench", "my model.mlir", "--seconds=0"]) == 0
    report = capsys.readouterr().out
    assert re.search(
        r"compile +[\d.]+ [mu]?s\narena +[\d,]+ bytes\ncall +[\d.]+ [mu]?s \(20th percentile of 3 ", report
    )


def test_calls_take_turns(monkeypatch):
    log = []
    monkeypatch.setattr(time, "perf_counter", lambda: sum(log))
    fast, slow = time_in_turns([lambda: log.append(0.001), lambda: log.append(0.1)], seconds=1)
    assert (fast.percentile_20, slow.median) == pytest.approx((0.001, 0.1))
    assert np.count_nonzero(np.diff(log)) > 4


@pytest.mark.parametrize(
    ("seconds", "text"), [(8.712e-6, "8.71 us"), (0.00099996, "1 ms"), (0.1234, "123 ms"), (12.0, "12 s")]
)
def test_seconds_get_three_digits_and_a_unit(seconds, text):
    assert format_seconds(seconds) == text
