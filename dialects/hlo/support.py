"""Refuses the HLO that qfuse cannot run, naming every unsupported op and element type at once."""

import re
from collections.abc import Iterable, Iterator
from typing import NoReturn

from qfuse import ir
from qfuse.ir import limits

DIALECTS = ("mhlo", "stablehlo", "chlo")
CALL_TARGETS = ("shape_assertion", "fake_quant_with_min_max_vars")
_MENTION = re.compile(r"//.*|(?<![#!\w.@])((?:mhlo|stablehlo|chlo)\.\w+)(?=\"\s*\(|\s+[%:\"]|\()|(complex)<")
_COMPLEX = "complex numbers"


def is_hlo(op: ir.Operation) -> bool:
    return op.name.partition(".")[0] in DIALECTS


def _is_placeholder(cls: type[ir.Operation]) -> bool:
    """A supported op has a trait, or else an attribute."""
    return not (cls.DEFINITION.traits or cls.DEFINITION.attrs)


def _message(causes: Iterable[str]) -> str:
    return f"unsupported: {', '.join(dict.fromkeys(causes))}"


def _type_causes(type: ir.Type) -> Iterator[str]:
    element = ir.element_type(type)
    if isinstance(element, ir.QuantizedType):
        element = element.expressed if element.storage.width <= 32 else element
    if str(element).startswith("complex<"):
        yield _COMPLEX
    elif isinstance(element, ir.IntegerType):
        yield from [] if 0 < element.width <= 64 else [f"the type {element}"]
    elif element not in (ir.F16, ir.F32, ir.F64, ir.INDEX) and not str(element).startswith("tuple<"):
        yield f"the type {element}"
    if isinstance(type, ir.ShapedType) and type.rank > limits.RANK:
        yield f"a rank over {limits.RANK}"
    if isinstance(type, ir.ShapedType) and type.is_fixed and type.size > limits.ELEMENTS:
        yield "a tensor of over 2^31 elements"


def causes(op: ir.Operation) -> Iterator[str]:
    """What is unsupported about one op."""
    target = getattr(op, "call_target_name", None)
    if _is_placeholder(type(op)) or target not in (None, *CALL_TARGETS):
        yield f"'{op.name}{f' @{target}' if target else ''}'"
    for value in (*op.operands, *op.results):
        yield from _type_causes(value.type)


def check(root: ir.Operation) -> None:
    found = [(cause, op.location) for op in root.walk() if is_hlo(op) for cause in causes(op)]
    if found:
        raise ir.Error(_message(cause for cause, _ in found), found[0][1])


def refuse(op: ir.Operation) -> None:
    """Fails on behalf of the whole program that an unsupported op is in."""
    *_, root = op.ancestors()
    check(root)


def refuse_text(parser: ir.Parser, state: ir.ParsedOp) -> NoReturn:
    """The syntax of an unsupported op cannot be read, so the others are looked for in the text."""
    own = [state.definition.name] if _is_placeholder(parser.ops[state.definition.name]) else []
    names = [*own, *filter(None, map("".join, _MENTION.findall(parser.text)))]
    unsupported = (name for name in names if name not in parser.ops or _is_placeholder(parser.ops[name]))
    raise parser.error(_message(_COMPLEX if name == "complex" else f"'{name}'" for name in unsupported))
