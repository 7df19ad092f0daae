"""For each kind of attribute that a spec can declare, the way between the attribute and its Python value."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from qfuse.ir.affine import AffineMap
from qfuse.ir.attributes import (
    UNIT,
    ArrayAttr,
    DenseArray,
    DenseElements,
    Dictionary,
    FloatAttr,
    IntegerAttr,
    OpaqueAttr,
    StringAttr,
    SymbolRef,
    integer,
    scalar_attribute,
)
from qfuse.ir.types import F32, F64, I1, I32, I64, INDEX, Attribute, FunctionType, Type
from qfuse.tools.tblgen.records import AttrKind

NAMED_TYPES: dict[str, Type] = {str(type): type for type in (I1, I32, I64, INDEX, F32, F64)}


class Codec(NamedTuple):
    """`decode` gives None for an attribute of another kind."""

    encode: Callable[[Any, AttrKind], Attribute]
    decode: Callable[[Attribute, AttrKind], Any]


def _itself(cls: type) -> Codec:
    return Codec(lambda value, _: value, lambda attribute, _: attribute if isinstance(attribute, cls) else None)


def _array_of(item: Codec) -> Codec:
    def decode(attribute: Attribute, kind: AttrKind) -> tuple[Any, ...] | None:
        if not isinstance(attribute, ArrayAttr):
            return None
        values = tuple(item.decode(element, kind) for element in attribute.items)
        return None if None in values else values

    return Codec(lambda values, kind: ArrayAttr(tuple(item.encode(value, kind) for value in values)), decode)


def _encode_number(value: float, kind: AttrKind) -> Attribute:
    return scalar_attribute(value, NAMED_TYPES[kind.detail or "i64"])


def _decode_number(attribute: Attribute, kind: AttrKind) -> float | None:
    if isinstance(attribute, IntegerAttr | FloatAttr) and attribute.type == NAMED_TYPES[kind.detail or "i64"]:
        return attribute.value
    return None


def _encode_case(case: str, kind: AttrKind) -> Attribute:
    if kind.detail in NAMED_TYPES:
        return IntegerAttr(kind.cases.index(case), NAMED_TYPES[kind.detail])
    return OpaqueAttr(kind.detail.format(case)) if kind.detail else StringAttr(case)


def _decode_case(attribute: Attribute, kind: AttrKind) -> str | None:
    return _cases_by_attribute(kind).get(attribute)


@functools.cache
def _cases_by_attribute(kind: AttrKind) -> dict[Attribute, str]:
    return {_encode_case(case, kind): case for case in kind.cases}


def _decode_dense_array(attribute: Attribute, kind: AttrKind) -> tuple[int, ...] | None:
    if isinstance(attribute, DenseArray) and attribute.element == NAMED_TYPES[kind.detail]:
        return attribute.values
    return None


def _decode_flags(attribute: Attribute, kind: AttrKind) -> str | None:
    prefix, _, flags = str(attribute).partition("<")
    return flags[:-1] if prefix == kind.detail and flags.endswith(">") else None


_NUMBER = Codec(_encode_number, _decode_number)
_ENUM = Codec(_encode_case, _decode_case)

CODECS = {
    "any": _itself(Attribute),
    "type": _itself(Type),
    "elements": _itself(DenseElements),
    "dictionary": _itself(Dictionary),
    "dictionaries": _array_of(_itself(Dictionary)),
    "function_type": _itself(FunctionType),
    "flags": Codec(lambda value, kind: OpaqueAttr(f"{kind.detail}<{value}>"), _decode_flags),
    "affine_maps": _array_of(_itself(AffineMap)),
    "integer": _NUMBER,
    "float": _NUMBER,
    "index_groups": _array_of(_array_of(_NUMBER)),
    "enum": _ENUM,
    "enum_array": _array_of(_ENUM),
    "flag": Codec(lambda _value, _kind: UNIT, lambda attribute, _: attribute == UNIT or None),
    "bool": Codec(
        lambda value, _: IntegerAttr(int(value), I1),
        lambda attribute, _: (
            bool(attribute.value) if isinstance(attribute, IntegerAttr) and attribute.type == I1 else None
        ),
    ),
    "string": Codec(
        lambda value, _: StringAttr(value),
        lambda attribute, _: attribute.value if isinstance(attribute, StringAttr) else None,
    ),
    "symbol": Codec(
        lambda value, _: SymbolRef(value),
        lambda attribute, _: attribute.name if isinstance(attribute, SymbolRef) else None,
    ),
    "dense_array": Codec(
        lambda values, kind: DenseArray(NAMED_TYPES[kind.detail], tuple(map(integer, values))), _decode_dense_array
    ),
}
