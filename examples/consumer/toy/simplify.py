"""The body of `-toy-simplify`."""

from qfuse import ir
from toy import rules_gen


def simplify(function: ir.Operation) -> None:
    ir.rewrite_greedily(function, rules_gen.PATTERNS)
