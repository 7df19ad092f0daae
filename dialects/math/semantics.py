"""What the math ops mean."""

from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.semantics import unsigned
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.semantics import Semantics


def round_half_away(value: Any) -> Any:
    whole = np.trunc(value)
    return whole + np.copysign(np.abs(value - whole) >= 0.5, value)


SEMANTICS = Semantics()
SEMANTICS.plain(
    {
        math.AbsiOp: np.abs,
        math.AbsfOp: np.abs,
        math.RoundOp: round_half_away,
        math.RoundevenOp: np.rint,
        math.FloorOp: np.floor,
        math.CeilOp: np.ceil,
        math.SqrtOp: np.sqrt,
    }
)


@SEMANTICS.of(math.CtlzOp)
def count_leading_zeros(op: math.CtlzOp, value: ir.Array) -> Any:
    type = ir.element_type(op.result.type)
    assert isinstance(type, ir.IntegerType)
    powers = np.uint64(1) << np.arange(type.width, dtype=np.uint64)
    return type.width - np.searchsorted(powers, unsigned(value, op.operand).astype(np.uint64), side="right")
