"""module @name attributes {...} { ... }"""

from qfuse import ir


def parse_module(parser: ir.Parser, state: ir.ParsedOp) -> None:
    if parser.accept("@"):
        state.attributes["sym_name"] = ir.StringAttr(parser.name())
    if parser.accept("attributes"):
        state.attributes |= parser.dictionary()
    body = parser.region()
    state.regions.append(body if body.blocks else ir.Region(ir.Block()))


def print_module(printer: ir.Printer, op: ir.Operation) -> None:
    if isinstance(name := op.attributes.get("sym_name"), ir.StringAttr):
        printer.word(str(ir.SymbolRef(name.value)))
    printer.dictionary(op, omit=["sym_name"], keyword="attributes")
    printer.region(op.regions[0], entry_arguments=False)
