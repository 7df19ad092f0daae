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
# On a `to_tensor` whose maker knows that nothing writes the buffer after it, not even through another argument.
UNCHANGED = "qfuse.unchanged"
_READERS = (*buffers.VIEWS, memref.LoadOp, memref.DimOp, memref.RankOp, bufferization.ToTensorOp)


def ancestor_in(block: ir.Block | None, op: ir.Operation) -> ir.Operation | None:
    return next((outer for outer in op.ancestors() if outer.parent is block), None)


def reads_of(value: ir.Value, also_views: Collection[ir.Operation] = ()) -> Iterator[tuple[ir.Operation, int]]:
    """The uses of a tensor and of its views."""
    pending = [value]
    while pending:
        for user, position in pending.pop().uses:
            yield user, position
            if user.name in _TENSOR_VIEWS or user in also_views:
                pending += filter(buffers.is_tensor, user.results)


def may_alias(first: ir.Value, second: ir.Value, distinct_arguments: bool = False) -> bool:
    """A view may show all of its source, and an allocation stands apart from other allocations and from arguments.

    Any other two buffers may overlap, even arguments, as a caller may pass one array twice. No pass that `compile`
    runs may assume `distinct_arguments`.
    """
    origins = {_origin(first), _origin(second)}
    fresh, arguments = (sum(map(is_kind, origins)) for is_kind in (is_allocation, _is_argument))
    return fresh + arguments < 2 or not (fresh or distinct_arguments)


def is_allocation(buffer: ir.Value) -> bool:
    return isinstance(buffer.owner, memref.AllocOp | memref.AllocaOp)


def _is_argument(buffer: ir.Value) -> bool:
    region = buffer.owner.parent if isinstance(buffer.owner, ir.Block) else None
    return region is not None and isinstance(region.parent, func.FuncOp) and region.blocks[0] is buffer.owner


def _origin(buffer: ir.Value) -> ir.Value:
    root = buffers.root_of(buffer)
    return _origin(root.owner.source) if isinstance(root.owner, memref.ViewOp) else root


def changes_while_read(snapshot: bufferization.ToTensorOp) -> bool:
    """Whether the buffer may be written, or freed, before the tensor's last use is over."""
    if UNCHANGED in snapshot.attributes:
        return False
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
