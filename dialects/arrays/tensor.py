"""Lets a tensor computation be written as in NumPy. Each operator on a `Tensor` checks its operands and inserts ops.

    ((x - mean) * factor).clip(0, 6).reshape([1, -1])

Operands broadcast. Python numbers and NumPy arrays take the element type of the other operand.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from qfuse import ir
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo import trace
from qfuse.dialects.hlo.attributes import dense
from qfuse.ir import limits

_LONGEST_LIST = 1 << 16


def check_shape(shape: Sequence[int], location: ir.Location) -> None:
    if len(shape) > limits.RANK:
        raise ir.Error(f"a tensor of rank {len(shape)} is over the limit of {limits.RANK}", location)
    if min(shape, default=0) < 0:
        raise ir.Error(f"a tensor cannot have the shape {list(shape)}", location)
    if math.prod(filter(None, shape)) > limits.ELEMENTS:
        raise ir.Error(f"a tensor of shape {list(shape)} is over the limit of 2^31 elements", location)


def _binary(op: Callable[..., ir.Operation]) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: self.apply(op, other)


@dataclass(frozen=True, eq=False)
class Tensor:
    builder: ir.Builder
    value: ir.Value

    @staticmethod
    def of(builder: ir.Builder, array: Any, element: ir.Type) -> Tensor:
        """A constant. For a quantized type, `array` holds the stored integers."""
        return Tensor(builder, trace.constant(builder, array, element).value)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def element(self) -> ir.Type:
        return self.value.shaped.element

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, ir.FloatType)

    @property
    def constant(self) -> ir.Array | None:
        return self.value.constant

    def error(self, message: str) -> ir.Error:
        return ir.Error(message, self.builder.location)

    def known(self, what: str) -> ir.Array:
        """The contents, where a constant is needed."""
        if self.constant is None:
            raise self.error(f"unsupported input: '{what}' must be a constant")
        return self.constant

    def integers(self, given: Tensor | Iterable[int], what: str) -> list[int]:
        """A list of sizes or axes, which may come as a constant."""
        if not isinstance(given, Tensor):
            return list(given)
        if given.is_float or given.size > _LONGEST_LIST:
            raise self.error(f"'{what}' must be a short list of integers")
        return list(map(int, given.known(what).flat))

    def axis(self, axis: int) -> int:
        """An axis that may count from the end, counted from the start."""
        if not -self.rank <= axis < self.rank:
            raise self.error(f"a tensor of rank {self.rank} has no axis {axis}")
        return axis % self.rank

    def typed(self, shape: Sequence[int], element: ir.Type | None = None) -> ir.TensorType:
        check_shape(shape, self.builder.location)
        return ir.TensorType(tuple(shape), element or self.element)

    def emit(self, op: ir.Operation) -> Tensor:
        return Tensor(self.builder, self.builder.value(op))

    def like(self, other: Operand, element: ir.Type | None = None) -> Tensor:
        """`other` as a tensor of `element`, or else of this one's element type."""
        element = element or self.element
        if not isinstance(other, Tensor):
            return Tensor.of(self.builder, other, element)
        if other.element != element:
            raise self.error(f"expected elements of type {element}, but got {other.element}")
        return other

    def _aligned(self, others: Sequence[Tensor]) -> list[ir.Value]:
        try:
            shape = np.broadcast_shapes(self.shape, *(other.shape for other in others))
        except ValueError:
            shapes = " and ".join(str(list(each.shape)) for each in (self, *others))
            raise self.error(f"the shapes {shapes} do not broadcast") from None
        return [each.broadcast_to(shape).value for each in (self, *others)]

    def apply(self, op: Callable[..., ir.Operation], *others: Operand) -> Tensor:
        """An elementwise op that keeps the element type, such as `x.apply(mhlo.TanhOp)`."""
        operands = self._aligned([self.like(other) for other in others])
        return self.emit(op(*operands, operands[0].type))

    __add__ = _binary(mhlo.AddOp)
    __sub__ = _binary(mhlo.SubtractOp)
    __mul__ = _binary(mhlo.MultiplyOp)
    __truediv__ = _binary(mhlo.DivideOp)
    maximum = _binary(mhlo.MaximumOp)
    minimum = _binary(mhlo.MinimumOp)

    def __neg__(self) -> Tensor:
        return self.apply(mhlo.NegateOp)

    def clip(self, low: Operand, high: Operand) -> Tensor:
        return self.apply(lambda x, low, high, type: mhlo.ClampOp(low, x, high, type), low, high)

    def compare(self, direction: Literal["EQ", "NE", "GE", "GT", "LE", "LT"], other: Operand) -> Tensor:
        lhs, rhs = self._aligned([self.like(other)])
        return self.emit(mhlo.CompareOp(lhs, rhs, self.typed(lhs.shape, ir.I1), comparison_direction=direction))

    def select(self, if_true: Tensor, if_false: Operand) -> Tensor:
        """Chooses by this condition."""
        condition, first, second = self._aligned([if_true, if_true.like(if_false)])
        return self.emit(mhlo.SelectOp(condition, first, second, first.type))

    def to(self, element: ir.Type) -> Tensor:
        return (
            self if element == self.element else self.emit(mhlo.ConvertOp(self.value, self.typed(self.shape, element)))
        )

    def reshape(self, shape: Sequence[int]) -> Tensor:
        """One size may be -1."""
        rest = math.prod(size for size in shape if size != -1)
        sizes = tuple(self.size // rest if size == -1 and rest else size for size in shape)
        if list(shape).count(-1) > 1 or math.prod(sizes) != self.size:
            raise self.error(f"cannot reshape {list(self.shape)} to {list(shape)}")
        return self if sizes == self.shape else self.emit(mhlo.ReshapeOp(self.value, self.typed(sizes)))

    def transpose(self, order: Sequence[int]) -> Tensor:
        if sorted(order) != list(range(self.rank)):
            raise self.error(f"{list(order)} is not an order of {self.rank} axes")
        if list(order) == sorted(order):
            return self
        type = self.typed([self.shape[axis] for axis in order])
        return self.emit(mhlo.TransposeOp(self.value, type, permutation=dense(order)))

    def broadcast_to(self, shape: Sequence[int], axes: Sequence[int] | None = None) -> Tensor:
        """`axes` says where this tensor's axes go. By default they are the last ones."""
        axes = range(len(shape) - self.rank, len(shape)) if axes is None else axes
        if not self.rank == len(axes) <= len(shape) or any(
            size not in (1, shape[axis]) for size, axis in zip(self.shape, axes, strict=True)
        ):
            raise self.error(f"cannot broadcast {list(self.shape)} to {list(shape)}")
        if tuple(shape) == self.shape:
            return self
        type = self.typed(shape)
        if self.size == 1 and self.constant is not None:
            return self.like(np.broadcast_to(self.constant.reshape(()), type.shape))
        return self.emit(mhlo.BroadcastInDimOp(self.value, type, broadcast_dimensions=dense(axes)))

    def along(self, axis: int, other: Tensor) -> Tensor:
        """A scalar, or a vector with a value for each index along an axis of `other`, in the shape of `other`."""
        if self.size == 1:
            return (
                (self if self.constant is None else self.like(self.constant.flat[0]))
                .reshape([])
                .broadcast_to(other.shape)
            )
        return self.broadcast_to(other.shape, [other.axis(axis)])


Operand = Tensor | float | ir.Array | Sequence[float]
