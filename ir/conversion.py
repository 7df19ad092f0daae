"""Dialect conversion: every illegal op is rewritten into legal ones, or the conversion fails and names it.

A pattern sees its op with the original operand types, and asks the rewriter for the converted values. Placeholder
casts bridge the two in the meantime. They cancel at the end; the type converter makes real ops of any that remain.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from qfuse.ir.builder import Builder
from qfuse.ir.core import Block, Operation, Value
from qfuse.ir.diagnostics import Error
from qfuse.ir.rewrite import Patterns, Rewriter
from qfuse.ir.types import Type

# How often the result of a pattern may itself need a pattern.
_MOST_STEPS = 32
_BRIDGE = "conversion.bridge"


class _Bridge(Operation):
    __slots__ = ()


def _refuse_cast(builder: Builder, value: Value, type: Type) -> Value:
    raise Error(f"failed to convert a value of type '{value.type}' to '{type}'", builder.location)


@dataclass(frozen=True)
class TypeConverter:
    convert: Callable[[Type], Type] = lambda type: type
    materialize: Callable[[Builder, Value, Type], Value] = _refuse_cast


@dataclass(frozen=True)
class ConversionTarget:
    """`illegal` and `legal` hold dialect and op names; an op outranks its dialect. `illegal_if` adds to them."""

    illegal: Collection[str] = ()
    legal: Collection[str] = ()
    illegal_if: Callable[[Operation], bool] = field(default=lambda op: False)

    def allows(self, op: Operation) -> bool:
        if op.name in self.legal:
            return True
        return not (op.name in self.illegal or op.name.partition(".")[0] in self.illegal or self.illegal_if(op))


class _ConversionRewriter(Rewriter):
    def __init__(self, op: Operation, types: TypeConverter) -> None:
        super().__init__(op)
        self._types = types

    def converted(self, value: Value) -> Value:
        return self.bridge(value, self._types.convert(value.type))

    def converted_type(self, type: Type) -> Type:
        return self._types.convert(type)

    def convert_arguments(self, block: Block) -> None:
        for argument in block.arguments:
            if (type := self._types.convert(argument.type)) != argument.type:
                bridge = _Bridge.create([argument], [argument.type], name=_BRIDGE)
                argument.replace_uses(Builder(block, block.first, self.location).value(bridge))
                bridge.set_operand(0, argument)
                argument.type = type

    def bridge(self, value: Value, type: Type) -> Value:
        if value.type == type:
            return value
        if isinstance(value.owner, _Bridge) and value.owner.operands[0].type == type:
            return value.owner.operands[0]
        return self.value(_Bridge.create([value], [type], name=_BRIDGE))


def convert(root: Operation, target: ConversionTarget, patterns: Patterns, types: TypeConverter | None = None) -> None:
    """Converts the ops inside `root`, in order."""
    types = types or TypeConverter()
    failed: list[Operation] = []
    pending = [(op, 0) for op in reversed(list(root.walk())[1:])]
    while pending:
        op, steps = pending.pop()
        if op.parent is None or isinstance(op, _Bridge) or target.allows(op):
            continue
        rewriter = _ConversionRewriter(op, types)
        replacement = patterns.apply(op, rewriter) if steps < _MOST_STEPS else None
        if replacement is None:
            failed.append(op)
            continue
        if not isinstance(replacement, Operation):
            op.replace_with([rewriter.bridge(new, old.type) for old, new in zip(op.results, replacement, strict=True)])
        pending += reversed([(inner, steps + 1) for new in (*rewriter.created, op) for inner in new.walk()])
    if failed:
        names = ", ".join(dict.fromkeys(f"'{op.name}'" for op in failed))
        raise Error(f"failed to legalize operation {names}", failed[0].location)
    for op in reversed([op for op in root.walk() if isinstance(op, _Bridge)]):
        if op.is_used:
            op.results[0].replace_uses(types.materialize(Builder.before(op), op.operands[0], op.results[0].type))
        op.erase()
