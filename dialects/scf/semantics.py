"""What the scf ops mean."""

import numpy as np

from qfuse import ir
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.semantics import Frame, Semantics

SEMANTICS = Semantics()


@SEMANTICS.with_frame(scf.ForOp)
def loop(
    frame: Frame, op: scf.ForOp, lower: ir.Array, upper: ir.Array, step: ir.Array, *inits: ir.Array
) -> list[ir.Array]:
    if step <= 0:
        raise op.error(f"needs a positive step, not {step}")
    carried = list(inits)
    for counter in range(int(lower), int(upper), int(step)):
        carried = frame.run(op.body.block, [np.array(counter, lower.dtype), *carried])
    return carried
