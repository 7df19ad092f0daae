"""SSA values, operations, blocks and regions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np

from qfuse.ir.attributes import Array, DenseArray, DenseElements, IntegerAttr, StringAttr, numeric_value
from qfuse.ir.codecs import CODECS
from qfuse.ir.diagnostics import UNKNOWN, Error, Location
from qfuse.ir.groups import span
from qfuse.ir.inference import infer_type
from qfuse.ir.types import I32, Attribute, FunctionType, ShapedType, Type
from qfuse.tools.tblgen.records import Definition, Trait

if TYPE_CHECKING:
    from qfuse.ir.parser import ParsedOp, Parser
    from qfuse.ir.printer import Printer

T = TypeVar("T")
SEGMENT_SIZES = "operandSegmentSizes"
# Looking up the member of an enum is slow, and this is on a hot path.
_CONSTANT = Trait.CONSTANT


class Value:
    """A result of an op or an argument of a block. `uses` holds (op, operand position) pairs, in a stable order."""

    __slots__ = ("index", "owner", "type", "uses")

    def __init__(self, type: Type, owner: Operation | Block | None, index: int = 0) -> None:
        self.type, self.owner, self.index = type, owner, index
        self.uses: dict[tuple[Operation, int], None] = {}

    @property
    def users(self) -> list[Operation]:
        return list({op: None for op, _ in self.uses})

    @property
    def block(self) -> Block | None:
        """The block that defines this value."""
        return self.owner.parent if isinstance(self.owner, Operation) else self.owner

    @property
    def shaped(self) -> ShapedType:
        """The type, where a ranked one is needed."""
        if not isinstance(self.type, ShapedType):
            op = self.owner if isinstance(self.owner, Operation) else next(iter(self.users), None)
            raise Error(f"expected a type of known rank, not '{self.type}'", op.location if op else UNKNOWN)
        return self.type

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shaped.shape

    @property
    def constant(self) -> Array | None:
        """The contents, if a constant op defines this value."""
        op = self.owner
        if isinstance(op, Operation) and _CONSTANT in op.DEFINITION.traits:
            attribute = op.attributes.get(next(iter(op.DEFINITION.attrs)))
            return None if attribute is None else numeric_value(attribute)
        return None

    @property
    def known(self) -> Array | None:
        """Like `constant`, but it may have free sizes among its elements."""
        op = self.owner
        if (constant := self.constant) is not None or not (isinstance(op, Operation) and op.has(_CONSTANT)):
            return constant
        match op.attributes.get(next(iter(op.DEFINITION.attrs))):
            case DenseElements(array=array) | IntegerAttr(value=array):
                return np.asarray(array, object)
        return None

    def replace_uses(self, new: Value, only: Iterable[tuple[Operation, int]] | None = None) -> None:
        """If `new` is computed from this value, `only` has the uses that were there before."""
        for op, position in list(self.uses if only is None else only):
            op.set_operand(position, new)


def types_of(values: Iterable[Value]) -> tuple[Type, ...]:
    return tuple(value.type for value in values)


def function_type_of(inputs: Iterable[Value], results: Iterable[Value]) -> FunctionType:
    return FunctionType(types_of(inputs), types_of(results))


class AttributeField(Generic[T]):
    """A declared attribute of an op, read and written as a Python value."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, op: Operation, owner: type) -> T:
        kind = op.DEFINITION.attrs[self._name]
        attribute = op.attributes.get(self._name)
        return cast(T, kind.default if attribute is None else CODECS[kind.storage].decode(attribute, kind))

    def __set__(self, op: Operation, value: T) -> None:
        op.set_declared(self._name, value)


class Operation:
    """An op. Generated subclasses add a builder and typed accessors; this class itself stands for unregistered ops."""

    __slots__ = (
        "_next",
        "_previous",
        "attributes",
        "location",
        "name",
        "operands",
        "parent",
        "regions",
        "results",
        "successors",
    )

    DEFINITION: ClassVar[Definition] = Definition("", {}, {}, {}, (), frozenset(), ())
    HAND_WRITTEN_SYNTAX: ClassVar[bool] = False

    @classmethod
    def create(
        cls,
        operands: Iterable[Value] = (),
        result_types: Iterable[Type] = (),
        attributes: Mapping[str, Attribute] = {},
        regions: Iterable[Region] = (),
        name: str = "",
    ) -> Self:
        """Makes an op from its generic parts."""
        op = cls.__new__(cls)
        op._assemble(operands, dict(attributes), regions)
        op.name = name or op.name
        op.results = tuple([Value(type, op, index) for index, type in enumerate(result_types)])
        return op

    def _assemble(self, operands: Iterable[Value], attributes: dict[str, Attribute], regions: Iterable[Region]) -> None:
        self.name = self.DEFINITION.name
        self.attributes = attributes
        self.location: Location = UNKNOWN
        self.parent: Block | None = None
        self.successors: tuple[Block, ...] = ()
        self._previous: Operation | None = None
        self._next: Operation | None = None
        self.operands: list[Value] = list(operands)
        for position, operand in enumerate(self.operands):
            operand.uses[self, position] = None
        self.regions = tuple(regions)
        for region in self.regions:
            region.parent = self

    def build(
        self,
        groups: Sequence[Sequence[Value]],
        result_types: Sequence[Type | None],
        attrs: Mapping[str, Any],
        regions: Sequence[Region | None],
    ) -> None:
        """The body of every generated builder. A result type of None is inferred."""
        definition = self.DEFINITION
        self._assemble([value for group in groups for value in group], {}, [region or Region() for region in regions])
        for name, value in attrs.items():
            self.set_declared(name, value)
        if definition.segmented:
            self.attributes[SEGMENT_SIZES] = DenseArray(I32, tuple(map(len, groups)))
        if None in result_types:
            known = {
                name: [value.type for value in group] for name, group in zip(definition.operands, groups, strict=True)
            }
            result_types = [
                infer_type(slot.inferred, known, self.attributes) if slot.inferred else given
                for slot, given in zip(definition.results.values(), result_types, strict=True)
            ]
        self.results = tuple([Value(cast(Type, type), self, index) for index, type in enumerate(result_types)])

    def set_declared(self, name: str, value: Any) -> None:
        kind = self.DEFINITION.attrs[name]
        if kind.optional and value == kind.default:
            self.attributes.pop(name, None)
        else:
            self.attributes[name] = CODECS[kind.storage].encode(value, kind)

    def has(self, trait: Trait) -> bool:
        return trait in self.DEFINITION.traits

    def group(self, name: str) -> Sequence[Value]:
        """The values of one declared operand or result."""
        slots = self.DEFINITION.results
        if name in slots:
            return self.results[span(slots, name, len(self.results), None)]
        return self.operands[
            span(self.DEFINITION.operands, name, len(self.operands), self.attributes.get(SEGMENT_SIZES))
        ]

    def form(self) -> tuple[object, ...]:
        """A key for caches. Ops with the same key have the same name, type objects and attribute objects."""
        form: list[object] = [self.name, len(self.operands), len(self.regions)]
        for value in self.operands:
            form.append(id(value.type))
        for value in self.results:
            form.append(id(value.type))
        if self.attributes:
            form += [*self.attributes, *map(id, self.attributes.values())]
        return tuple(form)

    def error(self, message: str) -> Error:
        return Error(f"'{self.name}' op {message}", self.location)

    def verify(self) -> None:
        """Checks beyond the definition's. It runs after those, and after the op's regions are verified."""

    def result_name(self) -> str:
        return ""

    @staticmethod
    def parse(parser: Parser, state: ParsedOp) -> None:
        raise NotImplementedError

    def print(self, printer: Printer) -> None:
        raise NotImplementedError

    @property
    def parent_op(self) -> Operation | None:
        region = self.parent and self.parent.parent
        return region.parent if region else None

    def ancestors(self) -> Iterator[Operation]:
        """This op, and then those around it."""
        op: Operation | None = self
        while op:
            yield op
            op = op.parent_op

    @property
    def blocks(self) -> list[Block]:
        """Those of all its regions."""
        return [block for region in self.regions for block in region.blocks]

    @property
    def defined_values(self) -> list[Value]:
        """The arguments of its blocks, and its results."""
        return [*(value for block in self.blocks for value in block.arguments), *self.results]

    @property
    def next(self) -> Operation | None:
        return self._next

    @property
    def is_used(self) -> bool:
        for result in self.results:  # noqa: SIM110 (a generator takes three times as long)
            if result.uses:
                return True
        return False

    def set_operand(self, position: int, value: Value) -> None:
        del self.operands[position].uses[self, position]
        self.operands[position] = value
        value.uses[self, position] = None

    def walk(self) -> Iterator[Operation]:
        """This op and all inside it, outer ops first. The op just yielded may be erased."""
        yield self
        for region in self.regions:
            yield from region.walk()

    def detach(self) -> Self:
        if self.parent:
            self.parent._link(self._previous, self._next)
        self.parent = self._previous = self._next = None
        return self

    def erase(self) -> None:
        """Removes an op whose results are unused."""
        assert not self.is_used, f"erasing '{self.name}', which is still used"
        for op in list(self.walk()) if self.regions else (self,):
            for position, operand in enumerate(op.operands):
                del operand.uses[op, position]
            op.operands = []
            op.detach()

    def replace_with(self, values: Sequence[Value]) -> None:
        for result, value in zip(self.results, values, strict=True):
            result.replace_uses(value)
        self.erase()

    def clone(self, mapping: dict[Value, Value] | None = None) -> Self:
        """A deep copy that takes its operands through `mapping`, and adds its own values to it."""
        mapping = {} if mapping is None else mapping
        operands = [mapping.get(operand, operand) for operand in self.operands]
        regions = [region.clone(mapping) for region in self.regions]
        copy = self.create(operands, types_of(self.results), self.attributes, regions, self.name)
        copy.location, copy.successors = self.location, self.successors
        mapping.update(zip(self.results, copy.results, strict=True))
        return copy

    def __str__(self) -> str:
        from qfuse.ir.printer import print_op

        return print_op(self)


class Block:
    """A linked list of ops. Iteration tolerates the removal of the current op."""

    __slots__ = ("_symbols", "arguments", "first", "last", "parent")

    def __init__(self, argument_types: Iterable[Type] = ()) -> None:
        self.arguments = [Value(type, self, index) for index, type in enumerate(argument_types)]
        self.parent: Region | None = None
        self.first: Operation | None = None
        self.last: Operation | None = None
        self._symbols: dict[Attribute | None, Operation] = {}

    def __iter__(self) -> Iterator[Operation]:
        op = self.first
        while op:
            following = op._next
            yield op
            op = op._next if op.parent is self else following

    @property
    def terminator(self) -> Operation:
        assert self.last, "the block is empty"
        return self.last

    def end_with(self, terminator: Operation) -> None:
        """Replaces the terminator. The new one takes its location."""
        old = self.terminator
        terminator.location = old.location
        self.insert(terminator, old)
        old.erase()

    def lookup(self, symbol: str) -> Operation | None:
        """The op of this block whose `sym_name` this is."""
        name = StringAttr(symbol)
        known = self._symbols.get(name)
        if not known or known.parent is not self or known.attributes.get("sym_name") != name:
            self._symbols = {op.attributes.get("sym_name"): op for op in self}
        return self._symbols.get(name)

    def add_argument(self, type: Type) -> Value:
        self.arguments.append(Value(type, self, len(self.arguments)))
        return self.arguments[-1]

    def keep_arguments(self, kept: Iterable[Value]) -> None:
        """Drops the others, which must be unused."""
        self.arguments = list(kept)
        for index, argument in enumerate(self.arguments):
            argument.index = index

    def insert(self, op: Operation, before: Operation | None = None) -> None:
        """Inserts a detached op, by default at the end."""
        op.parent = self
        self._link(before._previous if before else self.last, op)
        self._link(op, before)

    def _link(self, left: Operation | None, right: Operation | None) -> None:
        if left:
            left._next = right
        else:
            self.first = right
        if right:
            right._previous = left
        else:
            self.last = left


class Region:
    __slots__ = ("blocks", "parent")

    def __init__(self, *blocks: Block) -> None:
        self.parent: Operation | None = None
        self.blocks: list[Block] = []
        for block in blocks:
            self.add(block)

    @property
    def block(self) -> Block:
        """The entry block."""
        return self.blocks[0]

    def add(self, block: Block) -> Block:
        block.parent = self
        self.blocks.append(block)
        return block

    def walk(self) -> Iterator[Operation]:
        for block in self.blocks:
            # As `Block.__iter__` does, without the cost of one more generator.
            op = block.first
            while op:
                following = op._next
                yield op
                for region in op.regions:
                    yield from region.walk()
                op = op._next if op.parent is block else following

    def take(self) -> Region:
        """Moves the blocks into a new region, for another op to own."""
        blocks, self.blocks = self.blocks, []
        return Region(*blocks)

    def clone(self, mapping: dict[Value, Value]) -> Region:
        copies = {block: Block(argument.type for argument in block.arguments) for block in self.blocks}
        for block, copy in copies.items():
            mapping.update(zip(block.arguments, copy.arguments, strict=True))
        for block, copy in copies.items():
            for op in block:
                copy.insert(op.clone(mapping))
                if op.successors:
                    copy.terminator.successors = tuple(copies[successor] for successor in op.successors)
        result = Region(*copies.values())
        # A block may use the values of one that comes after it.
        for user in result.walk() if len(copies) > 1 else ():
            for position, operand in enumerate(user.operands):
                if operand.block in copies:
                    user.set_operand(position, mapping[operand])
        return result
