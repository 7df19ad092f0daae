"""Builds tensor ops from sizes that may be constants or values."""

import math
from collections.abc import Sequence
from dataclasses import replace

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith.trace import Scalar, constant
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.checks import padded_shape


def size_of(builder: ir.Builder, source: ir.Value, axis: int) -> mixed.Size:
    if source.shape[axis] != ir.DYNAMIC:
        return source.shape[axis]
    dim = tensor.DimOp if isinstance(source.type, ir.TensorType) else memref.DimOp
    return builder.value(dim(source, constant(builder, axis, ir.INDEX)))


def empty(builder: ir.Builder, sizes: Sequence[mixed.Size], element: ir.Type) -> ir.Value:
    dynamic, shape = mixed.split(sizes)
    return builder.value(tensor.EmptyOp(dynamic, ir.TensorType(shape, element)))


def extract_slice(builder: ir.Builder, source: ir.Value, box: Slice) -> ir.Value:
    type = ir.TensorType(mixed.static(box.sizes), source.shaped.element)
    return builder.value(tensor.ExtractSliceOp(source, result_type=type, **box.arguments()))


def insert_slice(builder: ir.Builder, part: ir.Value, whole: ir.Value, box: Slice) -> ir.Value:
    return builder.value(tensor.InsertSliceOp(part, whole, **box.arguments()))


def pad(
    builder: ir.Builder, source: ir.Value, low: Sequence[mixed.Size], high: Sequence[mixed.Size], fill: float | ir.Value
) -> ir.Value:
    if not any((*low, *high)):
        return source
    (dynamic_low, static_low), (dynamic_high, static_high) = mixed.split(low), mixed.split(high)
    type = ir.TensorType(padded_shape(source.shape, static_low, static_high), source.shaped.element)
    body = ir.Block([ir.INDEX] * type.rank)
    builder.inside(body).add(
        tensor.YieldOp(fill if isinstance(fill, ir.Value) else constant(builder, fill, type.element))
    )
    return builder.value(
        tensor.PadOp(
            source,
            dynamic_low,
            dynamic_high,
            type,
            static_low=static_low,
            static_high=static_high,
            body=ir.Region(body),
        )
    )


def reshape(builder: ir.Builder, source: ir.Value, shape: Sequence[int]) -> ir.Value:
    """Reshapes a tensor, or a contiguous buffer, by way of the lowest rank."""
    if source.shape == tuple(shape):
        return source
    return _regroup(builder, _regroup(builder, source, (math.prod(shape),)), tuple(shape))


def _regroup(builder: ir.Builder, source: ir.Value, shape: tuple[int, ...]) -> ir.Value:
    ops, type = tensor if isinstance(source.type, ir.TensorType) else memref, replace(source.shaped, shape=shape)
    ranks = source.shaped.rank, type.rank
    groups = (tuple(range(max(ranks))),) * min(ranks)
    if ranks[0] < ranks[1]:
        return builder.value(ops.ExpandShapeOp(source, [], type, reassociation=groups, static_output_shape=shape))
    return builder.value(ops.CollapseShapeOp(source, type, reassociation=groups)) if ranks[0] > ranks[1] else source


def only_element(builder: ir.Builder, source: ir.Value) -> Scalar:
    """The element of a tensor that has exactly one, whatever its rank."""
    origin = [constant(builder, 0, ir.INDEX) for _ in source.shape]
    return Scalar(builder, builder.value(tensor.ExtractOp(source, origin)))
