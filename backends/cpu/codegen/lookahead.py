"""Prefetches the rows that later tiles of a product will read, a cache line or so in each step of this tile's sum.

Those of a large tensor lie beyond the caches, and the hardware does not foresee a tile's short rows. If many were asked
for at once, the core would stall until the first had come.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Index, Value
from qfuse.backends.cpu.codegen.instructions import CACHE_LINE, prefetch
from qfuse.backends.cpu.codegen.nest import Nest, Tile, placed
from qfuse.dialects.kernel.parts import Operand
from qfuse.transforms.analysis.products import Products

# With more for each step, the sum is too short to hide them.
_MOST_IN_A_STEP = 2


class _Rows(NamedTuple):
    """One for each pixel of a tile, `pitch` bytes apart."""

    start: Value
    pitch: Index
    size: int

    @property
    def lines(self) -> int:
        return -(-self.size // CACHE_LINE)


class Lookahead:
    def __init__(self, nest: Nest, products: Products, pixel_loops: Sequence[int], tile: Tile) -> None:
        inputs, weights = products.activation.operand, products.weight.operand
        self._nest, self._tile, self._wanted = nest, tile, list[_Rows]()
        # The tile's pixels must lie along just this loop.
        self._loop = max((loop for loop in pixel_loops if loop not in weights.map.dimensions), default=-1)
        along = {loop for pixel in tile.pixels for loop in pixel_loops if pixel[loop]}
        if nest.target.embedded or along != {self._loop}:
            return
        # A batch of matrices on both sides, as attention has one for each head.
        heads = [loop for loop in weights.map.dimensions if loop < nest.channel and not products.has_constant_weights]
        self._wanted += self._extras()
        if nest.far_elements(inputs.value) is not None:
            self._wanted += self._inputs(inputs, max(heads, default=None))
        if heads and nest.far_elements(weights.value) is not None and nest.stride(weights, nest.channel) == 1:
            self._wanted.append(self._next_matrix(weights, max(heads), products.depth_loop))

    def _extras(self) -> Iterator[_Rows]:
        """The floats that the next tile's epilogue adds, such as a residual."""
        nest = self._nest
        for extra in nest.parts.extras:
            is_float = isinstance(extra.value.type, ir.MemRefType) and extra.value.shaped.element == ir.F32
            is_in_rows = is_float and nest.stride(extra, self._loop) and nest.stride(extra, nest.channel) == 1
            if is_in_rows and nest.far_elements(extra.value) is not None:
                yield self._rows(extra, self._at_most(len(self._tile.pixels)), Index(), 4 * self._tile.valid)

    def _inputs(self, operand: Operand, head: int | None) -> Iterator[_Rows]:
        nest, (channels, *reduced) = self._nest, self._nest.parts.bounds[self._nest.channel :]
        if len(reduced) != 1 or not ir.is_fixed(*reduced) or nest.stride(operand, nest.reduced[0]) != 1:
            return
        size, part = reduced[0] * operand.value.type.dtype.itemsize, operand.value.shaped
        is_a_part = not part.is_static or part.size != nest.far_elements(operand.value)
        if head is not None:
            # The same rows of the next head.
            yield self._rows(operand, Index(), self._pitch(operand, head), size)
        elif nest.stride(operand, self._loop) and ir.is_fixed(channels) and (nest.plan.strip or is_a_part):
            # Each tile of channels asks for its share of the rows of the next strip, or else of the next band.
            ahead = self._at_most(nest.plan.strip) if nest.plan.strip else nest.bounds[self._loop]
            start = self._tile.point[nest.channel] * size // channels
            yield self._rows(operand, ahead, start, -(-self._tile.valid * size // channels))

    def _next_matrix(self, operand: Operand, head: int, depth: int) -> _Rows:
        """The keys or the values of attention's next head. Each pixel asks for one row of them."""
        nest, point = self._nest, self._tile.point
        row = nest.code.minimum(point[self._loop], nest.bounds[depth] - len(self._tile.pixels))
        start = nest.code.offset(nest.cursor(operand, placed(point, depth, row)).pointer(), self._pitch(operand, head))
        return _Rows(start, self._pitch(operand, depth), self._tile.valid * operand.value.type.dtype.itemsize)

    def _at_most(self, pixels: int) -> Index:
        """So many pixels ahead, or as far as the loop's last ones."""
        left = self._nest.bounds[self._loop] - self._tile.point[self._loop]
        return self._nest.code.minimum(left - len(self._tile.pixels), pixels)

    def _pitch(self, operand: Operand, loop: int) -> Index:
        elements = self._nest.distances(operand).elements(self._nest.stride(operand, loop) or 0)
        return Index.of(elements * operand.value.type.dtype.itemsize)

    def _rows(self, operand: Operand, pixels_ahead: Index, start: Index, size: int) -> _Rows:
        nest, pitch = self._nest, self._pitch(operand, self._loop)
        own = nest.cursor(operand, self._tile.point).pointer()
        return _Rows(nest.code.offset(own, start + pixels_ahead * pitch), pitch, size)

    def ask(self, step: Index, steps: int) -> None:
        for rows in self._wanted if steps > 1 else ():
            count = rows.lines * len(self._tile.pixels)
            each = -(-count // steps)
            for own in range(each) if each <= _MOST_IN_A_STEP else ():
                self._prefetch(rows, (step * each + own) * count // (steps * each))

    def ask_at_once(self) -> None:
        """For a sum whose length is not known."""
        for rows in self._wanted:
            for number in range(rows.lines * len(self._tile.pixels)):
                self._prefetch(rows, Index.of(number))

    def _prefetch(self, rows: _Rows, number: Index) -> None:
        code, lines = self._nest.code, rows.lines
        prefetch(code, code.offset(rows.start, number // lines * rows.pitch + number % lines * CACHE_LINE))
