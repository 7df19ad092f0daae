"""func.func private @name(%arg: type {...}) -> (type {...}) attributes {...} { ... }"""

from __future__ import annotations

from qfuse import ir
from qfuse.dialects.func import ops_gen as func


def parse_func(parser: ir.Parser, state: ir.ParsedOp) -> None:
    names = []

    def annotated_type() -> tuple[ir.Type, ir.Dictionary]:
        return parser.type(), ir.Dictionary.of(parser.optional_dictionary())

    def argument() -> tuple[ir.Type, ir.Dictionary]:
        if parser.at("%"):
            names.append(parser.operand())
            parser.expect(":")
        parsed = annotated_type()
        parser.skip_location()
        return parsed

    if parser.peek_name() in ("private", "public", "nested"):
        state.attributes["sym_visibility"] = ir.StringAttr(parser.name())
    parser.expect("@")
    state.attributes["sym_name"] = ir.StringAttr(parser.name())
    arguments, results = parser.delimited("(", argument, ")"), []
    if parser.accept("->"):
        results = parser.delimited("(", annotated_type, ")") if parser.at("(") else [(parser.type(), ir.Dictionary())]
    inputs = tuple(type for type, _ in arguments)
    state.attributes["function_type"] = ir.FunctionType(inputs, tuple(type for type, _ in results))
    for name, annotated in (("arg_attrs", arguments), ("res_attrs", results)):
        if any(attrs.entries for _, attrs in annotated):
            state.attributes[name] = ir.ArrayAttr(tuple(attrs for _, attrs in annotated))
    if parser.accept("attributes"):
        state.attributes |= parser.dictionary()
    if len(names) not in (0, len(inputs)):
        raise parser.error("expected a name for every argument, or for none")
    state.regions.append(parser.region(list(zip(names, inputs, strict=False))) if parser.at("{") else ir.Region())


def print_func(printer: ir.Printer, op: func.FuncOp) -> None:
    def annotated(texts: list[str], attrs: tuple[ir.Dictionary, ...] | None) -> str:
        pairs = zip(texts, attrs or [ir.Dictionary()] * len(texts), strict=True)
        return ", ".join(f"{text} {printer.attribute(each)}" if each.entries else text for text, each in pairs)

    type = op.function_type
    inputs = [str(input) for input in type.inputs]
    if op.body.blocks:
        inputs = [f"{printer.names([value])}: {value.type}" for value in op.body.block.arguments]
    printer.word(op.sym_visibility or "")
    printer.word(f"{ir.SymbolRef(op.sym_name)}({annotated(inputs, op.arg_attrs)})")
    if results := annotated([str(result) for result in type.results], op.res_attrs):
        bare = results == str(type.results[0]) and not results.startswith("(")
        printer.word(f"-> {results}" if bare else f"-> ({results})")
    printer.dictionary(op, omit=op.DEFINITION.attrs, keyword="attributes")
    if op.body.blocks:
        printer.region(op.body, entry_arguments=False)
