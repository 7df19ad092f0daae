"""Memory on the heap, whose sizes may be anything at run time."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith.trace import as_value
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.hlo import lmhlo_ops_gen as lmhlo
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.bufferize.sizes import Sizes

_TAKE_A_SHAPE = ("tensor.reshape", "mhlo.dynamic_reshape", "mhlo.dynamic_broadcast_in_dim", "mhlo.dynamic_iota")


class Heap:
    def __init__(self) -> None:
        self.sizes = Sizes()

    def allocate(self, builder: ir.Builder, like: ir.Value) -> ir.Value:
        return allocate(builder, like, self.sizes.of(like))

    def copy(self, builder: ir.Builder, source: ir.Value, target: ir.Value) -> None:
        builder.add(lmhlo.CopyOp([source, target]))


def allocate(builder: ir.Builder, like: ir.Value, sizes: Sequence[mixed.Size]) -> ir.Value:
    dynamic = [
        as_value(builder, size) for size, declared in zip(sizes, like.shape, strict=True) if declared == ir.DYNAMIC
    ]
    op = memref.AllocaOp if _is_descriptor(like) else memref.AllocOp
    return builder.value(op(dynamic, [], ir.MemRefType(like.shape, like.shaped.element)))


def _is_descriptor(value: ir.Value) -> bool:
    """Whether a tensor is the shape of another, and may live on the stack: it is made once, and never leaves."""
    shapes = [user.name in _TAKE_A_SHAPE and position == len(user.operands) - 1 for user, position in value.uses]
    reads = [user.name in ("tensor.extract", "tensor.dim") for user, _ in value.uses]
    once = isinstance(value.owner, ir.Operation) and isinstance(value.owner.parent_op, func.FuncOp)
    return once and any(shapes) and all(map(max, shapes, reads))
