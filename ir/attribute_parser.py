"""Parses types and attributes."""

import builtins
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from qfuse.ir import limits, literals
from qfuse.ir.affine import AffineMap
from qfuse.ir.affine_parser import parse_map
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
    has_free_sizes,
    scalar_attribute,
)
from qfuse.ir.diagnostics import Error
from qfuse.ir.literals import NUMBER
from qfuse.ir.scanner import ANY_STRING, Scanner
from qfuse.ir.types import (
    DYNAMIC,
    F64,
    I1,
    I64,
    INDEX,
    Attribute,
    FloatType,
    FunctionType,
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
_TIMES = re.compile("x")
_QUANTIZED_STORAGE = re.compile(r"(i|si|u|ui)([1-9][0-9]?)")
SIGIL_NAME = re.compile(r"[#!][A-Za-z_][\w$.-]*", re.ASCII)
_STRING_OR_ALIAS = re.compile(f"{ANY_STRING}|{SIGIL_NAME.pattern}", re.ASCII)
_RESOURCES = re.compile(r"^[ \t]*+(?=\{-#)", re.MULTILINE)


class _Alias(NamedTuple):
    value: Attribute
    depth: int
    length: int


class AttributeParser(Scanner):
    def __init__(self, text: str, file: str, first_line: int = 1) -> None:
        super().__init__(text, file, first_line)
        self._aliases: dict[str, _Alias] = {}
        # While an alias is being defined, the length of its text with other aliases spelled out.
        self._expansion: int | None = None
        self._types_by_text: dict[str, Type] = {}
        self._resources: dict[str, memoryview] | None = None

    def define_alias(self, name: str, position: int) -> None:
        if name in self._aliases:
            raise self.error(f"redefinition of alias id '{name[1:]}'", position)
        self._expansion = self.deepest = 0
        value = self.attribute()
        self._aliases[name] = _Alias(value, self.deepest, self._expansion + self.position - position)
        self._expansion = None

    def _expand(self, name: str, position: int) -> Attribute:
        if name not in self._aliases:
            raise self.error(f"undefined symbol alias id '{name[1:]}'", position)
        alias = self._aliases[name]
        self.check_depth(alias.depth)
        if self._expansion is not None:
            self._expansion += alias.length
            if self._expansion > len(self.text) + limits.ALIAS_GROWTH:
                raise self.error("this alias stands for far more text than the whole file has", position)
        return alias.value

    def _opaque_body(self) -> str:
        """The text of a `<...>`, with aliases spelled out, since their definitions are not printed."""
        start = self.position
        return _STRING_OR_ALIAS.sub(
            lambda found: str(self._expand(found[0], start)) if found[0] in self._aliases else found[0], self.angled()
        )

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
            return OpaqueType(name + self._opaque_body())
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
        while not unranked and ((dimension := self.match(_DIMENSION)) or self.at("?{")):
            shape.append(self.size() if not dimension else DYNAMIC if dimension[1] == "?" else int(dimension[1]))
            if not dimension:
                self.require(_TIMES, "'x'")
        start, element = self.position, self.type()
        if isinstance(element, TensorType | FunctionType):
            raise self.error(f"invalid {container} element type", start)
        extras: list[Attribute] = self.separated(self.attribute) if self.accept(",") else []
        type: Type
        if unranked:
            type = UnrankedType(container, element, extras.pop(0) if extras and container == "memref" else None)
        elif container == "vector":
            if not all(size > 0 for size in shape):
                raise self.error("vector types must have positive constant sizes", start)
            type = VectorType(tuple(shape), element)
        elif container == "tensor":
            type = TensorType(tuple(shape), element, extras.pop(0) if extras else None)
        else:
            layout = self._layout(extras, len(shape), start)
            type = MemRefType(tuple(shape), element, layout, extras.pop(0) if extras else None)
        if extras:
            raise self.error(f"unexpected '{extras[0]}' in a {container} type", start)
        self.expect(">")
        return type

    def _layout(self, extras: list[Attribute], rank: int, position: int) -> Attribute | None:
        """Takes a memref's layout from the front of `extras`, if one is there."""
        if not extras or not isinstance(layout := extras[0], StridedLayout | AffineMap):
            return None
        if rank != (layout.dimension_count if isinstance(layout, AffineMap) else len(layout.strides)):
            raise self.error("memref layout mismatch between rank and layout", position)
        del extras[0]
        return None if layout == AffineMap.identity(rank) else layout

    def _dialect_type(self) -> Type:
        start = self.position
        name = self.require(SIGIL_NAME, "a type")[0]
        if name == "!quant.uniform":
            with self.nested():
                return self._quantized_type()
        if "." in name or self.at("<"):
            return OpaqueType(name + self._opaque_body())
        aliased = self._expand(name, start)
        if not isinstance(aliased, Type):
            raise self.error(f"alias '{name}' is not a type", start)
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
        if not pairs or not all(0 < scale < math.inf for scale, _ in pairs):
            raise self.error("a quantized type needs positive, finite scales", start)
        if narrowed and not storage.limits[0] <= narrowed[0] < narrowed[1] <= storage.limits[1]:
            raise self.error("illegal storage min and storage max", start)
        if storage.width > 32 or (axis or 0) < 0:
            raise self.error("a quantized type needs at most 32 bits, and no negative axis", start)
        scales, zero_points = zip(*pairs, strict=True)
        return QuantizedType(
            storage, expressed, scales, zero_points, axis, None if narrowed == storage.limits else narrowed
        )

    def expecting(self, cls: builtins.type[A], parse: Callable[[], Attribute], what: str) -> A:
        start, parsed = self.position, parse()
        if not isinstance(parsed, cls):
            raise self.error(f"expected {what}", start)
        return parsed

    def attribute(self) -> Attribute:
        start = self.position
        if self.at('"'):
            return StringAttr(self.string())
        if self.at("["):
            return ArrayAttr(tuple(self.delimited("[", self.attribute, "]")))
        if self.at("?{"):
            size = self.size()
            self.expect(":")
            return IntegerAttr(size, self.type())
        if self.at("{"):
            return Dictionary.of(self.dictionary())
        if self.accept("@"):
            names = [self.name()]
            while self.accept("::@"):
                names.append(self.name())
            return SymbolRef(names[0], tuple(names[1:]))
        if self.at("#"):
            return self._dialect_attribute()
        if number := self.match(NUMBER):
            if number[0] in ("true", "false"):
                return IntegerAttr(int(number[0] == "true"), I1)
            type = self.type() if self.accept(":") else F64 if "." in number[0] else I64
            if isinstance(type, QuantizedType):
                raise self.error(f"'{number[0]}' is not a value of type '{type}'", start)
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

    def optional_dictionary(self) -> dict[str, Attribute]:
        return self.dictionary() if self.at("{") else {}

    def _dialect_attribute(self) -> Attribute:
        start = self.position
        name = self.require(SIGIL_NAME, "an attribute")[0]
        if "." in name or self.at("<"):
            return OpaqueAttr(name + self._opaque_body(), self.type() if self.accept(":") else None)
        return self._expand(name, start)

    def _number(self, type: Type) -> Any:
        start = self.position
        return self.size() if self.at("?{") else self._convert(self.require(NUMBER, "a number")[0], type, start)

    def _convert(self, text: str, type: Type, position: int) -> Any:
        try:
            return literals.number_value(text, type)
        except ValueError as error:
            raise self.error(str(error), position) from None

    def _dense_elements(self) -> DenseElements:
        start = self.position
        self.expect("<")
        literal = [] if self.at(">") else literals.hex_bytes(self) if self.at('"') else self._nested_literal()
        type = self._elements_type(start)
        if isinstance(literal, bytes):
            return self._from_bytes(literal, type, start, packed_bits=True)
        try:
            numbers = self._convert_nested(literal, type.element)
            array = np.array(numbers, object if has_free_sizes(numbers) else type.dtype)
            if array.shape not in ((), type.shape) and (array.size or type.size):
                raise ValueError
            return DenseElements(type, array.reshape(type.shape) if array.ndim else array)
        except ValueError:
            raise self.error(f"the elements do not match the type '{type}'", start) from None

    def _dense_resource(self) -> DenseElements:
        """The data stands at the end of the file, so it is read ahead. From here on it is a plain constant."""
        start = self.position
        self.expect("<")
        name, type = self.name(), self._elements_type(start)
        if self._resources is None:
            resume, section = self.position, _RESOURCES.search(self.text)
            self.position = section.end() if section else resume
            self._resources, self.position = literals.read_resources(self) if section else {}, resume
        if name not in self._resources:
            raise self.error(f"the file has no data for the resource '{name}'", start)
        return self._from_bytes(self._resources[name], type, start, packed_bits=False)

    def _elements_type(self, start: int) -> ShapedType:
        self.expect(">")
        self.expect(":")
        type = self.expecting(ShapedType, self.type, "a ranked shaped type")
        if type.rank > 32 or not type.is_fixed or math.prod(size or 1 for size in type.shape) > limits.ELEMENTS:
            raise self.error(f"a constant needs a static shape of at most 2^31 elements, not '{type}'", start)
        return type

    def _from_bytes(self, data: bytes | memoryview, type: ShapedType, start: int, packed_bits: bool) -> DenseElements:
        try:
            return DenseElements(type, literals.elements_of(data, type, packed_bits))
        except ValueError as error:
            raise self.error(str(error), start) from None

    def _nested_literal(self) -> Any:
        if self.at("["):
            return self.delimited("[", self._nested_literal, "]")
        return self.size() if self.at("?{") else self.require(NUMBER, "a number")

    def _convert_nested(self, literal: Any, element: Type) -> Any:
        if isinstance(literal, list):
            return [self._convert_nested(item, element) for item in literal]
        return self._convert(literal[0], element, literal.start()) if isinstance(literal, re.Match) else literal

    def _dense_array(self) -> DenseArray:
        self.expect("<")
        element = self.type()
        values = self.separated(lambda: self._number(element)) if self.accept(":") else []
        self.expect(">")
        return DenseArray(element, tuple(values))

    def _strided_layout(self) -> StridedLayout:
        def size() -> int:
            return DYNAMIC if not self.at("?{") and self.accept("?") else self.size()

        self.expect("<")
        strides, offset = self.delimited("[", size, "]"), 0
        if self.accept(","):
            self.expect("offset")
            self.expect(":")
            offset = size()
        self.expect(">")
        return StridedLayout(tuple(strides), offset)

    def _unknowns(self) -> Attribute:
        start = self.position
        try:
            return self.unknowns.read(self.delimited("<", self.string, ">"))
        except Error as error:
            raise self.error(error.message, start) from None

    _KEYWORD_ATTRIBUTES: dict[str, Callable[["AttributeParser"], Attribute]] = {  # noqa: RUF012
        "dense": _dense_elements,
        "array": _dense_array,
        "strided": _strided_layout,
        "affine_map": parse_map,
        "affine_set": lambda self: OpaqueAttr("affine_set" + self.angled()),
        "dense_resource": _dense_resource,
        "unknowns": _unknowns,
        "unit": lambda _: UNIT,
    }
