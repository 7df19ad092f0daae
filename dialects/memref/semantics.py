"""What the memref ops mean. A buffer is a writable array, and a view of it is a NumPy view."""

import math

import numpy as np

from qfuse import ir
from qfuse.dialects import mixed, shaped
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.semantics import Semantics

SEMANTICS = Semantics()
SEMANTICS.of(memref.SubviewOp)(shaped.extract)
SEMANTICS.of(memref.DimOp)(shaped.dimension)
SEMANTICS.of(memref.CollapseShapeOp)(shaped.collapse)
SEMANTICS.of(memref.ExpandShapeOp)(shaped.expand)
SEMANTICS.plain({memref.CastOp: np.asarray})


@SEMANTICS.of(memref.AllocOp)
def alloc(op: memref.AllocOp, *sizes: ir.Array) -> ir.Array:
    # Not zeros, so that a program that reads what it never wrote goes wrong here too.
    return np.full(mixed.merge(op.result.shape, map(int, sizes)), 85, op.result.type.dtype)


@SEMANTICS.of(memref.ViewOp)
def view(op: memref.ViewOp, source: ir.Array, byte_shift: ir.Array, *sizes: ir.Array) -> ir.Array:
    shape, dtype = mixed.merge(op.result.shape, map(int, sizes)), op.result.type.dtype
    start, length = int(byte_shift), math.prod(shape) * dtype.itemsize
    if not 0 <= start <= len(source) - length:
        raise op.error(f"takes {length} bytes at {start} from a buffer of {len(source)}")
    return source[start : start + length].view(dtype).reshape(shape)
