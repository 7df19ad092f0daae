"""The acceptance cases keep their values, and named ops mean what they do in MLIR."""

import ast
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest

import qfuse
from qfuse.dialects.linalg.named import ELEMENTWISE, NAMED
from qfuse.tools.opt.main import main
from tests.lit.runner import run_tool
from tests.support import running
from tests.support.shared import SHARED
from tests.support.tiling import arguments_for, assert_same, function_of, observe, ops, parse

CASES = [case for case in sorted(SHARED.glob("mlir/cases/tile_fuse/*.mlir")) if "ARGS: none" not in case.read_text()]
# The named ops that MLIR does not define for a type.
NOT_OF = dict(i32="abs ceil erf exp floor log negf powf reciprocal round rsqrt sqrt square tanh", f32="div_unsigned")
needs_mlir = pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="needs mlir-opt-22")


def mlir_opt(text, *flags):
    done = subprocess.run(["mlir-opt-22", *flags], input=text, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout


def fused(case):
    flags = shlex.split(case.read_text().partition("%s")[2].partition("|")[0])
    outcome = run_tool(main, [case, *flags])
    assert not outcome.status, outcome.err
    module = parse(outcome.out)
    for op in list(module.walk()):
        if str(op.attributes.get("__internal_linalg_transform__")).endswith('_original"'):
            op.erase()
    return module


def shapes_of(case):
    return [ast.literal_eval(shape) for shape in re.findall(r"\[.*?\]", re.search("ARGS:.*", case.read_text())[0])]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_fusion_keeps_the_values(case):
    original = parse(case.read_text())
    arguments = arguments_for(original, shapes_of(case))
    assert_same(observe(fused(case), arguments), observe(original, arguments))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_compiled_code_has_the_same_values_before_and_after_fusion(case):
    original = parse(case.read_text())
    arguments, results = arguments_for(original, shapes_of(case)), []
    for module in (original, fused(case)):
        model = qfuse.compile(str(module).encode(), input_shapes=shapes_of(case))
        copies = [argument.copy() for argument in arguments]
        outputs = model(*copies)
        results.append([*([outputs] if len(model.outputs) == 1 else outputs), *copies])
    assert_same(*results)
    running.assert_same(results[0], observe(original, arguments), "compiled")


@needs_mlir
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_mlir_accepts_what_fusion_makes(case):
    assert "func.func" in mlir_opt(str(fused(case)))


def named_op(mnemonic, element):
    """Every loop has a size of its own, so that swapped loops show."""
    attributes, sizes = "", dict(zip("bnmkhwyxcf", [2, 3, 4, 5, 6, 7, 2, 3, 4, 5], strict=True))
    formula = NAMED[mnemonic].formula if mnemonic in NAMED else "m k, " * (ELEMENTWISE[mnemonic] - 1) + "m k -> m k"
    if (windows := formula.count("+")) and mnemonic not in ("conv_1d", "conv_2d"):
        type = f"tensor<{windows}xi64>"
        attributes = f"{{strides = dense<{[2, 1][:windows]}> : {type}, dilations = dense<{[1, 3][:windows]}> : {type}}}"
    shapes = [[sizes.get(index, 20) for index in each.split()] for each in formula.replace("->", ",").split(",")]
    *inputs, output = (f"tensor<{''.join(f'{size}x' for size in shape)}{element}>" for shape in shapes)
    inputs = [type if shape and mnemonic != "fill" else element for type, shape in zip(inputs, shapes, strict=False)]
    if mnemonic in NAMED and element == "i32":
        inputs = [type.replace("xi32", "xi8") for type in inputs]
    if mnemonic == "select":
        inputs[0] = inputs[0].replace(element, "i1")
    names = [f"%x{position}" for position in range(len(inputs))]
    return f"""func.func @main({", ".join(map("{}: {}".format, names, inputs))}, %out: {output}) -> {output} {{
      %0 = linalg.{mnemonic} {attributes} ins({", ".join(names)} : {", ".join(inputs)})
        outs(%out : {output}) -> {output}
      return %0 : {output}
    }}"""


def assert_means_what_mlir_says(text):
    ours = parse(text)
    theirs = parse(mlir_opt(str(ours), "-linalg-generalize-named-ops"))
    values = function_of(ours).body.block.arguments
    arguments = arguments_for(ours, [getattr(value.type, "shape", ()) for value in values])
    arguments = [np.asarray(argument | 1 if argument.dtype.kind == "i" else argument) for argument in arguments]
    assert_same(observe(ours, arguments), observe(theirs, arguments))
    return theirs


@needs_mlir
@pytest.mark.parametrize("element", ["i32", "f32"])
@pytest.mark.parametrize("mnemonic", [*NAMED, *ELEMENTWISE])
def test_named_ops(mnemonic, element):
    text = named_op(mnemonic, element)
    if mnemonic in NOT_OF[element].split():
        assert subprocess.run(["mlir-opt-22"], input=text.encode(), capture_output=True).returncode
    else:
        assert ops(assert_means_what_mlir_says(text), "linalg.generic")


@needs_mlir
@pytest.mark.parametrize(
    "op",
    [
        "linalg.transpose ins(%c : !c) outs(%t : !t) permutation = [1, 2, 0]",
        "linalg.broadcast ins(%m : !m) outs(%t : !t) dimensions = [2]",
        "linalg.reduce { arith.subi } ins(%t : !t) outs(%m : !m) dimensions = [2]",
        "linalg.map { arith.subi } ins(%m, %n : !m, !m) outs(%n : !m)",
        "linalg.copy {cast = #linalg.type_fn<cast_unsigned>} ins(%b : !b) outs(%m : !m)",
        "linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,"
        " affine_map<(m, n, k) -> (m, n)>] ins(%m, %n : !m, !m) outs(%s : !s)",
    ],
    ids=lambda op: op.split()[0],
)
def test_ops_whose_attributes_give_their_loops(op):
    assert_means_what_mlir_says(f"""
      !c = memref<2x3x4xi32> !t = memref<3x4x2xi32> !m = memref<3x4xi32> !b = memref<3x4xi8> !s = memref<3x3xi32>
      func.func @main(%c: !c, %t: !t, %m: !m, %n: !m, %b: !b, %s: !s) {{
        {op}
        return
      }}""")
