"""What the generators that use dot products share: the weights, the initial sums and the instruction."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.epilogue import Epilogue, Key
from qfuse.backends.cpu.codegen.function import Value, element_name
from qfuse.backends.cpu.codegen.instructions import RunningSums, dot_product, lane_orders
from qfuse.backends.cpu.codegen.lanes import Lanes
from qfuse.backends.cpu.codegen.lookahead import Lookahead
from qfuse.backends.cpu.codegen.memory import Cursor, load_runs, rounded_up, runs_of
from qfuse.backends.cpu.codegen.nest import Nest, Tile
from qfuse.backends.cpu.planning.groups import channel_group
from qfuse.backends.cpu.planning.scalar_tiles import layers_of
from qfuse.transforms.analysis.products import Products

# A tile's vectors, by the positions of their pixel and of their channels.
Sums = dict[tuple[int, int], Value]


class DotKernel:
    """The dot product takes activations as they are stored. Their offset from the real ones goes into the bias."""

    def __init__(self, nest: Nest, grouped: bool = True, merged: bool = True) -> None:
        """Takes the weights and the biases from the kernel.

        `grouped` is False for a depthwise kernel: each channel has inputs of its own, so all its tiles are alike. With
        `merged`, loops over pixels that run on evenly in memory become one loop.
        """
        products, init = Products.of(nest.parts), nest.parts.init
        dot = nest.target.dot(nest.plan.dot)
        assert products and init
        self.nest, self.code, self.dot, self.products = nest, nest.code, dot, products
        self.activation = products.activation.operand
        self.orders = lane_orders(nest.target, are_packed=nest.parts.output.value.type.dtype.itemsize < 4)
        self.pixel_loops = nest.merge_loops(nest.parallel[:-1], shortest=nest.plan.columns) if merged else []
        nest.orders, self.distances = self.orders, nest.distances(self.activation)
        self.epilogue = Epilogue(nest)
        if products.has_constant_weights:
            nest.packed.update(products.weight.operands)
            nest.group = channel_group(products) if grouped else 0

        bias = np.zeros(1, init.value.type.dtype)
        if products.activation.offset and products.has_constant_weights and not products.activation.is_widened:
            bias = products.weights.sum(1, np.int64) * products.activation.offset
        known = init.constant_over(nest.parts.bounds) if init.map.dimensions <= {nest.channel} else None
        self._init = init if known is None else None
        bias = bias if known is None else bias + known.ravel()
        self._bias = nest.channel_table(bias, ir.element_type(init.value.type))
        self.facts = self._bias.place, self._bias.address

    def layers(self) -> list[ir.Array]:
        return [self.products.weights] if self.dot.burst else layers_of(self.products.weights, self.dot)

    def by_block(self, weights: ir.Array) -> ir.Array:
        """[channel, ..., group] as [block, ..., lane, group], with the lanes of a block's vectors in their order."""
        order = [channel for lanes in self.orders for channel in lanes]
        padded = np.pad(weights, [(0, -len(weights) % len(order)), *[(0, 0)] * (weights.ndim - 1)])
        return np.moveaxis(padded.reshape(len(padded) // len(order), len(order), *weights.shape[1:])[:, order], 1, -2)

    def load_weights(self, pointer: Value, offsets: Sequence[int], stored: np.dtype[np.generic]) -> Value:
        """Integers that are stored narrower than the instruction's widen here."""
        return self.code.cast("sext", self.load_stored(pointer, offsets, stored), element_name(self.dot.weight))

    def load_stored(self, pointer: Value, offsets: Sequence[int], stored: np.dtype[np.generic]) -> Value:
        """For each lane, the group at its offset."""
        code, group = self.code, self.dot.group
        loaded_as = f"i{8 * stored.itemsize}" if stored.kind == "i" else {2: "half", 4: "float"}[stored.itemsize]

        def read(offset: int, count: int) -> Value:
            loaded = code.load(code.offset(pointer, offset * stored.itemsize), loaded_as, count)
            if self.nest.target.minimal and loaded_as == "i8":
                # LLVM would merge the widening into a signed load, which needs a register for its offset.
                word = code.pure(f"extractelement {code.resize(loaded, 'i32', unsigned=True)}, i32 0", "i32")
                return code.resize(code.vector([code.pinned(word)]), "i8")
            return loaded

        if offsets[-1] - offsets[0] == (len(offsets) - 1) * group:
            return read(offsets[0], len(offsets) * group)
        elements = [offset + place for offset in offsets for place in range(group)]
        return load_runs(code, read, elements, runs_of(elements, len(elements)))

    def load_activations(self, locate: Callable[[int], Value], offsets: Sequence[int], shuffles: bool) -> Value:
        """For each lane, the group of activations at its offset.

        With `shuffles`, groups that lie close together are loaded at once and shuffled into their lanes. Otherwise each
        is broadcast, and the broadcasts are blended.
        """
        code, size, distinct = self.code, self.dot.activation.dtype.itemsize, sorted(set(offsets))
        if len(distinct) > 1 and shuffles:
            elements = [offset + place for offset in offsets for place in range(self.dot.group)]
            if len(runs := runs_of(elements, self.nest.target.vector_bytes // size)) < len(distinct):

                def read(offset: int, count: int) -> Value:
                    count = rounded_up(count, self.nest.slack(self.activation.value) // size)
                    return code.load(locate(offset), element_name(self.dot.activation), count)

                return load_runs(code, read, elements, runs)
        sources = [distinct.index(offset) for offset in offsets for _ in range(self.dot.group)]
        return code.blend([self.broadcast(locate(offset)) for offset in distinct], sources)

    def broadcast(self, pointer: Value) -> Value:
        """The group of activations that lies there, in every lane."""
        code, element = self.code, element_name(self.dot.activation)
        whole = element if self.dot.group == 1 else f"i{self.dot.activation.width * self.dot.group}"
        group = code.load(pointer, whole)
        return code.reinterpret(code.splat(group, self.nest.target.lanes), element)

    def biases(self, tile: Tile, vectors: Mapping[Key, Lanes]) -> dict[Key, Value]:
        cursor, origin = Cursor(self.code, self._bias, tile.point), self.nest.origin.pixels[0]
        loaded = {
            steps: cursor.load(Lanes(origin, self.nest.channel, steps, 0).points(clipped=False))
            for steps in dict.fromkeys(lanes.steps for lanes in vectors.values())
        }
        return {key: loaded[lanes.steps] for key, lanes in vectors.items()}

    def initial_sums(self, tile: Tile, vectors: Mapping[Key, Lanes]) -> dict[Key, Value]:
        sums, body = self.biases(tile, vectors), self.epilogue.body
        if not self._init:
            return sums
        body.move_to(tile.point)
        add = "fadd" if isinstance(self._bias.type, ir.FloatType) else "add"
        return {key: self.code.binary(add, bias, body.load(self._init, vectors[key])) for key, bias in sums.items()}

    def lookahead(self, tile: Tile) -> Lookahead:
        return Lookahead(self.nest, self.products, self.pixel_loops, tile)

    def accumulate(self, total: Value, activations: Value, weights: Value) -> Value:
        return dot_product(self.code, self.dot, total, activations, weights, fused=self.nest.target.float_scale)

    def running(self, sums: Sequence[Value], steps: int) -> RunningSums:
        return RunningSums(self.code, self.dot, sums, steps, self.nest.target.float_scale)


def streaming_order(sums: Collection[tuple[int, int]]) -> list[tuple[int, int]]:
    """The smaller side of a tile stays in registers while the other streams past."""
    pixels, vectors = (len(set(side)) for side in zip(*sums, strict=True))
    return sorted(sums, key=lambda key: key[::-1]) if pixels < vectors else sorted(sums)
