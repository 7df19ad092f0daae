"""mlir-opt reads what qfuse prints, and qfuse what mlir-opt prints, in the custom and the generic form."""

import contextlib
import functools
import re
import subprocess
from pathlib import Path

import pytest

from qfuse import ir
from qfuse.api import pipeline
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.dialects.registry import DIALECTS
from tests.support.op_samples import CORE, SAMPLES, read
from tests.support.running import load
from tests.support.shared import SHARED

GENERIC = "-mlir-print-op-generic"


@functools.cache
def mlir_opt(text, *flags):
    done = subprocess.run(
        ["mlir-opt-22", "-allow-unregistered-dialect", *flags], input=text, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[:2000]
    return done.stdout


def assert_interoperates(module):
    """All four ways of writing the module mean the same to mlir-opt."""
    theirs = mlir_opt(ir.print_op(module, generic=True))
    assert mlir_opt(ir.print_op(module)) == theirs
    for flags in ([], [GENERIC, "-mlir-print-debuginfo"]):
        assert mlir_opt(ir.print_op(read(mlir_opt(theirs, *flags)))) == theirs


@pytest.mark.parametrize("name", SAMPLES)
def test_every_core_op(name):
    module = read(SAMPLES[name])
    assert mlir_opt(ir.print_op(module)) == mlir_opt(SAMPLES[name])
    assert_interoperates(module)


@pytest.mark.parametrize("type", ["i1", "i4", "ui4", "i8", "i24", "i48", "ui64", "index", "bf16", "f16", "f32", "f64"])
def test_long_constants_keep_their_values(type):
    cycle = {"i1": "true false false", "ui4": "15 1 8", "ui64": f"{2**64 - 1} 1"}.get(type, "-8 7 -1")
    items = ("1.5 -0.375 1024.0" if "f" in type else cycle).split() * 67
    text = f'"t.op"() {{a = dense<[{", ".join(items)}]> : tensor<{len(items)}x{type}>}} : () -> ()'
    theirs = mlir_opt(text)
    assert re.search('dense<"0x', theirs)
    ours, again = (read(each, allow_unregistered=True) for each in (text, theirs))
    assert again.regions[0].block.first.attributes == ours.regions[0].block.first.attributes
    assert mlir_opt(ir.print_op(ours)) == theirs


@pytest.mark.parametrize(
    ("model", "goal"),
    [("tiny_kws_int8", pipeline.Goal(threads=2)), ("tiny_resnet_int8", pipeline.Goal(optimize="memory"))],
)
def test_every_stage_of_the_pipeline(model, goal):
    module = load(SHARED / "models" / "tflite" / f"{model}.tflite")
    assert_interoperates(module)
    pipeline.lower(module, jit_machine("haswell").target, goal, lambda _, lowered: assert_interoperates(lowered))


def _shared_programs():
    """The parts of upstream's files, and of our lit cases, that qfuse reads and that use only dialects of MLIR."""
    files = [*SHARED.glob("mlir/tosa/llvm22/*.mlir"), *SHARED.glob("mlir/linalg_fusion/llvm22/*.mlir")]
    for path in sorted([*files, *Path(__file__).parents[1].glob("lit/**/*.mlir")]):
        for part in path.read_text().split("// -----"):
            with contextlib.suppress(ir.Error):
                module = read(part)
                dialects = {op.name.partition(".")[0] for op in module.walk()}
                if "expected-error" not in part and dialects <= {*CORE, "tosa", "cf", "shape", "bufferization"}:
                    yield module


def test_every_tosa_op_and_the_lit_cases():
    together = read("")
    for module in _shared_programs():
        together.regions[0].block.insert(module)
    tosa = next(dialect for dialect in DIALECTS if dialect.name == "tosa")
    assert not tosa.ops.keys() - {op.name for op in together.walk()}
    assert_interoperates(together)
