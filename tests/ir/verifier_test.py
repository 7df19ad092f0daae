"""What the verifier refuses, and the rules of dominance between blocks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qfuse import ir
from qfuse.ir.dominance import dominator_tree
from tests.support.op_samples import read


def function(body):
    return read(f"func.func @f(%x: i32, %y: f32) {{\n{body}\n}}", allow_unregistered=True)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('"arith.addi"(%x) : (i32) -> i32 return', "expected 2 operands"),
        ('"arith.addi"(%y, %y) : (f32, f32) -> f32 return', "operand #0 must be"),
        ('"arith.addi"(%x, %x) : (i32, i32) -> i8 return', "requires 'result' to have type 'i32'"),
        ('"arith.addi"(%x, %x) ({}) : (i32, i32) -> i32 return', "requires 0 regions"),
        ('"arith.cmpi"(%x, %x) : (i32, i32) -> i1 return', "requires attribute 'predicate'"),
        ('"arith.cmpi"(%x, %x) {predicate = 99} : (i32, i32) -> i1 return', "one of eq, ne"),
        ("arith.sitofp %x : i32 to vector<2xf32> return", "same shape"),
        ('"memref.alloc"() {operandSegmentSizes = 1} : () -> memref<i8> return', "an array of i32"),
        ("arith.addi %x, %x : i32", "no terminator"),
        ("return\nreturn", "must be the last operation"),
        ("return %x : i32", r"returns \[i32\]"),
        ("scf.yield %x : i32", r"returns \[i32\]"),
        ('"t.op"() ({ func.return }) : () -> () return', "expects parent op"),
        ("call @g() : () -> () return", "does not reference a valid function"),
        ("call @f() : () -> () return", "but @f has type"),
        ("%0 = arith.addi %0, %x : i32 return", "does not dominate"),
        ('"t.br"()[^b] : () -> () return ^b: return', "does not end its block"),
        ('"t.br"()[^b] : () -> ()', "undefined block"),
        ('"t.br"()[^a, ^b] : () -> () ^a: %0 = "t.v"() : () -> i8 return ^b: "t.use"(%0) : (i8) -> ()', "dominate"),
        ('module { "t.use"(%x) : (i32) -> () } return', "undeclared"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(ir.Error, match=message):
        function(body)


def test_a_block_may_use_the_values_of_a_later_one_that_dominates_it():
    module = function("""
        "t.br"()[^define] : () -> ()
      ^use: "t.use"(%0) : (i8) -> ()
      ^define: %0 = "t.value"() : () -> i8
        "t.br"()[^use] : () -> ()
      ^unreached: "t.use"(%0) : (i8) -> ()""")
    ir.verify(module.clone())


def test_a_repeated_symbol_points_at_the_first():
    with pytest.raises(ir.Error, match="2:1: redefinition of symbol named 'f'") as caught:
        read("func.func private @f()\nfunc.func private @f()")
    assert caught.value.notes[0].location.line == 1


def test_a_renamed_function_is_found_by_its_new_name_only():
    block = read("func.func private @f()").regions[0].block
    block.lookup("f").sym_name = "g"
    assert (block.lookup("f"), block.lookup("g")) == (None, block.first)


def test_a_check_that_trips_gives_a_located_error(monkeypatch):
    monkeypatch.setattr("qfuse.dialects.func.checks.verify_return", lambda op: op.operands[0])
    with pytest.raises(ir.Error, match=r"2:1: 'func\.return' op is malformed"):
        function("return")


@given(st.lists(st.lists(st.integers(1, 7), max_size=3), min_size=8, max_size=8))
def test_a_block_dominates_those_that_cannot_be_reached_without_it(edges):
    region = ir.Region(*(ir.Block() for _ in edges))
    for block, targets in zip(region.blocks, edges, strict=True):
        ir.Builder(block).add(ir.Operation.create(name="t.br")).successors = [region.blocks[n] for n in targets]

    def reached(start, following, without=None):
        found = [start]
        for block in found:
            found += [each for each in dict.fromkeys(following(block)) if each not in (*found, without)]
        return set(found)

    tree = dominator_tree(region)
    assert set(tree) == reached(region.block, lambda block: block.last.successors)
    for block in tree.keys() - {region.block}:
        assert reached(block, tree.get) == set(tree) - reached(region.block, lambda b: b.last.successors, block)
