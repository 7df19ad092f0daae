"""Prefetches the rows that later tiles of a product will read, a cache line or so in each step of this tile's sum.

With free sizes they may lie beyond the caches, and the hardware does not foresee a tile's short rows. If all were asked
for at once, the core would stall until the first had come.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Index, Value
from qfuse.backends.cpu.codegen.instructions import CACHE_LINE, prefetch
from qfuse.backends.cpu.codegen.nest import Nest, Tile
from qfuse.dialects.kernel.parts import Operand
from qfuse.transforms.analysis.products import Products

# With more for each step, the sum is too short to hide them.
_MOST_IN_A_STEP = 2


class _Rows(NamedTuple):
    """One for each pixel of a tile, `pitch` bytes apart."""

    start: Value
    pitch: Index
    lines: int


class Lookahead:
    def __init__(self, nest: Nest, products: Products, pixel_loops: Sequence[int], tile: Tile) -> None:
        picking = products.weight.operand.map.dimensions
        self._nest, self._tile, self._wanted = nest, tile, list[_Rows]()
        # The tile's pixels must lie along just this loop.
        self._loop = max((loop for loop in pixel_loops if loop not in picking), default=-1)
        along = {loop for pixel in tile.pixels for loop in pixel_loops if pixel[loop]}
        if nest.has_free_sizes and not nest.target.embedded and along == {self._loop}:
            self._wanted = [*self._extras(), *self._inputs(products.activation.operand)]

    def _extras(self) -> Iterator[_Rows]:
        """The floats that the next tile's epilogue adds, such as a residual."""
        for extra in self._nest.parts.extras:
            is_float = isinstance(extra.value.type, ir.MemRefType) and extra.value.shaped.element == ir.F32
            if is_float and self._nest.stride(extra, self._loop) and self._nest.stride(extra, self._nest.channel) == 1:
                yield self._rows(extra, len(self._tile.pixels), Index(), 4 * self._tile.valid)

    def _inputs(self, operand: Operand) -> Iterator[_Rows]:
        nest, (channels, *reduced) = self._nest, self._nest.parts.bounds[self._nest.channel :]
        if len(reduced) != 1 or not ir.is_fixed(*reduced) or nest.stride(operand, nest.reduced[0]) != 1:
            return
        size, pitch = reduced[0] * operand.value.type.dtype.itemsize, nest.stride(operand, self._loop)
        if pitch and nest.plan.strip:
            # Each tile of channels asks for its share of the next strip's rows.
            start = self._tile.point[nest.channel] * size // channels
            yield self._rows(operand, nest.plan.strip, start, -(-self._tile.valid * size // channels))
        elif pitch and pitch != reduced[0]:
            # Rows that lie apart, as one head's queries do.
            yield self._rows(operand, 2 * len(self._tile.pixels), Index(), size)

    def _rows(self, operand: Operand, pixels_ahead: int, start: Index, size: int) -> _Rows:
        """Near the loop's end, they are its last ones."""
        nest, point, loop = self._nest, self._tile.point, self._loop
        ahead = nest.code.minimum(nest.bounds[loop] - point[loop] - len(self._tile.pixels), pixels_ahead)
        pitch = nest.distances(operand).elements(nest.stride(operand, loop) or 0) * operand.value.type.dtype.itemsize
        first = nest.code.offset(nest.cursor(operand, point).pointer(), start + ahead * pitch)
        return _Rows(first, Index.of(pitch), -(-size // CACHE_LINE))

    def ask(self, step: Index, steps: int) -> None:
        code = self._nest.code
        for start, pitch, lines in self._wanted if steps > 1 else ():
            count = lines * len(self._tile.pixels)
            each = -(-count // steps)
            for own in range(each) if each <= _MOST_IN_A_STEP else ():
                number = (step * each + own) * count // (steps * each)
                prefetch(code, code.offset(start, number // lines * pitch + number % lines * CACHE_LINE))
