"""A loop's carried values keep their types."""

from __future__ import annotations

from qfuse.dialects.scf import ops_gen as scf


def verify_for(op: scf.ForOp) -> None:
    if len(op.body.blocks) != 1 or [value.type for value in op.body.block.arguments[:1]] != [op.lower.type]:
        raise op.error("expected one block, whose first argument is the induction variable")
    carried = (op.inits, op.body.block.arguments[1:], op.body.block.terminator.operands, op.results)
    if len({tuple(value.type for value in values) for values in carried}) != 1:
        raise op.error("types mismatch between iter operands, region arguments, yielded values and results")
