"""The types that an op's definition derives from its other types."""

from collections.abc import Callable, Mapping, Sequence

from qfuse.ir.codecs import NAMED_TYPES
from qfuse.ir.types import I1, Attribute, Type, element_type, with_element

_RULES: dict[str, Callable[[Type], Type]] = {
    "same": lambda type: type,
    "element": element_type,
    "bool": lambda type: with_element(type, I1),
}


def infer_type(
    inferred: tuple[str, str], types: Mapping[str, Sequence[Type]], attributes: Mapping[str, Attribute]
) -> Type | None:
    """Applies a slot's rule to the types known so far, by operand or result name. None if its source is missing."""
    rule, source = inferred
    if rule == "fixed":
        return NAMED_TYPES[source]
    known = types[source][0] if types.get(source) else getattr(attributes.get(source), "type", None)
    return None if known is None else _RULES[rule](known)
