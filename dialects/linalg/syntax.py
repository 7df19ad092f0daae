"""The custom forms of the structured ops."""

from __future__ import annotations

from qfuse import ir
from qfuse.dialects.linalg import bodies
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.named import input_count
from qfuse.ir.codecs import CODECS

_GROUPS = {"ins": "inputs", "outs": "outputs"}
_LEADING = ("kind", "indexing_maps")
_WITH_BODY = ("linalg.map", "linalg.reduce")


def parse_generic(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """linalg.generic {indexing_maps = [...], iterator_types = [...]} ins(...) outs(...) attrs = {...} {...} -> type"""
    if not isinstance(traits := parser.attribute(), ir.Dictionary):
        raise parser.error("expected a dictionary with 'indexing_maps' and 'iterator_types'")
    state.attributes |= traits.entries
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
    traits = ir.Dictionary.of({"indexing_maps": op.attributes["indexing_maps"], "iterator_types": iterators})
    printer.word(printer.attribute(traits))
    print_operands(printer, op)
    printer.dictionary(op, omit=op.DEFINITION.attrs, keyword="attrs =")
    printer.region(op.body)
    _print_results(printer, op)


def parse_named(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """linalg.elementwise kind = #... indexing_maps = [...] {attributes} ins(...) outs(...) -> type"""
    for name in _LEADING:
        if name in state.definition.attrs and parser.accept(name):
            parser.expect("=")
            state.attributes[name] = parser.attribute()
    state.attributes |= parser.optional_dictionary()
    parse_operands(parser, state)
    state.attributes |= parser.optional_dictionary()
    state.regions.append(_implicit_body(parser, state))
    if "kind" in state.definition.attrs:
        # MLIR's generic form has no default for these.
        types = [type for group in _GROUPS.values() for type in state.types.get(group, ())]
        rank = len(getattr(types[-1], "shape", ()))
        state.attributes.setdefault("indexing_maps", ir.ArrayAttr((ir.AffineMap.of(rank, ir.dims(rank)),) * len(types)))
    state.types["tensors"] = parser.types() if parser.accept("->") else []


def print_named(printer: ir.Printer, op: ir.Operation) -> None:
    leading = [name for name in _LEADING if name in op.attributes and name in op.DEFINITION.attrs]
    for name in leading:
        printer.word(f"{name} = {printer.attribute(op.attributes[name])}")
    printer.dictionary(op, omit=leading)
    print_operands(printer, op)
    _print_results(printer, op)


def parse_compact(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """linalg.reduce ins(...) outs(...) dimensions = [...] (%in: f32, %init: f32) {...}, or with { op } in front"""
    has_body, payload = state.definition.name in _WITH_BODY, None
    if has_body and parser.accept("{"):
        if (name := parser.name()) not in parser.ops:
            raise parser.error(f"custom op '{name}' is unknown")
        payload = parser.ops[name], parser.optional_dictionary()
        parser.expect("}")
    parse_operands(parser, state)
    for name in state.definition.attrs:
        parser.expect(name)
        parser.expect("=")
        state.attributes[name] = ir.DenseArray(ir.I64, tuple(parser.delimited("[", parser.integer, "]")))
    state.attributes |= parser.optional_dictionary()
    state.types["tensors"] = [type for type in state.types.get("outputs", ()) if isinstance(type, ir.TensorType)]
    if payload:
        block = ir.Block(_elements(state))
        inputs, outputs = block.arguments[:-1], block.arguments[-1:]
        operands = inputs if state.definition.name == "linalg.map" else outputs + inputs
        builder = ir.Builder(block, location=parser.location())
        applied = builder.add(payload[0].create(operands, [value.type for value in outputs], payload[1]))
        builder.add(linalg.YieldOp(applied.results))
        state.regions.append(ir.Region(block))
    elif has_body:
        state.regions.append(parser.region(parser.delimited("(", parser.typed_argument, ")")))
    else:
        state.regions.append(_implicit_body(parser, state))


def print_compact(printer: ir.Printer, op: ir.Operation) -> None:
    print_operands(printer, op)
    for name in op.DEFINITION.attrs:
        printer.word(f"{name} = {list(getattr(op, name))}")
    printer.dictionary(op, omit=op.DEFINITION.attrs)
    if op.name in _WITH_BODY:
        arguments = op.regions[0].block.arguments
        printer.word(f"({', '.join(f'{printer.names([value])}: {value.type}' for value in arguments)})")
        printer.region(op.regions[0], entry_arguments=False)


def _elements(state: ir.ParsedOp) -> list[ir.Type]:
    return [ir.element_type(type) for group in _GROUPS.values() for type in state.types.get(group, ())]


def _implicit_body(parser: ir.Parser, state: ir.ParsedOp) -> ir.Region:
    mnemonic, elements = state.definition.name.removeprefix("linalg."), _elements(state)
    if kind := state.definition.attrs.get("kind"):
        mnemonic = CODECS["enum"].decode(state.attributes.get("kind", ir.UNIT), kind)
        if mnemonic is None:
            raise parser.error(f"expected 'kind' to be {kind.describe()}")
    if len(elements) != input_count(mnemonic) + 1:
        raise parser.error(f"'{state.definition.name}' op expected {input_count(mnemonic)} inputs and one output")
    unsigned = "cast" in state.definition.attrs and "cast_unsigned" in str(state.attributes.get("cast"))
    return bodies.implicit_body(mnemonic, elements, unsigned, parser.location())


def _print_results(printer: ir.Printer, op: ir.Operation) -> None:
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
