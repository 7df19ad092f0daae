"""Printing and parsing are inverses, in both forms, for every core op."""

import pytest

from qfuse import ir
from tests.support.op_samples import CORE_OPS, SAMPLES, read


def structure(module):
    """All that the IR holds, without the printer's help."""
    values = {}
    for op in module.walk():
        blocks = [block for region in op.regions for block in region.blocks]
        for value in (*op.results, *(argument for block in blocks for argument in block.arguments)):
            values[value] = len(values), value.type
    return [
        (op.name, [values[value] for value in (*op.operands, *op.results)], op.attributes, len(op.regions))
        for op in module.walk()
    ]


def test_the_samples_use_every_core_op():
    assert {op.name for text in SAMPLES.values() for op in read(text).walk()} == set(CORE_OPS)


@pytest.mark.parametrize("generic", [False, True], ids=["custom", "generic"])
@pytest.mark.parametrize("name", SAMPLES)
def test_printed_text_reads_back_the_same(name, generic):
    module = read(SAMPLES[name])
    assert structure(read(ir.print_op(module, generic))) == structure(module)


@pytest.mark.parametrize("name", SAMPLES)
def test_ops_with_a_custom_form_print_in_it(name):
    module = read(SAMPLES[name])
    text = ir.print_op(module)
    assert not [op.name for op in module.walk() if f'"{op.name}"(' in text]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_clone_is_equal_and_shares_no_value(name):
    module = read(SAMPLES[name])
    copy = module.clone()
    assert structure(copy) == structure(module)
    assert not {value for op in module.walk() for value in op.operands} & {v for op in copy.walk() for v in op.operands}


def test_results_are_named_as_mlir_names_them():
    text = """module {
  func.func @f(%arg0: i8) -> (i8, i8) {
    %c1_i8 = arith.constant 1 : i8
    %low, %high = arith.mulsi_extended %arg0, %c1_i8 : i8
    %low_0, %high_1 = arith.mulsi_extended %low, %high : i8
    %0:2 = call @f(%high_1) : (i8) -> (i8, i8)
    return %0#1, %low_0 : i8, i8
  }
}
"""
    assert ir.print_op(read(text)) == text
