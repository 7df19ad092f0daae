"""What the arith ops mean. Signless integers are held as signed ones, and `i1` as booleans."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith import extremes
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.semantics import Semantics

SEMANTICS = Semantics()


def signed(value: ir.Array) -> ir.Array:
    return -value.astype(np.int8) if value.dtype == bool else value


def width_of(type: ir.Type) -> int:
    """The bits of an element: of its storage if it is quantized, and 64 for an index."""
    element = ir.element_type(type)
    return getattr(getattr(element, "storage", element), "width", 64)


def unsigned(value: ir.Array, operand: ir.Value) -> ir.Array:
    width = width_of(operand.type)
    bits: ir.Array = value.astype(f"u{value.dtype.itemsize}")
    return bits & (2**width - 1) if width < 8 * value.dtype.itemsize else bits


def divide_toward_zero(lhs: ir.Array, rhs: ir.Array) -> Any:
    return (lhs - np.fmod(lhs, rhs)) // rhs


def divide_up(lhs: ir.Array, rhs: ir.Array) -> Any:
    return lhs // rhs + (lhs % rhs != 0)


SEMANTICS.plain(
    {
        arith.AddiOp: lambda lhs, rhs: signed(lhs) + signed(rhs),
        arith.SubiOp: lambda lhs, rhs: signed(lhs) - signed(rhs),
        arith.MuliOp: np.multiply,
        arith.DivsiOp: divide_toward_zero,
        arith.FloordivsiOp: np.floor_divide,
        arith.CeildivsiOp: divide_up,
        arith.RemsiOp: np.fmod,
        arith.AndiOp: np.bitwise_and,
        arith.OriOp: np.bitwise_or,
        arith.XoriOp: np.bitwise_xor,
        arith.ShliOp: np.left_shift,
        arith.ShrsiOp: np.right_shift,
        arith.MaxsiOp: lambda lhs, rhs: np.maximum(signed(lhs), signed(rhs)),
        arith.MinsiOp: lambda lhs, rhs: np.minimum(signed(lhs), signed(rhs)),
        arith.AddfOp: np.add,
        arith.SubfOp: np.subtract,
        arith.MulfOp: np.multiply,
        arith.DivfOp: np.divide,
        arith.RemfOp: np.fmod,
        arith.MaximumfOp: extremes.maximum,
        arith.MinimumfOp: extremes.minimum,
        arith.MaxnumfOp: np.fmax,
        arith.MinnumfOp: np.fmin,
        arith.NegfOp: np.negative,
        arith.SelectOp: np.where,
        # The cast to the result type does the rest.
        **dict.fromkeys((arith.ExtsiOp, arith.TrunciOp, arith.SitofpOp, arith.IndexCastOp), signed),
        **dict.fromkeys((arith.ExtfOp, arith.TruncfOp), np.asarray),
        arith.FptosiOp: lambda value: value.astype(np.int64),
        arith.FptouiOp: lambda value: value.astype(np.uint64),
    }
)

_ON_UNSIGNED: dict[type[ir.Operation], Callable[..., Any]] = {
    arith.DivuiOp: np.floor_divide,
    arith.CeildivuiOp: divide_up,
    arith.RemuiOp: np.remainder,
    arith.ShruiOp: np.right_shift,
    arith.MaxuiOp: np.maximum,
    arith.MinuiOp: np.minimum,
    arith.ExtuiOp: np.asarray,
    arith.UitofpOp: np.asarray,
    arith.IndexCastuiOp: np.asarray,
}


@SEMANTICS.of(*_ON_UNSIGNED)
def on_unsigned(op: ir.Operation, *operands: ir.Array) -> Any:
    return _ON_UNSIGNED[type(op)](*map(unsigned, operands, op.operands))


@SEMANTICS.of(arith.MulsiExtendedOp, arith.MuluiExtendedOp)
def extended_product(op: ir.Operation, *operands: ir.Array) -> list[ir.Array]:
    factors = map(signed, operands) if isinstance(op, arith.MulsiExtendedOp) else map(unsigned, operands, op.operands)
    width = width_of(op.results[0].type)
    product = np.multiply(*(factor.astype(object) for factor in factors))
    return [np.array(half % 2**width, np.uint64) for half in (product, product >> width)]


@SEMANTICS.of(arith.ConstantOp)
def constant(op: ir.Operation) -> ir.Array | None:
    return op.results[0].known


@SEMANTICS.of(arith.BitcastOp)
def bitcast(op: arith.BitcastOp, value: ir.Array) -> ir.Array:
    return value.view(op.result.type.dtype)


@SEMANTICS.of(arith.CmpiOp)
def compare_integers(op: arith.CmpiOp, *operands: ir.Array) -> Any:
    compared = map(unsigned, operands, op.operands) if op.predicate.startswith("u") else map(signed, operands)
    return getattr(operator, op.predicate[-2:])(*compared)


@SEMANTICS.of(arith.CmpfOp)
def compare_floats(op: arith.CmpfOp, lhs: ir.Array, rhs: ir.Array) -> Any:
    unordered = np.isnan(lhs) | np.isnan(rhs)
    fixed = {"false": False, "uno": False, "true": True, "ord": True}
    ordered = fixed[op.predicate] if op.predicate in fixed else getattr(operator, op.predicate[1:])(lhs, rhs)
    return np.where(unordered, op.predicate.startswith(("u", "true")), ordered)
