"""`-linalg-raise-to-hlo`: whatever a model's format, only mhlo is left, and it computes the same."""

import re

import numpy as np
import pytest

from qfuse import ir
from qfuse.api import pipeline
from qfuse.api.loading import entry_function
from qfuse.backends.interpreter.evaluator import run_function
from qfuse.dialects.linalg.named import NAMED
from tests.support import tensor_programs, tflite_programs, tflite_recipes, tosa_cases
from tests.support.running import assert_same, load

# These have state, or are quantized.
_REFUSED = "LSTM|SVDF|hybrid"
FLOAT_RECIPES = [name for name, kind in tflite_recipes.VARIANTS if kind == "float32" and not re.search(_REFUSED, name)]


def raised(source, inputs):
    """The names of the ops."""
    module = load(source, inputs)
    expected = run_function(entry_function(module), [array.copy() for array in inputs])
    pipeline.raise_to_hlo(module)
    ir.verify(module)
    names = [op.name for op in entry_function(module).walk() if not op.name.startswith("func.")]
    assert all(name.startswith("mhlo.") for name in names)
    assert_same(*(list(map(np.asarray, each)) for each in (run_function(entry_function(module), inputs), expected)), "")
    return names


@pytest.mark.parametrize("name", FLOAT_RECIPES)
def test_each_float_operator_of_a_tflite_file(name):
    for seed in range(2):
        case = tflite_recipes.one_op(name, "float32", seed)
        names = raised(case.model, case.calls[0])
        assert "CONV" not in name or "mhlo.convolution" in names
        assert name != "FULLY_CONNECTED" or "mhlo.dot_general" in names


def float_layers(p):
    tosa_cases.sums_of_products(p, ir.F32, ir.F32, ir.F32)


@pytest.mark.parametrize(
    "case",
    [
        *(tosa_cases.bits, tosa_cases.booleans, tosa_cases.float_arithmetic, tosa_cases.casts_and_tables),
        *(tosa_cases.reductions, tosa_cases.movement, float_layers),
    ],
)
def test_tosa(case):
    program = tosa_cases.program_of(case)
    names = raised(program.text(), program.inputs)
    assert case is not float_layers or not {"mhlo.gather", "mhlo.reduce"} & set(names)


@pytest.mark.parametrize("name", [name for name, op in NAMED.items() if op.body != "centred_products"])
def test_each_named_op_of_linalg(name):
    """Each loop has a length of its own. A window has a stride of 2 and a dilation of 3, and leaves rows unread."""
    formula, rng, length = NAMED[name].formula, np.random.default_rng(0), "..xybcfmnkhw".index
    shapes = [
        [2 * length(index[0]) + 3 * length(index[2]) if "+" in index else length(index) for index in part.split()]
        for part in re.split(",|->", formula)
    ]
    a, b, c = (ir.TensorType(tuple(shape), ir.F32) for shape in shapes)
    steps = f"tensor<{formula.count('+')}xi64>"
    window = f"{{strides = dense<2> : {steps}, dilations = dense<3> : {steps}}}" * ("n " in formula and "+" in formula)
    text = f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %0 = linalg.{name} {window} ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %0 : {c}
    }}"""
    wanted = "reduce_window" if "pool" in name else "convolution" if "conv" in name else "dot_general"
    names = raised(text, [rng.normal(size=shape).astype(np.float32) for shape in shapes])
    assert f"mhlo.{'reduce' if name == 'dot' else wanted}" in names


@pytest.mark.parametrize("seed", range(12))
def test_slices_loops_and_branches(seed):
    program = tensor_programs.Program(seed)
    raised(program.text, program.inputs)


def test_a_branch_of_a_tflite_file():
    for flag in (True, False):
        assert "mhlo.if" in raised(tflite_programs.branch(), [np.array([flag]), np.array([2, -3], np.float32)])


def test_what_has_no_counterpart_is_named():
    text = """func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {
      %y = math.cttz %x : tensor<4xi32>
      return %y : tensor<4xi32>
    }"""
    with pytest.raises(ir.Error, match=r":2:.*StableHLO has no counterpart of 'math.cttz'"):
        pipeline.raise_to_hlo(load(text))
