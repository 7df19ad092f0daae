"""Arranges a contraction's sums in vectors, so that a last block with few channels wastes few lanes.

Such a block is computed in pieces of `Target.piece` channels. A vector holds one piece for each of several pixels.
With 16 lanes, a tile of 4 pixels and 20 channels takes 5 vectors, where whole blocks would take 8:

    key (0, 0)    pixel 0, channels 0-15
    ...
    key (3, 0)    pixel 3, channels 0-15
    key (3, 2)    | pixel 0, channels 16-19 | pixel 1, 16-19 | pixel 2, 16-19 | pixel 3, 16-19 |
"""

from collections.abc import Sequence
from typing import NamedTuple

from qfuse.backends.cpu.codegen.dots import Sums
from qfuse.backends.cpu.codegen.lanes import Lanes
from qfuse.backends.cpu.codegen.nest import Nest, Tile


class Contents(NamedTuple):
    """For each lane of a vector: its pixel's position in the tile, and its channel."""

    pixels: Sequence[int]
    channels: Sequence[int]


class Arrangement:
    """`contents` says what each vector of `Sums` holds, by its key (pixel, vector).

    A vector of pieces has the key of the last pixel in it, and a number beyond those of the tile's usual vectors.
    """

    def __init__(self, nest: Nest, tile: Tile) -> None:
        self._nest, self.tile = nest, tile
        target, count, end = nest.target, len(tile.pixels), nest.last_channels(tile) if nest.plan.pieces else 0
        start = (end - 1) // target.block * target.block if end else tile.valid
        self._pieces, self._together = range(start, end, target.piece), target.lanes // target.piece
        self.contents = {
            (pixel, vector): Contents([pixel] * target.lanes, channels)
            for pixel in range(count)
            for vector, channels in enumerate(tile.vectors)
            if channels[0] < start
        }
        self.has_whole_vectors = bool(self.contents)
        for pixel in range(0, count, self._together):
            pixels = [min(pixel + lane // target.piece, count - 1) for lane in range(target.lanes)]
            for key, channel in zip(self._keys(pixel), self._pieces, strict=True):
                self.contents[key] = Contents(pixels, [channel + lane % target.piece for lane in range(target.lanes)])

    def _keys(self, pixel: int) -> list[tuple[int, int]]:
        """Those of the vectors that hold a pixel's pieces."""
        last = pixel - pixel % self._together + self._together - 1
        return [(last, len(self.tile.vectors) + piece) for piece in range(len(self._pieces))]

    def lanes(self) -> dict[tuple[int, int], Lanes]:
        tile = self.tile
        return {
            key: Lanes.of([tile.pixels[pixel] for pixel in pixels], self._nest.channel, channels, tile.valid)
            for key, (pixels, channels) in self.contents.items()
        }

    @property
    def suits_epilogue(self) -> bool:
        """Whether pieces can go through the epilogue as they are, and be stored in long runs."""
        nest = self._nest
        in_runs = nest.is_blocked(nest.parts.output) or (not self.has_whole_vectors and len(self._pieces) <= 2)
        return in_runs and not nest.counted_loops

    def by_pixel(self, sums: Sums) -> Sums:
        """The usual vectors, of one pixel each. Lanes past the last piece repeat the others."""
        code, target, result = self._nest.code, self._nest.target, {}
        for pixel in range(len(self.tile.pixels)):
            for vector, channels in enumerate(self.tile.vectors):
                if (pixel, vector) in sums:
                    result[pixel, vector] = sums[pixel, vector]
                    continue
                places = (divmod(channel - self._pieces.start, target.piece) for channel in channels)
                own = pixel % self._together * target.piece
                picks = [piece % len(self._pieces) * target.lanes + own + lane for piece, lane in places]
                result[pixel, vector] = code.shuffle(picks, code.concatenate([sums[key] for key in self._keys(pixel)]))
        return result
