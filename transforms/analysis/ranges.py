"""Intervals that hold every value an integer can take. Signless integers count as signed."""

import itertools
import operator
from collections.abc import Callable, Mapping

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.intervals import Range
from qfuse.dialects.kernel.parts import KernelParts
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.ir import sizes


def _shift_amount(bits: int) -> int:
    return min(max(bits, 0), 64)


# Functions that are monotone in each operand while the others are fixed, so that their extremes lie at corners.
_MONOTONE: dict[type[ir.Operation], Callable[..., int]] = {
    arith.AddiOp: operator.add,
    arith.SubiOp: operator.sub,
    arith.MuliOp: operator.mul,
    arith.MaxsiOp: max,
    arith.MinsiOp: min,
    arith.ShliOp: lambda value, bits: value << _shift_amount(bits),
    arith.ShrsiOp: lambda value, bits: value >> _shift_amount(bits),
    **dict.fromkeys((arith.ExtsiOp, arith.TrunciOp, arith.IndexCastOp), int),
}


def constant_extremes(parts: KernelParts) -> dict[ir.Value, Range]:
    """Those of the constants that an epilogue reads, by its arguments."""
    known = {}
    for extra in parts.extras:
        constant = extra.value.constant
        if extra.argument and constant is not None and constant.size and constant.dtype.kind in "iu":
            known[extra.argument] = Range.of_array(constant)
    return known


class Ranges:
    def __init__(self, known: Mapping[ir.Value, Range] = {}) -> None:
        self._known = dict(known)

    def assume(self, value: ir.Value, known: Range) -> None:
        self._known[value] = known

    def of(self, value: ir.Value) -> Range:
        # Operands first, without recursion: chains of index arithmetic can be long.
        pending = [value]
        while pending:
            op = pending[-1].owner
            operands = op.operands if isinstance(op, ir.Operation) and pending[-1] not in self._known else ()
            if missing := [each for each in operands if each not in self._known and _is_integer(each)]:
                pending += missing
            elif (current := pending.pop()) not in self._known:
                whole, derived = Range.of_type(current.type), self._derive(current)
                self._known[current] = derived if derived and derived.within(whole) else whole
        return self._known[value]

    def _derive(self, value: ir.Value) -> Range | None:
        """The range if nothing wraps around."""
        op = value.owner
        if not isinstance(op, ir.Operation) or not _is_integer(value):
            return None
        if value.constant is not None:
            return Range.of_array(value.constant)
        if value.known is not None:
            return Range(*sizes.limits(value.known.item()))
        if isinstance(op, tensor.ExtractOp):
            table = op.tensor.constant
            return Range.of_array(table) if table is not None and table.size else None
        if not all(map(_is_integer, op.operands)):
            return None
        operands = [self._known[operand] for operand in op.operands]
        if any(operand.type == ir.I1 for operand in op.operands) and not isinstance(op, arith.SelectOp | arith.ExtuiOp):
            return None
        if type(op) in _MONOTONE:
            return _hull(*itertools.starmap(_MONOTONE[type(op)], itertools.product(*operands)))
        match op:
            case arith.SelectOp():
                return _hull(*operands[1], *operands[2])
            case arith.ExtuiOp() if isinstance(op.operand.type, ir.IntegerType):
                return operands[0] if operands[0].low >= 0 else Range(0, 2**op.operand.type.width - 1)
            case arith.AndiOp() if masks := [each.high for each in operands if each.low >= 0]:
                return Range(0, min(masks))
            case arith.DivsiOp() if operands[1].low > 0:
                quotients = [
                    abs(top) // bottom * (-1 if top < 0 else 1) for top, bottom in itertools.product(*operands)
                ]
                return _hull(*quotients)
            case tosa.ApplyScaleOp():
                scaled = _hull(*(x * m >> _shift_amount(shift) for x, m, shift in itertools.product(*operands)))
                return Range(scaled.low, scaled.high + 1)
        return None


def _is_integer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.IntegerType | ir.IndexType)


def _hull(*values: int) -> Range:
    return Range(min(values), max(values))
