"""A module is one plain block."""

from qfuse import ir


def verify_module(op: ir.Operation) -> None:
    blocks = op.regions[0].blocks
    if len(blocks) != 1 or blocks[0].arguments:
        raise op.error("requires one block, without arguments")
