"""What the memref ops mean. A buffer is a writable array, and a view of it is a NumPy view."""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects import shaped_semantics as shaped
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.shaped import Slice

SEMANTICS = shaped.shared_semantics(memref)
SEMANTICS.of(memref.SubviewOp)(shaped.extract)
SEMANTICS.of(memref.LoadOp)(shaped.element)
SEMANTICS.of(memref.StoreOp)(shaped.store)
SEMANTICS.plain({memref.DeallocOp: lambda _buffer: []})


@SEMANTICS.of(memref.AllocOp, memref.AllocaOp)
def alloc(op: ir.Operation, *sizes: ir.Array) -> ir.Array:
    # Not zeros, so that a program that reads what it never wrote goes wrong here too.
    return np.full(shaped.sizes_of(op, sizes), 85, op.results[0].type.dtype)


@SEMANTICS.of(memref.ViewOp)
def view(op: memref.ViewOp, source: ir.Array, byte_shift: ir.Array, *sizes: ir.Array) -> ir.Array:
    shape, dtype = shaped.sizes_of(op, sizes), op.result.type.dtype
    start, length = int(byte_shift), math.prod(shape) * dtype.itemsize
    if not 0 <= start <= len(source) - length:
        raise op.error(f"takes {length} bytes at {start} from a buffer of {len(source)}")
    return source[start : start + length].view(dtype).reshape(shape)


@SEMANTICS.of(memref.CopyOp)
def copy(op: memref.CopyOp, source: ir.Array, target: ir.Array) -> list[ir.Array]:
    if source.shape != target.shape:
        raise op.error(f"copies shape {list(source.shape)} to shape {list(target.shape)}")
    target[...] = source
    return []


@SEMANTICS.of(memref.ReinterpretCastOp)
def reinterpret_cast(op: memref.ReinterpretCastOp, source: ir.Array, *dynamic: ir.Array) -> ir.Array:
    # An array does not know the memref that it was cut from, so the source has to be all of its allocation.
    if isinstance(op.source.type, ir.MemRefType) and op.source.type.layout:
        raise op.error("cannot be interpreted on a source that has a layout")
    values = map(int, dynamic)
    (offset,), sizes, strides = (mixed.merge(getattr(op, f"static_{part}"), values) for part in Slice._fields)
    reach = [(size - 1) * stride for size, stride in zip(sizes, strides, strict=True)]
    first, last = (offset + sum(extreme(part, 0) for part in reach) for extreme in (min, max))
    if min(sizes, default=0) < 0 or (all(sizes) and not 0 <= first <= last < source.size):
        raise op.error(f"reaches from element {first} to {last} of a buffer of {source.size}")
    return as_strided(source.reshape(-1)[offset:], sizes, [stride * source.itemsize for stride in strides])
