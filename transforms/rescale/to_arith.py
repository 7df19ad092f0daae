"""Spells `tosa.apply_scale` out in arith ops, for the back end and for tools that do not know it."""

import functools

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.semantics import width_of
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.transforms.legalize.tosa import rules_gen


def lower_to_arith(function: ir.Operation, include_apply_rescale: bool, use_32_bit: bool) -> None:
    patterns = ir.Patterns(rules_gen.PATTERNS)
    patterns.on(tosa.ApplyScaleOp)(functools.partial(_lower_apply_scale, use_32_bit=use_32_bit))
    illegal = ["tosa.const", "tosa.apply_scale"] if include_apply_rescale else ["tosa.const"]
    ir.convert(function, ir.ConversionTarget(illegal), patterns)


def _lower_apply_scale(op: tosa.ApplyScaleOp, rewriter: ir.Rewriter, use_32_bit: bool) -> ir.Replacement:
    type = op.output.type
    if op.rounding_mode == "INEXACT_ROUND" or not getattr(type, "is_static", isinstance(type, ir.IntegerType)):
        return None
    value, multiplier, shift = (Scalar(rewriter, operand) for operand in op.operands)
    narrow = use_32_bit and all(width_of(each.type) <= 32 for each in (op.value, op.multiplier, op.output))
    lower = _scale_in_halves if narrow else scale
    return lower(value, multiplier, shift.to(ir.I32, unsigned=True), op.rounding_mode == "DOUBLE_ROUND").to(type).value


def scale(value: Scalar, multiplier: Scalar, shift: Scalar, double_round: bool) -> Scalar:
    """The product over 2^shift, rounded as TOSA does, in 64 bits."""
    one, amount = value.like(1, ir.I64), shift.to(ir.I64, unsigned=True)
    total = value.to(ir.I64) * multiplier.to(ir.I64) + (one << amount).apply(arith.ShruiOp, one)
    if double_round:
        nudge = (value >= 0).select(one.like(2**30), -(2**30))
        total = (shift > 31).select(nudge + total, total)
    return total >> amount


def _scale_in_halves(value: Scalar, multiplier: Scalar, shift: Scalar, double_round: bool) -> Scalar:
    """The same sum, held in two 32-bit words. The shift must be at least 1."""
    value = value.to(ir.I32)
    zero, one, two, thirty, word = map(value.like, (0, 1, 2, 30, 32))
    product = value.builder.add(arith.MulsiExtendedOp(value.value, multiplier.to(ir.I32).value))
    low, high = value.like(product.low), value.like(product.high)
    drops_low, rounds_high = shift >= word, shift > word
    up, down = drops_low.select(zero, word - shift), drops_low.select(shift - word, zero)
    if double_round:
        direction = drops_low.select((value >= zero).select(one, -1), zero)
        carry = (low.apply(arith.ShruiOp, thirty) + direction) >> two
        low, high = low + (direction << thirty), high + carry
    rounded = low + rounds_high.select(zero, one << (shift - one))
    high += value.emit(arith.CmpiOp(low.value, rounded.value, predicate="ugt")).to(ir.I32)
    high += rounds_high.select(one << (down - one), zero)
    return drops_low.select(zero, rounded.apply(arith.ShruiOp, shift)) + ((high << up) >> down)
