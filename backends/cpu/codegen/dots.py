"""What the two generators that use dot products share: the weights, the initial sums and the instruction."""

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.epilogue import Epilogue
from qfuse.backends.cpu.codegen.function import Value, element_name
from qfuse.backends.cpu.codegen.instructions import dot_product, lane_orders
from qfuse.backends.cpu.codegen.memory import Cursor
from qfuse.backends.cpu.codegen.nest import Nest, Tile
from qfuse.backends.cpu.planning.addresses import reduction_offsets
from qfuse.transforms.analysis.products import Products


class DotKernel:
    """The dot product takes activations as they are stored. Their offset from the real ones goes into the bias."""

    def __init__(self, nest: Nest) -> None:
        products, init = Products.of(nest.parts), nest.parts.init
        dot = next((dot for dot in nest.target.dots if dot.name == nest.plan.dot), None)
        if (
            not (products and init and dot)
            or products.activation.operand.value.type.dtype.itemsize != dot.activation.dtype.itemsize
        ):
            raise nest.parts.op.error(f"does not fit its plan on the target '{nest.target.name}'")
        self.nest, self.code, self.dot = nest, nest.code, dot
        self.orders = lane_orders(nest.target)
        self.pixel_loops = nest.merge_loops(nest.parallel[:-1], shortest=nest.plan.columns)
        nest.use_lanes(self.orders)
        self.epilogue = Epilogue(nest)
        self.activation, self.weights = products.activation.operand, products.weights
        self.offsets = reduction_offsets(nest.access(self.activation).address, nest.parts)

        bias = np.zeros(len(self.weights), init.value.type.dtype)
        if products.activation.offset:
            bias = self.weights.sum(1, np.int64) * products.activation.offset
        known = init.constant_over(nest.parts.bounds) if init.map.dimensions <= {nest.channel} else None
        self._init = init if known is None else None
        self._bias = nest.channel_table(
            bias if known is None else bias + known.ravel(), ir.element_type(init.value.type)
        )

    def by_block(self, weights: ir.Array) -> ir.Array:
        """[channel, ..., group] as [block, ..., lane, group], with the lanes of a block's vectors in their order."""
        order = [channel for lanes in self.orders for channel in lanes]
        padded = np.pad(weights, [(0, -len(weights) % len(order)), *[(0, 0)] * (weights.ndim - 1)])
        return np.moveaxis(padded.reshape(-1, len(order), *weights.shape[1:])[:, order], 1, -2)

    def load_weights(self, pointer: Value, offset: int, stored: np.dtype[np.generic]) -> Value:
        """One vector of them, `offset` elements on. Those stored narrower than the instruction's widen here."""
        element = element_name(self.dot.weight)
        loaded_as = f"i{8 * stored.itemsize}" if stored.kind == "i" else element
        loaded = self.code.load(
            self.code.offset(pointer, offset * stored.itemsize), loaded_as, self.nest.target.lanes * self.dot.group
        )
        return self.code.cast("sext", loaded, element)

    def biases(self, tile: Tile) -> list[Value]:
        cursor = Cursor(self.code, self._bias, tile.point)
        return [cursor.load((0,) * len(tile.point), self.nest.channel, lanes) for lanes in tile.vectors]

    def initial_sums(self, tile: Tile) -> dict[tuple[int, int], Value]:
        sums, biases = {}, self.biases(tile)
        self.epilogue.body.move_to(tile.point)
        for pixel in range(len(tile.pixels)):
            for vector, bias in enumerate(biases):
                if self._init:
                    own = self.epilogue.body.load(self._init, self.epilogue.lanes(tile, pixel, vector))
                    bias = self.code.binary("fadd" if bias.element == "float" else "add", bias, own)
                sums[pixel, vector] = bias
        return sums

    def accumulate(self, total: Value, activations: Value, weights: Value) -> Value:
        return dot_product(self.code, self.dot, total, activations, weights, fused=self.nest.target.float_scale)
