"""Lets a tensor computation be written as in NumPy. Each operator on a `Tensor` checks its operands and inserts ops.

    ((x - mean) * factor).clip(0, 6).reshape([1, -1])

Operands broadcast. Python numbers and NumPy arrays take the element type of the other operand. Sizes may be free.
The ops are mhlo's. Elements move through the few methods that end in `_op`, which a subclass spells in another dialect.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeVar

import numpy as np

from qfuse import ir
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import dense, integers
from qfuse.dialects.picked import Picked
from qfuse.dialects.shaped import broadcast_shapes
from qfuse.ir import limits
from qfuse.ir.sizes import names_in

_LONGEST_LIST = 1 << 16
T = TypeVar("T")


def check_shape(shape: Sequence[int], location: ir.Location) -> None:
    if len(shape) > limits.RANK:
        raise ir.Error(f"a tensor of rank {len(shape)} is over the limit of {limits.RANK}", location)
    if not all(ir.at_most(0, size) for size in shape):
        raise ir.Error(f"a tensor cannot have the shape {list(shape)}", location)
    if math.prod(size for size in shape if size and ir.is_fixed(size)) > limits.ELEMENTS:
        raise ir.Error(f"a tensor of shape {list(shape)} is over the limit of 2^31 elements", location)


def _unknowns_behind(value: ir.Value) -> frozenset[str]:
    """Those that a value depends on, if it depends on no input's contents."""
    pending, seen, names = [value], {value}, frozenset[str]()
    while pending:
        if not isinstance(op := (value := pending.pop()).owner, ir.Operation) or not op.name.startswith("mhlo."):
            return frozenset()
        names |= names_in(
            *value.shape, *(() if value.constant is not None or value.known is None else value.known.flat)
        )
        pending += (fresh := set(op.operands) - seen)
        seen |= fresh
    return names


class NotConstant(ir.Error):
    """The contents of a tensor are needed, and only running the model can tell them."""

    def __init__(self, tensor: Tensor, what: str) -> None:
        super().__init__(f"unsupported input: '{what}' must be a constant", tensor.builder.location)
        self.tensor, self.what = tensor, what


def _binary(op: Callable[..., ir.Operation]) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: self.apply(op, other)


class Sketch(ir.Builder):
    """For a trace that only checks operands and finds shapes. Its loop nests and layers are left out."""


@dataclass(frozen=True, eq=False)
class Tensor:
    builder: ir.Builder
    value: ir.Value

    @staticmethod
    def of(builder: ir.Builder, array: Any, element: ir.Type) -> Tensor:
        """A constant. For a quantized type, `array` holds the stored integers."""
        value = ir.DenseElements.of(array, ir.storage_type(element))
        return Tensor(builder, builder.value(mhlo.ConstantOp(value.type.with_element(element), value=value)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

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
        if self.constant is not None:
            return self.constant
        if names := _unknowns_behind(self.value):
            raise ir.NeedsFixedSize(f"its {what!r} is no sum of products of free sizes", names)
        raise NotConstant(self, what)

    def numbers(self, what: str) -> list[Any]:
        """The elements, each of which must be a constant or a free size."""
        return list((self.known(what) if self.value.known is None else self.value.known).ravel().tolist())

    def sizes(self, sizes: int | Sequence[int], element: ir.Type = ir.I64) -> Tensor:
        """One size or several, as a tensor."""
        return Tensor.of(self.builder, sizes, ir.I64).to(element)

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
            upwards = "" if most == least else " or more" if most == limits.RANK else f" to {most}"
            raise self.error(f"expected a rank of {least}{upwards}, but got {list(self.shape)}")
        return self

    def axis(self, axis: int) -> int:
        """An axis that may count from the end, counted from the start."""
        if not -self.rank <= axis < self.rank:
            raise self.error(f"a tensor of rank {self.rank} has no axis {axis}")
        return axis % self.rank

    def typed(self, shape: Sequence[int], element: ir.Type | None = None) -> ir.TensorType:
        check_shape(shape, self.builder.location)
        return ir.TensorType(tuple(shape), element or self.element)

    def holding(self, value: ir.Value) -> Self:
        return type(self)(self.builder, value)

    def emit(self, op: ir.Operation) -> Self:
        return self.holding(self.builder.value(op))

    def derive(self, shape: Sequence[int], element: ir.Type, build: Callable[[ir.TensorType], ir.Value]) -> Self:
        """The tensor that `build` makes, given its type."""
        type = self.typed(shape, element)
        return self.holding(self.builder.block.add_argument(type) if isinstance(self.builder, Sketch) else build(type))

    def like(self, other: Operand, element: ir.Type | None = None) -> Tensor:
        """`other` as a tensor of `element`, or else of this one's element type."""
        element = element or self.element
        if not isinstance(other, Tensor):
            is_size = isinstance(other, ir.FreeSize)
            return self.sizes(other, element) if is_size else Tensor.of(self.builder, other, element)  # type: ignore[arg-type]
        if other.element != element:
            raise self.error(f"expected elements of type {element}, but got {other.element}")
        return other

    def common_shape(self, *others: Tensor) -> tuple[int, ...]:
        shapes = [each.shape for each in (self, *others)]
        if (shape := broadcast_shapes(*shapes)) is None:
            raise self.error(f"the shapes {' and '.join(str(list(each)) for each in shapes)} do not broadcast")
        return shape

    def _aligned(self, others: Sequence[Tensor]) -> list[ir.Value]:
        shape = self.common_shape(*others)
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

    def _cast(self, op: Callable[[ir.Value, ir.Type], ir.Operation], element: ir.Type) -> Self:
        return self if element == self.element else self.emit(op(self.value, self.value.shaped.with_element(element)))

    def to(self, element: ir.Type) -> Self:
        return self._cast(mhlo.ConvertOp, element)

    def bitcast(self, element: ir.Type) -> Self:
        """To a type of the same width, such as from a quantized one to its storage."""
        return self._cast(mhlo.BitcastConvertOp, element)

    @property
    def stored(self) -> Tensor:
        return self.bitcast(ir.storage_type(self.element))

    def reshape(self, shape: Sequence[int]) -> Self:
        """One size may be -1."""
        rest = math.prod(size for size in shape if size != -1)
        sizes = tuple(self.size // rest if size == -1 and rest else size for size in shape)
        if list(shape).count(-1) > 1 or not ir.agree(math.prod(sizes), self.size):
            raise self.error(f"cannot reshape {list(self.shape)} to {list(shape)}")
        return self if sizes == self.shape else self.reshape_op(self.typed(sizes))

    def transpose(self, order: Sequence[int]) -> Self:
        if sorted(order) != list(range(self.rank)):
            raise self.error(f"{list(order)} is not an order of {self.rank} axes")
        if list(order) == sorted(order):
            return self
        return self.transpose_op(self.typed([self.shape[axis] for axis in order], self._moved(order.index)), order)

    def broadcast_to(self, shape: Sequence[int], axes: Sequence[int] | None = None) -> Self:
        """`axes` says where this tensor's axes go. By default they are the last ones."""
        axes = range(len(shape) - self.rank, len(shape)) if axes is None else axes
        if (self.shape, list(axes)) == (tuple(shape), list(range(self.rank))):
            return self
        fits = (size == 1 or ir.agree(size, shape[axis]) for size, axis in zip(self.shape, axes, strict=True))
        if not self.rank == len(axes) <= len(shape) or not all(fits):
            raise self.error(f"cannot broadcast {list(self.shape)} to {list(shape)}")
        return self.broadcast_op(self.typed(shape), axes)

    def _moved(self, new_axis: Callable[[int], int]) -> ir.Type:
        """The element type, with the axis of its scales followed to its new place."""
        element = self.element
        # TensorFlow gives the bounds of a clip the type of what they bound, whose axis they may lack.
        if isinstance(element, ir.QuantizedType) and element.axis is not None and element.axis < self.rank:
            return replace(element, axis=new_axis(element.axis))
        return element

    def along(self, axis: int, other: Tensor) -> Tensor:
        """A scalar, or a vector with a value for each index along an axis of `other`, in the shape of `other`."""
        if self.size != 1:
            return self.broadcast_to(other.shape, [other.axis(axis)])
        scalar = self.reshape([]) if self.constant is None else self.like(self.constant.flat[0])
        return scalar.broadcast_to(other.shape)

    def spread(self, numbers: Any, axis: int | None) -> Tensor:
        """A number, or one for each index along an axis, in the type of this tensor."""
        array = np.asarray(numbers, self.element.dtype).ravel()
        return self.like(array[0] if (array == array[0]).all() else array).along(axis or 0, self)

    # Each of these takes the type of its result, and operands that have been checked.

    def reshape_op(self, type: ir.TensorType) -> Self:
        source, op = self.value, self.value.owner
        # JAX adds an axis of 1 by a broadcast, which before a reshape would be a copy.
        if isinstance(op, mhlo.BroadcastInDimOp) and op.operand.shaped.element == source.shaped.element:
            axes, shape = list(integers(op, "broadcast_dimensions")), op.operand.shape
            if axes == sorted(axes) and ir.DYNAMIC not in self.shape and math.prod(shape) == self.size:
                source = op.operand
        return self.emit(mhlo.ReshapeOp(source, type))

    def transpose_op(self, type: ir.TensorType, order: Sequence[int]) -> Self:
        return self.emit(mhlo.TransposeOp(self.value, type, permutation=dense(order)))

    def broadcast_op(self, type: ir.TensorType, axes: Sequence[int]) -> Self:
        stored = self.stored
        if type.is_fixed and stored.constant is not None and self.size == 1:
            return self.holding(self.like(np.broadcast_to(stored.constant.reshape(()), type.shape)).value)
        type = type.with_element(stored.element)
        spread = self.emit(mhlo.BroadcastInDimOp(stored.value, type, broadcast_dimensions=dense(axes)))
        return spread.bitcast(self._moved(axes.__getitem__))

    def reverse_op(self, type: ir.TensorType, axes: Sequence[int]) -> Self:
        return self.emit(mhlo.ReverseOp(self.value, type, dimensions=dense(axes)))

    def slice_op(self, type: ir.TensorType, rising: Sequence[Picked]) -> Self:
        starts, ends, steps = map(dense, zip(*((part.start, part.last + 1, part.step) for part in rising), strict=True))
        return self.emit(mhlo.SliceOp(self.value, type, start_indices=starts, limit_indices=ends, strides=steps))

    def pad_op(self, type: ir.TensorType, pads: Sequence[tuple[int, int]], fill: Operand) -> Self:
        low, high = map(dense, zip(*pads, strict=True))
        filling, none = self.like(fill).reshape([]).value, dense([0] * self.rank)
        return self.emit(
            mhlo.PadOp(self.value, filling, type, edge_padding_low=low, edge_padding_high=high, interior_padding=none)
        )

    def concatenate_op(self, type: ir.TensorType, parts: Sequence[ir.Value], axis: int) -> Self:
        return self.emit(mhlo.ConcatenateOp(parts, type, dimension=axis))


Operand = Tensor | float | ir.Array | Sequence[float]
TensorT = TypeVar("TensorT", bound=Tensor)
