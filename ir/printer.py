"""An op in, MLIR text out. Values get the names that MLIR gives them."""

from collections.abc import Collection, Iterable

from qfuse.ir import syntax
from qfuse.ir.affine import AffineMap
from qfuse.ir.attributes import ArrayAttr, Dictionary, OpaqueAttr, quote
from qfuse.ir.codecs import CODECS
from qfuse.ir.core import SEGMENT_SIZES, Block, Operation, Region, Value
from qfuse.ir.types import Attribute, FunctionType
from qfuse.tools.tblgen.records import Trait


def print_op(op: Operation, generic: bool = False) -> str:
    return Printer(op, generic).text()


class Printer:
    def __init__(self, root: Operation, generic: bool) -> None:
        self._root, self._generic = root, generic
        self._parts: list[str] = []
        self._indent = ""
        self._spaced = False
        self._names: dict[Value, str] = {}
        self._maps: dict[AffineMap, str] = {}
        for region in root.regions:
            self._name_values(region, 0, 0, 0, frozenset())

    def text(self) -> str:
        self._operation(self._root)
        return "".join([*(f"{alias} = {map}\n" for map, alias in self._maps.items()), *self._parts, "\n"])

    def _name_values(self, region: Region, number: int, argument: int, suffix: int, outer: frozenset[str]) -> None:
        """A region's own values come first. Each nested region then continues from there, independently."""
        taken: set[str] = set()
        for block in region.blocks:
            for value in block.arguments:
                if block is region.block:
                    self._names[value], argument = f"%arg{argument}", argument + 1
                else:
                    self._names[value], number = f"%{number}", number + 1
            for op in block:
                if not op.results:
                    continue
                name = hint = "" if self._generic else op.result_name()
                while name in taken or name in outer:
                    name, suffix = f"{hint}_{suffix}", suffix + 1
                if name:
                    taken.add(name)
                else:
                    name, number = str(number), number + 1
                for value in op.results:
                    self._names[value] = f"%{name}#{value.index}" if len(op.results) > 1 else f"%{name}"
        visible = outer | taken
        for op in (op for block in region.blocks for op in block if op.regions):
            for nested in op.regions:
                self._name_values(nested, number, argument, suffix, visible)

    def write(self, text: str) -> None:
        """Appends text with no space before it."""
        self._parts.append(text)
        self._spaced = True

    def word(self, text: str) -> None:
        """Appends text after a space, unless it follows an opening bracket."""
        if text:
            self.write(f" {text}" if self._spaced else text)

    def token(self, literal: str) -> None:
        """Appends a keyword or a punctuation mark with the spacing that MLIR gives it."""
        if literal in ("", " ", "(", "[", "<"):
            self._parts.append(literal)
            self._spaced = False
        elif literal in (",", ")", "]", ">"):
            self.write(literal)
        else:
            self.word(literal)

    def names(self, values: Iterable[Value]) -> str:
        return ", ".join([self._names.get(value, "%<outside>") for value in values])

    def types(self, values: Iterable[Value]) -> str:
        return ", ".join([str(value.type) for value in values])

    def attribute(self, attribute: Attribute) -> str:
        if isinstance(attribute, AffineMap):
            return self._maps.setdefault(attribute, f"#map{len(self._maps) or ''}")
        return attribute.text(self.attribute) if isinstance(attribute, ArrayAttr | Dictionary) else str(attribute)

    def is_set(self, op: Operation, name: str) -> bool:
        """Whether an attribute is there and says more than its absence would."""
        kind = op.DEFINITION.attrs.get(name)
        if name not in op.attributes or not kind or kind.default is None:
            return name in op.attributes
        return bool(CODECS[kind.storage].decode(op.attributes[name], kind) != kind.default)

    def dictionary(
        self, op: Operation, omit: Collection[str] = (), keyword: str = "", bare_enums: bool = False
    ) -> None:
        """Appends the op's attributes, apart from those that its syntax spells elsewhere."""
        shown = {
            name: attribute
            for name, attribute in op.attributes.items()
            if name not in omit and name != SEGMENT_SIZES and self.is_set(op, name)
        }
        for name, kind in op.DEFINITION.attrs.items() if bare_enums else ():
            if kind.storage == "enum" and name in shown:
                shown[name] = OpaqueAttr(getattr(op, name))
        if shown:
            self.word(keyword)
            self.word(self.attribute(Dictionary.of(shown)))

    def region(self, region: Region, entry_arguments: bool = True, empty_terminator: bool = True) -> None:
        """The flags say whether to write the entry block's arguments, and a terminator that has no operands."""
        self.word("{")
        outer = self._indent
        self._indent += "  "
        for block in region.blocks:
            if block is not region.block or (entry_arguments and (block.arguments or not block.first)):
                arguments = ", ".join(f"{self._names[value]}: {value.type}" for value in block.arguments)
                self.write(f"\n{outer}{_label(block)}{f'({arguments})' if arguments else ''}:")
            for op in block:
                if empty_terminator or op.operands or not op.has(Trait.TERMINATOR):
                    self._parts.append("\n" + self._indent)
                    self._operation(op)
        self._indent = outer
        self.write(f"\n{outer}}}")

    def _operation(self, op: Operation) -> None:
        if op.results:
            name = self.names(op.results[:1]).partition("#")[0]
            self._parts.append(f"{name}:{len(op.results)} = " if len(op.results) > 1 else f"{name} = ")
        if self._generic or not (op.HAND_WRITTEN_SYNTAX or op.DEFINITION.syntax):
            self._generic_operation(op)
            return
        parent = op.parent_op
        self.write(op.name.removeprefix("func." if parent and parent.name == "func.func" else "builtin."))
        if op.HAND_WRITTEN_SYNTAX:
            op.print(self)
        else:
            syntax.print_elements(self, op, op.DEFINITION.syntax)

    def _generic_operation(self, op: Operation) -> None:
        self.write(f"{quote(op.name)}({self.names(op.operands)})")
        if op.successors:
            self.write(f"[{', '.join(map(_label, op.successors))}]")
        inherent = {*op.DEFINITION.attrs, *([SEGMENT_SIZES] if op.DEFINITION.segmented else [])}
        if properties := {name: value for name, value in op.attributes.items() if name in inherent}:
            self.word(f"<{self.attribute(Dictionary.of(properties))}>")
        for region in op.regions:
            if region is op.regions[0]:
                self.token(" ")
            self.token("(" if region is op.regions[0] else ",")
            self.region(region)
        if op.regions:
            self.token(")")
        if others := {name: value for name, value in op.attributes.items() if name not in inherent}:
            self.word(self.attribute(Dictionary.of(others)))
        inputs, results = (tuple(value.type for value in values) for values in (op.operands, op.results))
        self.word(f": {FunctionType(inputs, results)}")


def _label(block: Block) -> str:
    return f"^bb{block.parent.blocks.index(block) if block.parent else 0}"
