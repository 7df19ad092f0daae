"""The custom syntax that a format cannot state. `mhlo` and `stablehlo` share it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import numpy as np

from qfuse import ir
from qfuse.dialects.hlo.attributes import ConvDimensions, DotDimensions, dense, integers
from qfuse.dialects.hlo.support import refuse_text
from qfuse.ir.parser import Use

T = TypeVar("T")
_LAYOUTS = re.compile(r"\[[\w\s,]*\]\s*x\s*\[[\w\s,]*\]\s*->\s*\[[\w\s,]*\]")
_COMPLEX_CONSTANT = re.compile(r"dense<[^<>]*>\s*:\s*tensor<[0-9x]*complex<")
_WINDOW = {
    "stride": "window_strides",
    "pad": "padding",
    "lhs_dilate": "lhs_dilation",
    "rhs_dilate": "rhs_dilation",
    "reverse": "window_reversal",
}


def _dialect(state: ir.ParsedOp) -> str:
    return state.definition.name.partition(".")[0]


def _expect(parser: ir.Parser, tokens: str) -> None:
    for token in tokens.split():
        parser.expect(token)


def _integer(parser: ir.Parser) -> int:
    return 1 if parser.accept("true") else 0 if parser.accept("false") else parser.integer()


def _integers(parser: ir.Parser) -> tuple[int, ...]:
    return tuple(parser.delimited("[", lambda: _integer(parser), "]"))


def _list(state: ir.ParsedOp, values: Sequence[int], element: ir.Type = ir.I64) -> ir.Attribute:
    return dense(values, element) if _dialect(state) == "mhlo" else ir.DenseArray(element, tuple(values))


def _parse_dictionary(parser: ir.Parser, state: ir.ParsedOp) -> None:
    state.attributes |= parser.optional_dictionary()


def _parse_types(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """Attributes, and then a function type, or types of which the last stands for all that are left."""
    _parse_dictionary(parser, state)
    parser.expect(":")
    if parser.at("("):
        type = parser.function_type()
        state.types |= {"operands": type.inputs, "results": type.results}
    else:
        *first, last = parser.separated(parser.type)
        state.types |= {"operands": first + [last] * (len(state.operands["operands"]) - len(first)), "results": [last]}


def _print_types(printer: ir.Printer, op: ir.Operation, omit: Collection[str] = (), compact: bool = False) -> None:
    printer.dictionary(op, omit)
    type = ir.function_type_of(op.operands, op.results)
    printer.word(f": {type.results[0] if compact and len({*type.inputs, *type.results}) == 1 else type}")


def parse_compact(parser: ir.Parser, state: ir.ParsedOp) -> None:
    state.operands["operands"] = parser.operands()
    _parse_types(parser, state)


def print_compact(printer: ir.Printer, op: ir.Operation) -> None:
    printer.word(printer.names(op.operands))
    _print_types(printer, op, compact=True)


def print_select(printer: ir.Printer, op: ir.Operation) -> None:
    if len({value.type for value in (*op.operands[1:], *op.results)}) > 1:
        return print_compact(printer, op)
    printer.word(printer.names(op.operands))
    printer.dictionary(op)
    printer.word(f": {printer.types(op.operands[:2])}")


def parse_constant(parser: ir.Parser, state: ir.ParsedOp) -> None:
    if parser.accept("("):
        parser.expect(")")
        if parser.accept("<"):
            _parse_dictionary(parser, state)
            parser.expect(">")
        state.operands["operands"] = []
        return _parse_types(parser, state)
    _parse_dictionary(parser, state)
    if _COMPLEX_CONSTANT.match(parser.text, parser.position):
        refuse_text(parser, state)
    value = state.attributes["value"] = parser.expecting(ir.DenseElements, parser.attribute, "a dense tensor")
    state.types["results"] = [value.type]


def print_constant(printer: ir.Printer, op: ir.Operation) -> None:
    value = op.attributes["value"]
    if isinstance(value, ir.DenseElements) and value.type == op.results[0].type:
        printer.dictionary(op, ["value"])
        printer.word(str(value))
    else:
        printer.write(f"() <{{value = {value}}}>")
        _print_types(printer, op, ["value"])


def parse_reverse(parser: ir.Parser, state: ir.ParsedOp) -> None:
    state.operands["operands"] = parser.operands()
    _expect(parser, ", dims =")
    state.attributes["dimensions"] = _list(state, _integers(parser))
    _parse_types(parser, state)


def print_reverse(printer: ir.Printer, op: ir.Operation) -> None:
    printer.word(f"{printer.names(op.operands)}, dims = {list(integers(op, 'dimensions'))}")
    _print_types(printer, op, ["dimensions"], compact=True)


def parse_slice(parser: ir.Parser, state: ir.ParsedOp) -> None:
    def bounds() -> tuple[int, int, int]:
        start = parser.integer()
        parser.expect(":")
        return start, parser.integer(), parser.integer() if parser.accept(":") else 1

    state.operands["operands"] = parser.operands()
    ranges = parser.delimited("[", bounds, "]")
    for index, name in enumerate(state.definition.attrs):
        state.attributes[name] = _list(state, [item[index] for item in ranges])
    _parse_types(parser, state)


def print_slice(printer: ir.Printer, op: ir.Operation) -> None:
    ranges = zip(*(integers(op, name) for name in op.DEFINITION.attrs), strict=True)
    texts = (f"{start}:{limit}" + (f":{stride}" if stride != 1 else "") for start, limit, stride in ranges)
    printer.word(f"{printer.names(op.operands)} [{', '.join(texts)}]")
    _print_types(printer, op, op.DEFINITION.attrs)


def parse_dot(parser: ir.Parser, state: ir.ParsedOp) -> None:
    def pair() -> tuple[tuple[int, ...], tuple[int, ...]]:
        left = _integers(parser)
        parser.expect("x")
        return left, _integers(parser)

    state.operands["operands"] = parser.operands()
    pairs: dict[str, tuple[tuple[int, ...], ...]] = {"batching_dims": ((), ()), "contracting_dims": ((), ())}
    while parser.accept(","):
        start, key = parser.position, parser.name()
        parser.expect("=")
        if key in pairs:
            pairs[key] = pair()
        elif key == "precision":
            cases = parser.delimited("[", parser.name, "]")
            precisions = (ir.OpaqueAttr(f"#stablehlo<precision {case}>") for case in cases)
            state.attributes["precision_config"] = ir.ArrayAttr(tuple(precisions))
        elif key == "algorithm":
            state.attributes[key] = ir.OpaqueAttr(f"#stablehlo.dot_algorithm{parser.angled()}")
        else:
            raise parser.error("expected batching_dims, contracting_dims, precision or algorithm", start)
    if "dot_dimension_numbers" in state.definition.attrs:
        numbers = DotDimensions(*pairs["batching_dims"], *pairs["contracting_dims"])
        state.attributes["dot_dimension_numbers"] = numbers.attribute("stablehlo")
    _parse_types(parser, state)


def print_dot(printer: ir.Printer, op: ir.Operation) -> None:
    printer.word(printer.names(op.operands))
    if "dot_dimension_numbers" in op.attributes:
        numbers = list(map(list, DotDimensions.of(op)))
        printer.write(", batching_dims = {} x {}".format(*numbers) if numbers[0] else "")
        printer.write(", contracting_dims = {} x {}".format(*numbers[2:]))
    if precisions := getattr(op, "precision_config", None):
        printer.write(f", precision = [{', '.join(precisions)}]")
    _print_types(printer, op, op.DEFINITION.attrs)


def parse_convolution(parser: ir.Parser, state: ir.ParsedOp) -> None:
    def entry() -> None:
        start, key = parser.position, parser.name()
        if key not in _WINDOW:
            raise parser.error(f"expected one of {', '.join(_WINDOW)}", start)
        parser.expect("=")
        if key != "pad":
            state.attributes[_WINDOW[key]] = _list(state, _integers(parser), ir.I1 if key == "reverse" else ir.I64)
            return
        pairs = parser.delimited("[", lambda: _integers(parser), "]")
        if any(len(pair) != 2 for pair in pairs):
            raise parser.error("expected pairs of low and high padding", start)
        state.attributes["padding"] = ir.DenseElements.of(np.reshape(pairs, (-1, 2)), ir.I64)

    state.operands["operands"] = parser.delimited("(", parser.operand, ")")
    _expect(parser, "dim_numbers =")
    layouts = parser.require(_LAYOUTS, "dimension numbers like [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]")[0]
    state.attributes["dimension_numbers"] = ir.OpaqueAttr(f"#{_dialect(state)}.conv<{layouts}>")
    _expect(parser, ", window =")
    parser.delimited("{", entry, "}")
    _parse_types(parser, state)


def print_convolution(printer: ir.Printer, op: ir.Operation) -> None:
    def spelled(key: str, values: tuple[int, ...]) -> str:
        items = np.reshape(values, (-1, 2)).tolist() if key == "pad" else map(bool if key == "reverse" else int, values)
        return f"{key} = {list(items)}".lower()

    window = ", ".join(spelled(key, integers(op, name)) for key, name in _WINDOW.items() if name in op.attributes)
    printer.write(f"({printer.names(op.operands)}) dim_numbers = {ConvDimensions.of(op)}, window = {{{window}}}")
    _print_types(printer, op, ["dimension_numbers", *_WINDOW.values()])


def _groups(parser: ir.Parser, item: Callable[[], list[T]]) -> list[T]:
    """`(a0 b0) (a1 b1) ...` as a0, a1, ..., b0, b1, ..."""
    pairs = []
    while parser.accept("("):
        pairs.append(item())
        parser.expect(")")
        parser.accept(",")
    return [pair[side] for side in (0, 1) for pair in pairs]


def parse_reduce(parser: ir.Parser, state: ir.ParsedOp) -> None:
    def operands() -> list[Use]:
        input = parser.operand()
        _expect(parser, "init :")
        return [input, parser.operand()]

    def arguments() -> list[tuple[Use, ir.Type]]:
        first = parser.typed_argument()
        parser.skip_location()
        parser.expect(",")
        second = parser.typed_argument()
        parser.skip_location()
        return [first, second]

    state.operands["operands"] = _groups(parser, operands)
    start, applied = parser.position, parser.name() if parser.accept("applies") else None
    _expect(parser, "across dimensions =")
    state.attributes["dimensions"] = _list(state, _integers(parser))
    _parse_types(parser, state)
    if applied is None:
        parser.expect("reducer")
        state.regions.append(parser.region(_groups(parser, arguments)))
        return
    if applied not in parser.ops or len(state.types["operands"]) != 2:
        raise parser.error("expected one input, and a known op to apply", start)
    scalar = state.types["operands"][1]
    block = ir.Block([scalar, scalar])
    builder = ir.Builder(block, None, parser.location(start))
    combined = builder.value(parser.ops[applied].create(block.arguments, [scalar]))
    builder.add(parser.ops[f"{_dialect(state)}.return"].create([combined]))
    state.regions.append(ir.Region(block))


def sole_combiner(op: ir.Operation) -> ir.Operation | None:
    """The op that is all of a reduction's body, if it takes the two arguments in order and has no attributes."""
    block = op.regions[0].block
    first = block.first
    if not first or first.next is not block.last or first.attributes or first.regions or len(block.arguments) != 2:
        return None
    return first if first.operands == block.arguments and block.terminator.operands == list(first.results) else None


def print_reduce(printer: ir.Printer, op: ir.Operation) -> None:
    count, combiner, arguments = len(op.results), sole_combiner(op), op.regions[0].block.arguments
    names = [printer.names([operand]) for operand in op.operands]
    printer.write(", ".join(f"({names[index]} init: {names[count + index]})" for index in range(count)))
    applied = combiner.name if combiner and combiner.results[0].type == op.operands[1].type else ""
    printer.word(applied and f"applies {applied}")
    printer.word(f"across dimensions = {list(integers(op, 'dimensions'))}")
    _print_types(printer, op, ["dimensions"])
    if not applied:
        typed = [f"{printer.names([argument])}: {argument.type}" for argument in arguments]
        printer.word("reducer" + " ".join(f"({typed[index]}, {typed[count + index]})" for index in range(count)))
        printer.region(op.regions[0], entry_arguments=False)


def parse_while(parser: ir.Parser, state: ir.ParsedOp) -> None:
    pairs = parser.assignments()
    types = parser.separated(parser.type) if parser.accept(":") else []
    if len(types) != len(pairs):
        raise parser.error(f"expected {len(pairs)} types")
    state.operands["operands"] = [initial for _, initial in pairs]
    state.types |= {"operands": types, "results": types}
    if parser.accept("attributes"):
        _parse_dictionary(parser, state)
    for keyword in ("cond", "do"):
        parser.expect(keyword)
        state.regions.append(parser.region([(pair[0], type) for pair, type in zip(pairs, types, strict=True)]))


def print_while(printer: ir.Printer, op: ir.Operation) -> None:
    printer.write(printer.assignments(op.regions[1].block.arguments, op.operands))
    printer.word(f": {printer.types(op.operands)}" if op.operands else "")
    printer.dictionary(op, keyword="attributes")
    printer.write("\n")
    for keyword, region in zip(("cond", "do"), op.regions, strict=True):
        printer.word(keyword)
        printer.region(region, entry_arguments=False)


def parse_barrier(parser: ir.Parser, state: ir.ParsedOp) -> None:
    _parse_dictionary(parser, state)
    state.operands["operands"] = uses = parser.operands()
    _expect(parser, ":" if uses else "( )")
    types = parser.separated(parser.type) if uses else []
    state.types |= {"operands": types, "results": types}


def print_barrier(printer: ir.Printer, op: ir.Operation) -> None:
    printer.dictionary(op)
    printer.word(f"{printer.names(op.operands)} : {printer.types(op.operands)}" if op.operands else "()")


def parse_tuple(parser: ir.Parser, state: ir.ParsedOp) -> None:
    state.operands["operands"] = parser.operands()
    _parse_dictionary(parser, state)
    parser.expect(":")
    start, type = parser.position, parser.type()
    parser.advance(start)
    parser.expect("tuple")
    state.types |= {"operands": parser.delimited("<", parser.type, ">"), "results": [type]}


def print_tuple(printer: ir.Printer, op: ir.Operation) -> None:
    printer.word(printer.names(op.operands))
    printer.dictionary(op)
    printer.word(f": {op.results[0].type}")


def parse_custom_call(parser: ir.Parser, state: ir.ParsedOp) -> None:
    parser.expect("@")
    state.attributes["call_target_name"] = ir.StringAttr(parser.name())
    state.operands["operands"] = parser.delimited("(", parser.operand, ")")
    _parse_types(parser, state)


def print_custom_call(printer: ir.Printer, op: ir.Operation) -> None:
    printer.word(f"{ir.SymbolRef(getattr(op, 'call_target_name', ''))}({printer.names(op.operands)})")
    _print_types(printer, op, ["call_target_name"])


def parse_composite(parser: ir.Parser, state: ir.ParsedOp) -> None:
    state.attributes["name"] = ir.StringAttr(parser.string())
    parse_compact(parser, state)


def print_composite(printer: ir.Printer, op: ir.Operation) -> None:
    printer.word(str(op.attributes.get("name", '""')))
    printer.word(printer.names(op.operands))
    _print_types(printer, op, ["name"])
