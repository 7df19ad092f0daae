"""What the tensor ops mean."""

import numpy as np

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects import shaped_semantics as shaped
from qfuse.dialects.semantics import Frame
from qfuse.dialects.tensor import ops_gen as tensor

SEMANTICS = shaped.shared_semantics(tensor)
SEMANTICS.of(tensor.ExtractSliceOp)(shaped.extract)
SEMANTICS.of(tensor.ExtractOp)(shaped.element)


@SEMANTICS.of(tensor.EmptyOp)
def empty(op: tensor.EmptyOp, *sizes: ir.Array) -> ir.Array:
    return np.broadcast_to(np.zeros((), op.result.type.dtype), shaped.sizes_of(op, sizes))


@SEMANTICS.of(tensor.InsertOp)
def insert(op: tensor.InsertOp, scalar: ir.Array, dest: ir.Array, *indices: ir.Array) -> ir.Array:
    result = dest.copy()
    shaped.store(op, scalar, result, *indices)
    return result


@SEMANTICS.of(tensor.FromElementsOp)
def from_elements(op: tensor.FromElementsOp, *elements: ir.Array) -> ir.Array:
    return np.reshape(elements, op.result.shape)


@SEMANTICS.with_frame(tensor.GenerateOp)
def generate(frame: Frame, op: tensor.GenerateOp, *sizes: ir.Array) -> ir.Array:
    shape = shaped.sizes_of(op, sizes)
    return np.broadcast_to(frame.run(op.body.block, np.indices(shape, sparse=True))[0], shape)


@SEMANTICS.of(tensor.InsertSliceOp)
def insert_slice(op: tensor.InsertSliceOp, source: ir.Array, dest: ir.Array, *dynamic: ir.Array) -> ir.Array:
    result = dest.copy()
    shaped.slice_view(op, result, op.source.shape, dynamic)[...] = source
    return result


@SEMANTICS.with_frame(tensor.PadOp)
def pad(frame: Frame, op: tensor.PadOp, source: ir.Array, *dynamic: ir.Array) -> ir.Array:
    amounts = map(int, dynamic)
    low, high = mixed.merge(op.static_low, amounts), mixed.merge(op.static_high, amounts)
    if min((*low, *high), default=0) < 0:
        raise op.error(f"expects padding that is not negative, but got {low} and {high}")
    result = np.empty([sum(parts) for parts in zip(low, source.shape, high, strict=True)], source.dtype)
    (result[...],) = frame.run(op.body.block, np.indices(result.shape, sparse=True))
    result[tuple(slice(start, start + size) for start, size in zip(low, source.shape, strict=True))] = source
    return result
