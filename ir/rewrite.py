"""Patterns, and the greedy driver that applies them until none matches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from qfuse.ir.builder import Builder, OpT
from qfuse.ir.core import Block, Operation, Value
from qfuse.ir.diagnostics import Error
from qfuse.ir.types import MemRefType, Type
from qfuse.tools.tblgen.records import Trait

# What a pattern gives: values for the op's results, the op itself if it was changed in place, or None for no match.
Replacement = Value | Sequence[Value] | Operation | None
Pattern = Callable[[Any, "Rewriter"], Replacement]
PatternT = TypeVar("PatternT", bound=Pattern)

# Patterns that undo each other would run forever. This many rewrites for each op of the input exceeds any real need.
_REWRITES_PER_OP = 100


class Rewriter(Builder):
    """The builder that a pattern gets. It inserts before the matched op."""

    def __init__(self, op: Operation) -> None:
        assert op.parent
        super().__init__(op.parent, op, op.location)
        self.created: list[Operation] = []

    def add(self, op: OpT) -> OpT:
        self.created.append(op)
        return super().add(op)

    def converted(self, value: Value) -> Value:
        """The value in its converted type. Outside a type conversion, the value itself."""
        return value

    def converted_type(self, type: Type) -> Type:
        return type

    def convert_arguments(self, block: Block) -> None:
        """Gives a block's arguments their converted types."""


class Patterns:
    """Patterns indexed by the class of their root op. Those on `Operation` are tried on every op, last."""

    def __init__(self, *included: Patterns) -> None:
        self._by_root: dict[type[Operation], list[Pattern]] = {}
        for patterns in included:
            for root, functions in patterns._by_root.items():
                self._by_root.setdefault(root, []).extend(functions)

    def on(self, *roots: type[Operation]) -> Callable[[PatternT], PatternT]:
        def add(pattern: PatternT) -> PatternT:
            for root in roots:
                self._by_root.setdefault(root, []).append(pattern)
            return pattern

        return add

    @staticmethod
    def of(table: Mapping[type[Operation], Callable[[Rewriter, Any], Replacement]]) -> Patterns:
        """A table of functions like those that rules call: they take the rewriter, and then the op."""
        patterns = Patterns()
        for root, function in table.items():
            patterns.on(root)(functools.partial(_call, function))
        return patterns

    def apply(self, op: Operation, rewriter: Rewriter) -> Sequence[Value] | Operation | None:
        """What the first matching pattern gives. A pattern that does not match must leave the IR alone."""
        for pattern in (*self._by_root.get(type(op), ()), *self._by_root.get(Operation, ())):
            replacement = pattern(op, rewriter)
            if replacement is not None:
                return [replacement] if isinstance(replacement, Value) else replacement
        return None


def _call(function: Callable[[Rewriter, Any], Replacement], op: Operation, rewriter: Rewriter) -> Replacement:
    return function(rewriter, op)


def is_pure(op: Operation) -> bool:
    """Whether running the op does nothing but give its results. A region op that takes a buffer may write to it."""
    return op.has(Trait.PURE) and (not op.regions or _has_pure_regions(op))


def _has_pure_regions(op: Operation) -> bool:
    return not any(isinstance(value.type, MemRefType) for value in op.operands) and all(
        (inner.has(Trait.PURE) or inner.has(Trait.TERMINATOR)) and (not inner.regions or _has_pure_regions(inner))
        for block in op.blocks
        for inner in block
    )


def is_dead(op: Operation) -> bool:
    return not op.is_used and not op.has(Trait.TERMINATOR) and is_pure(op)


def erase_dead_ops(root: Operation) -> None:
    for op in reversed(list(root.walk())[1:]):
        if op.parent and is_dead(op):
            op.erase()


def rewrite_greedily(root: Operation, patterns: Patterns) -> None:
    """Applies patterns to the ops inside `root`, and erases dead ones, until nothing changes."""
    pending = dict.fromkeys(reversed(list(root.walk())[1:]))
    budget = _REWRITES_PER_OP * len(pending)
    while pending:
        op, _ = pending.popitem()
        if op.parent is None:
            continue
        producers = [value.owner for value in op.operands if isinstance(value.owner, Operation)]
        if is_dead(op):
            op.erase()
            pending.update(dict.fromkeys(producers))
            continue
        rewriter = Rewriter(op)
        replacement = patterns.apply(op, rewriter)
        if replacement is None:
            continue
        budget -= 1
        if budget < 0:
            raise Error(f"rewriting does not converge: patterns still apply to '{op.name}'", op.location)
        users = [user for result in op.results for user in result.users]
        if not isinstance(replacement, Operation):
            op.replace_with(replacement)
        created = [inner for new in (*rewriter.created, op) for inner in new.walk()]
        pending.update(dict.fromkeys([*users, *reversed(created), *producers]))
