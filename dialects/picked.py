"""The indices that a slice takes along one axis. Any of its numbers but the step may be a free size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.ir import limits


class Picked(NamedTuple):
    """`range(start, start + length * step, step)`"""

    start: int
    length: int
    step: int = 1

    @staticmethod
    def between(start: int, stop: int) -> "Picked":
        return Picked(start, ir.maximum(stop - start, 0))

    @staticmethod
    def of(size: int, wanted: slice) -> "Picked":
        """By Python's rules: negative indices count from the end, and a slice stops at the ends of the axis."""
        step = 1 if wanted.step is None else int(wanted.step)
        low, high = (0, size) if step > 0 else (-1, size - 1)

        def place(index: int | None, default: int) -> int:
            if index is None:
                return default
            if ir.is_fixed(index) and abs(index) >= limits.ELEMENTS - 1:
                return high if index > 0 else low
            return -_least(-(index + size), -low) if _counts_from_the_end(index, size) else _least(index, high)

        start, stop = place(wanted.start, low if step > 0 else high), place(wanted.stop, high if step > 0 else low)
        return Picked(start, -_least((start - stop) // step, 0), step)

    @property
    def last(self) -> int:
        return self.start + (self.length - 1) * self.step

    @property
    def indices(self) -> ir.Array:
        return np.arange(int(self.length)) * self.step + int(self.start)

    @property
    def forward(self) -> "Picked":
        """The same indices in rising order. Without any, it starts at 0."""
        if not self.length:
            return Picked(0, 0)
        return Picked(
            self.start if self.step > 0 else self.last, self.length, abs(self.step) if self.length != 1 else 1
        )

    def is_within(self, size: int) -> bool:
        rising = self.forward
        return not self.length or (ir.at_most(0, rising.start) and ir.at_most(rising.last + 1, size))


class Masks(NamedTuple):
    """Those of TensorFlow's strided slice. They spell a NumPy index, with one bit for each of its entries."""

    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0

    def apply(
        self, shape: Sequence[int], bounds: Sequence[tuple[int, int, int]], offset: bool = False
    ) -> tuple[list[Picked], list[int]] | None:
        """What is taken along each axis, and the result's shape, if the bounds fit. Each is a start, a stop and a step.

        With `offset`, a stop counts from where the slice really starts, and it alone gives the result's size.
        """
        spare = len(shape) - sum(not (self.ellipsis_mask | self.new_axis_mask) >> bit & 1 for bit in range(len(bounds)))
        if spare < 0 or self.ellipsis_mask.bit_count() > 1:
            return None
        picked, result = list[Picked](), list[int]()
        for bit, (start, stop, step) in enumerate(bounds):
            from_start, to_end, is_ellipsis, is_new, is_shrunk = (mask >> bit & 1 for mask in self)
            sizes = shape[len(picked) : len(picked) + spare]
            if is_ellipsis or is_new:
                picked += [Picked(0, size) for size in sizes if is_ellipsis]
                result += sizes if is_ellipsis else [1]
                continue
            size, first = shape[len(picked)], None if from_start else start
            if not step:
                return None
            if is_shrunk:
                picked.append(Picked(start + size * (start < 0), 1))
                continue
            last = stop + Picked.of(size, slice(first, None, step)).start if offset else stop
            picked.append(Picked.of(size, slice(first, None if to_end else last, step)))
            result.append(picked[-1].length)
            if offset and not ir.agree(result[-1], ir.maximum(-(-stop // step), 0)):
                return None
        result += shape[len(picked) :]
        picked += [Picked(0, size) for size in shape[len(picked) :]]
        return (picked, result) if all(map(Picked.is_within, picked, shape)) else None


def _counts_from_the_end(index: int, size: int) -> bool:
    """A free index into a fixed table, as of relative positions, must keep the sign that it usually has."""
    if isinstance(index, ir.FreeSize) and ir.is_fixed(size) and not index.unknowns.settle(index):
        ir.at_most(*((index, -1) if ir.typical(index) < 0 else (0, index)))
    return index < 0


def _least(first: int, second: int) -> int:
    """The minimum of an index and a size, where either may be free.

    Slicing a fixed table, such as position embeddings, to a free length limits that length to the table's size.
    """
    if isinstance(room := second - first, ir.FreeSize):
        is_table = ir.is_fixed(second) and second > 1 and ir.at_most(first, second)
        if not is_table and not room.unknowns.settle(room):
            room.unknowns.settle(-room)  # type: ignore[arg-type]
    return ir.minimum(first, second)
