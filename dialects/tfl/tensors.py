"""The dozen primitives in which every tfl op is defined.

A definition is a function on `Tensor`s. Without an engine it only infers and checks shapes. With one it also computes:
on NumPy arrays, which gives the op's meaning, or by emitting TOSA and linalg, which gives its lowering.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar, constant
from qfuse.dialects.linalg.builders import loop_index
from qfuse.dialects.picked import Picked
from qfuse.dialects.shaped import broadcast_shapes
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tfl.fixed_point import Multiplier
from qfuse.dialects.tfl.formats import INT8, INT32, Format, UnfitError, require
from qfuse.dialects.windows import Window
from qfuse.ir import limits

# It takes an element of each operand, and then each whole tensor that it `reads` with `at`.
Formula = Callable[..., Scalar]
Fold = Literal["sum", "product", "max", "min"]
# An operand of a contraction, with the loop of each axis. The loop after the result's last is summed.
Factor = tuple["Tensor", Sequence[int]]
Step = Callable[..., tuple["Tensor", Sequence["Tensor"]]]


class Engine(Protocol):
    """Each method gives the content of a tensor of `type`. Its operands have been checked."""

    def constant(self, type: ir.TensorType, array: ir.Array) -> Any: ...
    def reshape(self, type: ir.TensorType, x: Tensor) -> Any: ...
    def transpose(self, type: ir.TensorType, x: Tensor, order: Sequence[int]) -> Any: ...
    def slice(self, type: ir.TensorType, x: Tensor, ranges: Sequence[Picked]) -> Any: ...
    def pad(self, type: ir.TensorType, x: Tensor, amounts: Sequence[Sequence[int]], fill: float) -> Any: ...
    def concatenate(self, type: ir.TensorType, parts: Sequence[Tensor], axis: int) -> Any: ...
    def map(
        self, type: ir.TensorType, formula: Formula, operands: Sequence[Tensor], reads: Sequence[Tensor]
    ) -> Any: ...
    def fold(
        self,
        type: ir.TensorType,
        fold: Fold,
        axes: Sequence[int],
        term: Formula,
        operands: Sequence[Tensor],
        reads: Sequence[Tensor],
    ) -> Any: ...
    def pool(self, type: ir.TensorType, fold: Fold, x: Tensor, window: Window) -> Any: ...
    def convolve(
        self, type: ir.TensorType, x: Tensor, filter: Tensor, bias: Tensor, window: Window, depthwise: bool
    ) -> Any: ...
    def contract(self, type: ir.TensorType, lhs: Factor, rhs: Factor, bias: Tensor) -> Any: ...
    def rescale(
        self, type: ir.TensorType, sums: Tensor, multiplier: Multiplier, zero_point: int, limits: tuple[int, int]
    ) -> Any: ...
    def scan(self, type: ir.TensorType, step: Step, rows: Tensor, carried: Sequence[Tensor]) -> Sequence[Any]: ...


@dataclass(frozen=True, eq=False)
class Tensor:
    """`constant` is what the file stores, if this is an operand that is a constant. It may have free sizes."""

    shape: tuple[int, ...]
    format: Format
    engine: Engine | None = None
    content: Any = None
    constant: ir.Array | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def axis(self, axis: int, extra: int = 0) -> int:
        """Counts a negative axis from the end, of a shape that has `extra` more."""
        rank = self.rank + extra
        require(-rank <= axis < rank, f"has axis {axis}, outside rank {rank}")
        return axis % rank

    def integers(self, what: str, count: int | None = None) -> list[int]:
        """The values of an operand on which a shape depends."""
        if self.constant is None or self.format.stored.dtype.kind != "i":
            raise UnfitError(f"needs its {what} to be constant integers")
        require(count in (None, self.size), f"needs {count} values for its {what}, not {self.size}")
        return list(self.constant.reshape(-1).tolist())

    def derive(self, shape: Iterable[int], format: Format, compute: Callable[[Engine, ir.TensorType], Any]) -> Tensor:
        shape = tuple(map(ir.integer, shape))
        fits = all(ir.at_most(0, size) for size in shape) and math.prod(filter(ir.is_fixed, shape)) <= limits.ELEMENTS
        require(fits, f"would give a tensor of shape {list(shape)}, which must have between 0 and 2^31 elements")
        return Tensor(
            shape, format, self.engine, self.engine and compute(self.engine, ir.TensorType(shape, format.held))
        )

    def beside(self, values: Any, format: Format) -> Tensor:
        """A constant on the same engine."""
        array = (
            np.asarray(values, object)
            if ir.has_free_sizes(values)
            else np.asarray(values).astype(format.held.dtype, copy=False)
        )
        return self.derive(array.shape, format, lambda engine, type: engine.constant(type, array))

    def viewed(self, format: Format) -> Tensor:
        return replace(self, format=format)

    def reshape(self, *shape: int) -> Tensor:
        require(ir.agree(math.prod(shape), self.size), f"cannot reshape {list(self.shape)} into {list(shape)}")
        if shape == self.shape:
            return self
        return self.derive(shape, self.format, lambda engine, type: engine.reshape(type, self))

    def transpose(self, *order: int) -> Tensor:
        require(sorted(order) == list(range(self.rank)), f"needs a permutation of {self.rank} axes, not {list(order)}")
        shape = [self.shape[axis] for axis in order]
        moved = [axis for axis in order if self.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(*shape)
        return self.derive(shape, self.format, lambda engine, type: engine.transpose(type, self, order))

    def slice(self, ranges: dict[int, Picked]) -> Tensor:
        """The ranges are those of some axes. Their steps may be negative."""
        whole = [Picked(0, size) for size in self.shape]
        chosen = [ranges.get(axis, full) for axis, full in enumerate(whole)]
        chosen = [part.forward if part.length in (0, 1) else part for part in chosen]
        require(
            all(map(Picked.is_within, chosen, self.shape)), f"takes a slice that leaves the shape {list(self.shape)}"
        )
        if chosen == whole:
            return self
        return self.derive(
            [part.length for part in chosen], self.format, lambda engine, type: engine.slice(type, self, chosen)
        )

    def pad(self, amounts: dict[int, Sequence[int]], fill: float | None = None) -> Tensor:
        """The amounts are (before, after) for some axes. The default fill is the number 0."""
        pairs = [amounts.get(axis, (0, 0)) for axis in range(self.rank)]
        require(all(ir.at_most(0, amount) for pair in pairs for amount in pair), "cannot pad by a negative amount")
        if not any(map(any, pairs)):
            return self
        shape = (size + sum(pair) for size, pair in zip(self.shape, pairs, strict=True))
        value = self.format.zero_point if fill is None else fill
        return self.derive(shape, self.format, lambda engine, type: engine.pad(type, self, pairs, value))

    def broadcast(self, *shape: int) -> Tensor:
        fits = self.rank <= len(shape) and all(map(ir.agree, broadcast_shape(self.shape, shape), shape))
        require(fits, f"cannot broadcast {list(self.shape)} to {list(shape)}")
        return self if shape == self.shape else elementwise(self.format, lambda value: value, self, shape=shape)

    def table(self, shape: Sequence[int], format: Format, formula: Formula) -> Tensor:
        """A tensor on the same engine that depends on nothing but positions. `formula` takes one for each axis."""

        def entry(near: Scalar) -> Scalar:
            return formula(
                *(loop_index(near, axis).to(ir.I64) for axis in range(len(shape))),
                *[near.like(0, ir.I64)] * (not shape),
            )

        return elementwise(format, entry, self.beside(0, INT32), shape=shape)

    def lookup(self, table: ir.Array, format: Format) -> Tensor:
        """`table` has an entry for each held integer, from the least."""
        entries, low = self.beside(table, format), self.format.limits[0]
        return elementwise(format, lambda value, entries: at(entries, value.to(ir.I32) - low), self, reads=[entries])

    def slide(self, window: Window, channels: int) -> tuple[int, ...]:
        """The shape that a window gives on this image."""
        pixels = window.output_size(self.shape)
        require(
            all(ir.at_most(1, size) for size in pixels),
            f"has a window of {window.span}, which does not fit an image of {list(self.shape)}",
        )
        padded = map(sum, zip(window.before, self.shape[1:3], window.after, strict=True))
        sizes = filter(ir.is_fixed, (self.shape[0], *padded, self.shape[3]))
        require(math.prod(sizes) <= limits.ELEMENTS, "pads beyond 2^31 elements")
        return (self.shape[0], *pixels, channels)

    def pool(self, fold: Fold, format: Format, window: Window) -> Tensor:
        """Folds the held values of each window. Padding takes no part."""
        shape = self.slide(window, self.shape[3])
        return self.derive(shape, format, lambda engine, type: engine.pool(type, fold, self, window))

    def convolve(self, filter: Tensor, bias: Tensor, window: Window, depthwise: bool = False) -> Tensor:
        """Sums products of centred values onto the bias, in its format.

        The filter is laid out as in a file. If it is shallower than the image, the channels form groups.
        """
        shape = self.slide(window, filter.shape[3 if depthwise else 0])
        return self.derive(
            shape, bias.format, lambda engine, type: engine.convolve(type, self, filter, bias, window, depthwise)
        )

    def sum_windows(self, window: Window) -> Tensor:
        """Sums the centred bytes of each window, as a convolution with ones, which dot products make fast."""
        ones = self.beside(np.ones((1, *window.size, self.shape[3])), INT8)
        return self.convolve(ones, self.beside(np.zeros(self.shape[3]), INT32), window, depthwise=True)

    def rescale(self, multiplier: Multiplier, format: Format, activation: str = "NONE") -> Tensor:
        """Scales 32-bit sums with two roundings, and stores them. Multipliers run along the last axis."""
        zero_point, bounds = format.zero_point, format.activation_limits(activation)
        return self.derive(
            self.shape, format, lambda engine, type: engine.rescale(type, self, multiplier, zero_point, bounds)
        )

    def scan(self, step: Step, carried: Sequence[Tensor]) -> list[Tensor]:
        """Runs `step(row, *carried)`, which gives a row and the next carried tensors, along the first axis.

        The results are the stacked rows, and then the last carried tensors.
        """
        row, _ = step(Tensor(self.shape[1:], self.format), *(Tensor(each.shape, each.format) for each in carried))
        rows = self.derive(
            (self.shape[0], *row.shape), row.format, lambda engine, type: engine.scan(type, step, self, carried)
        )
        results = [rows, *carried]
        contents = rows.content or [None] * len(results)
        return [Tensor(old.shape, old.format, self.engine, new) for old, new in zip(results, contents, strict=True)]


def at(source: Scalar, *indices: Scalar | int) -> Scalar:
    """An element of a tensor that a formula reads. An index outside it is an error at run time."""
    values = [i.to(ir.INDEX).value if isinstance(i, Scalar) else constant(source.builder, i, ir.INDEX) for i in indices]
    return source.emit(tensor.ExtractOp(source.value, values))


def broadcast_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    shape = broadcast_shapes(*shapes)
    require(shape is not None, f"cannot broadcast {' with '.join(str(list(s)) for s in shapes)}")
    return shape or ()


def elementwise(
    format: Format, formula: Formula, *operands: Tensor, reads: Sequence[Tensor] = (), shape: Sequence[int] = ()
) -> Tensor:
    """Applies a formula to the operands' elements, broadcast to each other and to `shape`."""
    shape = broadcast_shape(shape, *(operand.shape for operand in operands))
    return (*operands, *reads)[0].derive(shape, format, lambda engine, type: engine.map(type, formula, operands, reads))


def reduce(
    fold: Fold,
    axes: Sequence[int],
    format: Format,
    term: Formula,
    *operands: Tensor,
    reads: Sequence[Tensor] = (),
    keep_dims: bool = True,
) -> Tensor:
    """Folds a formula along axes of the first operand. The others are broadcast to it."""
    first = operands[0]
    shape = [1 if axis in axes else size for axis, size in enumerate(first.shape) if keep_dims or axis not in axes]
    return first.derive(shape, format, lambda engine, type: engine.fold(type, fold, axes, term, operands, reads))


def neutral(fold: Fold, element: ir.Type) -> float:
    low, high = element.limits if isinstance(element, ir.IntegerType) else (-math.inf, math.inf)
    return {"sum": 0, "product": 1, "max": low, "min": high}[fold]


def contract(shape: Sequence[int], lhs: Factor, rhs: Factor, bias: Tensor) -> Tensor:
    """Sums products of centred values onto the bias, in its format. Axes of size 1 broadcast."""
    return lhs[0].derive(shape, bias.format, lambda engine, type: engine.contract(type, lhs, rhs, bias))


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    others = [(part.rank, *part.shape[:axis], *part.shape[axis + 1 :]) for part in parts]
    require(
        all(all(map(ir.agree, others[0], each)) for each in others), f"needs shapes that differ only along axis {axis}"
    )
    parts = [part for part in parts if part.shape[axis]] or [first]
    if len(parts) == 1:
        return parts[0]
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    return first.derive(shape, first.format, lambda engine, type: engine.concatenate(type, parts, axis))
