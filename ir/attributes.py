"""Attributes: immutable compile-time values that print as MLIR does."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qfuse.ir.sizes import FreeSize
from qfuse.ir.types import (
    I1,
    I64,
    INDEX,
    Attribute,
    FloatType,
    IntegerType,
    QuantizedType,
    ShapedType,
    TensorType,
    Type,
    float_text,
    size_text,
)

Array = NDArray[Any]
BARE_NAME = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)
# Longer constants print as one hexadecimal string.
_MOST_LISTED_ELEMENTS = 100


@dataclass(frozen=True, repr=False)
class IntegerAttr(Attribute):
    value: int
    type: Type = I64

    def __str__(self) -> str:
        return scalar_text(self.value, self.type) + ("" if self.type == I1 else f" : {self.type}")


@dataclass(frozen=True, repr=False, eq=False)
class FloatAttr(Attribute):
    value: float
    type: FloatType

    def __str__(self) -> str:
        return f"{float_text(self.value, self.type)} : {self.type}"

    # By text, so that 0.0 differs from -0.0 and a NaN equals itself.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, FloatAttr) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


@dataclass(frozen=True, repr=False)
class StringAttr(Attribute):
    """Text. Bytes that are not UTF-8 are held as surrogate escapes."""

    value: str

    def __str__(self) -> str:
        return quote(self.value)


@dataclass(frozen=True, repr=False)
class SymbolRef(Attribute):
    name: str
    nested: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "::".join(f"@{name_text(name)}" for name in (self.name, *self.nested))


@dataclass(frozen=True, repr=False)
class OpaqueAttr(Attribute):
    """An attribute that is known only by its text, such as `unit` or `#tosa.rounding_mode<DOUBLE_ROUND>`."""

    text: str
    type: Type | None = None

    def __str__(self) -> str:
        return f"{self.text} : {self.type}" if self.type else self.text


UNIT = OpaqueAttr("unit")


@dataclass(frozen=True, repr=False)
class ArrayAttr(Attribute):
    items: tuple[Attribute, ...]

    def text(self, spell: Callable[[Attribute], str]) -> str:
        return f"[{', '.join(spell(item).removesuffix(' : i64') for item in self.items)}]"

    def __str__(self) -> str:
        return self.text(str)


@dataclass(frozen=True, repr=False)
class Dictionary(Attribute):
    entries: tuple[tuple[str, Attribute], ...] = ()

    @staticmethod
    def of(entries: Mapping[str, Attribute]) -> Dictionary:
        return Dictionary(tuple(sorted(entries.items())))

    def get(self, name: str) -> Attribute | None:
        return dict(self.entries).get(name)

    def text(self, spell: Callable[[Attribute], str]) -> str:
        entries = (name_text(name) + ("" if value == UNIT else f" = {spell(value)}") for name, value in self.entries)
        return f"{{{', '.join(entries)}}}"

    def __str__(self) -> str:
        return self.text(str)


@dataclass(frozen=True, repr=False)
class DenseArray(Attribute):
    element: Type
    values: tuple[Any, ...]

    def __str__(self) -> str:
        values = ", ".join(scalar_text(value, self.element) for value in self.values)
        return f"array<{self.element}{': ' if values else ''}{values}>"


class DenseElements(Attribute):
    """A constant tensor. `array` is a read-only view: of the model file, or of one element for a splat.

    A short list of integers may have free sizes among them. Its array then holds Python objects.
    """

    def __init__(self, type: ShapedType, array: ArrayLike) -> None:
        self.type = type
        self.has_free_sizes = has_free_sizes(array)
        self.array: Array = np.broadcast_to(
            np.asarray(array, object if self.has_free_sizes else type.dtype), type.shape
        )

    @staticmethod
    def of(array: ArrayLike, element: Type) -> DenseElements:
        return DenseElements(TensorType(np.shape(array), element), array)

    @property
    def is_splat(self) -> bool:
        if self.array.size == 0 or not any(self.array.strides):
            return self.array.size > 0
        bits = self.array.view(f"u{self.array.itemsize}") if self.array.dtype.kind == "f" else self.array
        return bool(bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all())

    def _contents(self, count: int | None = None) -> object:
        """The first elements, in a form that compares bit for bit."""
        array = self.array.flat[:count] if count else self.array.flat[:1] if self.is_splat else self.array
        return tuple(array.flat) if array.dtype == object else array.tobytes()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, DenseElements) or self.type != other.type:
            return False
        mine, theirs = compact(self.array), compact(other.array)
        if self is not other and mine.shape == theirs.shape != self.type.shape:
            return DenseElements.of(mine, self.type.element) == DenseElements.of(theirs, self.type.element)
        return self is other or self._contents() == other._contents()

    def __hash__(self) -> int:
        return hash((self.type, self._contents(64)))

    def __str__(self) -> str:
        element = self.type.element
        if self.is_splat:
            body = scalar_text(self.array.flat[0], element)
        elif self.array.size > _MOST_LISTED_ELEMENTS and is_byte_exact(element):
            return f'dense<"0x{self.array.tobytes().hex().upper()}"> : {self.type}'
        else:
            body = _nested_text(self.array.tolist(), element) if self.array.size else ""
        return f"dense<{body}> : {self.type}"


def has_free_sizes(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return values.dtype == object and FreeSize in map(type, values.flat)
    return any(map(has_free_sizes, values)) if isinstance(values, list | tuple) else isinstance(values, FreeSize)


def integer(number: Any) -> int:
    """`int`, but a free size stays."""
    return number if isinstance(number, FreeSize) else int(number)


def is_byte_exact(element: Type) -> bool:
    """Whether NumPy's bytes for this element type are MLIR's."""
    stored = element.storage if isinstance(element, QuantizedType) else element
    if isinstance(stored, IntegerType | FloatType):
        return stored.width == 8 * stored.dtype.itemsize and str(stored) != "tf32"
    return stored == INDEX


def _nested_text(items: Iterable[Any], element: Type) -> str:
    texts = (_nested_text(item, element) if isinstance(item, list) else scalar_text(item, element) for item in items)
    return f"[{', '.join(texts)}]"


def scalar_text(value: Any, type: Type) -> str:
    if isinstance(type, FloatType):
        return float_text(float(value), type)
    if isinstance(value, FreeSize):
        return size_text(value)
    return ("true" if value else "false") if type == I1 else str(int(value))


def compact(array: Array) -> Array:
    """A broadcast array with size 1 along the axes where it only repeats."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def scalar_attribute(value: Any, type: Type) -> IntegerAttr | FloatAttr:
    if isinstance(type, FloatType):
        return FloatAttr(float(type.dtype.type(value)), type)
    return IntegerAttr(integer(value), type)


def numeric_value(attribute: Attribute) -> Array | None:
    """A number or a constant tensor as an array, unless it has free sizes."""
    if isinstance(attribute, DenseElements):
        return None if attribute.has_free_sizes else attribute.array
    if isinstance(attribute, IntegerAttr | FloatAttr) and not isinstance(attribute.value, FreeSize):
        return np.array(attribute.value, attribute.type.dtype)
    return None


def quote(text: str) -> str:
    escaped = re.sub(
        rb"[^ !#-\[\]-~]",
        lambda match: b"\\\\" if match[0] == b"\\" else b"\\%02X" % match[0][0],
        text.encode("utf-8", "surrogateescape"),
    )
    return f'"{escaped.decode()}"'


def name_text(name: str) -> str:
    return name if BARE_NAME.fullmatch(name) else quote(name)
