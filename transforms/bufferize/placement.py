"""Chooses each tensor's home: the buffer in which it is computed, so that its users find it in place.

Where it is safe, a tensor is computed straight into the place that a later op would copy it to:

    the function's output      the interior of its padded form      its slice of a concatenation
    +-------+                  +-----------+                        +-------+-------+
    |   x   |                  | +-------+ |                        |   x   |       |
    +-------+                  | |   x   | |                        +-------+-------+
                               | +-------+ |
                               +-----------+

Otherwise it gets a buffer of its own, and the op that needs it elsewhere copies it.
"""

from collections.abc import Iterable
from typing import Any

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.bufferization import ops_gen as bufferization
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.linalg.interface import is_structured
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.ir.sizes import limits
from qfuse.transforms.bufferize import buffers
from qfuse.transforms.bufferize.aliases import may_alias, reads_of
from qfuse.transforms.bufferize.memory import Memory
from qfuse.transforms.bufferize.sizes import pad_amounts

RESHAPES = (tensor.CollapseShapeOp, tensor.ExpandShapeOp)
_INSERTIONS = (tensor.InsertSliceOp, tensor.InsertOp)
_LOOPS = (scf.ForOp, scf.ForallOp)
_WRITERS = (*_INSERTIONS, *_LOOPS, scf.WhileOp, kernel.FusedOp, tensor.PadOp, tensor.GenerateOp, tensor.FromElementsOp)
# How far ahead a tensor looks for its final place. A longer chain costs one copy for each such stretch.
_MOST_HOPS = 100


class Placement:
    def __init__(self, function: ir.Operation, memory: Memory) -> None:
        self._memory, self._sizes = memory, memory.sizes
        # Where tensors are, or will be. `computed` are those that hold their value by now.
        self.homes = memory.sizes.homes
        self.computed: set[ir.Value] = set()
        # Pads, reshapes and insertions whose source was computed inside their result.
        self.filled_in: set[ir.Operation] = set()
        # Ops that come before the one being converted.
        self.passed: set[ir.Operation] = set()
        # Padded tensors whose source has other users too. It may live in their interior, so they are never overwritten.
        self._hosts: set[ir.Value] = set()
        # Tensors whose buffer is their own, so that their last user may overwrite it.
        self.exclusive: set[ir.Value] = set()
        for op in function.walk():
            if isinstance(op, (tensor.PadOp, *RESHAPES)) and (
                op.source in self._hosts or (isinstance(op, tensor.PadOp) and len(op.source.uses) > 1)
            ):
                self._hosts.add(op.result)
            elif isinstance(op, _WRITERS) or is_structured(op):
                self.exclusive.update(op.results)

    def home(self, builder: ir.Builder, value: ir.Value, hops: int = 0) -> ir.Value:
        if value not in self.homes:
            found = self._overwritten_operand(value) or (
                hops < _MOST_HOPS and self._inside_user(builder, value, hops + 1)
            )
            self.homes[value] = found or self._memory.allocate(builder, value)
        return self.homes[value]

    def interior(self, builder: ir.Builder, pad: tensor.PadOp, padded: ir.Value) -> ir.Value:
        box = Slice.box(pad_amounts(pad)[0], self._sizes.of(pad.source))
        return buffers.subview(builder, padded, box, mixed.static(box.sizes))

    def _is_spent(self, user: ir.Operation, position: int) -> bool:
        """Whether an operand's buffer may be overwritten from now on, as nothing else is yet to read it."""
        value = user.operands[position]
        return (
            value in self.exclusive
            and value.block is user.parent
            and all(
                use == (user, position) or not self.passed.isdisjoint(use[0].ancestors())
                for use in reads_of(value, self.filled_in)
            )
        )

    def _overwritten_operand(self, value: ir.Value) -> ir.Value | None:
        op = value.owner
        assert isinstance(op, ir.Operation)
        position = _updated_operands(op).get(value)
        if position is not None and op.operands[position] in self.computed and self._is_spent(op, position):
            return self.homes[op.operands[position]]
        return None

    def _inside_user(self, builder: ir.Builder, value: ir.Value, hops: int) -> ir.Value | None:
        users = [user for user in value.users if user.parent is value.block]
        if not any(isinstance(user, RESHAPES) for user in value.users):
            for pad in (user for user in users if isinstance(user, tensor.PadOp)):
                if self._hoist(builder, [*pad.operands[1:], *self._sizes.of(pad.result)]):
                    self.filled_in.add(pad)
                    return self.interior(builder, pad, self.home(builder, pad.result, hops))
        if len(value.uses) != 1:
            return None
        ((user, position),) = value.uses
        if isinstance(user, tensor.ParallelInsertSliceOp):
            return self._inside_shared_output(builder, value, user)
        if not users or not all(each.shaped.is_static for each in filter(buffers.is_tensor, user.results)):
            return None
        if isinstance(user, RESHAPES) and (view := self._inside_reshape(builder, user, hops)):
            self.filled_in.add(user)
            return view
        if value in self._hosts:
            return None
        if isinstance(user, bufferization.MaterializeInDestinationOp):
            return user.dest if self._may_write_early(value, user) else None
        if isinstance(user, tensor.InsertSliceOp) and position == 0:
            return self._inside_free_slice(builder, user, hops)
        for result, updated in _updated_operands(user).items():
            if updated == position and value in self.exclusive:
                return self.home(builder, result, hops)
        return None

    def _inside_reshape(self, builder: ir.Builder, reshape: Any, hops: int) -> ir.Value | None:
        whole = self.home(builder, reshape.result, hops)
        return buffers.regroup(builder, whole, reshape, reshape.source.shape) if buffers.is_plain(whole) else None

    def _may_write_early(self, value: ir.Value, store: bufferization.MaterializeInDestinationOp) -> bool:
        """Whether the kernel just before the store reads nothing that lies in the store's buffer."""
        op = value.owner
        if not isinstance(op, kernel.FusedOp) or op.next is not store:
            return False
        read = (self.homes.get(operand, operand) for inner in op.walk() for operand in inner.operands)
        return not any(buffers.is_buffer(buffer) and may_alias(buffer, store.dest) for buffer in read)

    def _inside_shared_output(
        self, builder: ir.Builder, value: ir.Value, insertion: tensor.ParallelInsertSliceOp
    ) -> ir.Value | None:
        write_only = all(
            isinstance(user, tensor.ParallelInsertSliceOp) and position == 1 for user, position in insertion.dest.uses
        )
        beside = insertion.parent_op and insertion.parent_op.parent is value.block
        if write_only and beside and self._hoist(builder, insertion.operands[2:]):
            return self._inside_slice(builder, insertion, self.homes[insertion.dest])
        return None

    def _inside_slice(self, builder: ir.Builder, insertion: ir.Operation, whole: ir.Value) -> ir.Value:
        self.filled_in.add(insertion)
        return buffers.subview(builder, whole, Slice.of(insertion), insertion.operands[0].shape)

    def _inside_free_slice(self, builder: ir.Builder, insertion: tensor.InsertSliceOp, hops: int) -> ir.Value | None:
        """All insertions from now until this one must work in one buffer: a copy between two would lose the slice."""
        chain = self._insertions_until(insertion)
        settled = {self.homes[value] for value in chain if value in self.homes}
        if not chain or len(settled) > 1 or not self._hoist(builder, insertion.operands[2:]):
            return None
        whole = settled.pop() if settled else self.home(builder, insertion.result, hops)
        self.homes.update(dict.fromkeys(chain, whole))
        return self._inside_slice(builder, insertion, whole)

    def _insertions_until(self, insertion: tensor.InsertSliceOp) -> list[ir.Value]:
        """The larger tensor after each insertion, up to this one. Empty if another op could touch this one's slice."""
        link, chain = insertion, [insertion.result]
        for _ in range(_MOST_HOPS // 2):
            earlier = link.dest.owner
            if isinstance(earlier, tensor.EmptyOp):
                return chain
            if not self._is_spent(link, 1):
                break
            chain.append(link.dest)
            if link.dest in self.computed:
                return chain
            if not (isinstance(earlier, tensor.InsertSliceOp) and _disjoint(earlier, insertion)):
                break
            link = earlier
        return []

    def _hoist(self, builder: ir.Builder, sizes: Iterable[mixed.Size]) -> bool:
        """Moves the index arithmetic behind these sizes up to the builder's place, if it can go there."""
        for op in (size.owner for size in sizes if isinstance(size, ir.Value)):
            if isinstance(op, ir.Operation) and op not in self.passed and op.parent is builder.block:
                if not op.name.startswith("arith.") or not self._hoist(builder, op.operands):
                    return False
                self.passed.add(builder.add(op.detach()))
        return True


def only_tests(op: ir.Operation) -> bool:
    """Whether it is a while loop whose first region hands on what it is given, so that both can share buffers."""
    return isinstance(op, scf.WhileOp) and op.before.block.terminator.operands[1:] == op.before.block.arguments


def _updated_operands(op: ir.Operation) -> dict[ir.Value, int]:
    """For each result that is an operand with some changes, the position of that operand."""
    if isinstance(op, _INSERTIONS):
        return {op.result: 1}
    if isinstance(op, _LOOPS) or is_structured(op) or only_tests(op):
        return {result: len(op.operands) - len(op.results) + result.index for result in op.results}
    return {}


def _disjoint(first: tensor.InsertSliceOp, second: tensor.InsertSliceOp) -> bool:
    def ends_before(one: tensor.InsertSliceOp, other: tensor.InsertSliceOp) -> bool:
        axes = zip(one.static_offsets, one.static_sizes, one.static_strides, other.static_offsets, strict=True)
        return any(
            ir.DYNAMIC not in (start, size, step, later) and limits(later - start - (size - 1) * step)[0] > 0
            for start, size, step, later in axes
        )

    return ends_before(first, second) or ends_before(second, first)
