"""The plain data that describes an op. Specs are built from it, generated modules hold it, `ir` acts on it."""

import re
from enum import Enum
from typing import NamedTuple


class TypeSet(NamedTuple):
    """The types that an operand or a result may have. An empty field allows anything.

    `containers` names "scalar", "tensor", "memref" or "vector". `elements` names a type ("i8", "index",
    "!tosa.shape") or a family ("integer", "signless", "float", "quantized").
    """

    containers: tuple[str, ...] = ()
    elements: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()

    def describe(self, verbose: bool = False) -> str:
        """Such as "1D tensor of i8 values". The verbose form spells integer types as MLIR's messages do."""
        elements = " or ".join(self.elements)
        if verbose:
            elements = re.sub(r"\bi([0-9]+)", r"\1-bit signless integer", elements)
        if self.containers == ("scalar",) and elements:
            return elements
        ranks = "/".join(f"{rank}D" for rank in self.ranks)
        containers = " or ".join(self.containers) or "any type"
        return " ".join(filter(None, (ranks, containers, elements and f"of {elements} values")))


class Arity(Enum):
    ONE = "one"
    OPTIONAL = "optional"
    VARIADIC = "variadic"


class Slot(NamedTuple):
    """A named operand or result, or a named run of them."""

    types: TypeSet
    arity: Arity = Arity.ONE
    # Where the type comes from when the text and the builder omit it: (rule, argument). See `ir.inference`.
    inferred: tuple[str, str] | None = None


class AttrKind(NamedTuple):
    """What an attribute holds. `storage` names its codec in `ir.codecs`, and `detail` is that codec's argument."""

    storage: str
    python_type: str
    detail: str = ""
    cases: tuple[str, ...] = ()
    optional: bool = False
    default: object = None

    def describe(self) -> str:
        if self.cases:
            return f"{'one' if self.storage == 'enum' else 'a list'} of {', '.join(self.cases)}"
        return f"{self.detail} {self.storage.replace('_', ' ')}".strip()

    def admits(self, literal: object) -> bool:
        """Whether a spec may write this for such an attribute."""
        if literal is None:
            return self.optional and self.default is None
        if self.storage in _ITEMS:
            item = self._replace(storage=_ITEMS[self.storage], optional=False)
            return isinstance(literal, tuple) and all(map(item.admits, literal))
        return literal in self.cases if self.cases else type(literal) in _LITERALS.get(self.storage, ())


_ITEMS = {"enum_array": "enum", "dense_array": "integer", "index_groups": "dense_array"}
_LITERALS: dict[str, tuple[type, ...]] = {"integer": (int,), "float": (int, float), "bool": (bool,), "flag": (bool,)}
_LITERALS |= dict.fromkeys(("string", "symbol", "flags"), (str,))


class Trait(Enum):
    PURE = "has no side effects beyond those of the ops in its regions"
    COMMUTATIVE = "gives the same result with its two operands swapped"
    CONSTANT = "gives the value of its first attribute"
    TERMINATOR = "ends a block"
    ISOLATED = "uses no value from outside its regions"
    REPEATED_REGION = "may have more regions like its last"
    NO_TERMINATOR = "has blocks that need no terminator"
    SYMBOL_TABLE = "holds ops with distinct `sym_name`s"
    ELEMENTWISE = "maps scalars, or shaped values of one shape, element by element"

    # `Enum` hashes in Python, and passes ask for traits all the time.
    __hash__ = object.__hash__


class Element(NamedTuple):
    """One step of an op's custom syntax. `ir.syntax` holds the parser and the printer of each kind."""

    kind: str
    names: tuple[str, ...] = ()
    children: tuple["Element", ...] = ()


class Definition(NamedTuple):
    name: str
    operands: dict[str, Slot]
    results: dict[str, Slot]
    attrs: dict[str, AttrKind]
    regions: tuple[str, ...]
    traits: frozenset[Trait]
    syntax: tuple[Element, ...]

    @property
    def segmented(self) -> bool:
        """Whether the operand count alone cannot tell the operand groups apart."""
        return sum(slot.arity is not Arity.ONE for slot in self.operands.values()) > 1
