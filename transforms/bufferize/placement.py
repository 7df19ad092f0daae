"""Chooses the buffer in which each tensor is computed, so that its users find it in place.

A tensor goes straight into the function's output, the interior of its padded form, or its slice of a larger tensor,
where that is safe. Otherwise it gets a buffer of its own, and the op that needs it elsewhere copies it.
"""

from collections.abc import Iterable

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.transforms.bufferize import buffers
from qfuse.transforms.bufferize.sizes import Sizes, carried_inits, pad_amounts

RESHAPES = (tensor.CollapseShapeOp, tensor.ExpandShapeOp)
# How far ahead a tensor looks for its final place. A longer chain costs one copy for each such stretch.
_MOST_HOPS = 100


class Placement:
    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        # Where tensors are, or will be. `computed` are those that hold their value by now.
        self.homes: dict[ir.Value, ir.Value] = {}
        self.computed: set[ir.Value] = set()
        # Tensors whose buffer shows no other tensor, so that their last user may overwrite it.
        self.exclusive: set[ir.Value] = set()
        # Pads, reshapes and insertions whose source was computed inside their result.
        self.filled_in: set[ir.Operation] = set()
        # Ops that come before the one being converted.
        self.passed: set[ir.Operation] = set()

    def home(self, builder: ir.Builder, value: ir.Value, hops: int = 0) -> ir.Value:
        if value not in self.homes:
            found = self._overwritten_operand(value) or (
                hops < _MOST_HOPS and self._inside_user(builder, value, hops + 1)
            )
            self.homes[value] = found or self.fresh(builder, value)
        return self.homes[value]

    def fresh(self, builder: ir.Builder, like: ir.Value) -> ir.Value:
        capacity = self._sizes.capacity(like, builder.location)
        return buffers.allocate(builder, self._sizes.of(like), capacity, like.shaped.element)

    def interior(self, builder: ir.Builder, pad: tensor.PadOp, padded: ir.Value) -> ir.Value:
        box = Slice(pad_amounts(pad)[0], self._sizes.of(pad.source), [1] * len(pad.source.shape))
        return buffers.subview(builder, padded, box, mixed.static(box.sizes))

    def _is_spent(self, value: ir.Value, user: ir.Operation) -> bool:
        """Whether `user` may overwrite the value's buffer."""
        block = value.owner.parent if isinstance(value.owner, ir.Operation) else value.owner
        return value in self.exclusive and len(value.uses) == 1 and block is user.parent

    def _overwritten_operand(self, value: ir.Value) -> ir.Value | None:
        op = value.owner
        if isinstance(op, tensor.InsertSliceOp) and op.dest in self.computed and self._is_spent(op.dest, op):
            return self.homes[op.dest]
        return None

    def _inside_user(self, builder: ir.Builder, value: ir.Value, hops: int) -> ir.Value | None:
        assert isinstance(value.owner, ir.Operation)
        users = [user for user in value.users if user.parent is value.owner.parent]
        if not any(isinstance(user, RESHAPES) for user in value.users):
            for pad in (user for user in users if isinstance(user, tensor.PadOp)):
                if self._hoist(builder, [*pad.operands[1:], *self._sizes.of(pad.result)]):
                    self.filled_in.add(pad)
                    return self.interior(builder, pad, self.home(builder, pad.result, hops))
        if len(value.uses) != 1:
            return None
        ((user, position),) = value.uses
        if (
            isinstance(user, tensor.ParallelInsertSliceOp)
            and user.parent_op
            and user.parent_op.parent is value.owner.parent
        ):
            write_only = all(isinstance(other, tensor.ParallelInsertSliceOp) for other in user.dest.users)
            return (
                self._inside_slice(builder, user, self.homes[user.dest])
                if write_only and self._hoist(builder, user.operands[2:])
                else None
            )
        if not users or not all(
            result.shaped.is_static for result in user.results if isinstance(result.type, ir.ShapedType)
        ):
            return None
        if isinstance(user, RESHAPES) and buffers.is_plain(whole := self.home(builder, user.result, hops)):
            self.filled_in.add(user)
            return buffers.regroup(builder, whole, user, value.shape)
        if isinstance(user, tensor.InsertSliceOp) and position == 0:
            if self._slice_is_free(user) and self._hoist(builder, user.operands[2:]):
                return self._inside_slice(builder, user, self.home(builder, user.result, hops))
        elif value in self.exclusive and isinstance(user, tensor.InsertSliceOp | scf.ForOp | scf.ForallOp):
            result = (
                user.result
                if isinstance(user, tensor.InsertSliceOp)
                else user.results[carried_inits(user).index(value)]
            )
            return self.home(builder, result, hops)
        return None

    def _inside_slice(self, builder: ir.Builder, insertion: ir.Operation, whole: ir.Value) -> ir.Value:
        self.filled_in.add(insertion)
        return buffers.subview(builder, whole, Slice.of(insertion), insertion.operands[0].shape)

    def _slice_is_free(self, insertion: tensor.InsertSliceOp) -> bool:
        """Whether nothing reads or writes the slice's place from now until the insertion."""
        link = insertion
        for _ in range(_MOST_HOPS // 2):
            earlier = link.dest.owner
            if isinstance(earlier, tensor.EmptyOp):
                return True
            if link.dest in self.computed:
                return (
                    self._is_spent(link.dest, link)
                    and self.homes.get(insertion.result, self.homes[link.dest]) is self.homes[link.dest]
                )
            if not (
                isinstance(earlier, tensor.InsertSliceOp)
                and self._is_spent(link.dest, link)
                and _disjoint(earlier, insertion)
            ):
                return False
            link = earlier
        return False

    def _hoist(self, builder: ir.Builder, sizes: Iterable[mixed.Size]) -> bool:
        """Moves the index arithmetic behind these sizes up to the builder's place, if it can go there."""
        for op in (size.owner for size in sizes if isinstance(size, ir.Value)):
            if isinstance(op, ir.Operation) and op not in self.passed:
                if not op.name.startswith("arith.") or not self._hoist(builder, op.operands):
                    return False
                self.passed.add(builder.add(op.detach()))
        return True


def _disjoint(first: tensor.InsertSliceOp, second: tensor.InsertSliceOp) -> bool:
    if len(first.operands) > 2 or len(second.operands) > 2:
        return False
    spans = (
        [
            (start, start + (size - 1) * step)
            for start, size, step in zip(op.static_offsets, op.static_sizes, op.static_strides, strict=True)
        ]
        for op in (first, second)
    )
    return any(one[1] < other[0] or other[1] < one[0] for one, other in zip(*spans, strict=True))
