"""What `Tensor.shape` has for a size that is known only at run time, and tensors that hold such sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar, constant
from qfuse.dialects.func.interface import NeedsFixedLength, lengths_of
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.length import function_with_length, length_of, set_capacity


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[Length, Any], bool]:
    def answer(self: Length, other: Any) -> bool:
        if isinstance(other, Length):
            return compare(self.offset, other.offset)
        lengths = lengths_of(self.function)
        low, high = lengths[0] + self.offset, lengths[-1] + self.offset
        # An answer can change only at the other number.
        answers = {bool(compare(size, other)) for size in (low, min(max(other, low), high), high)}
        return answers.pop() if len(answers) == 1 else self.refuse()

    return answer


class Length:
    """A function's length, plus a constant. It acts as an `int` only where that is right for every length.

    So code that was written for static shapes either builds what suits all lengths, or raises `NeedsFixedLength`.
    """

    # NumPy numbers on the left defer to the reflected operators.
    __array_ufunc__ = None

    def __init__(self, function: ir.Operation, offset: int = 0) -> None:
        self.function, self.offset = function, offset

    def __repr__(self) -> str:
        return f"?{self.offset:+}" if self.offset else "?"

    def refuse(self, *_: object, **__: object) -> NoReturn:
        raise NeedsFixedLength("its code depends on the length", self.function.location)

    def keep_within(self, size: int | Length) -> None:
        """Lowers the function's capacity until this is at most `size`. What held for all lengths still does."""
        if not isinstance(size, Length) and size - self.offset in lengths_of(self.function):
            set_capacity(self.function, size - self.offset)

    def __add__(self, other: Any) -> Length:
        return Length(self.function, self.offset + operator.index(other))

    def __sub__(self, other: Any) -> Length | int:
        return self.offset - other.offset if isinstance(other, Length) else self + -other

    def __mul__(self, other: Any) -> Length:
        return self if other == 1 else self.refuse()

    def __bool__(self) -> bool:
        return self != 0

    __radd__, __rmul__ = __add__, __mul__
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __index__ = __hash__ = __array__ = __neg__ = __abs__ = __rsub__ = __pow__ = __rpow__ = refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = refuse


def stored_size(size: int | Length) -> int:
    """As a type has it."""
    if isinstance(size, Length):
        return size.refuse() if size.offset else ir.DYNAMIC
    return size


def sizes_tensor(builder: ir.Builder, sizes: ir.Array, element: ir.Type) -> ir.Value:
    """A tensor of signless integers, from an array of objects that are each an `int` or a `Length`."""

    def scalar(size: int | Length) -> ir.Value:
        if isinstance(size, Length):
            return (Scalar(builder, length_of(builder)) + size.offset).to(element).value
        return constant(builder, size, element)

    return builder.value(tensor.FromElementsOp(list(map(scalar, sizes.flat)), ir.TensorType(sizes.shape, element)))


def sizes_in(value: ir.Value) -> ir.Array | None:
    """The array that `sizes_tensor` made a value from, if it did."""
    op, function = value.owner, function_with_length(value.block)
    if not (function and isinstance(op, tensor.FromElementsOp)) or value.shaped.element == ir.INDEX:
        return None

    def size(scalar: Any) -> int | Length:
        if scalar.constant is not None:
            return int(scalar.constant)
        addition = scalar.owner.operands[0].owner
        return Length(function, int(addition.rhs.constant))

    return objects(list(map(size, op.operands)), value.shape)


def objects(sizes: Any, shape: tuple[int, ...]) -> ir.Array:
    return np.fromiter(sizes, object).reshape(shape)
