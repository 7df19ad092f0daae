"""The tracing tensor as tfl ops hold it: TOSA and linalg on plain numbers, with the format that gives them meaning."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import loops
from qfuse.dialects.arrays.loops import Formula
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.linalg import builders as linalg
from qfuse.dialects.linalg.builders import at
from qfuse.dialects.tfl.fixed_point import Multiplier
from qfuse.dialects.tfl.formats import Format, UnfitError, require
from qfuse.dialects.tosa import builders
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.elements import extremum_start
from qfuse.dialects.tosa.tensor import TosaTensor

Fold = Literal["sum", "product", "max", "min"]
# A maximum or a minimum passes over NaN.
FOLDS: dict[Fold, Callable[[Scalar, Scalar], Scalar]] = {
    "sum": operator.add,
    "product": operator.mul,
    "max": lambda total, term: total.apply(arith.MaxnumfOp, term) if total.is_float else total.maximum(term),
    "min": lambda total, term: total.apply(arith.MinnumfOp, term) if total.is_float else total.minimum(term),
}


@dataclass(frozen=True, eq=False)
class Held(TosaTensor):
    """An operand or a result as a definition *holds* it: plain numbers, and the format that says what they stand for.

    A quantized tensor is held as its integers, and uint8 as int8. If the operand is a constant, `literal` is what the
    file stores, which may have free sizes.
    """

    format: Format
    literal: ir.Array | None = None

    def holding(self, value: ir.Value) -> Self:
        element = value.shaped.element
        return type(self)(self.builder, value, self.format if element == self.element else Format(element))

    def viewed(self, format: Format) -> Held:
        """The same numbers, taken to be in another format."""
        return replace(self, format=format)

    @property
    def plain(self) -> Tensor:
        """For what TOSA lacks, such as sorting. Operations on it are mhlo's."""
        return Tensor(self.builder, self.value)

    def listed(self, what: str, count: int | None = None) -> list[int]:
        """The values of an operand on which a shape depends."""
        if self.literal is None or self.format.stored.dtype.kind != "i":
            raise UnfitError(f"needs its {what} to be constant integers")
        require(count in (None, self.size), f"needs {count} values for its {what}, not {self.size}")
        return list(self.literal.reshape(-1).tolist())

    def beside(self, values: Any, format: Format) -> Held:
        """A constant of this format, built at the same place as this tensor."""
        array = values if ir.has_free_sizes(values) else np.asarray(values).astype(format.held.dtype, copy=False)
        return Held(self.builder, builders.constant(self.builder, array, format.held), format)

    def lookup(self, table: ir.Array, format: Format) -> Held:
        """`table` has an entry for each held integer, from the least."""
        entries, low = self.beside(table, format), self.format.limits[0]
        return elementwise(format, lambda value, entries: at(entries, value.to(ir.I32) - low), self, reads=[entries])

    def rescale(self, multiplier: Multiplier, format: Format, activation: str = "NONE") -> Held:
        """Scales 32-bit sums with two roundings, and stores them. Multipliers run along the last axis."""
        zero_point, limits, element = format.zero_point, format.activation_limits(activation), format.held

        def build(_: ir.TensorType) -> ir.Value:
            x = self
            if multiplier.left_shift.any():
                amounts = multiplier.left_shift.reshape((1,) * (x.rank - 1) + (-1,) * bool(x.rank))
                x = x.operator(tosa.LogicalLeftShiftOp, x.beside(amounts, x.format).value)
            scales = multiplier.significand, 31 + multiplier.right_shift
            x = x.holding(builders.rescale(x.builder, x.value, *scales, "DOUBLE_ROUND", zero_point, element))
            low, high = (ir.IntegerAttr(limit, element) for limit in limits)
            return (x if limits == format.limits else x.operator(tosa.ClampOp, min_val=low, max_val=high)).value

        return self.derive(self.shape, element, build).viewed(format)


def elementwise(
    format: Format, formula: Formula, *operands: Held, reads: Sequence[Held] = (), shape: Sequence[int] = ()
) -> Held:
    return loops.elementwise(format.held, formula, *operands, reads=reads, shape=shape).viewed(format)


def neutral(fold: Fold, element: ir.Type) -> float:
    return extremum_start(element, fold == "max", "PROPAGATE") if fold in ("max", "min") else int(fold == "product")


def reduce(
    fold: Fold,
    axes: Sequence[int],
    format: Format,
    term: Formula,
    *operands: Held,
    reads: Sequence[Held] = (),
    keep_dims: bool = True,
) -> Held:
    """Folds a formula along axes of the first operand. The others are broadcast to it."""
    if not axes:
        return elementwise(format, term, *operands, reads=reads)
    x, values, start = operands[0], [each.value for each in operands], neutral(fold, format.held)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep_dims or axis not in axes]

    def body(*elements: Scalar) -> Scalar:
        return FOLDS[fold](elements[-1], term(*elements[:-1], *(elements[-1].like(each.value) for each in reads)))

    def build(type: ir.TensorType) -> ir.Value:
        return linalg.reduce(x.builder, values, axes, start, type.element, body, keep_dims)

    return x.derive(shape, format.held, build).viewed(format)
