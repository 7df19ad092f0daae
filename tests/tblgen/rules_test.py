"""Each rule of qfuse that declares its result keeps the meaning of what it matches."""

from pathlib import Path

import pytest

import qfuse
from qfuse import ir
from qfuse.tools.tblgen.generate import load
from qfuse.tools.tblgen.rules import Rules
from tests.support.rule_check import check_rule, declarative_rules, read_examples
from tests.support.square_programs import square_program

ROOT = Path(qfuse.__path__[0])
SPECS = {
    path.relative_to(ROOT).as_posix(): spec
    for package in ("transforms", "backends")
    for path in sorted((ROOT / package).rglob("*_spec.py"))
    if isinstance(spec := load(path), Rules)
}
RULES = {f"{path}:{rule.name}": (path, rule) for path, spec in SPECS.items() for rule in declarative_rules(spec)}
# These rules turn float layers into integer ones, which are within one step of their float definition.
STEPS = {"transforms/quantize/integer_rules_spec.py": 1}


@pytest.fixture(scope="module")
def examples():
    return read_examples(Path(__file__).with_name("rule_examples.mlir"))


def test_the_rules_that_end_in_a_call_are_known():
    """These build several ops that share a value. tests/onnx/attention_test.py checks them."""
    names = {f"{path}:{rule.name}" for path, spec in SPECS.items() for rule in spec.rules}
    assert {name.partition(":")[2] for name in names - RULES.keys()} == {"divide_last_plain", "divide_last_guarded"}


def test_the_rules_are_found():
    assert "transforms/common/identities_spec.py:add_zero" in RULES


@pytest.mark.parametrize("name", RULES)
def test_a_rule_keeps_the_results(name, examples):
    path, rule = RULES[name]
    if not path.endswith("kernels_spec.py"):
        check_rule(SPECS[path], rule, examples, STEPS.get(path, 0))
    elif rule.name.endswith(("_alone", "_marked")):
        check_rule(SPECS[path], rule, [each for each in examples if each.sym_name == "lone_kernels"], draws=0)
    else:
        ir.verify(square := square_program(rule.match))
        check_rule(SPECS[path], rule, [square], draws=0)
