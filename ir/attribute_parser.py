"""Parses types and attributes."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from qfuse.ir import affine, limits
from qfuse.ir.affine import AffineExpr, AffineMap
from qfuse.ir.attributes import (
    UNIT,
    ArrayAttr,
    DenseArray,
    DenseElements,
    Dictionary,
    IntegerAttr,
    OpaqueAttr,
    StringAttr,
    SymbolRef,
    is_byte_exact,
    scalar_attribute,
)
from qfuse.ir.scanner import Scanner
from qfuse.ir.types import (
    DYNAMIC,
    F64,
    I1,
    I64,
    INDEX,
    Attribute,
    FloatType,
    FunctionType,
    IndexType,
    IntegerType,
    MemRefType,
    OpaqueType,
    QuantizedType,
    ShapedType,
    StridedLayout,
    TensorType,
    Type,
    UnrankedType,
    VectorType,
)

A = TypeVar("A", bound=Attribute)

_FLAT_TYPE = re.compile(r"[a-z]\w*+(?:<[^<>!#\n]*>)?(?![<.$])")
_INTEGER_TYPE = re.compile(r"(i|si|ui)([0-9]{1,4})")
_FLOAT_TYPE = re.compile(r"[bt]?f(16|32|64|80|128)|f([468])E[0-9]M[0-9][A-Z0-9]*")
_DIMENSION = re.compile(r"(\?|[0-9]{1,18})\s*x")
_NUMBER = re.compile(r"-?(?:0x[0-9a-fA-F]{1,1000}|[0-9]{1,1000}(?:\.[0-9]*(?:[eE][-+]?[0-9]+)?)?)|true\b|false\b")
_QUANTIZED_STORAGE = re.compile(r"(i|si|u|ui)([1-9][0-9]?)")
SIGIL_NAME = re.compile(r"[#!][A-Za-z_][\w$.-]*", re.ASCII)


class AttributeParser(Scanner):
    def __init__(self, text: str, file: str, first_line: int = 1) -> None:
        super().__init__(text, file, first_line)
        self.aliases: dict[str, Attribute] = {}
        self._types_by_text: dict[str, Type] = {}

    def type(self) -> Type:
        flat = _FLAT_TYPE.match(self.text, self.position)
        if not flat:
            return self._new_type()
        known = self._types_by_text.get(flat[0])
        if known is not None:
            self.advance(flat.end())
            return known
        parsed = self._types_by_text[flat[0]] = self._new_type()
        return parsed

    def types(self) -> list[Type]:
        """A list in parentheses, or one type without them."""
        return self.delimited("(", self.type, ")") if self.at("(") else [self.type()]

    def function_type(self) -> FunctionType:
        inputs = self.delimited("(", self.type, ")")
        self.expect("->")
        return FunctionType(tuple(inputs), tuple(self.types()))

    def _new_type(self) -> Type:
        start = self.position
        if self.at("("):
            return self.function_type()
        if self.at("!"):
            return self._dialect_type()
        name = self.peek_name()
        self.advance(start + len(name))
        if name in ("tensor", "memref", "vector"):
            with self.nested():
                return self._shaped_type(name)
        if name in ("none", "tuple", "complex"):
            return OpaqueType(name + self.angled())
        if integer := _INTEGER_TYPE.fullmatch(name):
            return IntegerType(int(integer[2]), "i" if integer[1] == "i" else "si" if integer[1] == "si" else "ui")
        if real := _FLOAT_TYPE.fullmatch(name):
            return FloatType(name, int(real[1] or real[2]))
        if name == "index":
            return INDEX
        raise self.error("expected a type", start)

    def _shaped_type(self, container: str) -> Type:
        self.expect("<")
        unranked = container != "vector" and self.accept("*x")
        shape = []
        while not unranked and (dimension := self.match(_DIMENSION)):
            shape.append(DYNAMIC if dimension[1] == "?" else int(dimension[1]))
        element = self.type()
        extras: list[Attribute] = self.separated(self.attribute) if self.accept(",") else []
        self.expect(">")
        if unranked:
            return UnrankedType(container, element)
        if container == "vector":
            return VectorType(tuple(shape), element)
        if container == "tensor":
            return TensorType(tuple(shape), element, *extras[:1])
        layout = extras.pop(0) if extras and isinstance(extras[0], StridedLayout | AffineMap) else None
        return MemRefType(tuple(shape), element, layout, *extras[:1])

    def _dialect_type(self) -> Type:
        start = self.position
        name = self.require(SIGIL_NAME, "a type")[0]
        if name == "!quant.uniform":
            return self._quantized_type()
        if "." in name or self.at("<"):
            return OpaqueType(name + self.angled())
        aliased = self.aliases.get(name)
        if not isinstance(aliased, Type):
            raise self.error(f"undefined symbol alias id '{name[1:]}'", start)
        return aliased

    def _quantized_type(self) -> QuantizedType:
        start = self.position
        self.expect("<")
        spelled = self.require(_QUANTIZED_STORAGE, "an integer storage type")
        storage = IntegerType(int(spelled[2]), "ui" if spelled[1].startswith("u") else "i")
        narrowed = None
        if self.accept("<"):
            low = self.integer()
            self.expect(":")
            narrowed = (low, self.integer())
            self.expect(">")
        self.expect(":")
        expressed = self.expecting(FloatType, self.type, "a floating point type")
        axis = self.integer() if self.accept(":") else None
        self.expect(",")

        def pair() -> tuple[float, int]:
            return self._number(F64), self.integer() if self.accept(":") else 0

        pairs = [pair()] if axis is None else self.delimited("{", pair, "}")
        self.expect(">")
        if not pairs or not all(0 < scale < float("inf") for scale, _ in pairs):
            raise self.error("a quantized type needs positive, finite scales", start)
        scales, zero_points = zip(*pairs, strict=True)
        return QuantizedType(
            storage, expressed, scales, zero_points, axis, None if narrowed == storage.limits else narrowed
        )

    def expecting(self, cls: Callable[..., A], parse: Callable[[], Attribute], what: str) -> A:
        start = self.position
        parsed: Any = parse()
        if not isinstance(parsed, cls):  # type: ignore[arg-type]
            raise self.error(f"expected {what}", start)
        return parsed  # type: ignore[no-any-return]

    def attribute(self) -> Attribute:
        start = self.position
        if self.at('"'):
            return StringAttr(self.string())
        if self.at("["):
            return ArrayAttr(tuple(self.delimited("[", self.attribute, "]")))
        if self.at("{"):
            return Dictionary.of(self.dictionary())
        if self.accept("@"):
            names = [self.name()]
            while self.accept("::@"):
                names.append(self.name())
            return SymbolRef(names[0], tuple(names[1:]))
        if self.at("#"):
            return self._dialect_attribute()
        if number := self.match(_NUMBER):
            if number[0] in ("true", "false"):
                return IntegerAttr(int(number[0] == "true"), I1)
            type = self.type() if self.accept(":") else F64 if "." in number[0] else I64
            return scalar_attribute(self._convert(number[0], type, start), type)
        keyword = self.peek_name()
        if keyword in self._KEYWORD_ATTRIBUTES:
            self.expect(keyword)
            return self._KEYWORD_ATTRIBUTES[keyword](self)
        return self.type()

    def dictionary(self, value: Callable[[str], Attribute] | None = None) -> dict[str, Attribute]:
        """`{name = value, ...}`. `value` parses the value of a given name."""
        entries: dict[str, Attribute] = {}

        def entry() -> None:
            start, name = self.position, self.name()
            if name in entries:
                raise self.error(f"duplicate key '{name}' in dictionary attribute", start)
            entries[name] = UNIT if not self.accept("=") else value(name) if value else self.attribute()

        self.delimited("{", entry, "}")
        return entries

    def _dialect_attribute(self) -> Attribute:
        start = self.position
        name = self.require(SIGIL_NAME, "an attribute")[0]
        if "." in name or self.at("<"):
            return OpaqueAttr(name + self.angled())
        if name not in self.aliases:
            raise self.error(f"undefined symbol alias id '{name[1:]}'", start)
        return self.aliases[name]

    def _number(self, type: Type) -> Any:
        start = self.position
        return self._convert(self.require(_NUMBER, "a number")[0], type, start)

    def _convert(self, text: str, type: Type, position: int) -> Any:
        """The value of a literal in a type. Signless integers may be written signed or unsigned."""
        if isinstance(type, FloatType) and text[-1] != "e" and "x" not in text:
            with np.errstate(over="ignore"):
                return float(type.dtype.type(text))
        if "." not in text:
            value = {"true": 1, "false": 0}[text] if text.isalpha() else int(text, 16 if "x" in text else 10)
            storage = type.storage if isinstance(type, QuantizedType) else I64 if isinstance(type, IndexType) else type
            if isinstance(storage, IntegerType):
                low, high = storage.limits
                if not min(low, -1 if storage == I1 else 0) <= value < 2**storage.width:
                    raise self.error("integer constant out of range for attribute", position)
                return (value - low) % (high - low + 1) + low
            if isinstance(type, FloatType) and "x" in text and 0 <= value < 2**type.width <= 2**64:
                size = type.dtype.itemsize
                return float(np.array(value << (8 * size - type.width), f"u{size}").view(type.dtype))
        raise self.error(f"'{text}' is not a value of type '{type}'", position)

    def _dense_elements(self) -> DenseElements:
        start = self.position
        self.expect("<")
        literal = [] if self.at(">") else self.string() if self.at('"') else self._nested_literal()
        self.expect(">")
        self.expect(":")
        type = self.expecting(ShapedType, self.type, "a ranked shaped type")
        if not type.is_static or max((type.size, *type.shape)) > limits.ELEMENTS or type.rank > 32:
            raise self.error(f"a constant needs a static shape of at most 2^31 elements, not '{type}'", start)
        try:
            if isinstance(literal, str):
                return DenseElements(type, _from_hex(literal, type))
            array = np.array(self._convert_nested(literal, type.element), type.dtype)
            if array.shape not in ((), type.shape) and (array.size or type.size):
                raise ValueError
            return DenseElements(type, array.reshape(type.shape) if array.ndim else array)
        except ValueError:
            raise self.error(f"the elements do not match the type '{type}'", start) from None

    def _nested_literal(self) -> Any:
        return self.delimited("[", self._nested_literal, "]") if self.at("[") else self.require(_NUMBER, "a number")

    def _convert_nested(self, literal: Any, element: Type) -> Any:
        if isinstance(literal, list):
            return [self._convert_nested(item, element) for item in literal]
        return self._convert(literal[0], element, literal.start())

    def _dense_array(self) -> DenseArray:
        self.expect("<")
        element = self.type()
        values = self.separated(lambda: self._number(element)) if self.accept(":") else []
        self.expect(">")
        return DenseArray(element, tuple(values))

    def _strided_layout(self) -> StridedLayout:
        def size() -> int:
            return DYNAMIC if self.accept("?") else self.integer()

        self.expect("<")
        strides, offset = self.delimited("[", size, "]"), 0
        if self.accept(","):
            self.expect("offset")
            self.expect(":")
            offset = size()
        self.expect(">")
        return StridedLayout(tuple(strides), offset)

    def _affine_map(self) -> AffineMap:
        self.expect("<")
        dimensions = self.delimited("(", self.name, ")")
        symbols = self.delimited("[", self.name, "]") if self.at("[") else []
        names = dict(
            zip(dimensions + symbols, affine.dims(len(dimensions)) + affine.symbols(len(symbols)), strict=True)
        )
        self.expect("->")
        results = self.delimited("(", lambda: self._affine_sum(names), ")")
        self.expect(">")
        return AffineMap(len(dimensions), tuple(results), len(symbols))

    def _affine_sum(self, names: dict[str, AffineExpr]) -> AffineExpr:
        total = self._affine_product(names)
        while sign := self.accept("+") - self.accept("-"):
            total += self._affine_product(names) * sign
        return total

    def _affine_product(self, names: dict[str, AffineExpr]) -> AffineExpr:
        value = self._affine_atom(names)
        operator = next(filter(self.accept, _AFFINE_OPERATORS), None)
        while operator:
            value = _AFFINE_OPERATORS[operator](value, self._affine_atom(names))
            operator = next(filter(self.accept, _AFFINE_OPERATORS), None)
        return value

    def _affine_atom(self, names: dict[str, AffineExpr]) -> AffineExpr:
        with self.nested():
            if self.accept("-"):
                return self._affine_atom(names) * -1
            if self.accept("("):
                value = self._affine_sum(names)
                self.expect(")")
                return value
        if self.peek_name() in names:
            return names[self.name()]
        return AffineExpr.of(self.integer())

    _KEYWORD_ATTRIBUTES: dict[str, Callable[["AttributeParser"], Attribute]] = {  # noqa: RUF012
        "dense": _dense_elements,
        "array": _dense_array,
        "strided": _strided_layout,
        "affine_map": _affine_map,
        "unit": lambda _: UNIT,
    }


_AFFINE_OPERATORS: dict[str, Callable[[AffineExpr, AffineExpr], AffineExpr]] = {
    "*": AffineExpr.__mul__,
    "floordiv": AffineExpr.__floordiv__,
    "ceildiv": AffineExpr.ceildiv,
    "mod": AffineExpr.__mod__,
}


def _from_hex(text: str, type: ShapedType) -> Any:
    if not text.startswith("0x") or not is_byte_exact(type.element):
        raise ValueError
    array = np.frombuffer(bytes.fromhex(text[2:]), type.dtype)
    return array[0] if array.size == 1 else array.reshape(type.shape)
