"""What the cf ops mean. A branch gives the block to go to, and its arguments."""

from qfuse import ir
from qfuse.dialects.cf import ops_gen as cf
from qfuse.dialects.semantics import Semantics

SEMANTICS = Semantics()


@SEMANTICS.of(cf.AssertOp)
def check(op: cf.AssertOp, condition: ir.Array) -> list[ir.Array]:
    if not condition.all():
        raise op.error(f"failed: {op.msg}")
    return []


@SEMANTICS.of(cf.BrOp)
def branch(op: cf.BrOp, *values: ir.Array) -> tuple[ir.Block, tuple[ir.Array, ...]]:
    return op.successors[0], values


@SEMANTICS.of(cf.CondBrOp)
def choose(op: cf.CondBrOp, condition: ir.Array, *values: ir.Array) -> tuple[ir.Block, tuple[ir.Array, ...]]:
    count = len(op.true_values)
    return (op.successors[0], values[:count]) if condition else (op.successors[1], values[count:])
