"""Builds views of buffers, whose strides are static wherever they can be."""

from collections.abc import Sequence
from typing import Any

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.shaped import Slice, kept_dimensions

VIEWS = (
    *(memref.SubviewOp, memref.CastOp, memref.ReinterpretCastOp),
    *(memref.CollapseShapeOp, memref.ExpandShapeOp, memref.ReshapeOp),
)


def type_for(type: ir.Type) -> ir.Type:
    """The type of a contiguous buffer, if this is a tensor's."""
    if isinstance(type, ir.UnrankedType) and type.container == "tensor":
        return ir.UnrankedType("memref", type.element)
    return ir.MemRefType(type.shape, type.element) if isinstance(type, ir.TensorType) else type


def is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) or getattr(value.type, "container", "") == "tensor"


def is_buffer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType) or getattr(value.type, "container", "") == "memref"


def layout_of(buffer: ir.Value) -> ir.StridedLayout:
    assert isinstance(buffer.type, ir.MemRefType)
    return buffer.type.strided


def root_of(buffer: ir.Value) -> ir.Value:
    """The allocation, the argument or the part of the arena that a view looks into."""
    while isinstance(buffer.owner, VIEWS):
        buffer = buffer.owner.operands[0]
    return buffer


def is_plain(buffer: ir.Value) -> bool:
    """Whether it is contiguous from its start, and so can be reshaped."""
    return isinstance(buffer.type, ir.MemRefType) and buffer.type.is_static and buffer.type.layout is None


def corner(builder: ir.Builder, buffer: ir.Value, sizes: Sequence[mixed.Size]) -> ir.Value:
    return subview(builder, buffer, Slice.box([0] * len(sizes), sizes), mixed.static(sizes))


def subview(builder: ir.Builder, buffer: ir.Value, box: Slice, shape: tuple[int, ...]) -> ir.Value:
    """`shape` may leave out dimensions of size 1."""
    offsets, sizes, steps = map(mixed.static, box)
    if shape == sizes == buffer.shape and ir.DYNAMIC not in shape and not any(offsets) and set(steps) <= {1}:
        return buffer
    layout = layout_of(buffer)
    shifts = [layout.offset, *map(_times, offsets, layout.strides)]
    strides = tuple(_times(layout.strides[axis], steps[axis]) for axis in kept_dimensions(sizes, shape) or ())
    sliced = ir.StridedLayout(strides, ir.DYNAMIC if ir.DYNAMIC in shifts else sum(shifts))
    type = ir.MemRefType(shape, buffer.shaped.element, sliced)
    return builder.value(memref.SubviewOp(buffer, result_type=type, **box.arguments()))


def _times(first: int, second: int) -> int:
    return ir.DYNAMIC if first and ir.DYNAMIC in (first, second) else first * second


def regroup(builder: ir.Builder, buffer: ir.Value, reshape: Any, shape: tuple[int, ...]) -> ir.Value:
    """Applies a tensor reshape's grouping to a plain buffer, in whichever direction leads to `shape`."""
    type, groups = ir.MemRefType(shape, buffer.shaped.element), reshape.reassociation
    if len(shape) > len(buffer.shape):
        return builder.value(memref.ExpandShapeOp(buffer, [], type, reassociation=groups, static_output_shape=shape))
    return (
        builder.value(memref.CollapseShapeOp(buffer, type, reassociation=groups)) if shape != buffer.shape else buffer
    )
