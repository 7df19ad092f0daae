"""Reads and writes the custom syntax that op specs declare: one class for each kind of `Element`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from qfuse.ir.attributes import DenseArray, OpaqueAttr
from qfuse.ir.codecs import CODECS
from qfuse.ir.core import Operation, Value, function_type_of
from qfuse.ir.types import DYNAMIC, I64, Attribute, size_text
from qfuse.tools.tblgen.records import Arity, AttrKind, Element

if TYPE_CHECKING:
    from qfuse.ir.parser import ParsedOp, Parser, Use
    from qfuse.ir.printer import Printer


def parse_elements(parser: Parser, state: ParsedOp, elements: Sequence[Element]) -> None:
    for element in elements:
        _KINDS[element.kind].parse(parser, state, element)


def print_elements(printer: Printer, op: Operation, elements: Sequence[Element]) -> None:
    for element in elements:
        _KINDS[element.kind].print(printer, op, element)


def _values(op: Operation, name: str) -> Sequence[Value]:
    return op.operands if name == "operands" else op.results if name == "results" else op.group(name)


def _spelled_elsewhere(elements: Sequence[Element]) -> Collection[str]:
    names = [name for element in elements if element.kind in ("attribute", "mixed") for name in element.names]
    return names + [name for element in elements if element.children for name in _spelled_elsewhere(element.children)]


class _Kind:
    def parse(self, parser: Parser, state: ParsedOp, element: Element) -> None:
        raise NotImplementedError

    def print(self, printer: Printer, op: Operation, element: Element) -> None:
        raise NotImplementedError


class _Literal(_Kind):
    """An empty literal suppresses the space before what follows, and a single space forces one."""

    def parse(self, parser: Parser, state: ParsedOp, element: Element) -> None:
        if element.names[0].strip():
            parser.expect(element.names[0])

    def print(self, printer: Printer, op: Operation, element: Element) -> None:
        printer.token(element.names[0])


class _Operand(_Kind):
    def parse(self, parser: Parser, state: ParsedOp, element: Element) -> None:
        slot = state.definition.operands.get(element.names[0])
        single = slot and slot.arity is Arity.ONE
        state.operands[element.names[0]] = [parser.operand()] if single else parser.operands()

    def print(self, printer: Printer, op: Operation, element: Element) -> None:
        printer.word(printer.names(_values(op, element.names[0])))


class _Types(_Kind):
    def parse(self, parser: Parser, state: ParsedOp, element: Element) -> None:
        (name,) = element.names
        slot = state.definition.operands.get(name) or state.definition.results.get(name)
        single = slot and slot.arity is Arity.ONE
        state.types[name] = [parser.type()] if single else parser.separated(parser.type)

    def print(self, printer: Printer, op: Operation, element: Element) -> None:
        printer.word(printer.types(_values(op, element.names[0])))


class _FunctionalType(_Kind):
    def parse(self, parser: Parser, state: ParsedOp, element: Element) -> None:
        type = parser.function_type()
        state.types[element.names[0]], state.types[element.names[1]] = type.inputs, type.results

    def print(self, printer: Printer, op: Operation, element: Element) -> None:
        printer.word(str(function_type_of(*(_values(op, name) for name in element.names))))


class _Attribute(_Kind):
    """An attribute without the decoration that its kind implies: an enum's case, a list's items, a bare integer."""

    def parse(self, parser: Parser, state: ParsedOp, element: Element) -> None:
        kind = state.definition.attrs[element.names[0]]
        if kind.storage == "enum":
            value = _parse_case(parser, kind)
        elif kind.storage == "dense_array":
            value = CODECS[kind.storage].encode(parser.delimited("[", parser.integer, "]"), kind)
        elif kind.storage == "integer":
            value = CODECS[kind.storage].encode(parser.integer(), kind)
        elif kind.storage == "flags":
            value = OpaqueAttr(kind.detail + parser.angled())
        else:
            value = parser.attribute()
        state.attributes[element.names[0]] = value

    def print(self, printer: Printer, op: Operation, element: Element) -> None:
        kind, attribute = op.DEFINITION.attrs[element.names[0]], op.attributes[element.names[0]]
        value = CODECS[kind.storage].decode(attribute, kind)
        if kind.storage == "flags":
            printer.write(f"<{value}>")
        elif kind.storage in ("enum", "integer", "dense_array"):
            printer.word(str(list(value) if kind.storage == "dense_array" else value))
        else:
            printer.word(printer.attribute(attribute))


def _parse_case(parser: Parser, kind: AttrKind) -> Attribute:
    if parser.at("#"):
        return parser.attribute()
    start, case = parser.position, parser.name()
    if case not in kind.cases:
        raise parser.error(f"expected one of {', '.join(kind.cases)}", start)
    return CODECS["enum"].encode(case, kind)


class _Dictionary(_Kind):
    def __init__(self, keyword: str = "", bare_enums: bool = False) -> None:
        self._keyword, self._bare_enums = keyword, bare_enums

    def parse(self, parser: Parser, state: ParsedOp, element: Element) -> None:
        def value(name: str) -> Attribute:
            kind = state.definition.attrs.get(name)
            return (
                _parse_case(parser, kind)
                if self._bare_enums and kind and kind.storage == "enum"
                else parser.attribute()
            )

        if parser.accept(self._keyword) if self._keyword else parser.at("{"):
            state.attributes |= parser.dictionary(value)

    def print(self, printer: Printer, op: Operation, element: Element) -> None:
        if op.attributes:
            printer.dictionary(op, _spelled_elsewhere(op.DEFINITION.syntax), self._keyword, self._bare_enums)


class _Mixed(_Kind):
    def parse(self, parser: Parser, state: ParsedOp, element: Element) -> None:
        uses: list[Use] = []

        def item() -> int:
            if not parser.at("%"):
                return parser.size()
            uses.append(parser.operand())
            return DYNAMIC

        state.attributes[element.names[1]] = DenseArray(I64, tuple(parser.delimited("[", item, "]")))
        state.operands[element.names[0]] = uses

    def print(self, printer: Printer, op: Operation, element: Element) -> None:
        values = iter(op.group(element.names[0]))
        constants: tuple[int, ...] = getattr(op, element.names[1])
        items = (
            printer.names([next(values)]) if constant == DYNAMIC else size_text(constant) for constant in constants
        )
        printer.word(f"[{', '.join(items)}]")


class _Region(_Kind):
    def parse(self, parser: Parser, state: ParsedOp, element: Element) -> None:
        state.regions.append(parser.region())

    def print(self, printer: Printer, op: Operation, element: Element) -> None:
        printer.region(op.regions[op.DEFINITION.regions.index(element.names[0])])


class _Optional(_Kind):
    """A group that starts with a literal or an operand, and is written when its anchor is present."""

    def parse(self, parser: Parser, state: ParsedOp, element: Element) -> None:
        first, *rest = element.children
        if first.kind != "literal":
            if parser.at("%"):
                parse_elements(parser, state, element.children)
        elif parser.accept(first.names[0]):
            if element.names[0] in state.definition.attrs and first.names == element.names:
                state.attributes[element.names[0]] = CODECS["flag"].encode(True, state.definition.attrs[first.names[0]])
            parse_elements(parser, state, rest)

    def print(self, printer: Printer, op: Operation, element: Element) -> None:
        (anchor,) = element.names
        if printer.is_set(op, anchor) if anchor in op.DEFINITION.attrs else _values(op, anchor):
            print_elements(printer, op, element.children)


_KINDS: dict[str, _Kind] = {
    "literal": _Literal(),
    "operand": _Operand(),
    "type": _Types(),
    "functional-type": _FunctionalType(),
    "attribute": _Attribute(),
    "attr-dict": _Dictionary(),
    "attr-dict-with-keyword": _Dictionary(keyword="attributes"),
    "enum-attr-dict": _Dictionary(bare_enums=True),
    "mixed": _Mixed(),
    "region": _Region(),
    "optional": _Optional(),
}
