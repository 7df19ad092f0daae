"""Reads an integer as `clamp(source + offset)`, by looking through casts, additions of constants, and limits."""

from typing import NamedTuple

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.intervals import Range
from qfuse.dialects.builtin import ops_gen as builtin
from qfuse.transforms.analysis.ranges import Ranges


class Clamp(NamedTuple):
    """min(max(source + offset, low), high), in exact arithmetic. `unsigned` says how to read the source's bits."""

    source: ir.Value
    unsigned: bool
    offset: int
    low: int
    high: int
    # The range of source + offset. A limit has an effect only if it lies inside this.
    unclamped: Range

    @property
    def range(self) -> Range:
        return Range(self.low, self.high)

    @property
    def is_shift(self) -> bool:
        """Whether it only adds the offset, as neither limit is ever reached."""
        return self.unclamped == self.range

    def shifted(self, amount: int) -> "Clamp":
        unclamped = Range(self.unclamped.low + amount, self.unclamped.high + amount)
        return Clamp(self.source, self.unsigned, self.offset + amount, self.low + amount, self.high + amount, unclamped)


def as_clamp(value: ir.Value, ranges: Ranges, unsigned: bool = False) -> Clamp:
    """The number that the value's bits stand for, read as signed or as unsigned."""
    width = value.type.width if isinstance(value.type, ir.IntegerType) else 64
    limits = ir.IntegerType(width, "ui" if unsigned else "i").limits
    found = _through_op(value, ranges) if width > 1 else None
    if found and found.range.within(limits):
        return found
    own = ranges.of(value)
    own = own if own.within(limits) else Range(*limits)
    return Clamp(value, unsigned, 0, *own, own)


def as_stored(value: ir.Value, ranges: Ranges) -> Clamp:
    """The bits read as signed, or as unsigned if only that reading leads back to an earlier value."""
    signed = as_clamp(value, ranges)
    return as_clamp(value, ranges, unsigned=True) if signed.source is value else signed


def _through_op(value: ir.Value, ranges: Ranges) -> Clamp | None:
    """A number that equals the value modulo 2^width."""
    op = value.owner
    if not isinstance(op, ir.Operation) or any(operand.type == ir.I1 for operand in op.operands):
        return None
    if isinstance(op, arith.ExtsiOp | arith.ExtuiOp | arith.IndexCastOp):
        return as_clamp(op.operand, ranges, unsigned=isinstance(op, arith.ExtuiOp))
    if isinstance(op, arith.TrunciOp | builtin.UnrealizedConversionCastOp):
        return as_stored(op.operands[0], ranges)
    if not isinstance(op, arith.AddiOp | arith.SubiOp | arith.MaxsiOp | arith.MinsiOp):
        return None
    swap = op.rhs.constant is None and op.has(ir.Trait.COMMUTATIVE)
    operand, constant = (op.rhs, op.lhs.constant) if swap else (op.lhs, op.rhs.constant)
    if constant is None:
        return None
    inner, amount = as_clamp(operand, ranges), int(constant)
    if isinstance(op, arith.AddiOp | arith.SubiOp):
        return inner.shifted(amount if isinstance(op, arith.AddiOp) else -amount)
    limit = max if isinstance(op, arith.MaxsiOp) else min
    return inner._replace(low=limit(inner.low, amount), high=limit(inner.high, amount))
