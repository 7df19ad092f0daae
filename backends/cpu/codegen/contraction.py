"""Generates convolutions and dense layers: every channel of a tile sums over the same activations.

The reduction is flattened into steps, each of which broadcasts one group of neighbouring activations. A loop runs
over chunks of neighbouring steps, so windows, dilation, channel blocks and unused inputs all come down to a list
of offsets.
"""

from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.dots import DotKernel
from qfuse.backends.cpu.codegen.function import Index, Value, element_name
from qfuse.backends.cpu.codegen.nest import Nest, Tile

# The loop's body has about this many dot products, and a reduction with at most `_UNROLLED` has no loop.
_DOTS_IN_A_CHUNK = 48
_UNROLLED = 128
# Beyond this many bytes, 16-bit weights that fit in 8 are stored so: memory then costs more than widening them.
_CACHED_WEIGHTS = 192 * 1024


def emit_contraction(nest: Nest) -> None:
    generator, plan = _Contraction(nest), nest.plan
    nest.for_each_tile(
        generator.pixel_loops,
        (plan.rows, plan.columns, plan.blocks),
        plan.channels_outer,
        lambda _: generator.emit_tile,
    )


def _windows(offsets: ir.Array, length: int) -> tuple[list[int], ir.Array]:
    """Covers offsets with runs of `length` elements. Gives the runs' starts, and each offset's place in all of them."""
    starts: list[int] = []
    places, previous = np.empty(len(offsets), np.int64), None
    for point in np.argsort(offsets, kind="stable").tolist():
        offset = int(offsets[point])
        if not starts or offset >= starts[-1] + length or offset == previous:
            starts.append(offset)
        places[point], previous = (len(starts) - 1) * length + offset - starts[-1], offset
    return starts, places


class _Contraction(DotKernel):
    def __init__(self, nest: Nest) -> None:
        super().__init__(nest)
        group, plan = self.dot.group, nest.plan
        # An input that every channel ignores is never read. In floats it could be NaN, which must spread.
        used = self.weights.any(0) | (self.weights.dtype.kind == "f")
        offsets, weights = self.offsets[used], self.weights[:, used]
        starts, places = _windows(offsets, group)
        dots = plan.rows * plan.columns * plan.blocks * len(self.orders)
        if len(starts) * dots <= _UNROLLED:
            self._chunks, self._steps = [0], starts
        else:
            lengths = (length for length in (8, 4, 3, 2) if length * dots <= _DOTS_IN_A_CHUNK)
            length = next((length for length in lengths if _tiles_exactly(starts, length, group)), 1)
            self._chunks, self._steps = starts[::length], [step * group for step in range(length)]
        narrow = weights.size * 2 > _CACHED_WEIGHTS and self.dot.weight == ir.I16 and np.abs(weights + 0.5).max() < 128
        self._stored = np.dtype(np.int8) if narrow else self.dot.weight.dtype
        spread = np.zeros((len(weights), len(starts) * group), self._stored)
        spread[:, places] = weights
        packed = self.by_block(spread.reshape(len(weights), len(starts), group))
        self._packed, self._panel = nest.constant(packed), packed[0].size
        strides = set(np.diff(self._chunks).tolist()) or {0}
        self._stride = strides.pop() if len(strides) == 1 else None
        self._table = nest.constant(np.array(self._chunks, np.int32)) if self._stride is None else None

    def emit_tile(self, tile: Tile) -> None:
        code, target, group = self.code, self.nest.target, self.dot.group
        cursor, size = self.nest.cursor(self.activation, tile.point), self.dot.activation.dtype.itemsize
        origin, pixels = cursor.pointer(), [cursor.offset(delta) for delta in tile.pixels]
        panel = code.offset(
            self._packed, tile.point[self.nest.channel] // target.block * self._panel * self._stored.itemsize
        )
        step_size = target.block * group
        vectors = [
            min(lanes) // target.block * self._panel + self._place_in_block(lanes) * target.lanes * group
            for lanes in tile.vectors
        ]
        initial = self.initial_sums(tile)

        def chunk(index: Index, carried: list[Value]) -> Sequence[Value]:
            inputs = code.offset(origin, self._chunk_offset(index) * size)
            weights = code.offset(panel, index * (len(self._steps) * step_size * self._stored.itemsize))
            sums = dict(zip(initial, carried, strict=True))
            # The smaller side of the tile stays in registers while the other streams past.
            order = sorted(sums, key=lambda key: key[::-1]) if len(pixels) < len(vectors) else list(sums)
            for step, offset in enumerate(self._steps):
                for pixel, vector in order:
                    activations = self._broadcast(code.offset(inputs, (pixels[pixel] + offset) * size))
                    factors = self.load_weights(weights, step * step_size + vectors[vector], self._stored)
                    sums[pixel, vector] = self.accumulate(sums[pixel, vector], activations, factors)
            return list(sums.values())

        self.epilogue.finish(
            tile, dict(zip(initial, code.loop(len(self._chunks), chunk, list(initial.values())), strict=True))
        )

    def _place_in_block(self, lanes: tuple[int, ...]) -> int:
        return self.orders.index(tuple(lane % self.nest.target.block for lane in lanes))

    def _chunk_offset(self, index: Index) -> Index:
        if not self._table:
            return index * (self._stride or 0) + self._chunks[0]
        return self.code.index(self.code.resize(self.code.load(self.code.offset(self._table, index * 4), "i32"), "i64"))

    def _broadcast(self, pointer: Value) -> Value:
        element = element_name(self.dot.activation)
        group = self.code.load(
            pointer, element if self.dot.group == 1 else f"i{self.dot.activation.width * self.dot.group}"
        )
        return self.code.reinterpret(self.code.splat(group, self.nest.target.lanes), element)


def _tiles_exactly(starts: Sequence[int], length: int, group: int) -> bool:
    """Whether the steps fall into chunks of `length` neighbours."""
    return len(starts) % length == 0 and bool((np.diff(np.reshape(starts, (-1, length))) == group).all())
