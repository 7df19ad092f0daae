"""Inserts new ops at one place, with one location."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TypeVar

from qfuse.ir.core import Block, Operation, Value
from qfuse.ir.diagnostics import UNKNOWN, Location

OpT = TypeVar("OpT", bound=Operation)


class Builder:
    def __init__(self, block: Block, before: Operation | None = None, location: Location = UNKNOWN) -> None:
        self.block, self.anchor, self.location = block, before, location

    @staticmethod
    def before(op: Operation) -> Builder:
        assert op.parent
        return Builder(op.parent, op, op.location)

    @staticmethod
    def after(op: Operation) -> Builder:
        assert op.parent
        return Builder(op.parent, op.next, op.location)

    def inside(self, block: Block) -> Builder:
        """A builder at the end of another block."""
        return Builder(block, None, self.location)

    @contextlib.contextmanager
    def within(self, block: Block) -> Iterator[None]:
        """For a while, this very builder inserts at the end of another block."""
        outer, self.block, self.anchor = (self.block, self.anchor), block, None
        try:
            yield
        finally:
            self.block, self.anchor = outer

    def add(self, op: OpT) -> OpT:
        if op.location is UNKNOWN:
            op.location = self.location
        self.block.insert(op, self.anchor)
        return op

    def value(self, op: Operation) -> Value:
        """Inserts an op and gives its only result."""
        (result,) = self.add(op).results
        return result

    def inline(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """Inserts a copy of a block's ops, applied to `arguments`, and gives what its terminator yields."""
        mapping = dict(zip(block.arguments, arguments, strict=True))
        for op in block:
            if op is not block.last:
                self.add(op.clone(mapping))
        return [mapping.get(value, value) for value in block.terminator.operands]
