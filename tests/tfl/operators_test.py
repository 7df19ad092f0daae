"""Every operator gives the same answer on the interpreter, after each pass, and as compiled code."""

import numpy as np
import pytest

import qfuse
from qfuse.frontends.tflite.operators import OPS
from tests.support import tflite_recipes as recipes
from tests.support.running import CPUS, run_everywhere
from tests.support.tflite_builder import Graph, Tensor, constant

# Ops that only move data treat all types alike, so that each is run on one, and the types take turns.
_TYPES = {name: [dtype for each, dtype in recipes.VARIANTS if each == name] for name in recipes.RECIPES}
VARIANTS = [
    (name, dtype)
    for turn, (name, dtypes) in enumerate(_TYPES.items())
    for dtype in ([dtypes[turn % len(dtypes)]] if len(dtypes) > 4 else dtypes)
] + [(name, dtype) for name in ("ADD", "MUL", "MEAN", "CONCATENATION") for dtype in ("int8", "uint8", "int16")]
VARIANTS = list(dict.fromkeys(VARIANTS))


def test_every_operator_has_a_recipe():
    assert {name.partition("/")[0] for name in recipes.RECIPES} == set(OPS)


@pytest.mark.parametrize(("name", "dtype"), VARIANTS)
def test_one_operator(name, dtype):
    turn = VARIANTS.index((name, dtype))
    case = recipes.one_op(name, dtype, seed=turn)
    run_everywhere(case.model, case.calls[0], cpus=[CPUS[turn % len(CPUS)]])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("seed", range(3))
def test_random_graph(dtype, seed):
    case = recipes.graph(dtype, seed)
    run_everywhere(case.model, case.calls[seed % 2], cpus=[CPUS[seed % len(CPUS)]])


def test_a_slice_that_is_short_along_one_axis_and_strided_along_others():
    graph, values = Graph([Tensor((4, 5, 6), np.int32)]), np.arange(120, dtype=np.int32).reshape(4, 5, 6)
    bounds = (constant(bound, np.int32) for bound in ([0, 1, 4], [2, 5, 0], [1, 2, -3]))
    model = graph.serialize([graph.add("STRIDED_SLICE", [*graph.inputs, *bounds], Tensor((), np.int32))])
    np.testing.assert_array_equal(run_everywhere(model, [values], CPUS[:1])[0], values[:2, 1::2, 4:0:-3])


def test_fitted_outputs_vary():
    cases = [recipes.one_op(name, "int8", seed) for name in ("CONV_2D", "FULLY_CONNECTED", "MUL") for seed in range(6)]
    distinct = [len(np.unique(qfuse.interpret(case.model)(*case.calls[0]))) for case in cases]
    assert np.median(distinct) > 50


@pytest.mark.parametrize(("reference", "expected"), [("litert", [-2, -1, 0, 1, 1]), ("tflm", [-2, -1, 1, 1, 2])])
def test_fully_connected_rounds_once_or_twice(reference, expected):
    graph = Graph()
    x, weight = graph.input(Tensor((5, 1), np.int8, 1.0)), constant([[1]], np.int8, scale=1.0)
    model = graph.serialize([graph.add("FULLY_CONNECTED", [x, weight], Tensor((5, 1), np.int8, 4.0))])
    (result,) = run_everywhere(model, [np.array([[-6], [-3], [1], [2], [5]], np.int8)], CPUS[:1], reference=reference)
    assert result.ravel().tolist() == expected


@pytest.mark.parametrize("load", [qfuse.interpret, qfuse.compile])
@pytest.mark.parametrize(("name", "good", "bad"), [("GATHER", 2, 3), ("GATHER", 0, -1), ("FLOOR_DIV", -1, 0)])
def test_bad_values_at_run_time_are_errors(load, name, good, bad):
    graph = Graph()
    inputs = [constant([-(2**31), 5, 6], np.int32), graph.input(Tensor((1,), np.int32))]
    model = load(graph.serialize([graph.add(name, inputs, Tensor((), np.int32))]))
    model(np.array([good], np.int32))
    with pytest.raises(qfuse.Error, match="index"):
        model(np.array([bad], np.int32))
