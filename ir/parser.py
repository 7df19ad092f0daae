"""MLIR text in, an op out. Custom and generic forms are both read; the result is not yet verified."""

from __future__ import annotations

import codecs
import mmap
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from qfuse.ir import literals, syntax
from qfuse.ir.attribute_parser import SIGIL_NAME, AttributeParser
from qfuse.ir.attributes import DenseArray
from qfuse.ir.core import SEGMENT_SIZES, Block, Operation, Region, Value
from qfuse.ir.diagnostics import HOOK_FAILURES, Error, Location
from qfuse.ir.dialect import Dialect, OpTable
from qfuse.ir.groups import equal_segments, split_groups
from qfuse.ir.inference import infer_type
from qfuse.ir.scanner import ANY_STRING
from qfuse.ir.types import I32, Attribute, Type
from qfuse.tools.tblgen.records import Definition, Trait

_VALUE = re.compile(r"(%[\w$.-]+)(?:#([0-9]{1,9}))?", re.ASCII)
_RESULT = re.compile(r"(%[\w$.-]+)(?::([0-9]{1,9}))?", re.ASCII)
_LABEL = re.compile(r"\^[\w$.-]+", re.ASCII)
_NEXT_OPERAND = re.compile(r",\s*(?=%)")
_PARENTHESIS = re.compile(ANY_STRING + "|[()]")
# A short line that gives one result and is followed by another result, so that its op cannot go on after it.
_LINE = re.compile(r"(%[\w$.-]++) = ([^\n]{1,500}+)\n[ ]*+(?=%)", re.ASCII)
_BARE_FUNC_OPS = ("func", "return", "call")
_VALUE_NAME = re.compile(r"(%[\w$.-]+)", re.ASCII)


class Use(NamedTuple):
    """An operand as written, before its type is known."""

    name: str
    number: int
    position: int


@dataclass
class ParsedOp:
    """What custom syntax has read so far. `operands` and `types` are keyed by the names in the op's spec.

    The keys "operands" and "results" stand for all groups at once. Types that the spec infers may be left out.
    """

    definition: Definition
    operands: dict[str, Sequence[Use]] = field(default_factory=dict)
    types: dict[str, Sequence[Type]] = field(default_factory=dict)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list)


class _Form(NamedTuple):
    """All that a line says apart from its value names. Most lines of a large program repeat an earlier one's."""

    model: Operation
    result_types: tuple[Type]
    # For each operand: which of the line's value names it is, and its type.
    operands: Sequence[tuple[int, Type]]


def decode_text(data: bytes | mmap.mmap, file: str) -> str:
    """The text of a file, without a byte-order mark. Bytes that are not UTF-8 survive as surrogate escapes."""
    if data[:4] == b"ML\xefR":
        command = f"mlir-opt {shlex.quote(file)} -o model.mlir"
        raise Error(f"this is MLIR bytecode, which qfuse does not read; `{command}` turns it into text", Location(file))
    if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        raise Error("this text is in UTF-16; save it as UTF-8", Location(file))
    return str(data, "utf-8-sig", "surrogateescape")


def parse(
    text: str,
    dialects: Iterable[Dialect],
    file: str = "<text>",
    first_line: int = 1,
    allow_unregistered: bool = False,
    free_sizes: bool = True,
) -> Operation:
    """Gives the file's `builtin.module`, or a new one around its ops."""
    parser = Parser(text, file, first_line, dialects, allow_unregistered)
    parser.takes_free_sizes = free_sizes
    return parser.file_contents()


class Parser(AttributeParser):
    def __init__(
        self, text: str, file: str, first_line: int, dialects: Iterable[Dialect], allow_unregistered: bool
    ) -> None:
        super().__init__(text, file, first_line)
        self.ops = OpTable(dialects)
        self._forms: dict[tuple[str, ...], _Form] = {}
        self._operand_uses: Sequence[Use] = ()
        self._allow_unregistered = allow_unregistered
        self._values: dict[str, Sequence[Value]] = {}
        self._scope: list[str] = []
        self._forward: dict[tuple[str, int], tuple[Value, Use]] = {}
        self._blocks: dict[str, tuple[Block, int]] = {}
        self._isolated = False

    def file_contents(self) -> Operation:
        block = Block()
        while not self.at_end:
            if alias := self.match(SIGIL_NAME):
                self.expect("=")
                if not self.skip_location():
                    self.define_alias(alias[0], alias.start())
            elif self.at("{-#"):
                literals.read_resources(self)
            else:
                block.insert(self._operation())
        self._check_all_defined()
        self._check_blocks_defined()
        if block.first and block.first is block.last and block.first.name == "builtin.module":
            return block.first.detach()
        module = self.ops["builtin.module"].create(regions=[Region(block)])
        module.location = self.location(0)
        return module

    def operand(self) -> Use:
        found = self.require(_VALUE, "SSA operand")
        return Use(found[1], int(found[2] or 0), found.start())

    def operands(self) -> list[Use]:
        """Any number of operands, with commas between them."""
        uses = [self.operand()] if self.at("%") else []
        while uses and self.match(_NEXT_OPERAND):
            uses.append(self.operand())
        return uses

    def typed_argument(self) -> tuple[Use, Type]:
        use = self.operand()
        self.expect(":")
        return use, self.type()

    def assignment(self) -> tuple[Use, Use]:
        """`%argument = %initial`"""
        argument = self.operand()
        self.expect("=")
        return argument, self.operand()

    def assignments(self) -> list[tuple[Use, Use]]:
        return self.delimited("(", self.assignment, ")")

    def skip_location(self) -> bool:
        """Passes over a `loc(...)`. Errors point at the text that was parsed, not at where it came from."""
        if not self.at("loc("):
            return False
        depth = 0
        for token in _PARENTHESIS.finditer(self.text, self.position):
            depth += {"(": 1, ")": -1}.get(token[0], 0)
            if depth == 0:
                self.advance(token.end())
                return True
        raise self.error("unbalanced '(' in location")

    def region(self, arguments: Sequence[tuple[Use, Type]] = ()) -> Region:
        """`{ ... }`. `arguments` are those of the entry block, where the op's own syntax has named them."""
        outer = self._values, self._forward, self._scope, self._blocks, self._isolated
        self._scope, self._blocks = [], {}
        if self._isolated:
            self._values, self._forward = {}, {}
        region = Region()
        self.expect("{")
        with self.nested():
            if arguments or not self.at(("^", "}")):
                self._block_body(region.add(Block()), arguments)
            while not self.accept("}"):
                self._labelled_block(region)
        self._check_blocks_defined()
        for name in self._scope:
            del self._values[name]
        if outer[-1]:
            self._check_all_defined()
        self._values, self._forward, self._scope, self._blocks, self._isolated = outer
        return region

    def _check_blocks_defined(self) -> None:
        for block, position in self._blocks.values():
            if block.parent is None:
                raise self.error("reference to an undefined block", position)

    def successor(self) -> Block:
        """A label of the current region, such as `^bb1`."""
        label = self.require(_LABEL, "a block label")
        return self._blocks.setdefault(label[0], (Block(), label.start()))[0]

    def _labelled_block(self, region: Region) -> None:
        def argument() -> tuple[Use, Type]:
            parsed = self.typed_argument()
            self.skip_location()
            return parsed

        start, block = self.position, self.successor()
        if block.parent:
            raise self.error("redefinition of block", start)
        arguments = self.delimited("(", argument, ")") if self.at("(") else []
        self.expect(":")
        self._block_body(region.add(block), arguments)

    def _block_body(self, block: Block, arguments: Sequence[tuple[Use, Type]]) -> None:
        for use, type in arguments:
            self._define(use.name, [block.add_argument(type)], use.position)
        while not self.at(("^", "}")):
            block.insert(self._operation())

    def _define(self, name: str, values: Sequence[Value], position: int) -> None:
        if name in self._values:
            raise self.error(f"redefinition of SSA value '{name}'", position)
        self._values[name] = values
        self._scope.append(name)
        for number in range(len(values) if self._forward else 0):
            if early := self._forward.pop((name, number), None):
                early[0].replace_uses(self._resolve(early[1], early[0].type))

    def _resolve(self, use: Use, type: Type) -> Value:
        values = self._values.get(use.name)
        if values is None:
            value = self._forward.setdefault((use.name, use.number), (Value(type, None), use))[0]
        elif use.number < len(values):
            value = values[use.number]
        else:
            raise self.error("reference to invalid result number", use.position)
        if value.type is not type and value.type != type:
            message = f"use of value '{use.name}' expects different type than prior uses: '{type}' vs '{value.type}'"
            raise self.error(message, use.position)
        return value

    def _resolve_all(self, uses: Sequence[Use], types: Sequence[Type], position: int) -> list[Value]:
        self._check_counts(uses, types, position)
        self._operand_uses = uses
        return list(map(self._resolve, uses, types))

    def _check_counts(self, uses: Sequence[Use], types: Sequence[Type], position: int) -> None:
        if len(uses) != len(types):
            raise self.error(f"{len(uses)} operands present, but expected {len(types)}", position)

    def _check_all_defined(self) -> None:
        for _, use in self._forward.values():
            raise self.error("use of undeclared SSA value name", use.position)

    def _operation(self) -> Operation:
        line = _LINE.match(self.text, self.position)
        if not line:
            return self._new_operation()
        pieces = _VALUE_NAME.split(line[2])
        key = tuple(pieces[::2])
        form = self._forms.get(key)
        op = form and self._repeat(form, line, pieces[1::2])
        if not op:
            op = self._new_operation()
            if not form and self.position == line.end() and not op.regions and not op.successors:
                self._remember(key, line, op)
        return op

    def _remember(self, key: tuple[str, ...], line: re.Match[str], op: Operation) -> None:
        starts = [found.start() for found in _VALUE_NAME.finditer(self.text, *line.span(2))]
        uses = self._operand_uses
        if sorted(use.position for use in uses) == starts and not any(use.number for use in uses):
            operands = [(starts.index(use.position), value.type) for use, value in zip(uses, op.operands, strict=True)]
            self._forms[key] = _Form(op, (op.results[0].type,), operands)

    def _repeat(self, form: _Form, line: re.Match[str], names: Sequence[str]) -> Operation | None:
        """The op of a line whose form is known, if its operands are plainly right."""
        model, result_types, expected = form
        operands = []
        for index, type in expected:
            values = self._values.get(names[index])
            if not values or (values[0].type is not type and values[0].type != type):
                return None
            operands.append(values[0])
        op = model.create(operands, result_types, model.attributes, (), model.name)
        op.location = self.location(line.start(2))
        self._define(line[1], op.results, self.position)
        self.position = line.end()
        return op

    def _new_operation(self) -> Operation:
        names = []
        if self.at("%"):
            names = self.separated(lambda: self.require(_RESULT, "SSA value name"))
            self.expect("=")
        start = self.position
        op = self._generic_operation() if self.at('"') else self._custom_operation()
        op.location = self.location(start)
        self.skip_location()
        counts = [int(name[2] or 1) for name in names]
        if names and (sum(counts) != len(op.results) or 0 in counts):
            message = f"operation defines {len(op.results)} results but was provided {sum(counts)} to bind"
            raise self.error(message, start)
        bound = 0
        for name, count in zip(names, counts, strict=True):
            self._define(name[1], op.results[bound : bound + count], name.start())
            bound += count
        return op

    def _generic_operation(self) -> Operation:
        start, name = self.position, self.string()
        cls = self.ops.get(name, Operation)
        if cls is Operation and not (self._allow_unregistered and name):
            raise self.error(f"unknown operation {name!r}", start)
        uses = self.delimited("(", self.operand, ")")
        successors = self.delimited("[", self.successor, "]") if self.at("[") else []
        attributes: dict[str, Attribute] = {}
        if self.accept("<"):
            attributes = self.dictionary()
            self.expect(">")
        self._isolated = Trait.ISOLATED in cls.DEFINITION.traits
        regions = []
        if self.accept("("):
            regions = self.separated(self.region)
            self.expect(")")
        attributes |= self.optional_dictionary()
        self.expect(":")
        type = self.function_type()
        if cls.DEFINITION.segmented and SEGMENT_SIZES not in attributes:
            attributes[SEGMENT_SIZES] = equal_segments(cls.DEFINITION, len(uses))
        op = cls.create(self._resolve_all(uses, type.inputs, start), type.results, attributes, regions, name)
        op.successors = tuple(successors)
        return op

    def _custom_operation(self) -> Operation:
        start, name = self.position, self.peek_name()
        cls = self.ops.get(name if "." in name else f"{'func' if name in _BARE_FUNC_OPS else 'builtin'}.{name}")
        if not cls:
            raise self.error(f"custom op '{name}' is unknown" if name else "expected operation name in quotes")
        self.advance(start + len(name))
        definition = cls.DEFINITION
        state = ParsedOp(definition)
        self._isolated = Trait.ISOLATED in definition.traits
        if cls.HAND_WRITTEN_SYNTAX:
            try:
                cls.parse(self, state)
            except HOOK_FAILURES as error:
                raise self.error(f"'{name}' op is malformed: {error!r}", start) from error
        elif definition.syntax:
            syntax.parse_elements(self, state, definition.syntax)
        else:
            raise self.error(f"'{name}' has no custom form; write it in quotes, in the generic form", start)
        op = cls.create(*self._complete(state, start), state.attributes, state.regions)
        op.successors = tuple(state.successors)
        return op

    def _complete(self, state: ParsedOp, start: int) -> tuple[list[Value], list[Type]]:
        """The operands and the result types, with what the text leaves out inferred."""
        definition, uses, types = state.definition, state.operands, state.types
        try:
            if "operands" in uses:
                uses = split_groups(uses["operands"], definition.operands, None)
            for everything, slots in (("operands", definition.operands), ("results", definition.results)):
                if everything in types:
                    types |= split_groups(types[everything], slots, None)
        except ValueError:
            counts = f"{len(definition.operands)} operands and {len(definition.results)} results"
            raise self.error(f"'{definition.name}' op expected {counts}", start) from None
        for name, slot in (*definition.operands.items(), *definition.results.items()):
            if slot.inferred and name not in types:
                inferred = infer_type(slot.inferred, types, state.attributes)
                if inferred is None:
                    raise self.error(f"'{definition.name}' op cannot infer the type of '{name}'", start)
                types[name] = [inferred] * (len(uses.get(name, ())) if name in definition.operands else 1)
        all_uses, all_types = list[Use](), list[Type]()
        for name in definition.operands:
            self._check_counts(uses.get(name, ()), types.get(name, ()), start)
            all_uses += uses.get(name, ())
            all_types += types.get(name, ())
        if definition.segmented:
            sizes = tuple(len(uses.get(name, ())) for name in definition.operands)
            state.attributes[SEGMENT_SIZES] = DenseArray(I32, sizes)
        results = [type for name in definition.results for type in types.get(name, ())]
        return self._resolve_all(all_uses, all_types, start), results
