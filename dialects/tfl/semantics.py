"""What the tfl ops mean: each runs as the ops that its definition makes."""

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.semantics import constant
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.semantics import Frame, Semantics
from qfuse.dialects.tfl import definitions
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.formats import Format

SEMANTICS = Semantics()
SEMANTICS.of(tfl.PseudoConstOp)(constant)


@SEMANTICS.with_frame(*definitions.DEFINITIONS)
def evaluate(frame: Frame, op: ir.Operation, *operands: ir.Array) -> list[ir.Array]:
    builder = ir.Builder(ir.Block(), location=op.location)
    results = definitions.apply_apart(op, builder)
    builder.add(linalg.YieldOp([result.value for result in results]))
    held = [Format(value.shaped.element).hold(array) for value, array in zip(op.operands, operands, strict=True)]
    pairs = zip(results, frame.run(builder.block, held), strict=True)
    return [array.astype(np.int16) + 128 if result.format.offset else array for result, array in pairs]
