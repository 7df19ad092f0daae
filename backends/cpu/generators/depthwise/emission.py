"""Generates depthwise convolutions: each channel sums over a window of its own.

A dot product wants a channel's taps side by side, so groups of input pixels are interleaved first.
"""

from collections.abc import Callable, Sequence

import numpy as np

from qfuse.backends.cpu.codegen.dots import DotKernel
from qfuse.backends.cpu.codegen.function import Value
from qfuse.backends.cpu.codegen.loops import Loops
from qfuse.backends.cpu.codegen.memory import Cursor
from qfuse.backends.cpu.codegen.nest import Nest, Tile
from qfuse.backends.cpu.generators.depthwise.short_sums import ShortSums
from qfuse.backends.cpu.generators.depthwise.windows import Use, cover
from qfuse.backends.cpu.planning.addresses import reduction_offsets

# Registers that the epilogue's constants and the values in flight take.
_SPARE_REGISTERS = 7


def emit_depthwise(nest: Nest) -> None:
    generator = ShortSums(nest) if nest.target.dot(nest.plan.dot).style else _Depthwise(nest)
    Loops(nest).for_each_tile(generator.pixel_loops, (nest.plan.rows, nest.plan.columns, 1), True, generator.prepare)


class _Depthwise(DotKernel):
    def __init__(self, nest: Nest) -> None:
        super().__init__(nest, grouped=False)
        self._offsets = reduction_offsets(nest.address(self.activation), nest.parts).tolist()
        self._layers = self.layers()
        self.code.hides_pointers = nest.target.embedded

    def prepare(self, tile: Tile) -> Callable[[Tile], None]:
        """Where a block's weights fit in registers, they are loaded once for all its pixels."""
        plan = self.nest.plan
        strides = [0, 0, *(self.nest.stride(self.activation, loop) or 0 for loop in self.pixel_loops)][-2:]
        outputs = [row * strides[0] + column * strides[1] for row, column in np.ndindex(plan.rows, plan.columns)]
        patterns = dict.fromkeys(use.taps for uses in self._cover(outputs).values() for use in uses)
        if (len(patterns) + len(outputs)) * len(tile.vectors) + _SPARE_REGISTERS <= self.nest.target.registers:
            self.biases(tile, self.epilogue.lanes(tile))
            self.epilogue.preload(tile)
            for taps in patterns:
                self._weights(tile, taps)
        return self._emit_apart if self.nest.target.embedded else self._emit_tile

    def _emit_apart(self, tile: Tile) -> None:
        """With few registers, the next tile had better load again what this one has loaded."""
        with self.code.scope():
            self._emit_tile(tile)

    def _cover(self, outputs: Sequence[int]) -> dict[tuple[int, ...], list[Use]]:
        return cover(outputs, self._offsets, self.dot.group)

    def _weights(self, tile: Tile, taps: tuple[int | None, ...]) -> list[list[Value]]:
        """For each layer that has any there, the vectors that multiply a group whose places hold these taps."""
        lanes, stored, layers = self.nest.target.lanes, self.dot.weight.dtype, []
        for weights in self._layers:
            if self.nest.target.embedded:
                # One table, so that a load reaches each of a block's taps from one pointer.
                table = self.nest.constant(self.by_block(weights.astype(stored)[..., None]))
                block = self.code.offset(table, tile.point[self.nest.channel] * weights.shape[1] * stored.itemsize)
                (tap,) = (each for each in taps if each is not None)
                if weights[:, tap].any() or stored.kind == "f":
                    layers.append([self.load_weights(block, range(tap * lanes, (tap + 1) * lanes), stored)])
                continue
            group = np.stack(
                [np.zeros(len(weights)) if tap is None else weights[:, tap] for tap in taps], axis=1
            ).astype(stored)
            if group.any() or stored.kind == "f":
                table = self.nest.constant(self.by_block(group))
                block = self.code.offset(table, tile.point[self.nest.channel] * (len(taps) * stored.itemsize))
                offsets = np.arange(len(tile.vectors) * lanes).reshape(-1, lanes) * len(taps)
                layers.append([self.load_weights(block, own, stored) for own in offsets.tolist()])
        return layers

    def _emit_tile(self, tile: Tile) -> None:
        cursor = self.nest.cursor(self.activation, tile.point)
        vectors = self.epilogue.lanes(tile)
        sums, weights = self.initial_sums(tile, vectors), {}
        for addresses, uses in self._cover([cursor.offset(delta) for delta in tile.pixels]).items():
            wanted = [any(use.taps[place] is not None for use in uses) for place in range(len(addresses))]
            interleaved = self._interleave(cursor, tile, addresses, wanted)
            for use in uses:
                if use.taps not in weights:
                    weights[use.taps] = self._weights(tile, use.taps)
                for layer in weights[use.taps]:
                    for vector, (activations, factors) in enumerate(zip(interleaved, layer, strict=True)):
                        sums[use.output, vector] = self.accumulate(sums[use.output, vector], activations, factors)
        self.epilogue.finish(tile, sums, vectors)

    def _interleave(self, cursor: Cursor, tile: Tile, addresses: Sequence[int], wanted: Sequence[bool]) -> list[Value]:
        """Each vector's channels from every pixel of a group. A place that no tap wants may hold anything."""
        block, group = self.nest.target.block, len(addresses)
        if group == 1:
            return [
                self.code.shuffle([min(lane, tile.valid - 1) for lane in lanes], cursor.read(addresses[0], tile.valid))
                for lanes in tile.vectors
            ]
        if addresses[1] - addresses[0] == block and len(self.orders) == 1:
            pixels = cursor.read(addresses[0], group * block)
        else:
            needed = [address for address, is_wanted in zip(addresses, wanted, strict=True) if is_wanted]
            pixels = self.code.concatenate(
                [cursor.read(address if address in needed else needed[0], block) for address in addresses]
            )
        return [
            self.code.shuffle([place * block + lane for lane in lanes for place in range(group)], pixels)
            for lanes in tile.vectors
        ]
