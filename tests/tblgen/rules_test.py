"""Each rule of qfuse that declares its result keeps the meaning of what it matches."""

from pathlib import Path

import pytest

import qfuse
from qfuse.tools.tblgen.generate import load
from qfuse.tools.tblgen.rules import Rules
from tests.support.rule_check import check_rule, declarative_rules, read_examples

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


def test_the_rules_are_found():
    assert "transforms/common/identities_spec.py:add_zero" in RULES


@pytest.mark.parametrize("name", RULES)
def test_a_rule_keeps_the_results(name, examples):
    path, rule = RULES[name]
    check_rule(SPECS[path], rule, examples, STEPS.get(path, 0))
