"""Scalar ops as functions on real numbers, without their rounding. They suggest candidates, and prove nothing."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tosa import ops_gen as tosa

LIMITS = (arith.MaxsiOp, arith.MinsiOp, arith.MaximumfOp, arith.MinimumfOp)
CASTS = (arith.ExtsiOp, arith.TrunciOp, arith.SitofpOp, arith.FptosiOp, math.RoundOp, math.RoundevenOp)

IDEAL: dict[type[ir.Operation], Callable[..., Any]] = {
    **dict.fromkeys(CASTS, np.positive),
    **dict.fromkeys((arith.AddiOp, arith.AddfOp), np.add),
    **dict.fromkeys((arith.SubiOp, arith.SubfOp), np.subtract),
    **dict.fromkeys((arith.MuliOp, arith.MulfOp), np.multiply),
    **dict.fromkeys((arith.MaxsiOp, arith.MaximumfOp), np.maximum),
    **dict.fromkeys((arith.MinsiOp, arith.MinimumfOp), np.minimum),
    arith.DivfOp: np.divide,
    arith.ShliOp: lambda value, bits: value * 2.0**bits,
    tosa.ApplyScaleOp: lambda value, multiplier, shift: value * multiplier * 2.0**-shift,
}


def unclamped(value: ir.Value, given: Mapping[ir.Value, Any]) -> Any:
    """The value in real arithmetic, with constant limits left out. NaN if an op has no ideal form."""
    known = {key: np.asarray(each, np.float64) for key, each in given.items()}

    def visit(current: ir.Value) -> Any:
        op = current.owner
        if current in known:
            return known[current]
        if current.constant is not None:
            return current.constant.astype(np.float64)
        if not isinstance(op, ir.Operation) or type(op) not in IDEAL:
            return np.nan
        varying = [operand for operand in op.operands if operand.constant is None]
        is_limit = isinstance(op, LIMITS) and len(varying) == 1
        known[current] = visit(varying[0]) if is_limit else IDEAL[type(op)](*map(visit, op.operands))
        return known[current]

    with np.errstate(all="ignore"):
        return visit(value)
