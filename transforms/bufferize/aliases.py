"""Which tensors and buffers may show the same memory, and whether something changes it while it is still read."""

from collections.abc import Collection, Iterator

from qfuse import ir
from qfuse.dialects.bufferization import ops_gen as bufferization
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.bufferize import buffers

# Ops whose tensor results may be views of their operands.
_TENSOR_VIEWS = {
    *(f"tensor.{name}" for name in ("extract_slice", "collapse_shape", "expand_shape", "reshape", "cast")),
    *("mhlo.dynamic_reshape", "func.call"),
}
_READERS = (*buffers.VIEWS, memref.LoadOp, memref.DimOp, memref.RankOp, bufferization.ToTensorOp)


def ancestors(op: ir.Operation | None) -> Iterator[ir.Operation]:
    """The op, and then those around it."""
    while op:
        yield op
        op = op.parent_op


def ancestor_in(block: ir.Block | None, op: ir.Operation) -> ir.Operation | None:
    return next((outer for outer in ancestors(op) if outer.parent is block), None)


def reads_of(value: ir.Value, also_views: Collection[ir.Operation] = ()) -> Iterator[tuple[ir.Operation, int]]:
    """The uses of a tensor and of its views."""
    pending = [value]
    while pending:
        for user, position in pending.pop().uses:
            yield user, position
            if user.name in _TENSOR_VIEWS or user in also_views:
                pending += filter(buffers.is_tensor, user.results)


def may_alias(first: ir.Value, second: ir.Value) -> bool:
    """A caller may pass one array for two arguments, so only an allocation is known to stand apart."""
    roots = {buffers.root_of(first), buffers.root_of(second)}
    fresh = [root for root in roots if isinstance(root.owner, memref.AllocOp | memref.AllocaOp)]
    known = all(root in fresh or _is_argument(root) for root in roots)
    return len(roots) == 1 or not (fresh and known)


def _is_argument(value: ir.Value) -> bool:
    return isinstance(value.owner, ir.Block) and isinstance(getattr(value.owner.parent, "parent", None), func.FuncOp)


def changes_while_read(snapshot: bufferization.ToTensorOp) -> bool:
    """Whether the buffer may be written, or freed, before the tensor's last use is over."""
    readers = {ancestor_in(snapshot.parent, user) for user, _ in reads_of(snapshot.result)}
    op = snapshot.next
    while readers and op:
        touched = (value for inner in op.walk() if not isinstance(inner, _READERS) for value in inner.operands)
        # An op that copies the tensor out takes care of any overlap itself.
        copies_out = isinstance(op, bufferization.MaterializeInDestinationOp) and readers == {op}
        if not copies_out and any(buffers.is_buffer(value) and may_alias(value, snapshot.buffer) for value in touched):
            return True
        readers.discard(op)
        op = op.next
    return False
