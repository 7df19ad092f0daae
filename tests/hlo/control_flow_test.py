"""Loops, branches, calls, tuples, reductions with bodies of their own, and sizes that arrive with the inputs."""

import numpy as np
import pytest

import qfuse
from qfuse import ir
from qfuse.api.loading import entry_function
from qfuse.backends.interpreter.evaluator import run_function
from qfuse.dialects.registry import DIALECTS
from qfuse.transforms.legalize.hlo import stage
from tests.support.running import CPUS, run_everywhere

COLLATZ = """
!scalar = tensor<i32>
func.func @main(%start: !scalar) -> !scalar {
  %zero = stablehlo.constant dense<0> : !scalar
  %one = stablehlo.constant dense<1> : !scalar
  %two = stablehlo.constant dense<2> : !scalar
  %end:2 = stablehlo.while(%n = %start, %steps = %zero) : !scalar, !scalar
  cond {
    %more = stablehlo.compare GT, %n, %one : (!scalar, !scalar) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %parity = stablehlo.and %n, %one : !scalar
    %odd = stablehlo.convert %parity : (!scalar) -> tensor<i1>
    %next = "stablehlo.if"(%odd) ({
      %grown = stablehlo.composite "example.grow" %n {decomposition = @grow} : (!scalar) -> !scalar
      stablehlo.return %grown : !scalar
    }, {
      %half = stablehlo.divide %n, %two : !scalar
      stablehlo.return %half : !scalar
    }) : (tensor<i1>) -> !scalar
    %counted = stablehlo.add %steps, %one : !scalar
    stablehlo.return %next, %counted : !scalar, !scalar
  }
  %pair = stablehlo.tuple %end#0, %end#1 : tuple<tensor<i32>, tensor<i32>>
  %count = stablehlo.get_tuple_element %pair[1] : (tuple<tensor<i32>, tensor<i32>>) -> !scalar
  %kept = stablehlo.optimization_barrier %count : !scalar
  return %kept : !scalar
}
func.func private @grow(%n: !scalar) -> !scalar {
  %three = stablehlo.constant dense<3> : !scalar
  %one = stablehlo.constant dense<1> : !scalar
  %tripled = stablehlo.multiply %n, %three : !scalar
  %grown = stablehlo.add %tripled, %one : !scalar
  return %grown : !scalar
}"""

CASE = """
func.func @main(%index: tensor<i32>, %x: tensor<2xf32>) -> tensor<2xf32> {
  %chosen = "stablehlo.case"(%index) ({
    stablehlo.return %x : tensor<2xf32>
  }, {
    %negated = stablehlo.negate %x : tensor<2xf32>
    stablehlo.return %negated : tensor<2xf32>
  }, {
    %squared = stablehlo.multiply %x, %x : tensor<2xf32>
    stablehlo.return %squared : tensor<2xf32>
  }) : (tensor<i32>) -> tensor<2xf32>
  return %chosen : tensor<2xf32>
}"""

ARGMAX = """
func.func @main(%x: tensor<5x3x4xf32>) -> (tensor<3xf32>, tensor<3xi32>) {
  %places = stablehlo.iota dim = 0 : tensor<5x3x4xi32>
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %best:2 = stablehlo.reduce(%x init: %lowest), (%places init: %zero) across dimensions = [2, 0]
      : (tensor<5x3x4xf32>, tensor<5x3x4xi32>, tensor<f32>, tensor<i32>) -> (tensor<3xf32>, tensor<3xi32>)
    reducer(%a: tensor<f32>, %b: tensor<f32>) (%i: tensor<i32>, %j: tensor<i32>) {
      %keep = stablehlo.compare GE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %value = stablehlo.select %keep, %a, %b : tensor<i1>, tensor<f32>
      %place = stablehlo.select %keep, %i, %j : tensor<i1>, tensor<i32>
      stablehlo.return %value, %place : tensor<f32>, tensor<i32>
    }
  return %best#0, %best#1 : tensor<3xf32>, tensor<3xi32>
}"""

CAPPED_SUM = """
func.func @main(%x: tensor<2x3xi8>, %cap: tensor<i32>) -> tensor<2xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i8>
  %sums = stablehlo.reduce(%x init: %zero) across dimensions = [1] : (tensor<2x3xi8>, tensor<i8>) -> tensor<2xi32>
    reducer(%a: tensor<i32>, %b: tensor<i32>) {
      %sum = stablehlo.add %a, %b : tensor<i32>
      %capped = stablehlo.minimum %sum, %cap : tensor<i32>
      stablehlo.return %capped : tensor<i32>
    }
  return %sums : tensor<2xi32>
}"""

# Repeats a vector, pairs up the elements, and adds to each the number of its pair.
PAIRS = """
func.func @main(%x: tensor<?xf32>) -> tensor<?x2xf32> {
  %two = stablehlo.constant dense<2> : tensor<1xi32>
  %size = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  %some = stablehlo.convert %size : (tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%some, %size) {error_message = "got {0} elements"}
    : (tensor<i1>, tensor<i32>) -> ()
  %sizes = stablehlo.reshape %size : (tensor<i32>) -> tensor<1xi32>
  %shape = stablehlo.concatenate %sizes, %two, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %both = stablehlo.concatenate %x, %x, dim = 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %pairs = stablehlo.dynamic_reshape %both, %shape : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x2xf32>
  %numbers = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<2xi32>) -> tensor<?x2xf32>
  %sum = stablehlo.add %pairs, %numbers : tensor<?x2xf32>
  return %sum : tensor<?x2xf32>
}"""


def run(text, *inputs):
    return run_everywhere(text, list(map(np.asarray, inputs)), CPUS[:1])


@pytest.mark.parametrize(("start", "steps"), [(1, 0), (6, 8), (27, 111)])
def test_loop_around_a_branch_and_a_call(start, steps):
    assert run(COLLATZ, np.int32(start)) == [steps]


@pytest.mark.parametrize(("index", "expected"), [(0, [2, 3]), (1, [-2, -3]), (2, [4, 9]), (3, [4, 9]), (-1, [4, 9])])
def test_case_takes_its_last_branch_for_any_other_index(index, expected):
    module, inputs = ir.parse(CASE, DIALECTS), [np.array(index, np.int32), np.float32([2, 3])]
    assert run_function(entry_function(module), inputs)[0].tolist() == expected
    ir.PassManager(stage.PASSES, verify_each=False).run(module)
    assert run(str(module), *inputs)[0].tolist() == expected


def test_reduction_of_two_inputs():
    x = np.random.default_rng(0).standard_normal((5, 3, 4), np.float32)
    values, places = run(ARGMAX, x)
    assert values.tolist() == x.max((0, 2)).tolist()
    assert places.tolist() == x.max(2).argmax(0).tolist()


def test_reduction_that_widens_and_uses_an_outer_value():
    assert run(CAPPED_SUM, np.int8([[100, 100, 100], [100, 50, 7]]), np.int32(200))[0].tolist() == [200, 157]


@pytest.mark.parametrize("load", [qfuse.interpret, qfuse.compile])
def test_sizes_follow_from_the_input(load):
    model = load(PAIRS.encode())
    for size in (1, 3, 4):
        x = np.arange(size, dtype=np.float32) * 10
        assert model(x).tolist() == (np.tile(x, 2).reshape(-1, 2) + np.arange(size)[:, None]).tolist()
    with pytest.raises(qfuse.Error, match="got 0 elements"):
        model(np.zeros(0, np.float32))


@pytest.mark.parametrize("text", [COLLATZ, ARGMAX, CAPPED_SUM, PAIRS], ids=["collatz", "argmax", "capped", "pairs"])
def test_text_reads_back_in_both_dialects_and_both_forms(text):
    module = ir.parse(text, DIALECTS)
    for _ in range(2):
        generic = ir.print_op(module, generic=True)
        assert str(ir.parse(generic, DIALECTS)) == str(module)
        assert str(ir.parse(str(module), DIALECTS)) == str(module)
        ir.PassManager(stage.PASSES[:1]).run(module)
    assert "stablehlo" not in str(module)


def test_a_window_of_one_element_is_still_combined_with_the_initial_value():
    text = """func.func @main(%x: tensor<3xi32>) -> tensor<3xi32> {
      %init = stablehlo.constant dense<0> : tensor<i32>
      %y = "stablehlo.reduce_window"(%x, %init) <{window_dimensions = array<i64: 1>}> ({
      ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %c = stablehlo.maximum %a, %b : tensor<i32>
        stablehlo.return %c : tensor<i32>
      }) : (tensor<3xi32>, tensor<i32>) -> tensor<3xi32>
      return %y : tensor<3xi32>
    }"""
    assert run_everywhere(text, [np.int32([-1, 0, 1])], CPUS[:1])[0].tolist() == [0, 0, 1]
