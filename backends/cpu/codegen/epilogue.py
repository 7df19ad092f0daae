"""Turns a tile's accumulators into its outputs while they are still in registers, and stores them."""

from collections.abc import Mapping
from typing import TypeVar

from qfuse import ir
from qfuse.backends.cpu.codegen.body import Body
from qfuse.backends.cpu.codegen.function import Value
from qfuse.backends.cpu.codegen.lanes import Lanes
from qfuse.backends.cpu.codegen.memory import Cursor
from qfuse.backends.cpu.codegen.narrowing import Offsets, choose_narrowing
from qfuse.backends.cpu.codegen.nest import Nest, Tile
from qfuse.backends.cpu.planning.tile_costs import LONG_EPILOGUE
from qfuse.dialects.math import ops_gen as math

Key = TypeVar("Key")
# How many vectors are evaluated side by side: a multiple of what any narrowing stores together.
_AT_ONCE = 4
# Each step of a polynomial waits for the last. With so many, only a whole tile side by side keeps the core busy.
_LONG_POLYNOMIAL = 10


class Epilogue:
    def __init__(self, nest: Nest) -> None:
        self._nest, self._code = nest, nest.code
        self.body = Body(nest, nest.parts.extras)
        self._narrowing = choose_narrowing(nest, self.body.ranges)
        self._has_long_polynomial = sum(isinstance(op, math.FmaOp) for op in nest.parts.op.walk()) >= _LONG_POLYNOMIAL

    def lanes(self, tile: Tile) -> dict[tuple[int, int], Lanes]:
        """What each vector of the tile holds, by (pixel, vector), if the tile is not in pieces."""
        return {
            (pixel, vector): Lanes(delta, self._nest.channel, channels, tile.valid)
            for pixel, delta in enumerate(tile.pixels)
            for vector, channels in enumerate(tile.vectors)
        }

    def preload(self, tile: Tile) -> None:
        """Loads the constants of the tile's channels here, so that loops over pixels find them in registers."""
        self.body.move_to(tile.point)
        for extra in self._nest.parts.extras:
            if extra.value.constant is not None and extra.map.dimensions == {self._nest.channel}:
                for lanes in self.lanes(tile).values():
                    self.body.load(extra, lanes)

    def finish(self, tile: Tile, accumulators: Mapping[Key, Value], vectors: Mapping[Key, Lanes]) -> None:
        nest, narrowing, init = self._nest, self._narrowing, self._nest.parts.init
        self.body.move_to(tile.point, tile.pixels)
        output = nest.cursor(nest.parts.output, tile.point)
        places = {key: _places(output, lanes) for key, lanes in vectors.items()}
        output.unused = self._padding(tile, output) - {offset for each in places.values() for offset in each}
        in_order = sorted(places, key=lambda key: places[key][0] or 0)
        # Float instructions have longer latencies, so more vectors go side by side if there are registers for them.
        # With AVX2 that gains even though it spills, and so it does in any long epilogue.
        in_floats, is_long = narrowing.source.type == ir.F32, len(list(nest.parts.op.epilogue.block)) > LONG_EPILOGUE
        takes_more = (in_floats or is_long) if nest.target.lanes == 8 else (in_floats and nest.target.registers >= 32)
        count = _AT_ONCE * (2 if takes_more else 1)
        if in_floats and nest.target.lanes == 16 and self._has_long_polynomial:
            count = max(len(in_order), count)
        for start in range(0, len(in_order), count):
            keys = in_order[start : start + count]
            given = {init.argument: [accumulators[key] for key in keys]} if init and init.argument else {}
            values = self.body.evaluate(narrowing.source, [vectors[key] for key in keys], given)
            placed = [(value, places[key]) for value, key in zip(values, keys, strict=True)]
            if nest.noted:
                nest.noted.note(placed)
            for first in range(0, len(placed), narrowing.together):
                narrowing.store(output, placed[first : first + narrowing.together])

    def _padding(self, tile: Tile, output: Cursor) -> set[int]:
        """Where a blocked output has room for channels after the last."""
        nest, end = self._nest, self._nest.last_channels(tile)
        padding = tuple(range(end, end + -end % nest.target.block))
        if not padding or not nest.is_blocked(nest.parts.output):
            return set()
        vectors = (Lanes(delta, nest.channel, padding, padding[-1] + 1) for delta in tile.pixels)
        return {offset for lanes in vectors for offset in output.offsets(lanes.points())}


def _places(output: Cursor, lanes: Lanes) -> Offsets:
    offsets = output.offsets(lanes.points())
    return [offset if step < lanes.valid else None for offset, step in zip(offsets, lanes.steps, strict=True)]
