"""What the tensor ops mean."""

from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects import mixed, shaped
from qfuse.dialects.semantics import Frame, Semantics
from qfuse.dialects.tensor import ops_gen as tensor

SEMANTICS = Semantics()
SEMANTICS.of(tensor.ExtractSliceOp)(shaped.extract)
SEMANTICS.of(tensor.DimOp)(shaped.dimension)
SEMANTICS.of(tensor.CollapseShapeOp)(shaped.collapse)
SEMANTICS.of(tensor.ExpandShapeOp)(shaped.expand)
SEMANTICS.plain({tensor.CastOp: np.asarray})


@SEMANTICS.of(tensor.EmptyOp)
def empty(op: tensor.EmptyOp, *sizes: ir.Array) -> ir.Array:
    return np.broadcast_to(np.zeros((), op.result.type.dtype), mixed.merge(op.result.shape, map(int, sizes)))


@SEMANTICS.of(tensor.ExtractOp)
def extract(op: tensor.ExtractOp, source: ir.Array, *indices: ir.Array) -> Any:
    if any(((index < 0) | (index >= size)).any() for index, size in zip(indices, source.shape, strict=True)):
        raise op.error(f"has an index outside a tensor of shape {list(source.shape)}")
    return source[indices]


@SEMANTICS.of(tensor.InsertSliceOp)
def insert_slice(op: tensor.InsertSliceOp, source: ir.Array, dest: ir.Array, *dynamic: ir.Array) -> ir.Array:
    result = dest.copy()
    shaped.slice_view(op, result, op.source.shape, dynamic)[...] = source
    return result


@SEMANTICS.with_frame(tensor.PadOp)
def pad(frame: Frame, op: tensor.PadOp, source: ir.Array, *dynamic: ir.Array) -> ir.Array:
    amounts = map(int, dynamic)
    low, high = mixed.merge(op.static_low, amounts), mixed.merge(op.static_high, amounts)
    result = np.empty([sum(parts) for parts in zip(low, source.shape, high, strict=True)], source.dtype)
    (result[...],) = frame.run(op.body.block, np.indices(result.shape, sparse=True))
    result[tuple(slice(start, start + size) for start, size in zip(low, source.shape, strict=True))] = source
    return result
