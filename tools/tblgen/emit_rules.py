"""Writes the module of a rule spec: a function for each rule, and `PATTERNS`, which indexes them by root op."""

import itertools
import keyword
import linecache
from collections.abc import Iterator
from dataclasses import replace

from qfuse.tools.tblgen.records import Trait
from qfuse.tools.tblgen.rule_match import Match
from qfuse.tools.tblgen.rule_result import Result
from qfuse.tools.tblgen.rules import OpPattern, Rule, Rules
from qfuse.tools.tblgen.source import Imports, SpecError


def emit_rules(spec: Rules) -> Iterator[str]:
    imports = Imports()
    body: list[str] = []
    unconditional: dict[tuple[str, ...], Rule] = {}
    for rule in spec.rules:
        if not rule.name.isidentifier() or keyword.iskeyword(rule.name) or rule.name == "ir":
            raise SpecError(rule.origin, f"'{rule.name}' cannot be the name of the rule's function")
        if next(other for other in spec.rules if other.name == rule.name) is not rule:
            raise SpecError(rule.origin, f"rule '{rule.name}' is declared twice")
        if not isinstance(rule.match, OpPattern):
            raise SpecError(rule.origin, "a rule must match an op")
        for index, pattern in enumerate(_operand_orders(rule.match)):
            match = Match(rule, pattern, imports)
            result = Result(match, spec.constant)
            tests = (pattern.definition.name, *match.tests, *result.tests)
            for earlier in (tests[:1], tests):
                if unconditional.get(earlier, rule) is not rule:
                    raise SpecError(rule.origin, f"rule '{rule.name}' is hidden by '{unconditional[earlier].name}'")
            if not rule.when:
                unconditional[tests] = rule
            root = match.class_of(pattern)
            body += [
                f"\n\n# {rule.origin}: {linecache.getline(rule.origin.file, rule.origin.line).strip()}",
                f"@PATTERNS.on({root})",
                f"def {rule.name}{f'_swapped{index}' if index else ''}"
                f"(root: {root}, rewriter: ir.Rewriter) -> ir.Replacement:",
                *(f"    if not ({test}):\n        return None" for test in tests[1:]),
                f"    return {result.expression}",
            ]
    yield from ["from qfuse import ir", *imports.lines(), "", "PATTERNS = ir.Patterns()", *body]


def _operand_orders(pattern: OpPattern) -> Iterator[OpPattern]:
    choices = [list(_operand_orders(node)) if isinstance(node, OpPattern) else [node] for node in pattern.operands]
    for operands in itertools.product(*choices):
        yield replace(pattern, operands=operands)
        if Trait.COMMUTATIVE in pattern.definition.traits and operands != operands[::-1]:
            yield replace(pattern, operands=operands[::-1])
