"""TOSA's branches, loops and variables."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import qfuse
from tests.support.running import run_everywhere, run_free

TEXT = (Path(__file__).parents[1] / "lit/tosa/control.mlir").read_text()
X, YES = np.int32([10, -1]), np.array([True])


@pytest.mark.parametrize("make", [qfuse.interpret, qfuse.compile])
def test_variables_pass_through_branches_loops_and_calls(make):
    model = make(TEXT.encode())
    np.testing.assert_equal(tuple(model(X, np.int32(3), YES)), ([31, -1], 1))
    np.testing.assert_equal(tuple(model(X, np.int32(0), ~YES)), ([~31, 0], 1))
    np.testing.assert_equal(tuple(pickle.loads(pickle.dumps(model))(X, np.int32(1), YES)), ([41, -2], 2))
    model.reset()
    np.testing.assert_equal(tuple(model(X, np.int32(-4), YES)), ([1, 2], 1))


def test_every_stage_agrees():
    np.testing.assert_equal(run_everywhere(TEXT, [X, np.array(2, np.int32), YES], cpus=["host"]), [[21, 0], 1])


@pytest.mark.parametrize("element", ["i8", "!quant.uniform<i8:f32, 0.5>"])
def test_a_branch_takes_free_sizes_and_quantized_types(element):
    text = """func.func @main(%x: T, %c: tensor<i1>) -> T {
      %y = tosa.cond_if %c : tensor<i1> -> T {
        %r = tosa.reverse %x {axis = 1 : i32} : (T) -> T
        tosa.yield %r : T
      } else { tosa.yield %x : T }
      tosa.cond_if %c : tensor<i1> -> () { tosa.yield : } else { tosa.yield : }
      return %y : T
    }""".replace("T", f"tensor<?x2x{element}>")
    x = np.int8([[1, 2], [3, 4], [5, 6]])
    np.testing.assert_equal(run_free(text, [[x, np.array(True)], [x[:2], np.array(False)]]), [[x[:, ::-1]], [x[:2]]])


def test_branches_nest_up_to_the_limit():
    def nested(depth):
        opening, closing = "tosa.cond_if %c : tensor<i1> {\n", "tosa.yield : } else { tosa.yield : }\n"
        body = f"{opening * depth} tosa.variable_write @v, %c : tensor<i1>\n {closing * depth}"
        ending = "%v = tosa.variable_read @v : tensor<i1>\n return %v : tensor<i1> }"
        return f"tosa.variable @v : tensor<i1> func.func @f(%c: tensor<i1>) -> tensor<i1> {{ {body} {ending}".encode()

    model = qfuse.interpret(nested(190))
    assert [model(np.array(each)) for each in (False, True, False)] == [False, True, True]
    with pytest.raises(qfuse.Error, match="200"):
        qfuse.interpret(nested(201))


def test_damaged_text_is_read_or_refused():
    words, refused = re.split(r"(\W)", TEXT[TEXT.index("\ntosa.variable") :]), 0
    for place in np.random.default_rng(0).choice(len(words), 300):
        try:
            qfuse.interpret("".join(words[:place] + words[place + 1 :]).encode())
        except qfuse.Error as error:
            refused += 1
            assert not isinstance(error, qfuse.InternalError)
    assert refused > 50


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("write @calls", "write @call", "which no 'tosa.variable' declares"),
        ("variable @calls : tensor<i32>", "variable @calls : tensor<i8>", "takes a variable of type"),
        ("= dense<[1, 2]> : tensor<2xi32>", ": tensor<?xi32>", "dynamic sizes"),
        ("tensor<1xi1>", "tensor<2xi1>", "a condition of one i1"),
        ("yield %next : tensor<i32>", "yield %x : tensor<2xi32>", "do not fit"),
        ("tosa.yield %more", "tosa.variable_write @calls, %i : tensor<i32>\ntosa.yield %more", "in its condition"),
    ],
)
def test_a_bad_program_is_refused(old, new, message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.interpret(TEXT.replace(old, new).encode())
