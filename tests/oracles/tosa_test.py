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


def reference_model(text, arrays, like, folder, *flags):
    """Its outputs, in the types of `like`."""
    generic = run("mlir-opt-22", "-mlir-print-op-generic", input=text)
    run("tosa-translate", "--serialize", "-o", "model.tosa", input=generic, cwd=folder)
    inputs = [f"TosaInput_{index}" for index in range(len(arrays))]
    outputs = [f"TosaOutput_{index}" for index in range(len(like))]
    for name, array in zip(inputs, arrays, strict=True):
        np.save(folder / name, array)
    flags = ["--tosa_file", "model.tosa", *flags]
    for side, names in (("ifm", inputs), ("ofm", outputs)):
        flags += [f"--{side}_name", ",".join(names), f"--{side}_file", ",".join(f"{name}.npy" for name in names)]
    run("tosa_reference_model", *flags, cwd=folder)
    return [np.load(folder / f"{name}.npy").astype(own.dtype) for name, own in zip(outputs, like, strict=True)]


@needs("mlir-opt-22", "tosa-translate", "tosa_reference_model")
@pytest.mark.parametrize("case", CASES)
def test_the_interpreter_agrees_with_the_reference_model(case, tmp_path):
    program = program_of(case)
    actual = evaluate(program.text(), program.inputs)
    assert_same(actual, reference_model(program.text(), program.inputs, actual, tmp_path), "of the reference model")


# The reference model takes only regions that read nothing from outside. The loop swaps two of its values.
FIBONACCI = """tosa.variable @kept = dense<[1, 2]> : PAIR
func.func @main(%x: PAIR, %n: ONE, %wanted: tensor<i1>) -> (PAIR, PAIR) {
  %start = tosa.variable_read @kept : PAIR
  %end:3 = tosa.while_loop (%i = %n, %a = %x, %b = %start) : (ONE, PAIR, PAIR) -> (ONE, PAIR, PAIR) {
    %zero = "tosa.const"() <{values = dense<0> : ONE}> : () -> ONE
    %more = tosa.greater %i, %zero : (ONE, ONE) -> tensor<i1>
    tosa.yield %more : tensor<i1>
  } do {
  ^bb0(%i: ONE, %a: PAIR, %b: PAIR):
    %one = "tosa.const"() <{values = dense<1> : ONE}> : () -> ONE
    %next = tosa.sub %i, %one : (ONE, ONE) -> ONE
    %sum = tosa.add %a, %b : (PAIR, PAIR) -> PAIR
    tosa.yield %next, %sum, %a : ONE, PAIR, PAIR
  }
  %y = tosa.cond_if %wanted (%a = %end#1, %b = %end#2) : tensor<i1> (PAIR, PAIR) -> PAIR {
  ^bb0(%a: PAIR, %b: PAIR):
    %difference = tosa.sub %a, %b : (PAIR, PAIR) -> PAIR
    tosa.yield %difference : PAIR
  } else {
  ^bb0(%a: PAIR, %b: PAIR):
    %flipped = tosa.bitwise_not %b : (PAIR) -> PAIR
    tosa.yield %flipped : PAIR
  }
  tosa.variable_write @kept, %y : PAIR
  return %y, %end#1 : PAIR, PAIR
}""".replace("PAIR", "tensor<2xi32>").replace("ONE", "tensor<i32>")


@needs("mlir-opt-22", "tosa-translate", "tosa_reference_model")
def test_loops_branches_and_variables_agree_with_the_reference_model(tmp_path):
    model = qfuse.compile(FIBONACCI.encode())
    for call, (trips, wanted) in enumerate([(3, True), (0, False), (7, False), (1, True)]):
        inputs = [np.int32([10, -1]), np.array(trips, np.int32), np.array(wanted)]
        flags = ["--variable_name=Variable_0", "--variable_file=kept.npy"]
        flags.append(f"--initialize_variable_tensor_from_numpy={min(call, 1)}")
        actual = model(*inputs)
        assert_same(actual, reference_model(FIBONACCI, inputs, actual, tmp_path, *flags), f"in call {call}")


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
