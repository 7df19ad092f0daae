"""affine.min #map(%dimension, ...)[%symbol, ...]"""

from typing import Any

from qfuse import ir


def parse_application(parser: ir.Parser, state: ir.ParsedOp) -> None:
    map = state.attributes["map"] = parser.attribute()
    dimensions = parser.delimited("(", parser.operand, ")")
    if not isinstance(map, ir.AffineMap) or len(dimensions) != map.dimension_count:
        raise parser.error("expected an affine map, and an operand for each of its dimensions")
    state.operands["arguments"] = dimensions + (parser.delimited("[", parser.operand, "]") if parser.at("[") else [])
    state.attributes |= parser.optional_dictionary()


def print_application(printer: ir.Printer, op: Any) -> None:
    dimensions, symbols = op.operands[: op.map.dimension_count], op.operands[op.map.dimension_count :]
    printer.word(f"{printer.attribute(op.map)}({printer.names(dimensions)})")
    printer.write(f"[{printer.names(symbols)}]" if symbols else "")
    printer.dictionary(op, omit=["map"])
