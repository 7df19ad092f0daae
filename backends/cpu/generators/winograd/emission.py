"""Generates 3x3 convolutions with fewer multiplications: see `transforms`.

A strip of tiles is transformed into scratch. For each group of channels, each position is then a small contraction,
and the sums are transformed back and go through the usual epilogue.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from qfuse.backends.cpu.codegen.dots import DotKernel
from qfuse.backends.cpu.codegen.function import Function, Index, Value, constant
from qfuse.backends.cpu.codegen.loops import Loops
from qfuse.backends.cpu.codegen.nest import Nest, Tile, placed
from qfuse.backends.cpu.codegen.panels import Panels
from qfuse.backends.cpu.codegen.pieces import Arrangement
from qfuse.backends.cpu.generators.winograd.transforms import TRANSFORMS, Matrix, Scratch, WindowLoops
from qfuse.backends.cpu.planning.addresses import Distances


def emit_winograd(nest: Nest) -> None:
    _Winograd(nest).emit()


def _combine(code: Function, row: Sequence[int], values: Sequence[Value]) -> Value:
    """Terms of equal weight are added first, which the rows for opposite points then share."""
    total = None
    for magnitude in sorted({abs(factor) for factor in row if factor}):
        (first_sign, part), *others = (
            (factor > 0, value) for factor, value in zip(row, values, strict=True) if abs(factor) == magnitude
        )
        for sign, value in others:
            part = code.binary("add" if sign == first_sign else "sub", part, value)
        part = part if magnitude == 1 else code.binary("mul", part, magnitude)
        if total is None:
            total, total_sign = part, first_sign
        elif first_sign and not total_sign:
            total, total_sign = code.binary("sub", part, total), True
        else:
            total = code.binary("add" if first_sign == total_sign else "sub", total, part)
    assert total
    return total if total_sign else code.binary("mul", total, -1)


def _transformed(code: Function, matrix: Matrix, read: Callable[[int, int], Value]) -> Iterator[Value]:
    """matrix * square * matrix', row by row. `read(row, column)` gives the square's elements."""
    side = range(len(matrix[0]))
    lines = ([read(row, column) for row in side] for column in side)
    columns = [[_combine(code, factors, line) for factors in matrix] for line in lines]
    return (_combine(code, factors, row) for row in zip(*columns, strict=True) for factors in matrix)


class _Winograd:
    def __init__(self, nest: Nest) -> None:
        self._kernel = kernel = DotKernel(nest)
        self._nest, self._code, plan, window = nest, nest.code, nest.plan, WindowLoops.of(kernel.products)
        assert window
        self._window, self._transform = window, TRANSFORMS[plan.winograd]
        self._depth, block = nest.parts.bounds[window.depth], nest.target.block
        self._scratch = Scratch.of(plan, self._depth, nest.target)
        self._memory = nest.scratch(self._scratch.bytes)
        inputs = np.arange(self._depth)
        offsets = inputs // block * self._scratch.plane + inputs % block
        weights = self._transform.transformed(kernel.products.weights)
        self._panels = Panels(kernel, offsets, [weights], Distances(Index()))
        self._loops = Loops(nest)
        self._tiles = [nest.bounds[loop].ceildiv(self._transform.size) for loop in window[:2]]

    def emit(self) -> None:
        nest, (row, column) = self._nest, self._window[:2]
        images = [loop for loop in self._kernel.pixel_loops if loop not in (row, column)]
        self._loops.divide(row)

        def image(tile: Tile) -> None:
            self._loops.strips(
                row, self._tiles[0] * self._tiles[1], nest.plan.strip, functools.partial(self._strip, tile)
            )

        self._loops.for_each_pixel(images, {}, nest.origin, image)

    def _at(self, tile: Tile, number: Index) -> Tile:
        """Moves to a tile of the image. The last in a row or a column steps back over its neighbour."""
        point, size = tile.point, self._transform.size
        for loop, index in zip(self._window[:2], (number // self._tiles[1], number % self._tiles[1]), strict=True):
            point = placed(point, loop, self._code.minimum(index * size, self._nest.bounds[loop] - size))
        return replace(tile, point=point)

    def _delta(self, row: int, column: int) -> tuple[int, ...]:
        steps = {self._window.row: row, self._window.column: column}
        return tuple(steps.get(loop, 0) for loop in range(len(self._nest.bounds)))

    def _strip(self, image: Tile, first: Index, count: Index) -> None:
        code, plan, block = self._code, self._nest.plan, self._nest.target.block

        def transform_tile(index: Index, _: object) -> None:
            tile = self._at(image, first + index)
            code.loop(-(-self._depth // block), lambda plane, _: self._transform_inputs(tile, index, plane))

        # The scratch is written again and again, so no load of it may outlive its turn.
        @code.scope()
        def channels(tile: Tile) -> None:
            groups = count.ceildiv(plan.columns)
            code.loop(
                self._transform.positions,
                lambda position, _: code.loop(
                    groups, lambda group, _: self._multiply(tile, position, group * plan.columns)
                ),
            )
            code.loop(count, lambda index, _: self._transform_outputs(self._at(tile, first + index), index))

        code.loop(count, transform_tile)
        self._loops.for_each_channel(image, plan.blocks, channels)

    def _transform_inputs(self, tile: Tile, index: Index, plane: Index) -> None:
        code, block, matrix = self._code, self._nest.target.block, self._transform.inputs
        cursor = self._nest.cursor(self._kernel.activation, placed(tile.point, self._window.depth, plane * block))
        start = code.offset(self._memory, (plane * self._scratch.plane + index * block) * 2)
        inputs = _transformed(code, matrix, lambda *pixel: cursor.read(cursor.offset(self._delta(*pixel)), block))
        for position, value in enumerate(inputs):
            code.store(value, code.offset(start, position * self._scratch.inputs * 2))

    def _sum_address(self, position: Index | int, index: Index, vector: int) -> Value:
        lanes = self._nest.target.lanes
        start = self._code.offset(self._memory, index * (self._scratch.channels * 4) + self._scratch.sums_start)
        return self._code.offset(self._code.offset(start, position * (self._scratch.sums * 4)), vector * lanes * 4)

    def _multiply(self, tile: Tile, position: Index, first: Index) -> None:
        target, pixels = self._nest.target, range(self._nest.plan.columns)
        origin = self._code.offset(self._memory, (position * self._scratch.inputs + first * target.block) * 2)
        inputs = np.add.outer(np.array(pixels) * target.block, np.zeros(self._nest.plan.blocks * target.block, int))
        arranged = Arrangement(self._nest, replace(tile, pixels=[self._delta(0, 0)] * len(pixels)))
        zeros = dict.fromkeys(arranged.contents, constant(0, "i32", target.lanes))
        sums = arranged.by_pixel(self._panels.multiply(arranged, origin, inputs, zeros, position))
        for (pixel, vector), total in sums.items():
            self._code.store(total, self._sum_address(position, first + pixel, vector))

    def _transform_outputs(self, tile: Tile, index: Index) -> None:
        kernel, size, per_block = self._kernel, self._transform.size, len(self._kernel.orders)
        pixels = [self._delta(row, column) for row, column in np.ndindex(size, size)]
        for first in range(0, len(tile.vectors), per_block):
            outputs = replace(tile, pixels=pixels, vectors=tile.vectors[first : first + per_block])
            vectors = kernel.epilogue.lanes(outputs)
            sums = kernel.initial_sums(outputs, vectors)
            for vector in range(len(outputs.vectors)):
                for pixel, total in enumerate(self._sums_of_pixels(index, first + vector)):
                    sums[pixel, vector] = self._code.binary("add", sums[pixel, vector], total)
            kernel.epilogue.finish(outputs, sums, vectors)

    def _sums_of_pixels(self, index: Index, vector: int) -> Iterator[Value]:
        code, transform = self._code, self._transform
        side, inverse = len(transform.inputs), pow(transform.scale >> transform.shift, -1, 2**32)

        def read(row: int, column: int) -> Value:
            return code.load(self._sum_address(row * side + column, index, vector), "i32", self._nest.target.lanes)

        for scaled in _transformed(code, transform.outputs, read):
            yield code.binary("ashr", scaled if inverse == 1 else code.binary("mul", scaled, inverse), transform.shift)
