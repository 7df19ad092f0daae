"""TOSA against its reference model, mlir-opt, and the programs that the converter writes for real models."""

import shutil
import subprocess

import numpy as np
import pytest

import qfuse
from qfuse import ir
from qfuse.api import pipeline
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.transforms.legalize.tosa.passes_gen import TosaToArith, TosaToLinalg
from qfuse.transforms.math.passes_gen import MathExpand
from tests.support.running import assert_same, load
from tests.support.shared import SHARED
from tests.support.tosa_cases import CASES, program_of
from tests.support.tosa_programs import evaluate, parse

MODELS = [*(f"tiny_{name}_int8" for name in ("ad01", "kws", "resnet", "sww", "vww")), "keras_mobilenet_v2_int8"]


def needs(*tools):
    return pytest.mark.skipif(not all(map(shutil.which, tools)), reason=f"needs {', '.join(tools)}")


def run(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout


@needs("mlir-opt-22", "tosa-translate", "tosa_reference_model")
@pytest.mark.parametrize("case", CASES)
def test_the_interpreter_agrees_with_the_reference_model(case, tmp_path):
    program = program_of(case)
    generic = run("mlir-opt-22", "-mlir-print-op-generic", input=program.text())
    run("tosa-translate", "--serialize", "-o", "model.tosa", input=generic, cwd=tmp_path)
    inputs = [f"TosaInput_{index}" for index in range(len(program.inputs))]
    outputs = [f"TosaOutput_{index}" for index in range(len(program.results))]
    for name, array in zip(inputs, program.inputs, strict=True):
        np.save(tmp_path / name, array)
    flags = ["--tosa_file", "model.tosa"]
    for side, names in (("ifm", inputs), ("ofm", outputs)):
        flags += [f"--{side}_name", ",".join(names), f"--{side}_file", ",".join(f"{name}.npy" for name in names)]
    run("tosa_reference_model", *flags, cwd=tmp_path)
    actual = evaluate(program.text(), program.inputs)
    expected = [np.load(tmp_path / f"{name}.npy").astype(own.dtype) for name, own in zip(outputs, actual, strict=True)]
    assert_same(actual, expected, "against the reference model")


@needs("mlir-opt-22")
@pytest.mark.parametrize("case", CASES)
def test_mlir_opt_reads_each_stage_and_we_read_what_it_prints(case):
    program = program_of(case)
    module, expected = parse(program.text()), evaluate(program.text(), program.inputs)
    for passes in ([], [TosaToLinalg(), TosaToArith(include_apply_rescale=True), MathExpand()]):
        ir.PassManager(passes).run(module)
        for flags in ([], ["-mlir-print-op-generic"]):
            assert_same(evaluate(run("mlir-opt-22", *flags, input=str(module)), program.inputs), expected, "read back")


def kernel_count(path):
    module = load(path)
    pipeline.lower(module, jit_machine().target, pipeline.Goal())
    return sum(op.name == "kernel.fused" for op in module.walk())


@needs("tosa-converter-for-tflite")
@pytest.mark.parametrize("name", MODELS)
def test_converted_models_compile(name, tmp_path):
    source, path = SHARED / f"models/tflite/{name}.tflite", tmp_path / "model.mlir"
    run("tosa-converter-for-tflite", source, "--text", "-o", path)
    model = qfuse.compile(path)
    shape = [3 if size < 0 else size for size in model.inputs[0].shape]
    batch = np.random.default_rng(0).integers(-128, 128, shape, np.int8)
    # The unspecialized text, on the whole batch at once.
    (expected,) = evaluate(path.read_text(), [batch])
    assert len(np.unique(expected)) > 1
    np.testing.assert_array_equal(model(batch), expected)
    # TOSA's softmax has two steps more than LiteRT's.
    assert kernel_count(path) <= kernel_count(source) + 3
