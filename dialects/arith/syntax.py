"""The names of constants, and `arith.select`, whose condition's type is written only if it is shaped."""

from __future__ import annotations

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith


def constant_name(op: arith.ConstantOp) -> str:
    value = op.value
    if not isinstance(value, ir.IntegerAttr):
        return "cst"
    if isinstance(value.value, ir.FreeSize):
        return "size"
    return (
        str(value) if value.type == ir.I1 else f"c{value.value}" + ("" if value.type == ir.INDEX else f"_{value.type}")
    )


def parse_select(parser: ir.Parser, state: ir.ParsedOp) -> None:
    state.operands["operands"] = parser.operands()
    state.attributes |= parser.optional_dictionary()
    parser.expect(":")
    *condition, type = parser.separated(parser.type)
    state.types |= {"condition": condition or [ir.I1], "true_value": [type]}


def print_select(printer: ir.Printer, op: arith.SelectOp) -> None:
    printer.word(printer.names(op.operands))
    printer.dictionary(op)
    printer.word(": " + printer.types([op.result] if op.condition.type == ir.I1 else [op.condition, op.result]))
