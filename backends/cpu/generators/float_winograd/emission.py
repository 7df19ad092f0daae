"""Generates float convolutions by Winograd's method: see `transforms`.

The tiles of all rows are numbered through, and a strip of them is transformed into scratch. For each group of channels,
each position is then a small matrix product. The sums are transformed back, and go through the usual epilogue.

The transforms subtract, so they would turn an infinity into NaN. They also spread NaN, or the rounding error of a huge
value that stands for missing data, to a tile's other outputs. A tile with such sums is summed again, the plain way.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qfuse.backends.cpu.codegen.dots import DotKernel
from qfuse.backends.cpu.codegen.function import Index, Value, constant, like
from qfuse.backends.cpu.codegen.loops import Loops
from qfuse.backends.cpu.codegen.nest import Nest, Tile, placed
from qfuse.backends.cpu.codegen.panels import Panels
from qfuse.backends.cpu.codegen.pieces import Arrangement
from qfuse.backends.cpu.generators.float_winograd import transforms
from qfuse.backends.cpu.generators.float_winograd.transforms import POSITIONS, Scratch, Slide
from qfuse.backends.cpu.planning.addresses import Distances, reduction_offsets

# No trained layer's sums come near this.
_HUGE = 2**24


def emit_float_winograd(nest: Nest) -> None:
    _FloatWinograd(nest).emit()


class _FloatWinograd:
    def __init__(self, nest: Nest) -> None:
        self._kernel = kernel = DotKernel(nest, merged=False)
        slide, weights = Slide.of(kernel.products), kernel.products.weights
        assert slide
        self._nest, self._code, self._slide, self._loops = nest, nest.code, slide, Loops(nest)
        depth = slide.depth(kernel.products)
        self._scratch = Scratch.of(nest.plan, depth, nest.target)
        self._memory = nest.scratch(4 * self._scratch.size)
        window = weights.reshape(nest.parts.bounds[nest.channel :])
        by_tap = np.moveaxis(window, slide.tap - nest.channel, 1).reshape(len(weights), slide.taps, depth)
        self._panels = Panels(kernel, np.arange(depth), [transforms.transformed_weights(by_tap)], Distances(Index()))
        offsets = reduction_offsets(nest.address(kernel.activation), nest.parts)
        self._plain = Panels(kernel, offsets, [weights[:, None]], kernel.distances)
        self._counts = {loop: nest.bounds[loop] for loop in range(nest.channel)}
        self._counts[slide.column] = nest.bounds[slide.column].ceildiv(slide.size)

    def emit(self) -> None:
        code, strip, column = self._code, self._nest.plan.strip, self._slide.column
        tiles = math.prod(self._counts.values(), start=Index.of(1))

        def cover(number: Index, _: int) -> None:
            self._strip(number * strip, code.minimum(tiles - number * strip, strip))

        self._loops.divide(column)
        self._loops.spans(column, tiles.ceildiv(strip), 1, cover)

    def _at(self, tile: Tile, number: Index) -> Tile:
        point = tile.point
        for loop, count in reversed(self._counts.items()):
            if count != Index.of(1):
                step = self._slide.size if loop == self._slide.column else 1
                point, number = placed(point, loop, number % count * step), number // count
        return replace(tile, point=point)

    def _address(self, floats: Index) -> Value:
        return self._code.offset(self._memory, floats * 4)

    def _sum_address(self, index: Index, position: Index | int, vector: int) -> Value:
        scratch, lanes = self._scratch, self._nest.target.lanes
        return self._address((index * POSITIONS + position) * scratch.channels + vector * lanes + scratch.sums_start)

    def _add(self, total: Value | None, factor: float, value: Value) -> Value:
        if total is None:
            return self._code.binary("fmul", value, factor)
        if abs(factor) == 1:
            return self._code.binary("fadd" if factor > 0 else "fsub", total, value)
        return self._kernel.accumulate(total, value, like(factor, value))

    def _strip(self, first: Index, count: Index) -> None:
        code, plan, origin = self._code, self._nest.plan, self._nest.origin
        groups = count.ceildiv(plan.columns)

        # A last group is filled with copies, since garbage could hold denormals, which are slow.
        def transform(index: Index, _: object) -> None:
            others = [loop for loop in self._nest.reduced[:-1] if loop != self._slide.tap]
            tile = self._at(origin, first + code.minimum(index, count - 1))
            self._transform_inputs(tile, index * self._scratch.row, others)

        # The scratch is written again and again, so no load of it may outlive its turn.
        @code.scope()
        def channels(tile: Tile) -> None:
            code.loop(POSITIONS, lambda at, _: code.loop(groups, lambda group, _: self._multiply(tile, at, group)))
            code.loop(count, lambda index, _: self._transform_outputs(self._at(tile, first + index), index))

        code.loop(groups * plan.columns, transform)
        self._loops.for_each_channel(origin, plan.blocks, channels)

    def _transform_inputs(self, tile: Tile, start: Index, loops: Sequence[int]) -> None:
        """`loops` are the window's other axes. A row's last tile repeats the last input where it would read past it."""
        code, nest, slide, lanes = self._code, self._nest, self._slide, self._nest.target.lanes
        if loops:
            size = math.prod(nest.parts.bounds[loop] for loop in (*loops[1:], -1))
            code.loop(
                nest.bounds[loops[0]],
                lambda at, _: self._transform_inputs(
                    replace(tile, point=placed(tile.point, loops[0], at)), start + at * size, loops[1:]
                ),
            )
            return
        width, columns = nest.bounds[slide.column], [tile.point[slide.column] + step for step in range(POSITIONS)]
        if width % slide.size != Index():
            columns[slide.taps :] = (code.minimum(each, width + slide.taps - 2) for each in columns[slide.taps :])

        def vector(channel: Index, count: int) -> None:
            points = (placed(placed(tile.point, slide.column, each), nest.reduced[-1], channel) for each in columns)
            inputs = [nest.cursor(self._kernel.activation, point).read_at_least(0, count) for point in points]
            whole = [code.shuffle([lane % each.lanes for lane in range(lanes)], each) for each in inputs]
            for position, value in enumerate(transforms.transformed_inputs(self._add, whole)):
                code.store(value, self._address(start + channel + position * self._scratch.inputs))

        vectors, rest = divmod(nest.parts.bounds[-1], lanes)
        code.loop(vectors, lambda index, _: vector(index * lanes, lanes))
        if rest:
            vector(Index.of(vectors * lanes), rest)

    def _sums(self, panels: Panels, tile: Tile, origin: Value, matrix: Index) -> dict[tuple[int, int], Value]:
        nest = self._nest
        inputs = np.add.outer(
            np.arange(len(tile.pixels)) * self._scratch.row, np.zeros(nest.plan.blocks * nest.target.block, int)
        )
        arranged = Arrangement(nest, tile)
        zeros = dict.fromkeys(arranged.contents, constant(0, "float", nest.target.lanes))
        return arranged.by_pixel(panels.multiply(arranged, origin, inputs, zeros, matrix))

    def _multiply(self, tile: Tile, position: Index, group: Index) -> None:
        columns = self._nest.plan.columns
        origin = self._address(position * self._scratch.inputs + group * columns * self._scratch.row)
        sums = self._sums(self._panels, replace(tile, pixels=[*tile.pixels] * columns), origin, position)
        for (pixel, vector), total in sums.items():
            self._code.store(total, self._sum_address(group * columns + pixel, position, vector))

    def _load_sum(self, index: Index, position: Index | int, vector: int) -> Value:
        return self._code.load(self._sum_address(index, position, vector), "float", self._nest.target.lanes, False)

    def _transform_outputs(self, tile: Tile, index: Index) -> None:
        """The outputs take the place of the first sums. The sums' magnitude takes that of the last."""
        code, kernel, slide, vectors = self._code, self._kernel, self._slide, range(len(tile.vectors))
        magnitudes = []
        for vector in vectors:
            sums = [self._load_sum(index, position, vector) for position in range(POSITIONS)]
            for step, output in enumerate(transforms.outputs_of(self._add, sums, slide.size)):
                code.store(output, self._sum_address(index, step, vector))
            magnitudes.append(self._total([code.overloaded("fabs", each) for each in sums]))
            code.store(magnitudes[-1], self._sum_address(index, POSITIONS - 1, vector))
        column = tile.point[slide.column]
        count = code.minimum(self._nest.bounds[slide.column] - column, slide.size)

        def pixel(step: Index) -> Tile:
            return replace(tile, point=placed(tile.point, slide.column, column + step))

        def finish(step: Index, _: object) -> None:
            lanes = kernel.epilogue.lanes(own := pixel(step))
            initial = kernel.initial_sums(own, lanes)
            sums = {
                key: code.binary("fadd", each, self._load_sum(index, step, key[1])) for key, each in initial.items()
            }
            kernel.epilogue.finish(own, sums, lanes)

        faults = code.binary("fcmp uge", self._total(magnitudes), _HUGE)
        with code.when(code.intrinsic(f"vector.reduce.or.{faults.suffix}", Value("", "i1"), faults)):
            code.loop(count, lambda step, _: self._sum_plainly(pixel(step), index, step))
        code.loop(count, finish)

    def _total(self, values: Sequence[Value]) -> Value:
        return functools.reduce(functools.partial(self._code.binary, "fadd"), values)

    def _sum_plainly(self, pixel: Tile, index: Index, step: Index) -> None:
        origin = self._nest.cursor(self._kernel.activation, pixel.point).pointer()
        for (_, vector), plain in self._sums(self._plain, pixel, origin, Index()).items():
            is_huge = self._code.binary("fcmp uge", self._load_sum(index, POSITIONS - 1, vector), _HUGE)
            chosen = self._code.select(is_huge, plain, self._load_sum(index, step, vector))
            self._code.store(chosen, self._sum_address(index, step, vector))
