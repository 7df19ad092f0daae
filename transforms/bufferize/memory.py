"""What the converter asks of memory, and the kind that compiled models use."""

from typing import Protocol

from qfuse import ir
from qfuse.dialects.kernel.convention import ARENA_ALIGNMENT
from qfuse.dialects.kernel.parts import copy_kernel
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.bufferize import buffers
from qfuse.transforms.bufferize.sizes import Sizes

# Rows that lie a multiple of this many bytes apart compete for a few sets of a cache.
_CLASHING_ROWS = 512


class Memory(Protocol):
    sizes: Sizes

    def allocate(self, builder: ir.Builder, like: ir.Value) -> ir.Value: ...

    def copy(self, builder: ir.Builder, source: ir.Value, target: ir.Value) -> None: ...


class Bounded:
    """For the arena. A dynamic tensor gets a corner of a static buffer, so strides fold into addresses."""

    def __init__(self) -> None:
        self.sizes = Sizes()

    def allocate(self, builder: ir.Builder, like: ir.Value) -> ir.Value:
        shape, size = self.sizes.capacity(like, builder.location), like.type.dtype.itemsize
        if len(shape) > 1 and like.shape[-1] == ir.DYNAMIC and shape[-1] * size % _CLASHING_ROWS == 0:
            shape = (*shape[:-1], shape[-1] + ARENA_ALIGNMENT // size)
        type = ir.MemRefType(shape, like.shaped.element)
        return buffers.corner(builder, builder.value(memref.AllocOp([], [], type)), self.sizes.of(like))

    def copy(self, builder: ir.Builder, source: ir.Value, target: ir.Value) -> None:
        copy_kernel(builder, source, target)
