"""qfuse-opt as a command: its input, its output, its flags and its messages."""

import os
import re
import subprocess
import sys

import pytest

from qfuse.tools.opt.main import main
from qfuse.tools.opt.registry import PASSES
from tests.lit.runner import run_tool

TEXT = """func.func @f(%x: i8) -> i8 {
  %0 = arith.addi %x, %x : i8
  %1 = arith.addi %x, %x : i8
  %2 = arith.muli %0, %1 {note = "é"} : i8
  return %2 : i8
}
"""
BAD = "func.func @f() {\n\treturn %x : i8\n}\n"


def opt(*arguments, stdin=TEXT):
    return run_tool(main, arguments, stdin)


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n").encode(),
        f"// a comment\n{TEXT}".replace("\n", "\r").encode(),
        TEXT.encode("utf-8-sig"),
        f"// naïve ☃\n{TEXT}",
        b"// \xe9\n" + TEXT.encode(),
    ],
    ids=["crlf", "cr", "bom", "comment", "latin-1 comment"],
)
def test_how_a_file_was_saved_changes_nothing(saved):
    assert opt(stdin=saved) == opt() == opt("-")
    assert '"\\C3\\A9"' in opt().out


def test_an_error_shows_its_line_and_a_caret(tmp_path):
    path = tmp_path / "my model.mlir"
    path.write_bytes(BAD.replace("\n", "\r\n").encode())
    assert opt(path) == (1, "", f"{path}:2:9: error: use of undeclared SSA value name\n\treturn %x : i8\n\t       ^\n")


def test_a_long_line_is_shown_only_around_the_error():
    assert len(opt(stdin=f'%0 = arith.constant dense<"0x{"00" * 9999}"> : tensor<9999xq8>').err) < 1000


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["missing.mlir"], "", "missing.mlir: error: cannot read the file"),
        (["a", "b"], "", "give one input file"),
        (["-csee"], "", "Did you mean: cse"),
        (["-cse=x=1"], "", "'cse' has no option 'x'"),
        (["-nocse"], "", "'cse' has no option"),
        (["-pass-pipeline=builtin.module(nothing)"], "", "'nothing' does not refer to a registered pass"),
        (["-pass-pipeline=builtin.module(cse"], "", "unclosed"),
        (["-pass-pipeline=builtin.module(cse))"], "", "cannot read the pass pipeline"),
        (["-pass-pipeline=cse inline"], "", "cannot read the pass pipeline"),
        (["-pass-pipeline=scf.for(cse)"], "", "not 'scf.for'"),
        (["-pass-pipeline=func.func(cse)"], "", "write builtin.module(func.func(...))"),
        (["-pass-pipeline=builtin.module(tosa-to-linalg)"], "", "needs func.func(tosa-to-linalg)"),
        (["-pass-pipeline=builtin.module(func.func(inline))"], "", "'inline' cannot run on 'func.func'"),
        (["-pass-pipeline=cse", "-cse"], "", "cannot be used with individual"),
        (["-o", "no/such/folder"], "", "cannot write the file"),
        ([], b"ML\xefR\r\x00", "bytecode, which qfuse does not read; `mlir-opt"),
        ([], TEXT.encode("utf-16"), "UTF-16"),
        ([], '"t.op"() : () -> ()', "unknown operation 't.op'"),
    ],
)
def test_refusals(arguments, stdin, message):
    status, out, err = opt(*arguments, stdin=stdin)
    assert (status, out) == (1, "")
    assert message in err


def test_the_output_file_is_written_whole_or_not_at_all(tmp_path):
    path = tmp_path / "out.mlir"
    assert opt("-o", path) == (0, "", "")
    assert opt(f"-o={path}", "-split-input-file", stdin=f"module {{}}\n// -----\n{BAD}").status == 1
    assert (path.read_text(), os.listdir(tmp_path)) == (opt().out, ["out.mlir"])


def test_passes_run_in_the_order_given():
    def order(*flags):
        dumps = opt("-mlir-print-ir-after-all", *flags).err.split("IR Dump After ")[1:]
        return [(dump.split()[0], dump.count("arith.addi")) for dump in dumps]

    assert order("--inline", "-cse", "-inline") == [("Inline", 2), ("Cse", 1), ("Inline", 1)]
    assert order("-pass-pipeline=builtin.module(func.func(cse), inline)") == [("Cse", 1), ("Inline", 1)]


@pytest.mark.parametrize(
    ("pipeline", "left"),
    [
        ("cse", []),
        ("func.func(cse)", ["2"]),
        ("builtin.module(cse)", ["1"]),
        ("builtin.module(func.func(canonicalize))", ["1"]),
        ("any(cse)", []),
        ("func.func(func.func(cse))", ["1", "2"]),
        ("any(tile-bands)", ["2"]),
    ],
)
def test_a_pass_runs_on_what_the_pipeline_names(pipeline, left):
    first, second = (f"func.func @f() {{\n %0 = arith.constant {value} : i32\n return\n}}" for value in (1, 2))
    status, out, _ = opt(f"-pass-pipeline=builtin.module({pipeline})", stdin=f"{first}\nmodule {{ {second} }}")
    assert (status, re.findall(r"constant (\d)", out)) == (0, left)


def test_timing_names_each_step():
    report = opt("-cse", "-mlir-timing").err.splitlines()[2:]
    assert [line.split()[-1] for line in report] == ["Parser", "Verifier", "cse", "Output", "Total"]


def test_generic_and_unregistered_ops():
    assert '"arith.addi"(%arg0, %arg0)' in opt("-mlir-print-op-generic").out
    assert '"t.op"() : () -> ()' in opt("-allow-unregistered-dialect", stdin='"t.op"() : () -> ()').out


def test_parts_are_independent_and_keep_their_line_numbers():
    status, out, err = opt("-split-input-file", stdin=f"{TEXT}// -----\n{BAD}// -----\n{TEXT}")
    assert (status, out) == (1, f"{opt().out}// -----\n// -----\n{opt().out}")
    assert err.startswith("<stdin>:9:9: error")


@pytest.mark.parametrize(
    ("before", "after", "complaint"),
    [
        ("// expected-error@+2 {{undeclared SSA}}", "", ""),
        ("// expected-error-re @+2 {{use of {{[a-z]+}} SSA}}", "", ""),
        ("", "// expected-error@-2 {{undeclared}}", ""),
        ("", "", "3:9: error: unexpected error: use of undeclared"),
        ("// expected-error@below {{undeclared}}", "", '1:4: error: expected error "undeclared" was not produced'),
        ("// expected-error@+2 {{another}}", "", "unexpected error"),
        ("// expected-error@+2 {{undeclared}}", "// expected-note {{x}}", 'expected note "x" was not produced'),
    ],
)
def test_verify_diagnostics(before, after, complaint):
    status, _, err = opt("-verify-diagnostics", stdin=f"{before}\n{BAD}{after}")
    assert (bool(status), bool(err)) == (bool(complaint),) * 2
    assert complaint in err


def test_help_lists_flags_and_passes():
    status, out, _ = opt("--help")
    assert status == 0
    assert all(flag in out for flag in ("-split-input-file", "-loop-invariant-code-motion"))


def test_no_two_passes_share_a_flag():
    assert len({each.FLAG for each in PASSES}) == len(PASSES)


def test_only_the_dialects_in_the_file_are_loaded_and_never_llvm():
    code = "import sys; from qfuse.tools.opt.main import main; main([]); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code],
        input=TEXT.encode(),
        env={"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        check=True,
    )
    modules = done.stdout.decode().split()
    assert {name.split(".")[2] for name in modules if name.endswith("ops_gen")} == {"builtin", "func", "arith"}
    assert "llvmlite" not in modules
