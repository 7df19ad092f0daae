"""Turns a tile's accumulators into its outputs while they are still in registers, and stores them.

An epilogue that ends by clamping to 8 or 16 bits is finished on several vectors at once, by saturating packs.
"""

from collections.abc import Mapping, Sequence

from qfuse import ir
from qfuse.backends.cpu.codegen.body import Body, Lanes
from qfuse.backends.cpu.codegen.function import Value, constant, element_name
from qfuse.backends.cpu.codegen.instructions import pack, packed_order
from qfuse.backends.cpu.codegen.memory import Cursor
from qfuse.backends.cpu.codegen.nest import Nest, Tile
from qfuse.transforms.analysis.clamps import Clamp, as_stored

# A tile's vectors, by the positions of their pixel and of their channels.
Vectors = Mapping[tuple[int, int], Value]
Offsets = list[int | None]


class Epilogue:
    def __init__(self, nest: Nest) -> None:
        self._nest, self._code = nest, nest.code
        self.body = Body(nest, nest.parts.extras)
        (self._result,) = nest.parts.op.epilogue.block.terminator.operands
        self._element = element_name(self._result.type)
        self._clamp = as_stored(self._result, self.body.ranges) if self._element in ("i8", "i16") else None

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
        nest, clamp = self._nest, self._clamp
        self.body.move_to(tile.point)
        output = nest.cursor(nest.parts.output, tile.point)
        places: dict[tuple[int, int], Offsets] = {}
        for pixel, delta in enumerate(tile.pixels):
            for vector, steps in enumerate(tile.vectors):
                offsets = output.offsets(delta, nest.channel, steps)
                places[pixel, vector] = [
                    offset if step < tile.valid else None for offset, step in zip(offsets, steps, strict=True)
                ]
        packs = clamp and self._can_pack(clamp, len(tile.vectors[0]))
        in_order, together = (
            sorted(places, key=lambda key: places[key][0] or 0),
            32 // int(self._element[1:]) if packs else 1,
        )
        for start in range(0, len(in_order), together):
            keys, values = in_order[start : start + together], []
            for key in keys:
                given = (
                    {nest.parts.init.argument: accumulators[key]}
                    if nest.parts.init and nest.parts.init.argument
                    else {}
                )
                values.append(
                    self.body.evaluate(clamp.source if clamp else self._result, self.lanes(tile, *key), given)
                )
            if clamp and packs:
                self._pack_and_store(output, clamp, values, [places[key] for key in keys])
            else:
                output.store(self._narrow(clamp, values[0]) if clamp else values[0], places[keys[0]])

    def _can_pack(self, clamp: Clamp, lanes: int) -> bool:
        fits = max(abs(clamp.low - clamp.offset), abs(clamp.high - clamp.offset), abs(clamp.offset), clamp.high) < 2**15
        return (
            bool(self._nest.target.packs)
            and lanes == self._nest.target.lanes
            and clamp.source.type == ir.I32
            and not clamp.unsigned
            and fits
        )

    def _limit(self, value: Value, low: int, high: int, reached: tuple[int, int], prefix: str = "s") -> Value:
        value = self._code.overloaded(f"{prefix}max", value, low) if low > reached[0] else value
        return self._code.overloaded(f"{prefix}min", value, high) if high < reached[1] else value

    def _narrow(self, clamp: Clamp, value: Value) -> Value:
        code, unshifted = self._code, clamp.shifted(-clamp.offset)
        if clamp.low == clamp.high:
            return constant(clamp.low, self._element, value.lanes)
        value = self._limit(value, unshifted.low, unshifted.high, unshifted.unclamped, "u" if clamp.unsigned else "s")
        value = code.resize(value, self._element, clamp.unsigned)
        return code.binary("add", value, clamp.offset % 2**value.bits) if clamp.offset else value

    def _pack_and_store(self, output: Cursor, clamp: Clamp, values: Sequence[Value], places: Sequence[Offsets]) -> None:
        code, target = self._code, self._nest.target

        def pairs(items: Sequence[tuple[Value, Offsets]], unsigned: bool = False) -> list[tuple[Value, Offsets]]:
            items = [*items, (items[-1][0], [None] * items[-1][0].lanes)] if len(items) % 2 else items
            return [
                (pack(code, target, first, second, unsigned), packed_order(first_places, second_places, first.bits))
                for (first, first_places), (second, second_places) in zip(items[::2], items[1::2], strict=True)
            ]

        halves = [
            (code.overloaded("sadd.sat", value, clamp.offset) if clamp.offset else value, offsets)
            for value, offsets in pairs(list(zip(values, places, strict=True)))
        ]
        if self._element == "i16":
            ((value, offsets),), reached = halves, clamp.unclamped
            output.store(self._limit(value, clamp.low, clamp.high, reached), offsets)
            return
        unsigned = clamp.high > 127 or clamp.low == 0
        ((value, offsets),) = pairs(halves, unsigned)
        saturated = ir.IntegerType(8, "ui" if unsigned else "i").limits
        reached_bytes = (max(saturated[0], clamp.unclamped.low), min(saturated[1], clamp.unclamped.high))
        output.store(self._limit(value, clamp.low, clamp.high, reached_bytes, "u" if unsigned else "s"), offsets)
