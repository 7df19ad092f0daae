"""Lets a computation on tensors be written as arithmetic. Only a function's length may be dynamic in their shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import dense, integers
from qfuse.dialects.hlo.shapes import pick
from qfuse.dialects.tensor.length import shape_tensor

BinaryOp = Callable[[ir.Value, ir.Value, ir.Type], ir.Operation]
Broadcast = mhlo.BroadcastInDimOp | mhlo.DynamicBroadcastInDimOp
Reshape = mhlo.ReshapeOp | mhlo.DynamicReshapeOp


def constant(builder: ir.Builder, array: Any, element: ir.Type) -> Tensor:
    """For a quantized type, `array` holds the stored integers."""
    value = ir.DenseElements.of(array, ir.storage_type(element))
    return Tensor(builder, builder.value(mhlo.ConstantOp(value.type.with_element(element), value=value)))


def repeated(builder: ir.Builder, array: Any, shape: Sequence[int], element: ir.Type) -> Tensor:
    """A constant from an array that broadcasts to its shape. One of dynamic shape is a broadcast of a constant."""
    if ir.DYNAMIC not in shape:
        return constant(builder, np.broadcast_to(array, shape), element)
    return constant(builder, array, element).broadcast(shape, range(len(shape) - np.ndim(array), len(shape)))


def repeated_constant(value: ir.Value) -> ir.Array | None:
    """The numbers in a constant of any shape, with size 1 along the axes where they only repeat."""
    op = value.owner
    if not isinstance(op, mhlo.DynamicBroadcastInDimOp):
        return None if value.constant is None else ir.compact(value.constant)
    axes = integers(op, "broadcast_dimensions")
    if (source := repeated_constant(op.operand)) is None or list(axes) != sorted(axes):
        return None
    return np.expand_dims(source, [axis for axis in range(len(value.shape)) if axis not in axes])


def broadcast_op(builder: ir.Builder, value: ir.Value, type: ir.TensorType, axes: Sequence[int]) -> ir.Operation:
    if type.is_static:
        return mhlo.BroadcastInDimOp(value, type, broadcast_dimensions=dense(axes))
    return mhlo.DynamicBroadcastInDimOp(
        value, shape_tensor(builder, type.shape), type, broadcast_dimensions=dense(axes)
    )


def combining(builder: ir.Builder, combiner: BinaryOp, element: ir.Type) -> ir.Region:
    """The body of a reduction by one op."""
    block = ir.Block([ir.TensorType((), element)] * 2)
    inner, (total, value) = builder.inside(block), block.arguments
    inner.add(mhlo.ReturnOp([inner.value(combiner(total, value, total.type))]))
    return ir.Region(block)


def rebuild(
    builder: ir.Builder,
    op: ir.Operation,
    operands: Sequence[ir.Value],
    types: Sequence[ir.Type],
    changes: Mapping[str, ir.Attribute] = {},
) -> list[Tensor]:
    """An op like this one, on other operands. It takes over the regions."""
    new = op.create(operands, types, {**op.attributes, **changes}, [region.take() for region in op.regions])
    return [Tensor(builder, result) for result in builder.add(new).results]


def _operator(op: BinaryOp) -> Callable[[Tensor, Tensor | float], Tensor]:
    return lambda self, other: self.emit(op(self.value, self.like(other).value, self.value.type))


@dataclass(frozen=True, eq=False)
class Tensor:
    builder: ir.Builder
    value: ir.Value

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def element(self) -> ir.Type:
        return self.value.shaped.element

    def emit(self, op: ir.Operation) -> Tensor:
        return Tensor(self.builder, self.builder.value(op))

    def apply(self, op: Callable[[ir.Value, ir.Type], ir.Operation], element: ir.Type | None = None) -> Tensor:
        """A unary op, such as `x.apply(mhlo.SqrtOp)`."""
        return self.emit(op(self.value, self.value.shaped.with_element(element or self.element)))

    def like(self, other: Tensor | Any, axis: int | None = None) -> Tensor:
        """A number, or a vector that lies along `axis`, in the type of this tensor."""
        if isinstance(other, Tensor):
            return other
        numbers = np.asarray(other, self.element.dtype).ravel()
        if axis is None or len(set(numbers.tolist())) == 1:
            return repeated(self.builder, numbers[0], self.shape, self.element)
        return constant(self.builder, numbers, self.element).broadcast(self.shape, [axis])

    __add__ = _operator(mhlo.AddOp)
    __sub__ = _operator(mhlo.SubtractOp)
    __mul__ = _operator(mhlo.MultiplyOp)
    __truediv__ = _operator(mhlo.DivideOp)
    maximum = _operator(mhlo.MaximumOp)
    minimum = _operator(mhlo.MinimumOp)

    def to(self, element: ir.Type) -> Tensor:
        return self if element == self.element else self.apply(mhlo.ConvertOp, element)

    def bitcast(self, element: ir.Type) -> Tensor:
        """To a type of the same width, such as from a quantized one to its storage."""
        return self if element == self.element else self.apply(mhlo.BitcastConvertOp, element)

    @property
    def stored(self) -> Tensor:
        return self.bitcast(ir.storage_type(self.element))

    def reshape(self, shape: Sequence[int]) -> Tensor:
        type = ir.TensorType(tuple(shape), self.element)
        if type.shape == self.shape:
            return self
        if type.is_static:
            return self.emit(mhlo.ReshapeOp(self.value, type))
        return self.emit(mhlo.DynamicReshapeOp(self.value, shape_tensor(self.builder, shape), type))

    def transpose(self, permutation: Sequence[int]) -> Tensor:
        if list(permutation) == sorted(permutation):
            return self
        type = ir.TensorType(pick(self.shape, permutation), self._moved(permutation.index))
        return self.emit(mhlo.TransposeOp(self.value, type, permutation=dense(permutation)))

    def broadcast(self, shape: Sequence[int], dimensions: Sequence[int] = ()) -> Tensor:
        if (self.shape, list(dimensions)) == (tuple(shape), sorted(dimensions)):
            return self
        stored = self.stored
        type = ir.TensorType(tuple(shape), stored.element)
        spread = self.emit(broadcast_op(self.builder, stored.value, type, dimensions))
        return spread.bitcast(self._moved(dimensions.__getitem__))

    def _moved(self, new_axis: Callable[[int], int]) -> ir.Type:
        """The element type, with the axis of its scales followed to its new place."""
        element = self.element
        # TensorFlow gives the bounds of a clip the type of what they bound, whose axis they may lack.
        if isinstance(element, ir.QuantizedType) and element.axis is not None and element.axis < len(self.shape):
            return replace(element, axis=new_axis(element.axis))
        return element
