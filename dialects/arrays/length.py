"""What `Tensor.shape` has for a size that is known only at run time, and tensors that hold such sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith.trace import Scalar, constant
from qfuse.dialects.func.interface import NeedsFixedLength, lengths_of
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.length import function_with_length, length_of, set_capacity
from qfuse.ir import limits


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Length, Any], bool]:
    def answer(self: Length, other: Any) -> bool:
        answers = compare(self.values, other.values if isinstance(other, Length) else other)
        return bool(answers[0]) if answers.all() or not answers.any() else self.refuse()

    return answer


class Length:
    """`factor * length + offset`, for a function's length. It acts as an `int` only where that suits every length.

    So code that was written for static shapes either builds what is right for all, or raises `NeedsFixedLength`.
    """

    # NumPy numbers on the left defer to the reflected operators.
    __array_ufunc__ = None

    def __init__(self, function: ir.Operation, factor: int = 1, offset: int = 0) -> None:
        self.function, self.factor, self.offset = function, factor, offset
        if max(abs(factor), abs(offset)) > limits.ELEMENTS:
            self.refuse()

    def __repr__(self) -> str:
        return "?"

    @property
    def values(self) -> ir.Array:
        """At each length."""
        lengths = lengths_of(self.function)
        return np.arange(lengths.start, lengths.stop) * self.factor + self.offset

    def refuse(self, *_: object, **__: object) -> NoReturn:
        raise NeedsFixedLength("its code depends on the length", self.function.location)

    def keep_within(self, size: int | Length) -> None:
        """Lowers the function's capacity until this is at most `size`. What held for all lengths still does."""
        if self.factor == 1 and not isinstance(size, Length) and size - self.offset in lengths_of(self.function):
            set_capacity(self.function, size - self.offset)

    def _with(self, factor: int, offset: int) -> Any:
        return Length(self.function, factor, offset) if factor else offset

    def __add__(self, other: Any) -> Any:
        factor, offset = (other.factor, other.offset) if isinstance(other, Length) else (0, self._whole(other))
        return self._with(self.factor + factor, self.offset + offset)

    def __mul__(self, other: Any) -> Any:
        return self._with(self.factor * self._whole(other), self.offset * self._whole(other))

    def _whole(self, other: Any) -> int:
        return int(other) if isinstance(other, int | np.integer) else self.refuse()

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __bool__(self) -> bool:
        return self != 0

    __radd__, __rmul__ = __add__, __mul__
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __index__ = __hash__ = __array__ = __abs__ = __pow__ = __rpow__ = refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = refuse


def lesser(first: int, second: int) -> int:
    """`min`, which would refuse two sizes that are equal at one end of the lengths."""
    values: list[Any] = [size.values if isinstance(size, Length) else size for size in (first, second)]
    return second if np.all(values[1] <= values[0]) else min(first, second)


def stored_size(size: int | Length) -> int:
    """As a type has it."""
    if isinstance(size, Length):
        return ir.DYNAMIC if (size.factor, size.offset) == (1, 0) else size.refuse()
    return size


def computed_size(builder: ir.Builder, size: int | Length) -> mixed.Size:
    """As a slice has it."""
    return (Scalar(builder, length_of(builder)) * size.factor + size.offset).value if isinstance(size, Length) else size


def sizes_tensor(builder: ir.Builder, sizes: ir.Array, element: ir.Type) -> ir.Value:
    """A tensor of signless integers, from an array of objects that are each an `int` or a `Length`."""
    scalars = [
        Scalar(builder, size).to(element).value if isinstance(size, ir.Value) else constant(builder, size, element)
        for size in (computed_size(builder, size) for size in sizes.flat)
    ]
    return builder.value(tensor.FromElementsOp(scalars, ir.TensorType(sizes.shape, element)))


def sizes_in(value: ir.Value) -> ir.Array | None:
    """The array that `sizes_tensor` made a value from, if it did."""
    op, function = value.owner, function_with_length(value.block)
    if not (function and isinstance(op, tensor.FromElementsOp)) or value.shaped.element == ir.INDEX:
        return None

    def size(scalar: Any) -> int | Length:
        if scalar.constant is not None:
            return int(scalar.constant)
        product, offset = scalar.owner.operands[0].owner.operands
        return Length(function, int(product.owner.rhs.constant), int(offset.constant))

    return objects(list(map(size, op.operands)), value.shape)


def objects(sizes: Any, shape: tuple[int, ...]) -> ir.Array:
    return np.fromiter(sizes, object).reshape(shape)
