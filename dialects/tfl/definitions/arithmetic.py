"""Ops on two or more tensors, element by element, with broadcasting."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays.loops import Formula
from qfuse.dialects.linalg.builders import at
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions.table import ANY, FLOATS, NUMBERS, REALS, Definitions, require_alike
from qfuse.dialects.tfl.fixed_point import Multiplier, shift_right
from qfuse.dialects.tfl.formats import BOOL, Format, require
from qfuse.dialects.tfl.tables import power_of_two
from qfuse.dialects.tfl.tensors import Held, elementwise

defines = Definitions()

_GREATEST_FLOAT = (2 - 2**-23) * 2**127
_COMPARISONS: dict[type[ir.Operation], Formula] = {
    tfl.EqualOp: Scalar.equals,
    tfl.NotEqualOp: Scalar.differs,
    tfl.LessOp: operator.lt,
    tfl.LessEqualOp: operator.le,
    tfl.GreaterOp: operator.gt,
    tfl.GreaterEqualOp: operator.ge,
}


def _plain(op: ir.Operation, out: Format, formula: Formula, *operands: Held) -> Held:
    """A formula on the held values as they are, and then the op's activation."""
    require_alike(out, *(operand.format for operand in operands))
    activation = getattr(op, "fused_activation_function", None)
    if out.is_float and activation == "NONE":
        # The reference clamps even then, so that a mask of minus infinity becomes finite.
        return elementwise(out, lambda *values: formula(*values).clip(-_GREATEST_FLOAT, _GREATEST_FLOAT), *operands)
    return elementwise(out, lambda *values: out.activate(formula(*values), activation or "NONE"), *operands)


def _rescaled(op: ir.Operation, out: Format, combine: Formula, scale: Any, lhs: Held, rhs: Held) -> Held:
    """Combines the centred values, and scales the result to the output."""
    activation = getattr(op, "fused_activation_function", "NONE")

    def formula(left: Scalar, right: Scalar) -> Scalar:
        return out.store(Multiplier.of(scale)(combine(lhs.format.centred(left), rhs.format.centred(right))), activation)

    return elementwise(out, formula, lhs, rhs)


def _at_common_scale(combine: Formula, headroom: int, lhs: Format, rhs: Format) -> tuple[Formula, float]:
    """`combine` on values that were given extra bits and brought to one scale, and that scale."""
    common = 2 * max(lhs.scale, rhs.scale)

    def aligned(left: Scalar, right: Scalar) -> Scalar:
        to_left, to_right = Multiplier.of(lhs.scale / common), Multiplier.of(rhs.scale / common)
        return combine(to_left(left << headroom), to_right(right << headroom))

    return aligned, common / 2**headroom


@defines(NUMBERS, tfl.AddOp, tfl.SubOp)
def add(op: tfl.AddOp | tfl.SubOp, out: Format, lhs: Held, rhs: Held) -> Held:
    combine = operator.add if isinstance(op, tfl.AddOp) else operator.sub
    if not out.is_quantized:
        return _plain(op, out, combine, lhs, rhs)
    require_alike(out, lhs.format, rhs.format)
    if out.held == ir.I16 and op.pot_scale_int16:
        powers = [power for each in (out, lhs.format, rhs.format) if (power := power_of_two(each.scale)) is not None]
        if len(powers) == 3:
            return _add_shifted(op, out, combine, [powers[0] - power for power in powers[1:]], lhs, rhs)
    aligned, scale = _at_common_scale(combine, 15 if out.held == ir.I16 else 20, lhs.format, rhs.format)
    return _rescaled(op, out, aligned, scale / out.scale, lhs, rhs)


def _add_shifted(op: tfl.AddOp | tfl.SubOp, out: Format, combine: Formula, shifts: list[int], *terms: Held) -> Held:
    fits = min(shifts) == 0 and max(shifts) < 16
    require(fits, "needs power-of-two int16 scales of which one is the output's, and the other no coarser")

    def formula(*values: Scalar) -> Scalar:
        shifted = (shift_right(value.to(ir.I64), shift) for value, shift in zip(values, shifts, strict=True))
        return out.store(combine(*shifted), op.fused_activation_function)

    return elementwise(out, formula, *terms)


@defines(NUMBERS, tfl.MulOp)
def mul(op: tfl.MulOp, out: Format, lhs: Held, rhs: Held) -> Held:
    if not out.is_quantized:
        return _plain(op, out, operator.mul, lhs, rhs)
    require_alike(out, lhs.format, rhs.format)
    return _rescaled(op, out, operator.mul, lhs.format.scale * rhs.format.scale / out.scale, lhs, rhs)


def _square_of_difference(left: Scalar, right: Scalar) -> Scalar:
    difference = left - right
    return difference * difference


@defines(("float32", "int8", "int32"), tfl.SquaredDifferenceOp)
def squared_difference(op: tfl.SquaredDifferenceOp, out: Format, lhs: Held, rhs: Held) -> Held:
    if not out.is_quantized:
        return _plain(op, out, _square_of_difference, lhs, rhs)
    require_alike(out, lhs.format, rhs.format)
    aligned, scale = _at_common_scale(_square_of_difference, 7, lhs.format, rhs.format)
    return _rescaled(op, out, aligned, scale * scale / out.scale, lhs, rhs)


@defines(REALS, tfl.PreluOp)
def prelu(op: tfl.PreluOp, out: Format, x: Held, alpha: Held) -> Held:
    if out.is_float:
        return _plain(op, out, lambda value, slope: (value >= 0).select(value, value * slope), x, alpha)
    require_alike(out, x.format)
    require(
        alpha.format.kind == ("uint8" if out.offset else "int8"), f"does not support factors of {alpha.format.kind}"
    )
    source, slope_scale, result = x.format.scale, alpha.format.scale, out.scale

    def formula(value: Scalar, slope: Scalar) -> Scalar:
        value = x.format.centred(value)
        below = Multiplier.of(source * slope_scale / result)(value * alpha.format.centred(slope))
        # Each side is stored apart, so that the back end finds a cheap form for it.
        return (value >= 0).select(out.store(Multiplier.of(source / result)(value.maximum(0))), out.store(below))

    return elementwise(out, formula, x, alpha)


def _floor_mod(left: Scalar, right: Scalar) -> Scalar:
    rest = left % right
    return (rest.differs(0) & ((rest < 0) ^ (right < 0))).select(rest + right, rest)


def _floor_div(left: Scalar, right: Scalar) -> Scalar:
    """The reference goes through float64, which never rounds a quotient of 32-bit integers to a whole number."""
    if isinstance(left.type, ir.IntegerType):
        return (left - _floor_mod(left, right)) / right
    return (left.to(ir.F64) / right.to(ir.F64)).apply(math.FloorOp).to(left.type)


_DIVISIONS: dict[type[ir.Operation], Formula] = {
    tfl.DivOp: operator.truediv,
    tfl.FloorDivOp: _floor_div,
    tfl.FloorModOp: _floor_mod,
}


@defines((*FLOATS, "int32"), *_DIVISIONS)
def divide(op: ir.Operation, out: Format, lhs: Held, rhs: Held) -> Held:
    formula = _DIVISIONS[type(op)]
    if out.is_float:
        return _plain(op, out, formula, lhs, rhs)
    require_alike(out, rhs.format)
    if rhs.literal is None:
        # A divisor of 0 indexes outside this table, which stops the run with an error.
        ones = rhs.beside([1], out)
        rhs = elementwise(out, lambda value, ones: value * at(ones, value.equals(0)), rhs, reads=[ones])
    require(rhs.literal is None or rhs.literal.all(), "divides by zero")
    # In 64 bits, the least integer over -1 does not trap.
    return _plain(op, out, lambda left, right: formula(left.to(ir.I64), right.to(ir.I64)).to(ir.I32), lhs, rhs)


def _define_plain(types: tuple[str, ...], cls: type[ir.Operation], formula: Callable[..., Scalar]) -> None:
    defines(types, cls)(lambda op, out, *operands: _plain(op, out, formula, *operands))


_define_plain(NUMBERS, tfl.MaximumOp, lambda a, b: (a > b).select(a, b) if a.is_float else a.maximum(b))
_define_plain(NUMBERS, tfl.MinimumOp, lambda a, b: (a < b).select(a, b) if a.is_float else a.minimum(b))
_define_plain((*FLOATS, "int32"), tfl.AddNOp, lambda *terms: functools.reduce(operator.add, terms))
_define_plain(FLOATS, tfl.PowOp, lambda base, power: base.apply(math.PowfOp, power))
_define_plain(FLOATS, tfl.Atan2Op, lambda y, x: y.apply(math.Atan2Op, x))
_define_plain(("bool",), tfl.LogicalAndOp, operator.and_)
_define_plain(("bool",), tfl.LogicalOrOp, operator.or_)
_define_plain(("bool",), tfl.LogicalNotOp, operator.invert)


@defines((*NUMBERS, "bool"), tfl.EqualOp, tfl.NotEqualOp)
@defines(NUMBERS, tfl.LessOp, tfl.LessEqualOp, tfl.GreaterOp, tfl.GreaterEqualOp)
def compare(op: ir.Operation, _out: Format, lhs: Held, rhs: Held) -> Held:
    def as_stored(format: Format) -> bool:
        # The reference orders int16 by the stored values, whatever their scales.
        return not format.is_quantized or (format.held == ir.I16 and not isinstance(op, tfl.EqualOp | tfl.NotEqualOp))

    def number(held: Scalar, format: Format) -> Scalar:
        return held if as_stored(format) else Multiplier.of(format.scale)(format.centred(held) << 8)

    require_alike(lhs.format, rhs.format)
    # There the reference shifts by a negative count, or aborts.
    require(
        all(as_stored(x.format) or x.format.scale < 1 for x in (lhs, rhs)),
        "has no defined result at a scale of 1 or more",
    )
    holds = _COMPARISONS[type(op)]
    return elementwise(BOOL, lambda left, right: holds(number(left, lhs.format), number(right, rhs.format)), lhs, rhs)


@defines(ANY, tfl.SelectOp, tfl.SelectV2Op, subject=1)
def select(op: ir.Operation, out: Format, condition: Held, chosen: Held, other: Held) -> Held:
    require(condition.format == BOOL, "needs a condition of type bool")
    require_alike(out, chosen.format, other.format)
    if isinstance(op, tfl.SelectOp) and condition.rank == 1:
        condition = condition.reshape([condition.size, *[1] * (chosen.rank - 1)])
    return elementwise(out, Scalar.select, condition, chosen, other)
