"""linalg.generic {indexing_maps = [...], iterator_types = [...]} ins(...) outs(...) attrs = {...} { ... } -> types"""

from __future__ import annotations

from qfuse import ir
from qfuse.dialects.linalg import ops_gen as linalg

_GROUPS = {"ins": "inputs", "outs": "outputs"}


def parse_generic(parser: ir.Parser, state: ir.ParsedOp) -> None:
    state.attributes |= parser.dictionary()
    if isinstance(iterators := state.attributes.get("iterator_types"), ir.ArrayAttr):
        state.attributes["iterator_types"] = ir.ArrayAttr(
            tuple(
                ir.OpaqueAttr(f"#linalg.iterator_type<{item.value}>") if isinstance(item, ir.StringAttr) else item
                for item in iterators.items
            )
        )
    parse_operands(parser, state)
    if parser.accept("attrs"):
        parser.expect("=")
        state.attributes |= parser.dictionary()
    state.regions.append(parser.region())
    state.types["tensors"] = parser.types() if parser.accept("->") else []


def print_generic(printer: ir.Printer, op: linalg.GenericOp) -> None:
    iterators = ir.ArrayAttr(tuple(map(ir.StringAttr, op.iterator_types)))
    printer.word(
        printer.attribute(
            ir.Dictionary.of({"indexing_maps": op.attributes["indexing_maps"], "iterator_types": iterators})
        )
    )
    print_operands(printer, op)
    printer.dictionary(op, omit=op.DEFINITION.attrs, keyword="attrs =")
    printer.region(op.body)
    if op.results:
        printer.word(f"-> ({printer.types(op.results)})" if len(op.results) > 1 else f"-> {op.results[0].type}")


def parse_operands(parser: ir.Parser, state: ir.ParsedOp) -> None:
    for keyword, group in _GROUPS.items():
        if parser.accept(keyword):
            parser.expect("(")
            state.operands[group] = parser.operands()
            state.types[group] = parser.separated(parser.type) if parser.accept(":") else []
            parser.expect(")")


def print_operands(printer: ir.Printer, op: ir.Operation) -> None:
    for keyword, group in _GROUPS.items():
        if values := op.group(group):
            printer.word(f"{keyword}({printer.names(values)} : {printer.types(values)})")
