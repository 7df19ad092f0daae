"""Generates AArch64's depthwise convolutions on bytes: as many products as provably fit are first summed in 16 bits."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qfuse.backends.cpu.codegen.dots import DotKernel
from qfuse.backends.cpu.codegen.function import Value
from qfuse.backends.cpu.codegen.nest import Nest, Tile
from qfuse.backends.cpu.planning.addresses import reduction_offsets
from qfuse.backends.cpu.planning.scalar_tiles import layers_of

# 255 times any byte fits 16 bits.
_MOST_WEIGHT_IN_A_SUM = 255
_RESIDENT_TAPS = 9


class ShortSums(DotKernel):
    def __init__(self, nest: Nest) -> None:
        super().__init__(nest, grouped=False)
        layers = layers_of(self.products.weights, replace(self.dot, style=None))
        weights = np.hstack(layers)
        used = np.flatnonzero(weights.any(0))
        self._offsets = np.tile(reduction_offsets(nest.address(self.activation), nest.parts), len(layers))[
            used
        ].tolist()
        self._table = nest.constant(self.by_block(weights[:, used, None].astype(np.int8)))
        self._groups: list[list[int]] = []
        total = np.zeros(len(weights))
        for tap, magnitudes in enumerate(np.abs(weights[:, used].T, dtype=np.int32)):
            if not tap or (total + magnitudes).max() > _MOST_WEIGHT_IN_A_SUM:
                self._groups.append([])
                total = 0 * total
            self._groups[-1].append(tap)
            total = total + magnitudes

    def prepare(self, tile: Tile) -> Callable[[Tile], None]:
        """A small window's weights are loaded once for all pixels."""
        if len(self._offsets) <= _RESIDENT_TAPS:
            self.epilogue.preload(tile)
            self.biases(tile, self.epilogue.lanes(tile))
            for tap in range(len(self._offsets)):
                self._weights(tile, tap)
        return self._emit_tile

    def _weights(self, tile: Tile, tap: int) -> Value:
        block = self.nest.target.block
        first = tile.point[self.nest.channel] * len(self._offsets) + tap * block
        return self.code.load(self.code.offset(self._table, first), "i8", block)

    def _emit_tile(self, tile: Tile) -> None:
        code, cursor = self.code, self.nest.cursor(self.activation, tile.point)
        vectors, block = self.epilogue.lanes(tile), self.nest.target.block
        sums = self.initial_sums(tile, vectors)
        add = functools.partial(code.binary, "add")

        def product(origin: int, tap: int, half: int) -> Value:
            loaded = cursor.read_at_least(origin + self._offsets[tap], tile.valid)
            factors = loaded, self._weights(tile, tap)
            picks = ([lane % each.lanes for lane in range(half, half + block // 2)] for each in factors)
            return code.binary(
                "mul", *(code.resize(code.shuffle(*each), "i16") for each in zip(picks, factors, strict=True))
            )

        for pixel, delta in enumerate(tile.pixels):
            own = {key: lanes for key, lanes in vectors.items() if key[0] == pixel}
            for taps in self._groups:
                for key, lanes in own.items():
                    half, first = divmod(lanes.steps[0], block // 2)
                    short = functools.reduce(
                        add, (product(cursor.offset(delta), tap, half * block // 2) for tap in taps)
                    )
                    sums[key] = add(
                        sums[key], code.resize(code.shuffle(range(first, first + len(lanes.steps)), short), "i32")
                    )
                # LLVM would regroup the additions, and lose those that widen.
                sums |= {key: code.pinned(sums[key], "w") for key in own if self.dot.intrinsic}
            self.epilogue.finish(tile, sums, own)
