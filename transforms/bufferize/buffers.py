"""Builds buffers and views of them. Strides are always static, so generated code can fold them into addresses."""

from collections.abc import Sequence
from typing import Any

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.kernel.parts import copy_kernel
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.shaped import Slice, kept_dimensions

_VIEWS = (memref.SubviewOp, memref.CastOp, memref.CollapseShapeOp, memref.ExpandShapeOp)


def layout_of(buffer: ir.Value) -> ir.StridedLayout:
    assert isinstance(buffer.type, ir.MemRefType)
    return buffer.type.strided


def root_of(buffer: ir.Value) -> ir.Value:
    """The allocation, the argument or the part of the arena that a view looks into."""
    while isinstance(buffer.owner, _VIEWS):
        buffer = buffer.owner.operands[0]
    return buffer


def is_plain(buffer: ir.Value) -> bool:
    """Whether it is contiguous from its start, and so can be reshaped."""
    return isinstance(buffer.type, ir.MemRefType) and buffer.type.is_static and buffer.type.layout is None


def allocate(builder: ir.Builder, sizes: Sequence[mixed.Size], capacity: tuple[int, ...], element: ir.Type) -> ir.Value:
    whole = builder.value(memref.AllocOp([], [], ir.MemRefType(capacity, element)))
    return subview(builder, whole, Slice([0] * len(sizes), sizes, [1] * len(sizes)), mixed.static(sizes))


def subview(builder: ir.Builder, buffer: ir.Value, box: Slice, shape: tuple[int, ...]) -> ir.Value:
    """`shape` may leave out dimensions of size 1."""
    offsets, sizes, steps = map(mixed.static, box)
    if shape == sizes == buffer.shape and ir.DYNAMIC not in shape and not any(offsets) and set(steps) <= {1}:
        return buffer
    if ir.DYNAMIC in steps:
        raise ir.Error("a slice with a dynamic stride cannot be compiled", builder.location)
    layout = layout_of(buffer)
    offset = layout.offset + sum(start * stride for start, stride in zip(offsets, layout.strides, strict=True))
    strides = tuple(layout.strides[axis] * steps[axis] for axis in kept_dimensions(sizes, shape) or ())
    sliced = ir.StridedLayout(strides, ir.DYNAMIC if ir.DYNAMIC in (layout.offset, *offsets) else offset)
    type = ir.MemRefType(shape, buffer.shaped.element, sliced)
    return builder.value(memref.SubviewOp(buffer, result_type=type, **box.arguments()))


def regroup(builder: ir.Builder, buffer: ir.Value, reshape: Any, shape: tuple[int, ...]) -> ir.Value:
    """Applies a tensor reshape's grouping to a plain buffer, in whichever direction leads to `shape`."""
    type, groups = ir.MemRefType(shape, buffer.shaped.element), reshape.reassociation
    if len(shape) > len(buffer.shape):
        return builder.value(memref.ExpandShapeOp(buffer, [], type, reassociation=groups, static_output_shape=shape))
    return (
        builder.value(memref.CollapseShapeOp(buffer, type, reassociation=groups)) if shape != buffer.shape else buffer
    )


def copy(builder: ir.Builder, source: ir.Value, target: ir.Value) -> None:
    if source is not target:
        copy_kernel(builder, source, target)
