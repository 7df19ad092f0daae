"""Finds the longest lines of pixels whose inputs lie evenly apart, since a matrix is loaded with one stride.

The rows of an image make one line if they are a whole number of pixels apart. The *positions* between them are
multiplied too, and dropped. With rows of 3 pixels and a halo, the `pitch` is 5:

    position    0 1 2 3 4 5 6 7 8 9 10 11 12
    row         0 0 0 . . 1 1 1 . .  2  2  2
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from qfuse import ir
from qfuse.backends.cpu.planning.addresses import stride_along

Size = TypeVar("Size", int, ir.AffineExpr)
# What a dynamic number of rows is taken to be.
_SOME_ROWS = 8


class Line(NamedTuple):
    # The loops that it runs along: none, that of the columns, or those of the rows and the columns.
    loops: Sequence[int]
    # Elements from one position to the next.
    stride: int = 0
    pitch: int = 0

    @staticmethod
    def of(address: ir.AffineExpr, loops: Sequence[int], sizes: Sequence[int], span: int) -> "Line":
        """It has gaps only if that takes fewer spans of this many positions."""
        if not loops:
            return Line(())
        *outer, stride = (stride_along(address, loop) or 0 for loop in loops)
        row, columns = Line(loops[-1:], stride), sizes[loops[-1]]
        if not outer or not ir.is_fixed(columns, stride, outer[-1]) or stride <= 0 or outer[-1] % stride:
            return row
        image, expected = Line(loops[-2:], stride, outer[-1] // stride), typical_sizes(sizes)
        is_better = -(-image.length(expected) // span) < -(-columns // span) * expected[loops[-2]]
        return image if image.pitch >= columns and is_better else row

    def length(self, sizes: Sequence[Size]) -> Size | int:
        if self.pitch:
            return (sizes[self.loops[0]] - 1) * self.pitch + sizes[self.loops[1]]
        return sizes[self.loops[0]] if self.loops else 1

    def counters(self, position: ir.AffineExpr) -> dict[int, ir.AffineExpr]:
        indices = [position // self.pitch, position % self.pitch] if self.pitch else [position]
        return dict(zip(self.loops, indices, strict=False))


def typical_sizes(sizes: Sequence[int]) -> list[int]:
    return [_SOME_ROWS if size == ir.DYNAMIC else ir.typical(size) for size in sizes]
