"""Writes the module of a dialect spec: a class for each op, with its builder and typed accessors, and `DIALECT`."""

import keyword
from collections.abc import Iterator
from enum import Enum

from qfuse.tools.tblgen.helpers import check_call
from qfuse.tools.tblgen.ops import Dialect, Op
from qfuse.tools.tblgen.records import Arity, AttrKind, Definition, Slot
from qfuse.tools.tblgen.source import Imports

_VALUE_TYPES = {Arity.ONE: "ir.Value", Arity.OPTIONAL: "ir.Value | None", Arity.VARIADIC: "Sequence[ir.Value]"}


def identifier(name: str) -> str:
    return name + "_" if keyword.iskeyword(name) else name


def emit_ops(spec: Dialect) -> Iterator[str]:
    imports = Imports()
    body = [line for op in spec.ops.values() for line in _op_class(op, imports)]
    yield "from __future__ import annotations\n"
    yield "from collections.abc import Sequence\nfrom typing import Literal\n"
    yield "from qfuse import ir"
    yield "from qfuse.tools.tblgen.records import Arity, AttrKind, Definition, Element, Slot, Trait, TypeSet"
    yield from imports.lines()
    yield from body
    yield f"\n\nDIALECT = ir.Dialect({spec.name!r}, [{', '.join(op.class_name for op in spec.ops.values())}])"


def _op_class(op: Op, imports: Imports) -> Iterator[str]:
    definition = op.definition
    for function in filter(None, (op.verify, op.result_name)):
        check_call(function, op.origin, [op.class_name])
    for function in op.custom_syntax or ():
        check_call(function, op.origin, ["", ""])
    yield f"\n\nclass {op.class_name}(ir.Operation):  # {op.origin}"
    yield f"    {op.summary!r}\n"
    yield "    __slots__ = ()"
    yield f"    DEFINITION = {_literal(definition)}"
    yield from _accessors(definition)
    yield from _builder(definition)
    if op.verify:
        yield f"\n    def verify(self) -> None:\n        {imports.function(op.verify)}(self)"
    if op.result_name:
        yield f"\n    def result_name(self) -> str:\n        return {imports.function(op.result_name)}(self)"
    if op.custom_syntax:
        parse, write = map(imports.function, op.custom_syntax)
        yield "\n    HAND_WRITTEN_SYNTAX = True\n\n    @staticmethod"
        yield f"    def parse(parser: ir.Parser, state: ir.ParsedOp) -> None:\n        {parse}(parser, state)"
        yield f"\n    def print(self, printer: ir.Printer) -> None:\n        {write}(printer, self)"


def _accessors(op: Definition) -> Iterator[str]:
    for group, slots in (("operands", op.operands), ("results", op.results)):
        fixed = all(slot.arity is Arity.ONE for slot in slots.values())
        for index, (name, slot) in enumerate(slots.items()):
            values = f"self.group({name!r})"
            by_arity = {
                Arity.ONE: f"{values}[0]",
                Arity.OPTIONAL: f"next(iter({values}), None)",
                Arity.VARIADIC: values,
            }
            yield _property(name, _VALUE_TYPES[slot.arity], f"self.{group}[{index}]" if fixed else by_arity[slot.arity])
    for index, name in enumerate(op.regions):
        yield _property(name, "ir.Region", f"self.regions[{index}]")
    for name, kind in op.attrs.items():
        yield f"\n    {identifier(name)}: ir.AttributeField[{_attribute_type(kind)}] = ir.AttributeField({name!r})"


def _property(name: str, annotation: str, expression: str) -> str:
    return f"\n    @property\n    def {identifier(name)}(self) -> {annotation}:\n        return {expression}"


def _attribute_type(kind: AttrKind) -> str:
    return kind.python_type + (" | None" if kind.optional and kind.default is None else "")


def _builder(op: Definition) -> Iterator[str]:
    """Operands and result types by position; attributes and regions by keyword."""
    positional = [f"{identifier(name)}: {_VALUE_TYPES[slot.arity]}" for name, slot in op.operands.items()]
    result_types = []
    for name, slot in op.results.items():
        if slot.inferred:
            result_types.append("None")
        elif slot.arity is Arity.ONE:
            positional.append(f"{name}_type: ir.Type")
            result_types.append(f"{name}_type")
        else:
            positional.append(f"{name}_types: Sequence[ir.Type]")
            result_types.append(f"*{name}_types")
    keywords = [
        f"{identifier(name)}: {_attribute_type(kind)}" + (f" = {kind.default!r}" if kind.optional else "")
        for name, kind in op.attrs.items()
    ]
    keywords += [f"{identifier(name)}: ir.Region | None = None" for name in op.regions]
    parameters = ["self", *positional, *(["*", *keywords] if keywords else [])]
    operands = ", ".join(_operand_group(identifier(name), slot) for name, slot in op.operands.items())
    attrs = ", ".join(f"{name!r}: {identifier(name)}" for name in op.attrs)
    regions = ", ".join(map(identifier, op.regions))
    yield f"\n    def __init__({', '.join(parameters)}) -> None:"
    yield f"        self.build([{operands}], [{', '.join(result_types)}], {{{attrs}}}, [{regions}])"


def _operand_group(name: str, slot: Slot) -> str:
    return {Arity.ONE: f"({name},)", Arity.OPTIONAL: f"({name},) if {name} else ()", Arity.VARIADIC: name}[slot.arity]


def _literal(value: object) -> str:
    """Source text for a record. Unlike `repr` it is the same on every run, and omits trailing defaults."""
    match value:
        case Enum():
            return f"{type(value).__name__}.{value.name}"
        case frozenset():
            return f"frozenset([{', '.join(sorted(map(_literal, value)))}])"
        case dict():
            return "{" + ", ".join(f"{key!r}: {_literal(item)}" for key, item in value.items()) + "}"
        case tuple() if defaults := getattr(value, "_field_defaults", None):
            items, trailing = list(value), list(defaults.values())
            while trailing and repr(items[-1]) == repr(trailing.pop()):
                items.pop()
            return f"{type(value).__name__}({', '.join(map(_literal, items))})"
        case Definition():
            return "Definition(" + "".join(f"\n        {_literal(item)}," for item in value) + "\n    )"
        case tuple():
            return f"({''.join(f'{_literal(item)}, ' for item in value).rstrip()})"
    return repr(value)
