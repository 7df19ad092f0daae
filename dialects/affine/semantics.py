"""What the affine ops mean."""

import functools
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.affine import ops_gen as affine
from qfuse.dialects.semantics import Semantics

SEMANTICS = Semantics()


@SEMANTICS.of(affine.ApplyOp, affine.MinOp, affine.MaxOp)
def apply(op: affine.ApplyOp | affine.MinOp | affine.MaxOp, *operands: ir.Array) -> Any:
    results = op.map.evaluate(operands, operands[op.map.dimension_count :])
    return functools.reduce(np.maximum if isinstance(op, affine.MaxOp) else np.minimum, results)
