"""The formula of each elementwise op, on traced scalars. It is both the op's meaning and the body of its loop nest.

Where the specification leaves a result open (division by zero, floats beyond an integer type), it is XLA's.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.semantics import width_of
from qfuse.dialects.arith.trace import Scalar, applying, constant
from qfuse.dialects.hlo.attributes import mnemonic
from qfuse.dialects.hlo.shapes import is_elementwise
from qfuse.dialects.math import ops_gen as math

Formula = Callable[..., Scalar]


def logistic(x: Scalar) -> Scalar:
    return 1 / (1 + (-x).apply(math.ExpOp))


def _compare(lhs: Scalar, predicate: Any, rhs: Scalar | int) -> Scalar:
    return lhs.emit(
        (arith.CmpfOp if lhs.is_float else arith.CmpiOp)(lhs.value, lhs.like(rhs).value, predicate=predicate)
    )


def _divide(signed: bool, remainder: bool) -> Formula:
    op = [[arith.DivuiOp, arith.RemuiOp], [arith.DivsiOp, arith.RemsiOp]][signed][remainder]

    def divide(lhs: Scalar, rhs: Scalar) -> Scalar:
        traps = by_zero = rhs.equals(0)
        if signed:
            traps |= lhs.equals(-(2 ** (width_of(lhs.type) - 1))) & rhs.equals(-1)
        return by_zero.select(lhs if remainder else -1, lhs.apply(op, traps.select(1, rhs)))

    return divide


def _power(signed: bool) -> Formula:
    def power(base: Scalar, exponent: Scalar) -> Scalar:
        result, square = base.like(1), base
        for bit in range(width_of(base.type)):
            result = ((exponent >> bit) & 1).equals(0).select(result, result * square)
            square = square * square
        return ((exponent < 0) & base.differs(1) & base.differs(-1)).select(0, result) if signed else result

    return power


def _shift(op: Callable[..., ir.Operation]) -> Formula:
    def shift(value: Scalar, amount: Scalar) -> Scalar:
        last = width_of(value.type) - 1
        shifted = value.apply(op, amount.apply(arith.MinuiOp, last))
        return shifted if op is arith.ShrsiOp else _compare(amount, "ule", last).select(shifted, 0)

    return shift


_COMMON: dict[str, Formula] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "maximum": Scalar.maximum,
    "minimum": Scalar.minimum,
}
_FLOAT: dict[str, Formula] = _COMMON | {
    "abs": applying(math.AbsfOp),
    "atan2": applying(math.Atan2Op),
    "cbrt": applying(math.CbrtOp),
    "ceil": applying(math.CeilOp),
    "cosine": applying(math.CosOp),
    "divide": operator.truediv,
    "erf": applying(math.ErfOp),
    "exponential": applying(math.ExpOp),
    "exponential_minus_one": applying(math.Expm1Op),
    "floor": applying(math.FloorOp),
    "is_finite": lambda x: x.apply(math.AbsfOp) < np.inf,
    "log": applying(math.LogOp),
    "log_plus_one": applying(math.Log1pOp),
    "logistic": logistic,
    "power": applying(math.PowfOp),
    "remainder": operator.mod,
    "round_nearest_afz": applying(math.RoundOp),
    "round_nearest_even": applying(math.RoundevenOp),
    "rsqrt": applying(math.RsqrtOp),
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, x)),
    "sine": applying(math.SinOp),
    "sqrt": applying(math.SqrtOp),
    "tan": applying(math.TanOp),
    "tanh": applying(math.TanhOp),
}
_LOGIC: dict[str, Formula] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert}
_BOOLEAN: dict[str, Formula] = _LOGIC | dict(
    add=operator.or_, maximum=operator.or_, multiply=operator.and_, minimum=operator.and_
)
_SIGNED: dict[str, Formula] = {
    **_COMMON,
    **_LOGIC,
    "abs": lambda x: (x < 0).select(-x, x),
    "count_leading_zeros": applying(math.CtlzOp),
    "divide": _divide(signed=True, remainder=False),
    "popcnt": applying(math.CtpopOp),
    "power": _power(signed=True),
    "remainder": _divide(signed=True, remainder=True),
    "shift_left": _shift(arith.ShliOp),
    "shift_right_arithmetic": _shift(arith.ShrsiOp),
    "shift_right_logical": _shift(arith.ShruiOp),
    "sign": lambda x: x.clip(-1, 1),
}
_UNSIGNED: dict[str, Formula] = _SIGNED | {
    "abs": lambda x: x,
    "divide": _divide(signed=False, remainder=False),
    "maximum": applying(arith.MaxuiOp),
    "minimum": applying(arith.MinuiOp),
    "power": _power(signed=False),
    "remainder": _divide(signed=False, remainder=True),
    "sign": lambda x: x.apply(arith.MinuiOp, 1),
}


def _is_unsigned(type: ir.Type) -> bool:
    return isinstance(type, ir.IntegerType) and type.limits[0] == 0


def _signless(value: Scalar) -> Scalar:
    return value.to(ir.IntegerType(value.type.width)) if isinstance(value.type, ir.IntegerType) else value


def _formulas(type: ir.Type) -> dict[str, Formula]:
    if isinstance(type, ir.FloatType):
        return _FLOAT
    return _BOOLEAN if type == ir.I1 else _UNSIGNED if _is_unsigned(type) else _SIGNED


def arithmetic(name: str, *operands: Scalar) -> Scalar:
    """The op of this mnemonic, on operands of one type."""
    type = operands[0].type
    if name not in _formulas(type):
        raise ir.Error(f"'{name}' is not defined on {type}", operands[0].builder.location)
    result = _formulas(type)[name](*map(_signless, operands))
    return result if name == "is_finite" else result.to(type)


def convert(value: Scalar, type: ir.Type) -> Scalar:
    """Floats saturate to an integer type, and NaN becomes 0."""
    if type == ir.I1 != value.type:
        return _signless(value).differs(0)
    if not (value.is_float and isinstance(type, ir.IntegerType)):
        return value.to(type)
    value = value.to(ir.F32) if value.type == ir.F16 else value
    (low, high), real = type.limits, value.type.dtype.type
    top = real(high) if int(real(high)) <= high else np.nextafter(real(high), real(0))
    # One comparison with a least value of 0 catches NaN too, and is one instruction.
    raised = value.is_nan().select(0, value).maximum(low) if low else (value > 0).select(value, 0)
    inside = raised.minimum(top).to(type)
    return inside if int(top) == high else (value > top).select(inside.like(high), inside)


def ordered_bits(value: Scalar) -> Scalar:
    """An integer that orders floats totally: -NaN, -infinity, ..., -0, +0, ..., +infinity, +NaN."""
    width = width_of(value.type)
    bits = value.bitcast(ir.IntegerType(width))
    return (bits < 0).select(bits ^ (2 ** (width - 1) - 1), bits)


def is_less(lhs: Scalar, rhs: Scalar) -> Scalar:
    """NaN counts as the greatest."""
    if lhs.is_float:
        return (lhs < rhs) | (rhs.is_nan() & ~lhs.is_nan())
    return _compare(_signless(lhs), "ult" if _is_unsigned(lhs.type) else "slt", _signless(rhs))


def _comparison(op: Any, lhs: Scalar, rhs: Scalar) -> Scalar:
    direction = op.comparison_direction.lower()
    if lhs.is_float and op.compare_type != "TOTALORDER":
        return _compare(lhs, "une" if direction == "ne" else f"o{direction}", rhs)
    prefix = "" if direction in ("eq", "ne") else "u" if _is_unsigned(lhs.type) else "s"
    bits = ordered_bits if lhs.is_float else _signless
    return _compare(bits(lhs), prefix + direction, bits(rhs))


def bitcast(value: Scalar, type: ir.Type) -> Scalar:
    if value.is_float == isinstance(type, ir.FloatType):
        return value.to(type)
    return value.bitcast(ir.IntegerType(width_of(type))).to(type) if value.is_float else _signless(value).bitcast(type)


def compute(op: ir.Operation, operands: Sequence[Scalar]) -> Scalar:
    """One element of an elementwise op's result."""
    element = ir.storage_type(ir.element_type(op.results[0].type))
    match mnemonic(op):
        case "convert":
            return convert(operands[0], element)
        case "bitcast_convert":
            return bitcast(operands[0], element)
        case "compare":
            return _comparison(op, *operands)
        case "select":
            return operands[0].select(*operands[1:])
        case "clamp":
            return arithmetic("minimum", arithmetic("maximum", operands[1], operands[0]), operands[2])
        case name:
            return arithmetic(name, *operands)


def compute_region(
    region: ir.Region, arguments: Sequence[Scalar], outer: Callable[[ir.Value], Scalar], wanted: Sequence[ir.Value] = ()
) -> list[Scalar]:
    """The `wanted` values of a reduction's body, or else what it returns. `outer` gives one that is defined outside."""
    known, builder = dict(zip(region.block.arguments, arguments, strict=True)), arguments[0].builder

    def scalar(value: ir.Value) -> Scalar:
        if value not in known and value.constant is not None:
            return Scalar(builder, constant(builder, value.constant.item(), ir.storage_type(value.shaped.element)))
        return known[value] if value in known else outer(value)

    for op in region.block:
        if op is region.block.last or op.has(ir.Trait.CONSTANT):
            continue
        copies = mnemonic(op) in ("reshape", "broadcast_in_dim")
        if not (copies or is_elementwise(op)) or any(value.shape for value in (*op.operands, *op.results)):
            raise op.error("is unsupported in the body of a reduction, which must be arithmetic on tensors of rank 0")
        known[op.results[0]] = scalar(op.operands[0]) if copies else compute(op, list(map(scalar, op.operands)))
    return list(map(scalar, wanted or region.block.terminator.operands))
