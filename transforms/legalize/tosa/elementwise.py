"""Lowers the elementwise TOSA operators. Each is a formula on scalars."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.trace import Operand, Scalar, applying
from qfuse.dialects.hlo import scalars
from qfuse.dialects.linalg.builders import at, elementwise
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tensor.builders import reshape
from qfuse.dialects.tosa import elements
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.ir.matching import is_splat
from qfuse.transforms.rescale.to_arith import scale

PATTERNS = ir.Patterns()


def extremum(largest: bool, nan_mode: str, lhs: Scalar, rhs: Operand) -> Scalar:
    if lhs.is_float and nan_mode == "IGNORE":
        return lhs.apply(arith.MaxnumfOp if largest else arith.MinnumfOp, rhs)
    if isinstance(lhs.type, ir.IntegerType) and (lhs.type.unsigned or lhs.type == ir.I1):
        bits = lhs.to(ir.IntegerType(lhs.type.width))
        other = rhs.to(bits.type) if isinstance(rhs, Scalar) else elements.read_as(np.array(rhs), bits.type).item()
        return bits.apply(arith.MaxuiOp if largest else arith.MinuiOp, other).to(lhs.type)
    return lhs.maximum(rhs) if largest else lhs.minimum(rhs)


def _convert(op: tosa.CastOp, value: Scalar) -> Scalar:
    target = op.output.shaped.element
    if value.is_float and isinstance(target, ir.IntegerType) and target != ir.I1:
        value = value.to(ir.F64 if value.type == ir.F64 else ir.F32).apply(math.RoundevenOp)
    return scalars.convert(value, target)


def _table(op: tosa.TableOp, value: Scalar) -> Scalar:
    if value.type == ir.I8:
        return at(value.like(op.table), value.to(ir.I32) + 128)
    wide = value.to(ir.I32)
    index = (wide >> 7) + 256
    base, following = (at(value.like(op.table), position).to(ir.I32) for position in (index, index + 1))
    return (base << 7) + (following - base) * (wide & 127)


def _clamp(op: tosa.ClampOp, value: Scalar) -> Scalar:
    low, high = (elements.attribute_value(bound, value.type) for bound in (op.min_val, op.max_val))
    return extremum(False, op.nan_mode, extremum(True, op.nan_mode, value, low), high)


def _shift(op: Any, value: Scalar, amount: Scalar) -> Scalar:
    """An amount outside the width, which the specification leaves open, shifts every bit out."""
    last, amounts = elements.integer_type(op.output).width - 1, op.input2.constant
    safe = amounts is not None and bool(((amounts >= 0) & (amounts <= last)).all())
    limited = amount if safe else amount.apply(arith.MinuiOp, last)
    if not isinstance(op, tosa.ArithmeticRightShiftOp):
        shifted = value.apply(arith.ShliOp if isinstance(op, tosa.LogicalLeftShiftOp) else arith.ShruiOp, limited)
        return shifted if safe else limited.equals(amount).select(shifted, 0)
    if not op.round:
        return value >> limited
    last_bit_out = (value >> (amount - 1).apply(arith.MinuiOp, last)) & 1
    return (value >> limited) + amount.equals(0).select(0, last_bit_out)


_PLAIN: dict[type[ir.Operation], Callable[..., Scalar]] = {
    tosa.AddOp: operator.add,
    tosa.SubOp: operator.sub,
    tosa.IntdivOp: operator.truediv,
    **dict.fromkeys((tosa.BitwiseAndOp, tosa.LogicalAndOp), operator.and_),
    **dict.fromkeys((tosa.BitwiseOrOp, tosa.LogicalOrOp), operator.or_),
    **dict.fromkeys((tosa.BitwiseXorOp, tosa.LogicalXorOp), operator.xor),
    **dict.fromkeys((tosa.BitwiseNotOp, tosa.LogicalNotOp), operator.invert),
    tosa.EqualOp: Scalar.equals,
    tosa.GreaterOp: operator.gt,
    tosa.GreaterEqualOp: operator.ge,
    tosa.SelectOp: Scalar.select,
    tosa.AbsOp: lambda value: value.apply(math.AbsfOp if value.is_float else math.AbsiOp),
    tosa.ClzOp: applying(math.CtlzOp),
    tosa.CeilOp: applying(math.CeilOp),
    tosa.FloorOp: applying(math.FloorOp),
    tosa.PowOp: applying(math.PowfOp),
    tosa.ExpOp: applying(math.ExpOp),
    tosa.LogOp: applying(math.LogOp),
    tosa.RsqrtOp: applying(math.RsqrtOp),
    tosa.SinOp: applying(math.SinOp),
    tosa.CosOp: applying(math.CosOp),
    tosa.ErfOp: applying(math.ErfOp),
    tosa.TanhOp: applying(math.TanhOp),
    tosa.ReciprocalOp: lambda value: 1 / value,
    tosa.SigmoidOp: scalars.logistic,
}
_WITH_OP: dict[type[ir.Operation], Callable[..., Scalar]] = {
    tosa.MaximumOp: lambda op, lhs, rhs: extremum(True, op.nan_mode, lhs, rhs),
    tosa.MinimumOp: lambda op, lhs, rhs: extremum(False, op.nan_mode, lhs, rhs),
    **dict.fromkeys((tosa.LogicalLeftShiftOp, tosa.LogicalRightShiftOp, tosa.ArithmeticRightShiftOp), _shift),
    tosa.CastOp: _convert,
    tosa.ClampOp: _clamp,
}


@PATTERNS.on(*_PLAIN)
def lower_plain(op: ir.Operation, rewriter: ir.Rewriter) -> ir.Replacement:
    return elementwise(rewriter, op.operands, op.results[0].shaped.element, _PLAIN[type(op)])


@PATTERNS.on(*_WITH_OP)
def lower_with_op(op: ir.Operation, rewriter: ir.Rewriter) -> ir.Replacement:
    formula = _WITH_OP[type(op)]
    return elementwise(rewriter, op.operands, op.results[0].shaped.element, lambda *values: formula(op, *values))


@PATTERNS.on(tosa.TableOp)
def lower_table(op: tosa.TableOp, rewriter: ir.Rewriter) -> ir.Replacement:
    return elementwise(rewriter, [op.input1], op.output.shaped.element, lambda value: _table(op, value))


@PATTERNS.on(tosa.MulOp)
def lower_mul(op: tosa.MulOp, rewriter: ir.Rewriter) -> ir.Replacement:
    element, factors = op.output.shaped.element, [op.input1, op.input2]
    if op.input1.shaped.element != ir.I32 or is_splat(op.shift, 0):
        return elementwise(rewriter, factors, element, lambda lhs, rhs: lhs.to(element) * rhs.to(element))

    def multiply(lhs: Scalar, rhs: Scalar, shift: Scalar) -> Scalar:
        return scale(lhs, rhs, shift, double_round=False).to(element)

    return elementwise(rewriter, [*factors, reshape(rewriter, op.shift, ())], element, multiply)


@PATTERNS.on(tosa.NegateOp)
def lower_negate(op: tosa.NegateOp, rewriter: ir.Rewriter) -> ir.Replacement:
    element = op.output.shaped.element
    if not isinstance(element, ir.IntegerType):
        return elementwise(rewriter, [op.input1], element, operator.neg)
    wide = ir.I32 if element.width < 32 else ir.I64

    def negate(*numbers: Scalar) -> Scalar:
        value, input_zp, output_zp = (number.to(element).to(wide) for number in numbers)
        return (input_zp + output_zp - value).clip(*element.limits).to(element)

    zero_points = [reshape(rewriter, value, ()) for value in op.operands[1:]]
    return elementwise(rewriter, [op.input1, *zero_points], element, negate)
