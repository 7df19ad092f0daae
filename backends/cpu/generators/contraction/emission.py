"""Generates convolutions, dense layers and matrix products: the channels of a group sum over the same activations."""

import functools
from collections.abc import Callable

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.dots import DotKernel, Sums, streaming_order
from qfuse.backends.cpu.codegen.function import Index, Value, like
from qfuse.backends.cpu.codegen.instructions import prefetch
from qfuse.backends.cpu.codegen.lanes import Lanes
from qfuse.backends.cpu.codegen.loops import Loops
from qfuse.backends.cpu.codegen.nest import Nest, Tile, placed
from qfuse.backends.cpu.codegen.panels import Panels
from qfuse.backends.cpu.codegen.pieces import Arrangement
from qfuse.backends.cpu.codegen.repeats import emit_once
from qfuse.backends.cpu.codegen.transposes import transposed
from qfuse.backends.cpu.codegen.widening import Widening
from qfuse.backends.cpu.generators.contraction.scalar_sums import ScalarSums
from qfuse.backends.cpu.planning.addresses import reduction_offsets
from qfuse.backends.cpu.planning.matrices import is_turned_in_tiles


def emit_contraction(nest: Nest) -> None:
    plan, kernel = nest.plan, DotKernel(nest)
    if kernel.dot.scalar_sums:
        ScalarSums(kernel).emit()
        return
    shape, picking = (plan.rows, plan.columns, plan.blocks), kernel.products.weight.operand.map.dimensions
    # Loops that change the weights go outside, so that a tile's pixels share theirs.
    pixels, loops = sorted(kernel.pixel_loops, key=lambda loop: loop not in picking), Loops(nest, short_spans=True)
    if is_turned_in_tiles(kernel.products, nest.target):
        turned, outside = _ByTurnedVariables(kernel), len(picking.intersection(pixels))
        emit_once(nest, lambda: loops.for_each_tile(pixels, shape, True, turned.turn, outside), kernel.facts)
        return
    generator = _ByConstants(kernel) if kernel.products.has_constant_weights else _ByVariables(kernel)
    loops.emit(pixels, shape, plan.channels_outer, generator.emit_tile, (kernel.facts, generator.facts))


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
        sums = self._panels.multiply(
            arranged, cursor.pointer(), inputs, kernel.initial_sums(tile, vectors), lookahead=kernel.lookahead(tile)
        )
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
        lookahead = self._kernel.lookahead(tile)
        if count.terms:
            lookahead.ask_at_once()

        def step(index: Index, carried: list[Value]) -> list[Value]:
            lookahead.ask(index, 0 if count.terms else count.constant)
            return list(self._step(tile, start + index * rows, rows, dict(zip(initial, carried, strict=True))).values())

        return dict(zip(initial, self._kernel.code.loop(count, step, list(initial.values())), strict=True))

    def _step(self, tile: Tile, start: Index, rows: int, sums: Sums) -> Sums:
        kernel = self._kernel
        inputs = kernel.nest.cursor(kernel.activation, placed(tile.point, self._loop, start))
        weights = self._weights(tile, start, rows)
        for pixel, vector in streaming_order(sums):
            own = weights(pixel, vector)
            activations = kernel.broadcast(inputs.pointer(inputs.offset(tile.pixels[pixel])))
            sums[pixel, vector] = kernel.accumulate(sums[pixel, vector], activations, own)
        return sums

    def _weights(self, tile: Tile, start: Index, rows: int) -> Callable[[int, int], Value]:
        """Those of a step, for a pixel and a vector. Each is loaded when it is first asked for."""
        kernel, code, vectors = self._kernel, self._kernel.code, self._kernel.epilogue.lanes(tile)
        weights = kernel.nest.cursor(kernel.products.weight.operand, placed(tile.point, self._loop, start))
        interleaved: dict[tuple[int, int], Value] = {}

        def load(pixel: int, vector: int) -> Value:
            lanes, key = vectors[pixel, vector], (weights.offset(tile.pixels[pixel]), vector)
            if key not in interleaved:
                loaded = [weights.load(placed(lanes.points(), self._loop, row)) for row in range(rows)]
                loaded += [like(0, loaded[0])] * (kernel.dot.group - rows)
                count = len(lanes.steps)
                picks = [row * count + lane for lane in range(count) for row in range(len(loaded))]
                interleaved[key] = code.shuffle(picks, code.concatenate(loaded))
            return interleaved[key]

        return load


class _ByTurnedVariables(_ByVariables):
    """Floats that lie along the depth are first transposed into scratch, for one tile of channels at a time."""

    def __init__(self, kernel: DotKernel) -> None:
        super().__init__(kernel)
        nest = kernel.nest
        self._row_bytes = 4 * nest.plan.blocks * nest.target.block
        self._scratch = nest.scratch(nest.parts.bounds[-1] * self._row_bytes)

    def _place(self, row: Index, vector: int) -> Value:
        return self._kernel.code.offset(self._scratch, row * self._row_bytes + vector * 4 * self._kernel.nest.lanes)

    def turn(self, tile: Tile) -> Callable[[Tile], None]:
        nest, code, weight = self._kernel.nest, self._kernel.code, self._kernel.products.weight.operand
        assert len(set(map(nest.cursor(weight, tile.point).offset, tile.pixels))) == 1, "a tile has one matrix"
        # The hardware does not foresee loads that go down the columns of a tile.
        ahead = 4 * tile.valid * nest.distances(weight).elements(nest.stride(weight, nest.channel) or 0)

        def square(index: Index, _: object) -> None:
            first = index * nest.lanes
            weights = nest.cursor(weight, placed(tile.point, self._loop, first))
            for vector, channels in enumerate(tile.vectors):
                starts = weights.offsets(Lanes(tile.pixels[0], nest.channel, channels, tile.valid).points())
                for start in starts if tile.valid > nest.lanes else ():
                    prefetch(code, code.offset(weights.pointer(start), ahead))
                for row, turned in enumerate(transposed(code, [weights.read(start, nest.lanes) for start in starts])):
                    code.store(turned, self._place(first + row, vector))

        code.loop(nest.parts.bounds[-1] // nest.lanes, square)
        return self.emit_tile

    def _weights(self, tile: Tile, start: Index, rows: int) -> Callable[[int, int], Value]:
        code, lanes = self._kernel.code, self._kernel.nest.lanes
        load = functools.cache(lambda vector: code.load(self._place(start, vector), "float", lanes, reuse=False))
        return lambda _, vector: load(vector)
