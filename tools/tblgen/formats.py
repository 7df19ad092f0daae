"""Turns an op's format string into `Element`s, and checks that it mentions all that a parser needs.

The notation is MLIR's: `literal`, $field, operands, attr-dict, attr-dict-with-keyword, type(x),
functional-type(x, y) and optional groups such as (`:` $field^)?. Two directives are ours:
enum-attr-dict spells enums as bare words, and mixed($values, $constants) is a list like [%i, 4].
"""

import re
from collections.abc import Iterator

from qfuse.tools.tblgen.records import Definition, Element
from qfuse.tools.tblgen.source import Origin, SpecError

_TOKEN = re.compile(r"`[^`]*`|\$?[\w-]+|\)\?|\S")
_DICTIONARIES = ("attr-dict", "attr-dict-with-keyword", "enum-attr-dict")
_ARGUMENT_COUNTS = {"type": 1, "functional-type": 2, "mixed": 2}


def parse_format(text: str, op: Definition, origin: Origin) -> tuple[Element, ...]:
    try:
        elements = tuple(_elements(iter(_TOKEN.findall(text)), op))
        _check_complete(list(_flatten(elements)), op)
    except ValueError as error:
        raise SpecError(origin, f"in the syntax of '{op.name}': {error}") from None
    return elements


def _elements(tokens: Iterator[str], op: Definition) -> Iterator[Element]:
    for token in tokens:
        if token == ")?":
            return
        if token == "(":
            yield _optional_group(list(_elements(tokens, op)))
        elif token.startswith("`"):
            yield Element("literal", (token[1:-1],))
        elif token.startswith("$") or token == "operands":
            yield _field(token.lstrip("$"), op)
        elif token in _ARGUMENT_COUNTS:
            names = tuple(name.lstrip("$") for name in iter(lambda: next(tokens, ")"), ")") if name not in "(,")
            known = {*op.operands, *op.results, *op.attrs, "operands", "results"}
            if len(names) != _ARGUMENT_COUNTS[token] or not known.issuperset(names):
                raise ValueError(f"bad arguments to {token}: {', '.join(names)}")
            yield Element(token, names)
        elif token in (*_DICTIONARIES, "^"):
            yield Element(token)
        else:
            raise ValueError(f"unexpected '{token}'")


def _field(name: str, op: Definition) -> Element:
    for kind, names in (("operand", (*op.operands, "operands")), ("attribute", op.attrs), ("region", op.regions)):
        if name in names:
            return Element(kind, (name,))
    raise ValueError(f"'${name}' is not an operand, an attribute or a region")


def _optional_group(elements: list[Element]) -> Element:
    if Element("^") not in elements[1:]:
        raise ValueError("an optional group needs an anchor, marked with ^")
    anchor = elements[elements.index(Element("^")) - 1]
    return Element("optional", anchor.names, tuple(element for element in elements if element.kind != "^"))


def _flatten(elements: tuple[Element, ...]) -> Iterator[Element]:
    for element in elements:
        yield element
        yield from _flatten(element.children)


def _check_complete(elements: list[Element], op: Definition) -> None:
    def mentioned(*kinds: str) -> set[str]:
        names = {name for element in elements if element.kind in kinds for name in element.names}
        return names.union(*(getattr(op, group) for group in names & {"operands", "results"}))

    if not any(element.kind in _DICTIONARIES for element in elements):
        raise ValueError("attr-dict is missing")
    for name in {*op.operands, *op.regions} - mentioned("operand", "mixed", "region"):
        raise ValueError(f"'${name}' is missing")
    for name, slot in (op.operands | op.results).items():
        if not slot.inferred and name not in mentioned("type", "functional-type"):
            raise ValueError(f"the type of '${name}' is neither written nor inferred")
