"""Turns a tile's accumulators into its outputs while they are still in registers, and stores them."""

from collections.abc import Mapping

import numpy as np

from qfuse.backends.cpu.codegen.body import Body, Lanes
from qfuse.backends.cpu.codegen.function import Value
from qfuse.backends.cpu.codegen.narrowing import Offsets, choose_narrowing
from qfuse.backends.cpu.codegen.nest import Nest, Tile

# A tile's vectors, by the positions of their pixel and of their channels.
Vectors = Mapping[tuple[int, int], Value]
# How many vectors are evaluated side by side: a multiple of what any narrowing stores together.
_AT_ONCE = 4


class Epilogue:
    def __init__(self, nest: Nest) -> None:
        self._nest, self._code = nest, nest.code
        self.body = Body(nest, nest.parts.extras)
        self._narrowing = choose_narrowing(nest, self.body.ranges)

    def lanes(self, tile: Tile, pixel: int, vector: int) -> Lanes:
        return Lanes(tile.pixels[pixel], self._nest.channel, tile.vectors[vector], tile.valid)

    def preload(self, tile: Tile) -> None:
        """Loads the constants of the tile's channels here, so that loops over pixels find them in registers."""
        self.body.move_to(tile.point)
        for extra in self._nest.parts.extras:
            if extra.value.constant is not None and extra.map.dimensions == {self._nest.channel}:
                for vector in range(len(tile.vectors)):
                    self.body.load(extra, self.lanes(tile, 0, vector))

    def finish(self, tile: Tile, accumulators: Vectors) -> None:
        nest, narrowing = self._nest, self._narrowing
        self.body.move_to(tile.point)
        output = nest.cursor(nest.parts.output, tile.point)
        places: dict[tuple[int, int], Offsets] = {}
        for pixel, vector in np.ndindex(len(tile.pixels), len(tile.vectors)):
            offsets = output.offsets(tile.pixels[pixel], nest.channel, tile.vectors[vector])
            places[pixel, vector] = [
                offset if step < tile.valid else None
                for offset, step in zip(offsets, tile.vectors[vector], strict=True)
            ]

        in_order, init = sorted(places, key=lambda key: places[key][0] or 0), nest.parts.init
        for start in range(0, len(in_order), _AT_ONCE):
            keys = in_order[start : start + _AT_ONCE]
            given = {init.argument: [accumulators[key] for key in keys]} if init and init.argument else {}
            values = self.body.evaluate(narrowing.source, [self.lanes(tile, *key) for key in keys], given)
            placed = [(value, places[key]) for value, key in zip(values, keys, strict=True)]
            for first in range(0, len(placed), narrowing.together):
                narrowing.store(output, placed[first : first + narrowing.together])
