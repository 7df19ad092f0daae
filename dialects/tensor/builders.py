"""Builds tensor ops from sizes that may be constants or values."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith.trace import constant
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.checks import padded_shape
from qfuse.dialects.tensor.length import sizes_for


def size_of(builder: ir.Builder, source: ir.Value, axis: int) -> mixed.Size:
    if source.shape[axis] != ir.DYNAMIC:
        return source.shape[axis]
    return builder.value(tensor.DimOp(source, constant(builder, axis, ir.INDEX)))


def empty(builder: ir.Builder, sizes: Sequence[mixed.Size], element: ir.Type) -> ir.Value:
    dynamic, shape = mixed.split(sizes)
    return builder.value(tensor.EmptyOp(dynamic, ir.TensorType(shape, element)))


def pad(
    builder: ir.Builder, source: ir.Value, low: Sequence[mixed.Size], high: Sequence[mixed.Size], fill: float
) -> ir.Value:
    if not any((*low, *high)):
        return source
    (dynamic_low, static_low), (dynamic_high, static_high) = mixed.split(low), mixed.split(high)
    type = ir.TensorType(padded_shape(source.shape, static_low, static_high), source.shaped.element)
    body = ir.Block([ir.INDEX] * type.rank)
    builder.inside(body).add(tensor.YieldOp(constant(builder, fill, type.element)))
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
    """Reshapes a tensor, or a contiguous buffer, by way of the lowest rank. Only a length may be dynamic."""
    if source.shape == tuple(shape):
        return source
    if ir.DYNAMIC in shape:
        return _reshape_around_lengths(builder, source, tuple(shape))
    return _regroup(builder, _regroup(builder, source, (math.prod(shape),)), tuple(shape))


def spans_between_lengths(shape: Sequence[int]) -> list[int]:
    """The products of the static sizes before, between and after the dynamic ones."""
    spans = [1]
    for size in shape:
        spans[-1:] = [spans[-1], 1] if size == ir.DYNAMIC else [spans[-1] * size]
    return spans


def _groups(shape: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    """A group for each dynamic axis, and one for each span that is not 1. Axes of size 1 go with a neighbour."""
    sized = [axis for axis, size in enumerate(shape) if size != 1]
    starts = [axis for before, axis in itertools.pairwise(sized) if ir.DYNAMIC in (shape[before], shape[axis])]
    return tuple(tuple(range(*ends)) for ends in itertools.pairwise([0, *starts, len(shape)]))


def _reshape_around_lengths(builder: ir.Builder, source: ir.Value, shape: tuple[int, ...]) -> ir.Value:
    """Both shapes have the same spans."""
    groups = _groups(source.shape)
    if len(groups) < len(source.shape):
        merged = tuple(math.prod(source.shape[axis] for axis in group) for group in groups)
        source = builder.value(
            tensor.CollapseShapeOp(source, replace(source.shaped, shape=merged), reassociation=groups)
        )
    if source.shape == shape:
        return source
    lengths, type = mixed.split(sizes_for(builder, shape))[0], replace(source.shaped, shape=shape)
    return builder.value(
        tensor.ExpandShapeOp(source, lengths, type, reassociation=_groups(shape), static_output_shape=shape)
    )


def _regroup(builder: ir.Builder, source: ir.Value, shape: tuple[int, ...]) -> ir.Value:
    ops, type = tensor if isinstance(source.type, ir.TensorType) else memref, replace(source.shaped, shape=shape)
    ranks = source.shaped.rank, type.rank
    groups = (tuple(range(max(ranks))),) * min(ranks)
    if ranks[0] < ranks[1]:
        return builder.value(ops.ExpandShapeOp(source, [], type, reassociation=groups, static_output_shape=shape))
    return builder.value(ops.CollapseShapeOp(source, type, reassociation=groups)) if ranks[0] > ranks[1] else source
