"""Arithmetic on the sizes of tensors, which inserts ops only for those that are dynamic."""

from collections.abc import Iterable, Sequence
from typing import Any

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.tensor import builders
from qfuse.dialects.tensor import ops_gen as tensor

# An `int`, or a `Scalar` of type index.
Extent = Any


def extents(builder: ir.Builder, value: ir.Value) -> list[Extent]:
    sizes = (builders.size_of(builder, value, axis) for axis in range(len(value.shape)))
    return [Scalar(builder, size) if isinstance(size, ir.Value) else size for size in sizes]


def plain(sizes: Iterable[Extent]) -> list[mixed.Size]:
    return [size.value if isinstance(size, Scalar) else size for size in sizes]


def reshape(builder: ir.Builder, source: ir.Value, sizes: Sequence[Extent]) -> ir.Value:
    dynamic, shape = mixed.split(plain(sizes))
    if source.shaped.is_static and not dynamic:
        return builders.reshape(builder, source, shape)
    element = source.shaped.element
    if len(source.shape) > 1:
        flat = ir.TensorType((ir.DYNAMIC,), element)
        source = builder.value(tensor.CollapseShapeOp(source, flat, reassociation=(tuple(range(len(source.shape))),)))
    type = ir.TensorType(shape, element)
    if type.is_static:
        source = builder.value(tensor.CastOp(source, ir.TensorType((type.size,), element)))
        return builders.reshape(builder, source, shape)
    if type.rank == 1:
        return source
    groups = (tuple(range(type.rank)),)
    return builder.value(tensor.ExpandShapeOp(source, dynamic, type, reassociation=groups, static_output_shape=shape))
