"""What the math ops mean."""

from collections.abc import Callable
from math import erf
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.semantics import signed, unsigned, width_of
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.semantics import Semantics


def round_half_away(value: Any) -> Any:
    whole = np.trunc(value)
    return whole + np.copysign(np.abs(value - whole) >= 0.5, value)


def in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's float32 functions differ between CPUs; rounded from float64, they hardly do."""
    return lambda *operands: function(*(operand.astype(np.float64) for operand in operands))


error_function = np.vectorize(erf, [np.float64])

_INEXACT: dict[type[ir.Operation], Callable[..., Any]] = {
    math.RsqrtOp: lambda value: 1 / np.sqrt(value),
    math.CbrtOp: np.cbrt,
    math.ExpOp: np.exp,
    math.Exp2Op: np.exp2,
    math.Expm1Op: np.expm1,
    math.LogOp: np.log,
    math.Log2Op: np.log2,
    math.Log10Op: np.log10,
    math.Log1pOp: np.log1p,
    math.TanhOp: np.tanh,
    math.ErfOp: error_function,
    math.SinOp: np.sin,
    math.CosOp: np.cos,
    math.TanOp: np.tan,
    math.AtanOp: np.arctan,
    math.Atan2Op: np.arctan2,
    # `np.power` takes a single exponent of 0.5 as a square root, which differs at -0 and -infinity.
    math.PowfOp: np.float_power,
}

SEMANTICS = Semantics()
SEMANTICS.plain(
    {
        math.AbsiOp: np.abs,
        math.AbsfOp: np.abs,
        math.RoundOp: round_half_away,
        math.RoundevenOp: np.rint,
        math.FloorOp: np.floor,
        math.CeilOp: np.ceil,
        math.TruncOp: np.trunc,
        math.SqrtOp: np.sqrt,
        math.CopysignOp: np.copysign,
        math.FmaOp: lambda a, b, c: a.astype(np.longdouble) * b + c,
        **{op: in_float64(function) for op, function in _INEXACT.items()},
    }
)


def leading_zeros(value: ir.Array, operand: ir.Value) -> Any:
    width = width_of(operand.type)
    powers = np.uint64(1) << np.arange(width, dtype=np.uint64)
    return width - np.searchsorted(powers, unsigned(value, operand).astype(np.uint64), side="right")


@SEMANTICS.of(math.CtlzOp)
def count_leading_zeros(op: math.CtlzOp, value: ir.Array) -> Any:
    return leading_zeros(value, op.operand)


@SEMANTICS.of(math.CttzOp)
def count_trailing_zeros(op: math.CttzOp, value: ir.Array) -> Any:
    return np.bitwise_count(unsigned(np.asarray(~signed(value) & (signed(value) - 1)), op.operand))


@SEMANTICS.of(math.CtpopOp)
def count_set_bits(op: math.CtpopOp, value: ir.Array) -> Any:
    return np.bitwise_count(unsigned(value, op.operand))
