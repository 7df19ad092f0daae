"""An op in, MLIR text out. Values get the names that MLIR gives them."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from qfuse.ir import syntax
from qfuse.ir.affine import AffineMap
from qfuse.ir.attributes import ArrayAttr, Dictionary, OpaqueAttr, quote
from qfuse.ir.codecs import CODECS
from qfuse.ir.core import SEGMENT_SIZES, Block, Operation, Region, Value, function_type_of
from qfuse.ir.diagnostics import HOOK_FAILURES, Error
from qfuse.ir.types import Attribute
from qfuse.tools.tblgen.records import Trait

_IMPLIED_BY_PARENT = {"builtin.module": "builtin.", "func.func": "func."}
_IMPLIED = tuple(_IMPLIED_BY_PARENT.values())
# Stand for the braces of a template while it is made. No text holds them: they are not characters.
_OPEN, _CLOSE = "\ud800", "\ud801"
_TEMPLATE = str.maketrans({"{": "{{", "}": "}}", _OPEN: "{", _CLOSE: "}"})


def print_op(op: Operation, generic: bool = False) -> str:
    return Printer(op, generic).text()


class Printer:
    def __init__(self, root: Operation, generic: bool) -> None:
        self._root, self._generic = root, generic
        self._parts: list[str] = []
        self._indent = ""
        self._spaced = False
        self._names: dict[Value, str] = defaultdict(lambda: "%<outside>")
        self._maps: dict[AffineMap, str] = {}
        self._labels: dict[Block, str] = {}
        # For each form of op that has been printed: None, or from its second time on, its text without value names.
        self._templates: dict[tuple[object, ...], str | None] = {}
        for region in root.regions:
            self._name_values(region, 0, 0, 0, set())

    def text(self) -> str:
        self._operation(self._root)
        return "".join([*(f"{alias} = {map}\n" for map, alias in self._maps.items()), *self._parts, "\n"])

    def _name_values(self, region: Region, number: int, argument: int, suffix: int, taken: set[str]) -> None:
        """A region's own values come first. Each nested region then continues from there, independently."""
        names, own, nested = self._names, [], list[Region]()
        for index, block in enumerate(region.blocks):
            self._labels[block] = f"^bb{index}"
            for value in block.arguments:
                if index == 0:
                    names[value], argument = f"%arg{argument}", argument + 1
                else:
                    names[value], number = f"%{number}", number + 1
            for op in block:
                nested += op.regions
                if not op.results:
                    continue
                hints = () if self._generic else _result_names(op)
                for value, hint in zip(op.results, hints, strict=False):
                    name = hint
                    while name in taken:
                        name, suffix = f"{hint}_{suffix}", suffix + 1
                    taken.add(name)
                    own.append(name)
                    names[value] = f"%{name}"
                if not hints:
                    for value in op.results:
                        names[value] = f"%{number}#{value.index}" if len(op.results) > 1 else f"%{number}"
                    number += 1
        for inner in nested:
            self._name_values(inner, number, argument, suffix, taken)
        taken.difference_update(own)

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
        return ", ".join(map(self._names.__getitem__, values))

    def assignments(self, arguments: Iterable[Value], initials: Iterable[Value]) -> str:
        pairs = zip(arguments, initials, strict=True)
        return f"({', '.join(f'{self._names[argument]} = {self._names[initial]}' for argument, initial in pairs)})"

    def label(self, block: Block) -> str:
        return self._labels.get(block, "^<outside>")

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
                self.write(f"\n{outer}{self.label(block)}{f'({arguments})' if arguments else ''}:")
            for op in block:
                if empty_terminator or op.operands or not op.has(Trait.TERMINATOR):
                    self._parts.append("\n" + self._indent)
                    self._operation(op)
        self._indent = outer
        self.write(f"\n{outer}}}")

    def _operation(self, op: Operation) -> None:
        if len(op.results) != 1 or op.regions or op.successors or op.HAND_WRITTEN_SYNTAX or not op.operands:
            self._spell_out(op)
            return
        form, values = op.form(), (*op.operands, op.results[0])
        template = self._templates.get(form)
        if template is None and form in self._templates and len(set(values)) == len(values):
            template = self._templates[form] = self._template(op, values)
        if template is None or op.name.startswith(_IMPLIED):
            self._templates.setdefault(form)
            self._spell_out(op)
        else:
            self._parts.append(template.format(*map(self._names.__getitem__, values)))

    def _template(self, op: Operation, values: Iterable[Value]) -> str:
        outer = self._names, self._parts
        self._names, self._parts = {value: f"{_OPEN}{index}{_CLOSE}" for index, value in enumerate(values)}, []
        self._spell_out(op)
        text = "".join(self._parts)
        self._names, self._parts = outer
        return text.translate(_TEMPLATE)

    def _spell_out(self, op: Operation) -> None:
        if op.results:
            name, is_group, _ = self.names(op.results).partition("#")
            self._parts.append(f"{name}:{len(op.results)} = " if is_group else f"{name} = ")
        if not self._generic and (op.HAND_WRITTEN_SYNTAX or op.DEFINITION.syntax):
            start, indent = len(self._parts), self._indent
            try:
                self._custom_operation(op)
                return
            except (Error, *HOOK_FAILURES):
                # The generic form can show any op.
                del self._parts[start:]
                self._indent = indent
        self._generic_operation(op)

    def _custom_operation(self, op: Operation) -> None:
        parent = op.parent_op
        self.write(op.name.removeprefix(_IMPLIED_BY_PARENT.get(parent.name if parent else "builtin.module", "")))
        if op.HAND_WRITTEN_SYNTAX:
            op.print(self)
        else:
            syntax.print_elements(self, op, op.DEFINITION.syntax)

    def _generic_operation(self, op: Operation) -> None:
        self.write(f"{quote(op.name)}({self.names(op.operands)})")
        if op.successors:
            self.write(f"[{', '.join(map(self.label, op.successors))}]")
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
        self.word(f": {function_type_of(op.operands, op.results)}")


def _result_names(op: Operation) -> Collection[str]:
    """A name for each result, or none. Several results that the spec tells apart have the names that it gives them."""
    slots = op.DEFINITION.results
    if len(op.results) > 1:
        return slots if len(slots) == len(op.results) else ()
    name = op.result_name()
    return (name,) if name else ()
