"""The vocabulary of op specs: a `Dialect` of `Op`s, their type sets and their attribute kinds."""

import re
from collections.abc import Mapping, Sequence

from qfuse.tools.tblgen.formats import parse_format
from qfuse.tools.tblgen.records import Arity, AttrKind, Definition, Slot, Trait, TypeSet
from qfuse.tools.tblgen.rules import OpPattern
from qfuse.tools.tblgen.source import Function, Origin, SpecError, camel_case

Pure, Commutative, Constant = Trait.PURE, Trait.COMMUTATIVE, Trait.CONSTANT
Terminator, NoTerminator, Isolated = Trait.TERMINATOR, Trait.NO_TERMINATOR, Trait.ISOLATED
SymbolTable, Elementwise = Trait.SYMBOL_TABLE, Trait.ELEMENTWISE
_ELEMENT = re.compile(r"[su]?i\d+|[bt]?f(16|32|64|\dE\w+)|index|integer|signless|float|quantized|complex|!\w+\.\w+")


def _elements(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if not _ELEMENT.fullmatch(name):
            examples = "i8, ui8, f32, index, !tosa.shape, integer, signless, float, complex or quantized"
            raise SpecError(Origin.of_caller(), f"'{name}' is not an element type, such as {examples}")
    return names


def Scalar(*elements: str) -> TypeSet:
    return TypeSet(("scalar",), _elements(elements))


def Tensor(*elements: str, rank: int | None = None) -> TypeSet:
    return TypeSet(("tensor",), _elements(elements), () if rank is None else (rank,))


def Like(*elements: str) -> TypeSet:
    """A scalar, a vector or a tensor of these elements."""
    return TypeSet(("scalar", "vector", "tensor"), _elements(elements))


AnyType = TypeSet()
AnyTensor = Tensor()
AnyMemRef = TypeSet(("memref",))
TensorOrMemRef = TypeSet(("tensor", "memref"))
Index = Scalar("index")


def Variadic(types: TypeSet) -> Slot:
    return Slot(types, Arity.VARIADIC)


def Maybe(types: TypeSet) -> Slot:
    return Slot(types, Arity.OPTIONAL)


def SameAs(name: str) -> Slot:
    """The type of another operand or result, or of an attribute."""
    return Slot(AnyType, inferred=("same", name))


def ElementOf(name: str) -> Slot:
    return Slot(AnyType, inferred=("element", name))


def BoolLike(name: str) -> Slot:
    """`i1` in the shape of another operand."""
    return Slot(AnyType, inferred=("bool", name))


Bool = AttrKind("bool", "bool")
Flag = AttrKind("flag", "bool", optional=True, default=False)
I32 = AttrKind("integer", "int", "i32")
I64 = AttrKind("integer", "int", "i64")
F32 = AttrKind("float", "float", "f32")
String = AttrKind("string", "str")
Symbol = AttrKind("symbol", "str")
I64Array = AttrKind("dense_array", "tuple[int, ...]", "i64")
IndexGroups = AttrKind("index_groups", "tuple[tuple[int, ...], ...]")
AffineMaps = AttrKind("affine_maps", "tuple[ir.AffineMap, ...]")
Elements = AttrKind("elements", "ir.DenseElements")
TypeAttr = AttrKind("type", "ir.Type")
Dictionary = AttrKind("dictionary", "ir.Dictionary")
AnyAttr = AttrKind("any", "ir.Attribute")


def Enum(*cases: str, spelling: str = "") -> AttrKind:
    """One of `cases`, stored as a string, as its position (spelling "i64"), or as a template like "#d.mode<{}>"."""
    return AttrKind("enum", f"Literal[{', '.join(map(repr, cases))}]", spelling, cases)


def EnumArray(*cases: str, spelling: str = "") -> AttrKind:
    return AttrKind("enum_array", f"tuple[{Enum(*cases).python_type}, ...]", spelling, cases)


def Flags(prefix: str) -> AttrKind:
    """A set of flags, such as `#arith.overflow<nsw, nuw>`, that is kept as it was written."""
    return AttrKind("flags", "str", prefix, optional=True, default="none")


def Optional(kind: AttrKind, default: object = None) -> AttrKind:
    if default is not None and not kind.admits(default):
        raise SpecError(Origin.of_caller(), f"the default cannot be {default!r}: the attribute is {kind.describe()}")
    return kind._replace(optional=True, default=default)


# Members of `ir.Operation`, and parameters of every builder.
RESERVED = {
    *("name", "operands", "results", "attributes", "regions", "successors", "location", "parent", "parent_op", "next"),
    *("create", "build", "set_declared", "has", "group", "form", "error", "verify", "result_name", "parse", "print"),
    *("is_used", "set_operand", "walk", "detach", "erase", "replace_with", "clone", "self"),
    *("ancestors", "blocks", "defined_values"),
}


class Op:
    """One operation.

    `syntax` is a format in MLIR's notation, a (parser, printer) pair of functions, or None for the generic form.
    `verify` adds checks that the declaration cannot express. `result_name` suggests a name for the result in text.
    """

    def __init__(
        self,
        mnemonic: str,
        summary: str,
        *,
        operands: Mapping[str, TypeSet | Slot] = {},
        results: Mapping[str, TypeSet | Slot] = {},
        attrs: Mapping[str, AttrKind] = {},
        regions: Sequence[str] = (),
        traits: Sequence[Trait] = (),
        syntax: str | tuple[Function, Function] | None = None,
        verify: Function | None = None,
        result_name: Function | None = None,
        class_name: str | None = None,
    ) -> None:
        self.origin = Origin.of_caller()
        self.mnemonic, self.summary = mnemonic, summary
        self.class_name = class_name or camel_case(mnemonic) + "Op"
        self.custom_syntax = syntax if isinstance(syntax, tuple) else None
        self.verify, self.result_name = verify, result_name
        self.module = ""
        for name, slot in (*operands.items(), *results.items()):
            if not isinstance(slot, TypeSet | Slot):
                raise SpecError(self.origin, f"'{name}' needs a type set, such as AnyTensor")
        for name, kind in attrs.items():
            if not isinstance(kind, AttrKind):
                raise SpecError(self.origin, f"'{name}' needs an attribute kind, such as I64")
        if not all(isinstance(trait, Trait) for trait in traits) or (Commutative in traits and len(operands) != 2):
            raise SpecError(self.origin, "expected traits such as Pure, and Commutative only with two operands")
        self.definition = Definition(
            mnemonic, _slots(operands), _slots(results), dict(attrs), tuple(regions), frozenset(traits), ()
        )
        self._check_names([*operands, *results, *attrs, *regions])
        if isinstance(syntax, str):
            self.definition = self.definition._replace(syntax=parse_format(syntax, self.definition, self.origin))

    def _check_names(self, names: list[str]) -> None:
        for name in names:
            if name in RESERVED or names.count(name) > 1:
                raise SpecError(self.origin, f"'{self.mnemonic}' cannot use the name '{name}': it is taken")
        for name, slot in (self.definition.operands | self.definition.results).items():
            if slot.inferred and slot.inferred[0] != "fixed" and slot.inferred[1] not in names:
                raise SpecError(self.origin, f"the type of '{name}' refers to unknown '{slot.inferred[1]}'")

    def __call__(self, *operands: object, **fields: object) -> OpPattern:
        """This op as a node of a rule."""
        return OpPattern(self.definition, self.module, self.class_name, operands, fields)


def _slots(declared: Mapping[str, TypeSet | Slot]) -> dict[str, Slot]:
    return {
        name: _with_fixed_type(Slot(slot) if isinstance(slot, TypeSet) else slot) for name, slot in declared.items()
    }


def _with_fixed_type(slot: Slot) -> Slot:
    if slot.types in (Index, Scalar("i1")):
        return slot._replace(inferred=("fixed", slot.types.elements[0]))
    return slot


class Dialect:
    """The ops of one namespace. `module` is where the generated classes will be imported from."""

    def __init__(self, name: str, summary: str, module: str, ops: Sequence[Op]) -> None:
        self.origin = Origin.of_caller()
        self.name, self.summary, self.module = name, summary, module
        self.ops: dict[str, Op] = {}
        for op in ops:
            if self.ops.setdefault(op.mnemonic, op) is not op:
                raise SpecError(op.origin, f"'{name}.{op.mnemonic}' is declared twice")
            if any(other.class_name == op.class_name for other in self.ops.values() if other is not op):
                raise SpecError(op.origin, f"the class '{op.class_name}' is declared twice: give another `class_name`")
            op.module = module
            op.definition = op.definition._replace(name=f"{name}.{op.mnemonic}")

    def __getattr__(self, mnemonic: str) -> Op:
        if mnemonic not in self.ops:
            raise SpecError(Origin.of_caller(), f"dialect '{self.name}' has no op '{mnemonic}'")
        return self.ops[mnemonic]
