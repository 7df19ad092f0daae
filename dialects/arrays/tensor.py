"""Lets a tensor computation be written as in NumPy. Each operator on a `Tensor` checks its operands and inserts ops.

    ((x - mean) * factor).clip(0, 6).reshape([1, -1])

Operands broadcast. Python numbers and NumPy arrays take the element type of the other operand. Shapes are static,
but for the `Length` in a function that has one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays.length import Length, objects, sizes_in, sizes_tensor, stored_size
from qfuse.dialects.func.interface import NeedsFixedLength
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo import trace
from qfuse.dialects.hlo.attributes import dense
from qfuse.dialects.tensor.builders import spans_between_lengths
from qfuse.dialects.tensor.length import function_with_length
from qfuse.ir import limits

_LONGEST_LIST = 1 << 16
T = TypeVar("T")


def check_shape(shape: Sequence[int], location: ir.Location) -> None:
    if len(shape) > limits.RANK:
        raise ir.Error(f"a tensor of rank {len(shape)} is over the limit of {limits.RANK}", location)
    if any(size < 0 for size in shape):
        raise ir.Error(f"a tensor cannot have the shape {list(shape)}", location)
    most = [int(size.values.max()) if isinstance(size, Length) else size for size in shape]
    if math.prod(filter(None, most)) > limits.ELEMENTS:
        raise ir.Error(f"a tensor of shape {list(shape)} is over the limit of 2^31 elements", location)
    if 0 in most and any(isinstance(size, Length) for size in shape):
        raise NeedsFixedLength("an empty tensor has the length", location)


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """NumPy's rule. A size that fits no other is kept, for `broadcast_to` to refuse."""
    return tuple(
        next((shape[-back] for shape in shapes if len(shape) >= back and shape[-back] != 1), 1)
        for back in range(max(map(len, shapes)), 0, -1)
    )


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

    @staticmethod
    def of_sizes(builder: ir.Builder, sizes: ir.Array, element: ir.Type) -> Tensor:
        """From an array of objects, each an integer or a `Length`."""
        if any(isinstance(size, Length) for size in sizes.flat):
            return Tensor(builder, sizes_tensor(builder, sizes, element))
        return Tensor.of(builder, sizes, element)

    @property
    def shape(self) -> tuple[int, ...]:
        if self.is_static or not (function := function_with_length(self.builder.block)):
            return self.value.shape
        length: Any = Length(function)
        return tuple(length if size == ir.DYNAMIC else size for size in self.value.shape)

    @property
    def is_static(self) -> bool:
        return self.value.shaped.is_static

    @property
    def rank(self) -> int:
        return len(self.value.shape)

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

    def numbers(self, what: str) -> list[Any]:
        """The elements, each of which must be a constant or a `Length`."""
        sizes = sizes_in(self.value)
        return list((self.known(what) if sizes is None else sizes).ravel().tolist())

    def sizes(self, sizes: int | Sequence[int], element: ir.Type = ir.I64) -> Tensor:
        """One size or several, as a tensor."""
        array = objects(sizes, (len(sizes),)) if isinstance(sizes, Sequence) else objects([sizes], ())
        return Tensor.of_sizes(self.builder, array, element)

    def integers(self, given: Tensor | Iterable[int], what: str) -> list[int]:
        """A list of sizes or axes, which may come as a constant."""
        if not isinstance(given, Tensor):
            return list(given)
        if given.is_float or given.element == ir.I1 or given.size > _LONGEST_LIST:
            raise self.error(f"'{what}' must be a short list of integers")
        return given.numbers(what)

    def counted(self, values: Sequence[T], count: int, what: str) -> Sequence[T]:
        if len(values) != count:
            raise self.error(f"expected {count} {what}, but got {len(values)}")
        return values

    def of_rank(self, least: int, most: int = limits.RANK) -> Tensor:
        if not least <= self.rank <= most:
            raise self.error(f"expected a rank of {least}{' or more' * (most > least)}, but got {list(self.shape)}")
        return self

    def axis(self, axis: int) -> int:
        """An axis that may count from the end, counted from the start."""
        if not -self.rank <= axis < self.rank:
            raise self.error(f"a tensor of rank {self.rank} has no axis {axis}")
        return axis % self.rank

    def typed(self, shape: Sequence[int], element: ir.Type | None = None) -> ir.TensorType:
        check_shape(shape, self.builder.location)
        return ir.TensorType(tuple(map(stored_size, shape)), element or self.element)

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
        shapes = [each.shape for each in (self, *others)]
        shape = broadcast_shapes(*shapes)
        if any(size not in (1, full) for each in shapes for size, full in zip(each[::-1], shape[::-1], strict=False)):
            raise self.error(f"the shapes {' and '.join(str(list(each)) for each in shapes)} do not broadcast")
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
        return self.emit(mhlo.CompareOp(lhs, rhs, lhs.shaped.with_element(ir.I1), comparison_direction=direction))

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
        if not self.is_static or any(isinstance(size, Length) for size in shape):
            return self._reshape_around_lengths(tuple(map(stored_size, shape)))
        rest = math.prod(size for size in shape if size != -1)
        sizes = tuple(self.size // rest if size == -1 and rest else size for size in shape)
        if list(shape).count(-1) > 1 or math.prod(sizes) != self.size:
            raise self.error(f"cannot reshape {list(self.shape)} to {list(shape)}")
        return self if sizes == self.shape else self.emit(mhlo.ReshapeOp(self.value, self.typed(sizes)))

    def _reshape_around_lengths(self, shape: tuple[int, ...]) -> Tensor:
        """Each axis that has the length must stay an axis of its own."""
        spans = spans_between_lengths(self.value.shape)
        if shape.count(-1) == 1:
            rest = -math.prod(spans_between_lengths(shape))
            is_length = shape.count(ir.DYNAMIC) < len(spans) - 1
            missing = ir.DYNAMIC if is_length else math.prod(spans) // max(rest, 1)
            shape = tuple(missing if size == -1 else size for size in shape)
        if spans_between_lengths(shape) != spans or any(ir.DYNAMIC < size < 1 for size in shape):
            raise NeedsFixedLength("a reshape merges the length with other sizes", self.builder.location)
        check_shape([max(size, 1) for size in shape], self.builder.location)
        return Tensor(self.builder, trace.Tensor(self.builder, self.value).reshape(shape).value)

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
        if (type := self.typed(shape)).shape == self.value.shape:
            return self
        if type.is_static and self.constant is not None and self.size == 1:
            return self.like(np.broadcast_to(self.constant.reshape(()), type.shape))
        return self.emit(trace.broadcast_op(self.builder, self.value, type, axes))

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
