"""Converts the ops of a function from tensors to buffers, in order, by a table of conversions.

The tensor ops stay until the end, as their uses guide the placement. An op that no conversion takes is an error.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from qfuse import ir
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.transforms.bufferize import buffers
from qfuse.transforms.bufferize.aliases import may_alias
from qfuse.transforms.bufferize.buffers import is_buffer, is_tensor
from qfuse.transforms.bufferize.memory import Memory
from qfuse.transforms.bufferize.placement import Placement

# A conversion inserts the op's equivalent, gives each tensor result a home, and replaces the other results.
Conversions = Mapping[type[ir.Operation], Callable[["Converter", Any, ir.Builder], None]]


class Converter:
    def __init__(self, function: ir.Operation, memory: Memory, conversions: Conversions) -> None:
        if len(function.regions[0].blocks) != 1:
            raise function.error("cannot be bufferized with more than one block")
        self.memory, self.place, self._conversions = memory, Placement(function, memory), conversions
        self._function = function
        self._obsolete: list[ir.Operation] = []
        self._retyped: list[ir.Block] = []

    def enter(self, block: ir.Block, homes: Sequence[ir.Value]) -> list[ir.Value]:
        """Converts a block whose tensor arguments lie in these buffers. Gives the tensors that it yields."""
        arguments = list(filter(is_tensor, block.arguments))
        self.place.homes.update(zip(arguments, homes, strict=False))
        self.place.computed.update(arguments)
        self._retyped.append(block)
        unmarked = None
        for op in list(block)[:-1]:
            if op not in self.place.passed:
                self._convert(op)
                # What the conversion inserted has passed too.
                unmarked = unmarked or block.first
                while unmarked and unmarked is not op:
                    self.place.passed.add(unmarked)
                    unmarked = unmarked.next
                self.place.passed.add(op)
        return list(filter(is_tensor, block.terminator.operands))

    def _convert(self, op: ir.Operation) -> None:
        builder = ir.Builder.before(op)
        if not any(map(is_tensor, (*op.operands, *op.results))):
            for block in (block for block in op.blocks if block.last):
                self.enter(block, [])
        elif conversion := self._conversions.get(type(op)):
            conversion(self, op, builder)
            self.retire(op)
            self.place.computed.update(op.results)
        elif not (op.has(ir.Trait.CONSTANT) or isinstance(op, tensor.EmptyOp)):
            raise ir.Error(f"failed to bufferize operation '{op.name}'", op.location)

    def retire(self, op: ir.Operation) -> None:
        self._obsolete.append(op)

    def finish(self) -> None:
        for op in reversed(self._obsolete):
            op.erase()
        ir.erase_dead_ops(self._function)
        for block in self._retyped:
            block.keep_arguments(argument for argument in block.arguments if not is_tensor(argument))

    def buffer(self, builder: ir.Builder, value: ir.Value) -> ir.Value:
        """Where a value can be read."""
        if not is_tensor(value):
            return value
        if value in self.place.computed:
            return self.place.homes[value]
        if value.constant is None:
            return self.memory.allocate(builder, value)
        contents = ir.DenseElements(value.shaped, value.constant)
        return builder.value(kernel.ConstantOp(buffers.type_for(value.type), value=contents))

    def contiguous(self, builder: ir.Builder, value: ir.Value) -> ir.Value:
        """Like `buffer`, but a view that has a layout is copied."""
        buffer = self.buffer(builder, value)
        if is_tensor(value) and getattr(buffer.type, "layout", None):
            buffer = self.memory.allocate(builder, value)
            self.write(builder, value, buffer)
        return buffer

    def copy(self, builder: ir.Builder, source: ir.Value, target: ir.Value) -> None:
        if source is not target:
            self.memory.copy(builder, source, target)

    def write(self, builder: ir.Builder, value: ir.Value, target: ir.Value) -> None:
        if not isinstance(value.owner, tensor.EmptyOp):
            self.copy(builder, self.buffer(builder, value), target)

    def assign(self, builder: ir.Builder, values: Sequence[ir.Value], targets: Sequence[ir.Value]) -> None:
        """Copies all values at once: one that lies in a target is set aside before any target is written."""
        sources = [self.buffer(builder, value) for value in values]
        written = {
            buffers.root_of(target) for source, target in zip(sources, targets, strict=True) if source is not target
        }
        for index, (value, source, target) in enumerate(zip(values, sources, targets, strict=True)):
            if is_buffer(source) and source is not target and buffers.root_of(source) in written:
                sources[index] = self.set_aside(builder, value, source)
        for source, target in zip(sources, targets, strict=True):
            if is_buffer(source):
                self.copy(builder, source, target)
            else:
                builder.add(memref.StoreOp(source, target, []))

    def store(self, builder: ir.Builder, value: ir.Value, target: ir.Value) -> None:
        """Writes to a buffer that the program itself names, and that any argument may overlap."""
        source = self.buffer(builder, value)
        overlaps = source is not target and value.constant is None and may_alias(source, target)
        self.copy(builder, self.set_aside(builder, value, source) if overlaps else source, target)

    def set_aside(self, builder: ir.Builder, value: ir.Value, source: ir.Value) -> ir.Value:
        copy = self.memory.allocate(builder, value)
        self.copy(builder, source, copy)
        return copy

    def alias(self, builder: ir.Builder, op: ir.Operation, view: ir.Value) -> None:
        """Makes a view the op's result, unless that was promised elsewhere."""
        self.copy(builder, view, self.place.homes.setdefault(op.results[0], view))
