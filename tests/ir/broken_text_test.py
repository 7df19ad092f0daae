"""Broken text gives an error with a place: never another exception, and never a hang."""

import random
import sys

import pytest

from qfuse import ir
from qfuse.transforms.common.passes_gen import PASSES
from tests.support.op_samples import SAMPLES, read
from tests.support.text_mutations import mutate


def outcome(text):
    """The printed module, or the error."""
    try:
        module = read(text, allow_unregistered=True)
    except ir.Error as error:
        assert 1 <= error.location.line <= text.count("\n") + 1, text
        return error
    printed = ir.print_op(module)
    assert ir.print_op(read(printed, allow_unregistered=True)) == printed, text
    return printed


@pytest.mark.parametrize("generic", [False, True], ids=["custom", "generic"])
@pytest.mark.parametrize("name", sorted(SAMPLES.keys() - {"named_linalg"}))
def test_mutations(name, generic):
    text, generator = ir.print_op(read(SAMPLES[name]), generic), random.Random(name)
    errors = [isinstance(outcome(mutate(text, generator)), ir.Error) for _ in range(150)]
    assert any(errors)


def test_every_prefix():
    text = SAMPLES["named"].strip()
    body = text.index("module")
    assert all(isinstance(outcome(text[:end]), ir.Error) for end in range(body + 1, len(text)))


def _attribute(text):
    return f'"t.op"() {{a = {text}}} : () -> ()'


def _loops(depth):
    loops = "".join(f"scf.for %i{level} = %n to %n step %n {{\n" for level in range(depth))
    store = "memref.store %n, %m[] : memref<index>"
    return f"func.func @f(%n: index, %m: memref<index>) {{{loops}{store}{'}' * depth}return}}"


def _aliases(depth, copies):
    chain = "".join(f"#a{level + 1} = [{', '.join([f'#a{level}'] * copies)}]\n" for level in range(depth))
    return f"#a0 = 1\n{chain}{_attribute(f'#a{depth}')}"


NESTED = {
    "modules": lambda depth: "module {" * depth + "}" * depth,
    "loops": _loops,
    "generic regions": lambda depth: '"t.op"() ({' * depth + "}) : () -> ()" * depth,
    "arrays": lambda depth: _attribute("[" * depth + "]" * depth),
    "dictionaries": lambda depth: _attribute("{a = " * depth + "1" + "}" * depth),
    "functions": lambda depth: _attribute("(" * depth + "i1" + ") -> i1" * depth),
    "encodings": lambda depth: _attribute("tensor<i1, " * depth + "1" + ">" * depth),
    "parentheses": lambda depth: _attribute(f"affine_map<(i) -> ({'(' * depth}i{' + 1) mod 7' * depth})>"),
    "divisions": lambda depth: _attribute(f"affine_map<(i) -> (i{' floordiv 2' * depth})>"),
    "aliases": lambda depth: _aliases(depth, 1),
}


@pytest.fixture
def usual_stack():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    yield
    sys.setrecursionlimit(limit)


@pytest.mark.parametrize("kind", NESTED)
def test_nesting_just_under_the_limit_works(kind, usual_stack):
    module = read(NESTED[kind](196), allow_unregistered=True).clone()
    ir.PassManager(each() for each in PASSES).run(module)
    assert outcome(ir.print_op(module, generic=True)) == ir.print_op(module)


@pytest.mark.parametrize("depth", [201, 5000])
@pytest.mark.parametrize("kind", NESTED)
def test_nesting_over_the_limit_is_refused(kind, depth, usual_stack):
    assert "deeper than 200 levels" in outcome(NESTED[kind](depth)).message


def test_aliases_that_double_are_refused():
    assert "far more text" in outcome(_aliases(60, 2)).message


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("%3 = arith.addi %2, %f : i32", 21, "expects different type"),
        ("%3 = arith.addi %2, %y : i32", 21, "undeclared SSA value"),
        ("%1 = arith.addi %2, %x : i32", 1, "redefinition of SSA value"),
        ("%3 = arith.addi %2, %4 : i32", 6, "does not dominate"),
        ("%3:2 = arith.addi %2, %x : i32", 8, "defines 1 results"),
    ],
)
def test_a_mistake_among_lines_of_one_form(line, column, message):
    good = [f"%{index + 1} = arith.addi %{index}, %x : i32" for index in range(2)]
    lines = ["func.func @f(%0: i32, %x: i32, %f: f32) {", *good, line, "%4 = arith.addi %x, %x : i32", "return }"]
    error = outcome("\n".join(lines))
    assert (error.location.line, error.location.column) == (4, column)
    assert message in error.message


def test_lines_of_one_form_keep_their_own_operands():
    rows = [(0, 0), (0, 1), (2, 0), (3, 3), (1, 4), (5, 2)]
    body = "".join(f'%{n + 1} = arith.subi %{a}, %{b} {{s = "{{%{n % 2}}}"}} : i8\n' for n, (a, b) in enumerate(rows))
    body += "".join(f"%{n + 7} = arith.muli %{a}, %{b} {{s = {{}}}} : i8\n" for n, (a, b) in enumerate(rows))
    module = read(ir.print_op(read(f"func.func @f(%0: i8) {{\n{body}return }}")))
    block = module.regions[0].block.first.body.block
    *ops, _ = block
    values = [*block.arguments, *(op.result for op in ops)]
    assert [tuple(map(values.index, op.operands)) for op in ops] == rows * 2
    assert [op.attributes["s"].value for op in ops[:6]] == ["{%0}", "{%1}"] * 3
