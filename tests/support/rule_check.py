"""Tests rules from their spec: the interpreter must give the same results before and after each rewrite.

usage: python -m tests.support.rule_check RULES_spec.py [EXAMPLES.mlir]

Programs are drawn at random from a rule's pattern. Where ops are too particular about their operands for that, the rule
is tried on the functions of an examples file. Either way, the programs run on random operands.
"""

import contextlib
import dataclasses
import importlib
import itertools
import sys
from pathlib import Path

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import run_function
from qfuse.dialects.registry import DIALECTS
from qfuse.tools.tblgen.emit_rules import emit_rules
from qfuse.tools.tblgen.generate import load
from qfuse.tools.tblgen.source import Call
from tests.support.random_matches import RandomMatch, random_array
from tests.support.running import assert_same

MOST_DRAWS, ENOUGH_PROGRAMS, RUNS = 300, 12, 8


def declarative_rules(spec):
    """The others hand their result to a function, which the tests of its pass cover."""
    return [rule for rule in spec.rules if not isinstance(rule.to, Call)]


def read_examples(path, dialects=DIALECTS):
    module = ir.parse(Path(path).read_text(), dialects)
    ir.verify(module)
    return list(module.regions[0].block)


def check_rule(spec, rule, examples=(), steps=0, draws=MOST_DRAWS):
    """Quantized results may differ by `steps`. Gives the number of programs that the rule rewrote."""
    # An op that takes over regions needs their terminators rewritten too.
    endings = [each for each in spec.rules if ir.Trait.TERMINATOR in each.match.definition.traits]
    patterns, of_endings = _patterns(spec, [rule]), _patterns(spec, endings if rule.match.definition.regions else [])
    random, name = np.random.default_rng(0), f"{rule.origin}: rule '{rule.name}'"

    def check(function):
        if not _rewrite(rewritten := function.clone(), patterns):
            return False
        _rewrite(rewritten, of_endings)
        try:
            return _compare(function, rewritten, random, steps)
        except (AssertionError, ir.Error) as error:
            raise AssertionError(f"{name} is wrong: it turns\n{function}\ninto\n{rewritten}\n{error}") from None

    count = sum(map(check, examples))
    drawn = _drawn(rule, random, draws // 5 if count else draws)
    count += sum(itertools.islice(filter(None, map(check, drawn)), ENOUGH_PROGRAMS))
    assert count, f"{name} matched no program: give it an example"
    return count


def _patterns(spec, rules):
    generated = {}
    exec("\n".join(emit_rules(dataclasses.replace(spec, rules=rules))), generated)
    return generated["PATTERNS"]


def _drawn(rule, random, draws):
    for _ in range(0 if rule.match.definition.regions or not rule.match.definition.results else draws):
        with contextlib.suppress(ir.Error):
            function = RandomMatch(rule.match, random).function
            ir.verify(function)
            yield function


def _rewrite(function, patterns):
    changed = False
    for op in list(function.walk()):
        # A function that a rule calls may refuse an op.
        with contextlib.suppress(ir.Error):
            if (values := patterns.apply(op, ir.Rewriter(op)) if op.parent else None) is not None:
                op.replace_with(values)
                changed = True
    return changed


def _compare(function, rewritten, random, steps):
    """Whether the function has a meaning on any of the operands."""
    types, compared = [value.type for value in function.body.block.terminator.operands], False
    for _ in range(RUNS):
        operands = [random_array(type, random) for type in function.function_type.inputs]
        try:
            expected = run_function(function, operands)
        except ir.Error:
            continue
        ir.verify(rewritten)
        for type, got, wanted in zip(types, run_function(rewritten, operands), expected, strict=True):
            if isinstance(ir.element_type(type), ir.QuantizedType):
                # From 2^22 steps on, the roundings of float32 in the program before the rewrite add up to whole steps.
                blur = abs(wanted.astype(np.int64)) >> 22
                got = np.where(abs(got.astype(np.int64) - wanted) <= steps + blur, wanted, got)
            assert_same([got], [wanted], f"on {operands}")
        compared = True
    return compared


if __name__ == "__main__":
    spec = load(Path(sys.argv[1]))
    dialects = [*DIALECTS, *(importlib.import_module(rule.match.module).DIALECT for rule in spec.rules)]
    examples = [function for path in sys.argv[2:] for function in read_examples(path, dialects)]
    for rule in declarative_rules(spec):
        print(f"{rule.name}: right on {check_rule(spec, rule, examples)} programs")
