"""Constants that repeat, and ops made after other ops."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import integers

BinaryOp = Callable[[ir.Value, ir.Value, ir.Type], ir.Operation]


def repeated(builder: ir.Builder, array: Any, shape: Sequence[int], element: ir.Type) -> Tensor:
    """A constant from an array that broadcasts to its shape. One with free sizes is a broadcast of a constant."""
    if ir.is_fixed(*shape):
        return Tensor.of(builder, np.broadcast_to(array, shape), element)
    return Tensor.of(builder, array, element).broadcast_to(shape)


def is_free_broadcast(op: object) -> TypeGuard[mhlo.BroadcastInDimOp]:
    """Whether it is a broadcast that could not be folded for its free sizes, even if its operand is a constant."""
    return isinstance(op, mhlo.BroadcastInDimOp) and not op.result.shaped.is_fixed


def repeated_constant(value: ir.Value) -> ir.Array | None:
    """The numbers in a constant of any shape, with size 1 along the axes where they only repeat."""
    op = value.owner
    if not is_free_broadcast(op):
        return None if value.constant is None else ir.compact(value.constant)
    axes = integers(op, "broadcast_dimensions")
    if (source := repeated_constant(op.operand)) is None or list(axes) != sorted(axes):
        return None
    return np.expand_dims(source, [axis for axis in range(len(value.shape)) if axis not in axes])


def repeated_number(value: ir.Value) -> float | None:
    """The one that all elements of a constant hold."""
    array = repeated_constant(value)
    return float(array.item()) if array is not None and array.size == 1 else None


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
