"""Packs weights as the matrix unit reads them: constant ones when compiling, and others before each tile of channels.

A *step* multiplies `depth` neighbouring inputs of each pixel. Weights lie as [pair, step, vector, depth / 4, 16, 4],
where a vector is 16 channels, and a pair is two vectors.
"""

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.dots import DotKernel
from qfuse.backends.cpu.codegen.function import Index, Value, constant, constants, like
from qfuse.backends.cpu.codegen.matrices import ROW_BYTES
from qfuse.backends.cpu.codegen.nest import Tile, placed
from qfuse.backends.cpu.codegen.steps import group_offsets
from qfuse.backends.cpu.planning.addresses import distances_in, reduction_offsets
from qfuse.backends.cpu.planning.scalar_tiles import layers_of
from qfuse.backends.cpu.targets import Dot
from qfuse.ir.sizes import limits
from qfuse.transforms.analysis.products import Products

GROUP, LANES = 4, 16
# A tile has two pairs of vectors.
PAIR, TILE_CHANNELS = 2 * LANES, 4 * LANES


class InputRows(NamedTuple):
    """For constant weights: where each row of 64 inputs starts, and each input's place among all the rows."""

    starts: list[int]
    places: ir.Array
    depth: int

    @staticmethod
    def of(offsets: ir.Array) -> "InputRows":
        starts, places = group_offsets(offsets, ROW_BYTES)
        rows, within = np.divmod(places, ROW_BYTES)
        depth = int(within.max()) // GROUP * GROUP + GROUP
        return InputRows(starts, rows * depth + within, depth)

    def spread(self, weights: ir.Array) -> ir.Array:
        """A pair's [channel, input] as [channel, row, depth], with zeros where there is none."""
        spread = np.zeros((PAIR, len(self.starts) * self.depth), np.int8)
        spread[: len(weights), self.places] = weights
        return spread.reshape(PAIR, -1, self.depth)


def _offset_layers(products: Products, dot: Dot) -> list[int]:
    """Weights that arrive at run time are stored unsigned. Less 128 they are signed, and these add up to the rest."""
    rest = products.weight.offset + 128 * products.weight.unsigned
    return [int(layer[0]) for layer in layers_of(np.array([rest]), dot) if layer[0]]


def steps_of(products: Products, dot: Dot) -> tuple[int, int]:
    """At most how many steps there are, and their depth."""
    parts = products.parts
    if products.has_constant_weights:
        inputs = InputRows.of(reduction_offsets(distances_in(products.activation.operand, parts), parts))
        return len(inputs.starts) * len(layers_of(products.weights, dot)), inputs.depth
    terms = parts.bounds[-1]
    depth = min(terms + -terms % GROUP, ROW_BYTES) if ir.is_fixed(terms) else ROW_BYTES
    # Even an empty sum has a step.
    count = (terms + depth - 1) // depth if limits(terms)[0] else terms // depth + 1
    return count * (1 + len(_offset_layers(products, dot))), depth


class Packed(NamedTuple):
    """The weights of a tile of channels, and what each of its vectors adds to its sums."""

    pointer: Value
    corrections: Sequence[Value] = ()


class ConstantWeights:
    def __init__(self, kernel: DotKernel) -> None:
        self._kernel, nest = kernel, kernel.nest
        inputs = InputRows.of(reduction_offsets(nest.address(kernel.activation), nest.parts))
        layers = kernel.layers()
        # A later layer holds only what overflows a byte, which leaves most of its rows empty.
        used = [
            np.arange(len(inputs.starts)),
            *(np.unique(inputs.places[each.any(0)] // inputs.depth) for each in layers[1:]),
        ]
        starts = [inputs.starts[row] for row in np.concatenate(used)]
        self.steps, self.depth = Index.of(len(starts)), inputs.depth
        packed = np.empty((-(-len(layers[0]) // PAIR), len(starts), 2, inputs.depth // GROUP, LANES, GROUP), np.int8)
        for pair, own in enumerate(packed):
            steps = [
                inputs.spread(layer[pair * PAIR :][:PAIR])[:, kept] for layer, kept in zip(layers, used, strict=True)
            ]
            own[:] = np.concatenate(steps, 1).reshape(2, LANES, len(starts), -1, GROUP).transpose(2, 0, 3, 1, 4)
        self._packed = nest.constant(packed)
        self._starts = nest.constant(np.array(list(map(kernel.distances.split, starts)), np.int64))
        self.facts: Hashable = self._packed, self._starts, len(starts)

    def prepare(self, tile: Tile) -> Packed:
        first = tile.point[self._kernel.nest.channel]
        return Packed(self._kernel.code.offset(self._packed, first * self.steps * self.depth))

    def start(self, step: Index) -> Index:
        """How far after a pixel's first input those of this step lie."""
        code, units = self._kernel.code, self._kernel.distances.units
        places = (code.offset(self._starts, (step * len(units) + digit) * 8) for digit in range(len(units)))
        return Index.sum(
            [code.index(code.load(place, "i64")) * unit for place, unit in zip(places, units, strict=True)]
        )


class VariableWeights:
    """Each row of inputs takes a step for the weights as they are stored, and further ones for their offset."""

    facts: Hashable = None

    def __init__(self, kernel: DotKernel) -> None:
        self._kernel, self._offsets = kernel, _offset_layers(kernel.products, kernel.dot)
        steps, self.depth = steps_of(kernel.products, kernel.dot)
        self.steps, self._layers = kernel.code.size(steps), 1 + len(self._offsets)
        self._memory = kernel.nest.scratch(steps * self.depth * TILE_CHANNELS)

    def prepare(self, tile: Tile) -> Packed:
        kernel, code = self._kernel, self._kernel.code
        filled = kernel.nest.bounds[kernel.products.depth_loop].ceildiv(GROUP)
        zeros = constant(0, "i8", ROW_BYTES)

        def pack(group: Index, carried: list[Value]) -> list[Value]:
            sums = list(carried)
            for vector, layers in enumerate(self._interleaved(tile, group)):
                self._store(group, vector, layers)
                for layer in layers:
                    sums[vector] = kernel.accumulate(sums[vector], like(1, layer), layer)
            return sums

        def clear(index: Index, _: object) -> None:
            for vector in range(len(tile.vectors)):
                self._store(filled + index, vector, [zeros] * self._layers)

        sums = code.loop(filled, pack, [constant(0, "i32", LANES)] * len(tile.vectors))
        code.loop(self.steps // self._layers * (self.depth // GROUP) - filled, clear)
        offset = kernel.products.activation.offset
        return Packed(self._memory, [code.binary("mul", total, offset) for total in sums if offset])

    def _interleaved(self, tile: Tile, group: Index) -> list[list[Value]]:
        """For each vector, its layers. Rows after the last are zero."""
        kernel, nest, code, loop = self._kernel, self._kernel.nest, self._kernel.code, self._kernel.products.depth_loop
        left = code.minimum(nest.bounds[loop] - group * GROUP, GROUP)
        rows = (group * GROUP + code.minimum(left - 1, row) for row in range(GROUP))
        cursors = [nest.cursor(kernel.products.weight.operand, placed(tile.point, loop, row)) for row in rows]
        count = code.splat(code.resize(code.integer(left), "i8"), ROW_BYTES)
        exists = code.binary("icmp ult", constants(list(range(GROUP)) * LANES, "i8"), count)
        picks = [row * LANES + lane for lane, row in itertools.product(range(LANES), range(GROUP))]
        vectors = []
        for lanes in kernel.epilogue.lanes(tile).values():
            stored = code.shuffle(picks, code.concatenate([cursor.load(lanes.points()) for cursor in cursors]))
            layers = code.binary("xor", code.apart(stored), -128), *(like(each, stored) for each in self._offsets)
            vectors.append([code.select(exists, layer, like(0, layer)) for layer in layers])
        return vectors

    def _store(self, group: Index, vector: int, layers: Sequence[Value]) -> None:
        code, groups = self._kernel.code, self.depth // GROUP
        for layer, value in enumerate(layers):
            step = self.steps * (vector // 2) + group // groups * self._layers + layer
            row = (step * 2 + vector % 2) * groups + group % groups
            code.store(value, code.offset(self._memory, row * ROW_BYTES))

    def start(self, step: Index) -> Index:
        return step // self._layers * self.depth
