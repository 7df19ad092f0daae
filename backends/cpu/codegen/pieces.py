"""Arranges a contraction's sums in vectors, so that a last block with few channels wastes few lanes.

Such a block is computed in pieces of `Target.piece` channels. A vector holds one piece for each of several pixels, and
the usual vectors, of one pixel each, are put together from those at the end.
"""

from collections.abc import Sequence
from typing import NamedTuple

from qfuse.backends.cpu.codegen.dots import Sums
from qfuse.backends.cpu.codegen.function import constant
from qfuse.backends.cpu.codegen.nest import Nest, Tile


class Contents(NamedTuple):
    """For each lane of a vector: its pixel's position in the tile, and its channel."""

    pixels: Sequence[int]
    channels: Sequence[int]


class Arrangement:
    """`contents` has the keys of `Sums`. Pieces come after a tile's whole vectors, at the last of their pixels."""

    def __init__(self, nest: Nest, tile: Tile, initial: Sums) -> None:
        self._nest, self._tile, self._initial = nest, tile, initial
        target, first, count = nest.target, tile.point[nest.channel], len(tile.pixels)
        end = nest.parts.bounds[nest.channel] - first.constant
        in_pieces = nest.plan.pieces and not first.terms and end <= tile.valid
        self._start = (end - 1) // target.block * target.block if in_pieces else tile.valid
        self._together = target.lanes // target.piece
        self._pieces = range(self._start, end if in_pieces else 0, target.piece)
        self.contents = {
            (pixel, vector): Contents([pixel] * target.lanes, tile.vectors[vector])
            for pixel, vector in initial
            if tile.vectors[vector][0] < self._start
        }
        self.has_whole_vectors = bool(self.contents)
        for pixel in range(0, count, self._together):
            pixels = [min(pixel + lane // target.piece, count - 1) for lane in range(target.lanes)]
            for key, channel in zip(self._keys(pixel), self._pieces, strict=True):
                self.contents[key] = Contents(pixels, [channel + lane % target.piece for lane in range(target.lanes)])

    def _keys(self, pixel: int) -> list[tuple[int, int]]:
        """Those of the vectors that hold a pixel's pieces."""
        last = pixel - pixel % self._together + self._together - 1
        return [(last, len(self._tile.vectors) + piece) for piece in range(len(self._pieces))]

    def initial(self) -> Sums:
        zeros = constant(0, "i32", self._nest.target.lanes)
        return {key: self._initial.get(key, zeros) for key in self.contents}

    def by_pixel(self, sums: Sums) -> Sums:
        """Lanes past the last piece repeat the others."""
        code, target, result = self._nest.code, self._nest.target, {}
        for (pixel, vector), initial in self._initial.items():
            if (pixel, vector) in sums:
                result[pixel, vector] = sums[pixel, vector]
                continue
            places = (divmod(channel - self._start, target.piece) for channel in self._tile.vectors[vector])
            own = pixel % self._together * target.piece
            picks = [piece % len(self._pieces) * target.lanes + own + lane for piece, lane in places]
            total = code.shuffle(picks, code.concatenate([sums[key] for key in self._keys(pixel)]))
            result[pixel, vector] = code.binary("add", total, initial)
        return result
