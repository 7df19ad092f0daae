"""Brings IR to its simplest form."""

from qfuse import ir
from qfuse.transforms.common import constants, identities_gen

PATTERNS = ir.Patterns(identities_gen.PATTERNS, constants.PATTERNS)


def canonicalize(root: ir.Operation) -> None:
    ir.rewrite_greedily(root, PATTERNS)
