"""What a call means."""

from qfuse import ir
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.func.checks import find_callee
from qfuse.dialects.semantics import Frame, Semantics

SEMANTICS = Semantics()


@SEMANTICS.with_frame(func.CallOp)
def call(frame: Frame, op: func.CallOp, *arguments: ir.Array) -> list[ir.Array]:
    callee = find_callee(op)
    if not callee.body.blocks:
        raise op.error(f"calls @{op.callee}, which has no body")
    return frame.run(callee.body.block, arguments)
