"""What the cf ops mean."""

from qfuse import ir
from qfuse.dialects.cf import ops_gen as cf
from qfuse.dialects.semantics import Semantics

SEMANTICS = Semantics()


@SEMANTICS.of(cf.AssertOp)
def check(op: cf.AssertOp, condition: ir.Array) -> list[ir.Array]:
    if not condition.all():
        raise op.error(f"failed: {op.msg}")
    return []
