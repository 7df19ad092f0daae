"""What the converter asks of memory, and the kind that compiled models use."""

from typing import Protocol

from qfuse import ir
from qfuse.dialects.kernel.parts import copy_kernel
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.bufferize import buffers
from qfuse.transforms.bufferize.sizes import Sizes


class Memory(Protocol):
    sizes: Sizes

    def allocate(self, builder: ir.Builder, like: ir.Value) -> ir.Value: ...

    def copy(self, builder: ir.Builder, source: ir.Value, target: ir.Value) -> None: ...


class Bounded:
    """For the arena. A dynamic tensor gets a corner of a static buffer, so strides fold into addresses."""

    def __init__(self) -> None:
        self.sizes = Sizes()

    def allocate(self, builder: ir.Builder, like: ir.Value) -> ir.Value:
        type = ir.MemRefType(self.sizes.capacity(like, builder.location), like.shaped.element)
        return buffers.corner(builder, builder.value(memref.AllocOp([], [], type)), self.sizes.of(like))

    def copy(self, builder: ir.Builder, source: ir.Value, target: ir.Value) -> None:
        copy_kernel(builder, source, target)
