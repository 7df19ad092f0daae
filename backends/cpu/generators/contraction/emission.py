"""Generates convolutions, dense layers and matrix products: the channels of a group sum over the same activations."""

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.dots import DotKernel, Sums, streaming_order
from qfuse.backends.cpu.codegen.function import Index, Value, like
from qfuse.backends.cpu.codegen.loops import Loops
from qfuse.backends.cpu.codegen.nest import Nest, Tile, placed
from qfuse.backends.cpu.codegen.panels import Panels
from qfuse.backends.cpu.codegen.pieces import Arrangement
from qfuse.backends.cpu.codegen.widening import Widening
from qfuse.backends.cpu.generators.contraction.scalar_sums import ScalarSums
from qfuse.backends.cpu.planning.addresses import reduction_offsets


def emit_contraction(nest: Nest) -> None:
    plan, kernel = nest.plan, DotKernel(nest)
    if kernel.dot.scalar_sums:
        ScalarSums(kernel).emit()
        return
    generator = _ByConstants(kernel) if kernel.products.has_constant_weights else _ByVariables(kernel)
    shape = (plan.rows, plan.columns, plan.blocks)
    # Loops that change the weights go outside, so that a tile's pixels share theirs.
    loops = sorted(kernel.pixel_loops, key=lambda loop: loop not in kernel.products.weight.operand.map.dimensions)
    Loops(nest, short_spans=True).emit(
        loops, shape, plan.channels_outer, generator.emit_tile, (kernel.facts, generator.facts)
    )


class _ByConstants:
    def __init__(self, kernel: DotKernel) -> None:
        address = kernel.nest.address(kernel.activation)
        offsets = reduction_offsets(address, kernel.nest.parts)
        widening = Widening.of(kernel, offsets)
        layers = [layer[:, None] for layer in ([widening.stored] if widening else kernel.layers())]
        self._kernel, self._panels = kernel, Panels(kernel, offsets, layers, kernel.distances, widening)
        self.facts = self._panels.facts

    def emit_tile(self, tile: Tile) -> None:
        kernel = self._kernel
        cursor = kernel.nest.cursor(kernel.activation, tile.point)
        inputs = np.add.outer(list(map(cursor.offset, tile.pixels)), self._group_offsets(tile))
        arranged = Arrangement(kernel.nest, tile)
        vectors = arranged.lanes()
        sums = self._panels.multiply(arranged, cursor.pointer(), inputs, kernel.initial_sums(tile, vectors))
        if not arranged.suits_epilogue:
            sums, vectors = arranged.by_pixel(sums), kernel.epilogue.lanes(tile)
        kernel.epilogue.finish(tile, sums, vectors)

    def _group_offsets(self, tile: Tile) -> ir.Array:
        """How far after those of the tile's first channel the inputs of each channel lie."""
        nest = self._kernel.nest
        steps = np.arange(nest.plan.blocks * nest.target.block).clip(max=tile.valid - 1)
        point = placed(nest.origin.pixels[0], nest.channel, tile.point[nest.channel].constant + steps)
        offsets = nest.address(self._kernel.activation).evaluate(point) + 0 * steps
        return np.asarray(offsets - offsets[0])


class _ByVariables:
    """Weights that arrive at run time lie in rows of channels. A step interleaves a group of rows for its tile."""

    def __init__(self, kernel: DotKernel) -> None:
        self._kernel, self._loop = kernel, kernel.products.depth_loop
        self.facts = None

    def emit_tile(self, tile: Tile) -> None:
        kernel, group = self._kernel, self._kernel.dot.group
        vectors = kernel.epilogue.lanes(tile)
        sums, depth = kernel.initial_sums(tile, vectors), kernel.nest.bounds[self._loop]
        sums = self._steps(tile, Index(), depth // group, group, sums)
        if (rest := depth % group).terms:
            sums = self._steps(tile, depth - rest, rest, 1, sums)
        elif rest.constant:
            sums = self._step(tile, depth - rest, rest.constant, sums)
        kernel.epilogue.finish(tile, sums, vectors)

    def _steps(self, tile: Tile, start: Index, count: Index, rows: int, initial: Sums) -> Sums:
        def step(index: Index, carried: list[Value]) -> list[Value]:
            return list(self._step(tile, start + index * rows, rows, dict(zip(initial, carried, strict=True))).values())

        return dict(zip(initial, self._kernel.code.loop(count, step, list(initial.values())), strict=True))

    def _step(self, tile: Tile, start: Index, rows: int, sums: Sums) -> Sums:
        kernel, nest, code = self._kernel, self._kernel.nest, self._kernel.code
        point = placed(tile.point, self._loop, start)
        inputs, weights = (
            nest.cursor(factor.operand, point) for factor in (kernel.products.activation, kernel.products.weight)
        )
        vectors = kernel.epilogue.lanes(tile)
        interleaved: dict[tuple[int, int], Value] = {}
        for pixel, vector in streaming_order(sums):
            lanes, key = vectors[pixel, vector], (weights.offset(tile.pixels[pixel]), vector)
            if key not in interleaved:
                loaded = [weights.load(placed(lanes.points(), self._loop, row)) for row in range(rows)]
                loaded += [like(0, loaded[0])] * (kernel.dot.group - rows)
                count = len(lanes.steps)
                picks = [row * count + lane for lane in range(count) for row in range(len(loaded))]
                interleaved[key] = code.shuffle(picks, code.concatenate(loaded))
            activations = kernel.broadcast(inputs.pointer(inputs.offset(tile.pixels[pixel])))
            sums[pixel, vector] = kernel.accumulate(sums[pixel, vector], activations, interleaved[key])
        return sums
