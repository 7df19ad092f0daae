"""Types: immutable values that print as MLIR does."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from qfuse.ir.sizes import FreeSize

# MLIR's marker for a size, stride or offset that is known only at run time.
DYNAMIC = -(2**63)


class Attribute:
    """The base of all compile-time values. As in MLIR, a type can stand where an attribute does."""

    def __repr__(self) -> str:
        return str(self)


class Type(Attribute):
    @property
    def dtype(self) -> np.dtype[Any]:
        """How NumPy holds a value, or an element, of this type."""
        return np.dtype(object)


@dataclass(frozen=True, repr=False)
class IntegerType(Type):
    width: int
    prefix: Literal["i", "si", "ui"] = "i"

    @property
    def unsigned(self) -> bool:
        return self.prefix == "ui"

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value. Signless integers wider than a bit count as signed."""
        if self.unsigned or self.width <= 1:
            return 0, 2**self.width - 1
        return -(2 ** (self.width - 1)), 2 ** (self.width - 1) - 1

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if self.width == 1:
            return np.dtype(bool)
        size = next((size for size in (1, 2, 4, 8) if self.width <= 8 * size), None)
        return np.dtype(f"{'u' if self.unsigned else 'i'}{size}" if size else object)

    def __str__(self) -> str:
        return f"{self.prefix}{self.width}"


@dataclass(frozen=True, repr=False)
class IndexType(Type):
    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int64)

    def __str__(self) -> str:
        return "index"


@dataclass(frozen=True, repr=False)
class FloatType(Type):
    name: str
    width: int

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype({"f16": np.float16, "f64": np.float64}.get(self.name, np.float32))

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, repr=False)
class QuantizedType(Type):
    """real = scale * (stored - zero_point), with one pair for the tensor or one for each index along `axis`."""

    storage: IntegerType
    expressed: FloatType
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None
    narrowed: tuple[int, int] | None = None

    @property
    def limits(self) -> tuple[int, int]:
        return self.narrowed or self.storage.limits

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.storage.dtype

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        """Kept, since a per-channel type has hundreds of scales to spell."""
        storage = f"{'u' if self.storage.unsigned else 'i'}{self.storage.width}"
        if self.limits != self.storage.limits:
            storage += "<{}:{}>".format(*self.limits)
        pairs = ",".join(
            float_text(scale, F64) + (f":{zero_point}" if zero_point else "")
            for scale, zero_point in zip(self.scales, self.zero_points, strict=True)
        )
        if self.axis is None:
            return f"!quant.uniform<{storage}:{self.expressed}, {pairs}>"
        return f"!quant.uniform<{storage}:{self.expressed}:{self.axis}, {{{pairs}}}>"


@dataclass(frozen=True, repr=False)
class ShapedType(Type):
    shape: tuple[int, ...]
    element: Type

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        """Whether each size is a number, or an expression in the function's unknowns."""
        return DYNAMIC not in self.shape

    @property
    def is_fixed(self) -> bool:
        """Whether each size is a number."""
        return is_fixed(*self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element.dtype

    def with_element(self, element: Type) -> Self:
        return replace(self, element=element)

    def _spell(self, keyword: str, *extras: Attribute | None) -> str:
        sizes = "".join(f"{size_text(size)}x" for size in self.shape)
        return f"{keyword}<{sizes}{self.element}{_extras_text(*extras)}>"


@dataclass(frozen=True, repr=False)
class TensorType(ShapedType):
    encoding: Attribute | None = None

    def __str__(self) -> str:
        return self._spell("tensor", self.encoding)


@dataclass(frozen=True, repr=False)
class VectorType(ShapedType):
    def __str__(self) -> str:
        return self._spell("vector")


@dataclass(frozen=True, repr=False)
class StridedLayout(Attribute):
    strides: tuple[int, ...]
    offset: int = 0

    def __str__(self) -> str:
        offset = f", offset: {size_text(self.offset)}" if self.offset else ""
        return f"strided<[{', '.join(map(size_text, self.strides))}]{offset}>"


@dataclass(frozen=True, repr=False)
class MemRefType(ShapedType):
    layout: Attribute | None = None
    memory_space: Attribute | None = None

    @property
    def strided(self) -> StridedLayout:
        return self.layout if isinstance(self.layout, StridedLayout) else StridedLayout(row_major_strides(self.shape))

    def __str__(self) -> str:
        return self._spell("memref", self.layout, self.memory_space)


@dataclass(frozen=True, repr=False)
class UnrankedType(Type):
    container: str
    element: Type
    memory_space: Attribute | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element.dtype

    def __str__(self) -> str:
        return f"{self.container}<*x{self.element}{_extras_text(self.memory_space)}>"


@dataclass(frozen=True, repr=False)
class FunctionType(Type):
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def converted(self, convert: Callable[[Type], Type]) -> FunctionType:
        return FunctionType(tuple(map(convert, self.inputs)), tuple(map(convert, self.results)))

    def __str__(self) -> str:
        results = ", ".join(map(str, self.results))
        bare = len(self.results) == 1 and not isinstance(self.results[0], FunctionType)
        return f"({', '.join(map(str, self.inputs))}) -> {results if bare else f'({results})'}"


@dataclass(frozen=True, repr=False)
class OpaqueType(Type):
    """A type that is known only by its text, such as `none`, `tuple<i32>` or `!tosa.shape<4>`."""

    text: str

    @property
    def dtype(self) -> np.dtype[Any]:
        """TensorFlow's qints are held as their storage integers."""
        qint = re.fullmatch(r"!tf_type\.q(u?int(?:8|16|32))", self.text)
        return np.dtype(qint[1] if qint else object)

    def __str__(self) -> str:
        return self.text


I1, I8, I16, I32, I48, I64 = map(IntegerType, (1, 8, 16, 32, 48, 64))
UI8 = IntegerType(8, "ui")
F16, F32, F64 = FloatType("f16", 16), FloatType("f32", 32), FloatType("f64", 64)
BF16 = FloatType("bf16", 16)
INDEX = IndexType()


def is_fixed(*sizes: int) -> bool:
    """Whether all are numbers: neither free nor dynamic."""
    return DYNAMIC not in sizes and FreeSize not in map(type, sizes)


def element_type(type: Type) -> Type:
    return type.element if isinstance(type, ShapedType | UnrankedType) else type


def with_element(type: Type, element: Type) -> Type:
    """`element`, in the shape of `type` if that has one."""
    return replace(type, element=element) if isinstance(type, ShapedType | UnrankedType) else element


def storage_type(type: Type) -> Type:
    """The type, with its storage integers in place of quantized elements."""
    element = element_type(type)
    return with_element(type, element.storage) if isinstance(element, QuantizedType) else type


def row_major_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    inner = [shape[axis + 1 :] for axis in range(len(shape))]
    return tuple(DYNAMIC if DYNAMIC in sizes else math.prod(sizes) for sizes in inner)


def _extras_text(*extras: Attribute | None) -> str:
    return "".join(f", {extra}".removesuffix(" : i64") for extra in extras if extra is not None)


def size_text(size: int) -> str:
    return "?" if size == DYNAMIC else f"?{{{size}}}" if isinstance(size, FreeSize) else str(size)


def float_text(value: float, type: FloatType) -> str:
    """Six digits where they give the value back, else as many as any value needs; the bits for NaN and infinity."""
    number = type.dtype.type(value)
    if not math.isfinite(value):
        bits = int(number.view(f"u{number.itemsize}")) >> (8 * number.itemsize - type.width)
        return f"0x{bits:0{type.width // 4}X}"
    short = f"{value:.6e}"
    if type.dtype.type(short) == number:
        return short
    mantissa, marker, exponent = f"{number:.{17 if type.width > 32 else 9}G}".partition("E")
    return f"{mantissa}{'' if '.' in mantissa else '.0'}{marker}{exponent}"
