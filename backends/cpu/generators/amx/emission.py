"""Generates products on the matrix unit.

A *span* is up to 16 positions of a line of pixels. A tile is two spans by 64 channels, and takes two passes over the
steps, each with two spans by two vectors in four registers. The sums go to the stack. The vector units finish those of
the tile before, a pixel at a time between the steps, so that both kinds of unit are busy.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from qfuse.backends.cpu.codegen.dots import DotKernel
from qfuse.backends.cpu.codegen.function import Index, Value, constant
from qfuse.backends.cpu.codegen.instructions import prefetch
from qfuse.backends.cpu.codegen.loops import Loops
from qfuse.backends.cpu.codegen.matrices import ROW_BYTES, matrix_registers
from qfuse.backends.cpu.codegen.memory import Point
from qfuse.backends.cpu.codegen.nest import Nest, Tile, placed
from qfuse.backends.cpu.codegen.repeats import emit_once
from qfuse.backends.cpu.generators.amx.lines import Line, typical_sizes
from qfuse.backends.cpu.generators.amx.weights import (
    GROUP,
    LANES,
    TILE_CHANNELS,
    ConstantWeights,
    Packed,
    VariableWeights,
)

# The first register of each kind. The sums of span i and vector j are in 2i + j.
_INPUTS, _WEIGHTS = 4, 6
# The sums of a pixel, and of a span. The stack holds four spans.
_PIXEL_BYTES = 4 * TILE_CHANNELS
_SPAN_BYTES = LANES * _PIXEL_BYTES
# Threads divide the spans here, and no loop of the nest.
_NO_LOOP = -1


def emit_amx(nest: Nest) -> None:
    generator = _Amx(nest)
    emit_once(nest, generator.emit, generator.facts)


class _Span(NamedTuple):
    """The last of a line steps back, so it loads from `start`, and only `length` positions from `first` are its own."""

    point: Point
    start: Index
    first: Index
    length: Index
    sums: Value


class _Amx:
    def __init__(self, nest: Nest) -> None:
        self._kernel = kernel = DotKernel(nest)
        self._nest, self._code, self._loops = nest, nest.code, Loops(nest)
        if not nest.slack(kernel.activation.value):
            raise nest.parts.op.error("does not fit its plan: a step may read past its activations")
        self._weights = ConstantWeights(kernel) if kernel.products.has_constant_weights else VariableWeights(kernel)
        self.facts = kernel.facts, self._weights.facts
        own = nest.address(kernel.products.weight.operand).dimensions
        self._matrix_loops = [loop for loop in kernel.pixel_loops if loop in own]
        loops = [loop for loop in kernel.pixel_loops if loop not in own]
        self._line = Line.of(nest.address(kernel.activation), loops, nest.sizes, nest.plan.columns)
        self._outer_loops = [loop for loop in loops if loop not in self._line.loops]

    def emit(self) -> None:
        nest, code = self._nest, self._code
        self._registers = matrix_registers(code, nest.target, self._kernel.dot)
        self._sums = code.alloca(f"[{4 * _SPAN_BYTES} x i8]", ROW_BYTES)
        if Index() in nest.bounds[: nest.channel]:
            return
        # A configuration without rows would fault.
        with self._if_positive([bound for bound in nest.bounds[: nest.channel] if bound.terms]):
            self._cut_lines()
            self._loops.divide(self._matrix_loops[0] if self._matrix_loops else _NO_LOOP)
            self._loops.for_each_pixel(self._matrix_loops, {}, nest.origin, self._in_strips)

    def _if_positive(self, indices: Sequence[Index]) -> contextlib.AbstractContextManager[None]:
        code = self._code
        conditions = [code.binary("icmp sgt", code.integer(index), 0) for index in indices]
        return (
            code.when(functools.reduce(functools.partial(code.binary, "and"), conditions))
            if indices
            else contextlib.nullcontext()
        )

    def _known(self, index: Index) -> Index:
        """As one variable, so that what is computed from it stays short."""
        return self._code.index(self._code.integer(index))

    def _least(self, first: Index, second: Index) -> Index:
        if first.terms or second.terms:
            return self._code.minimum(first, second)
        return Index.of(min(first.constant, second.constant))

    def _cut_lines(self) -> None:
        """Into spans of one length, which is that of the registers."""
        nest, depth = self._nest, self._weights.depth
        self._length = self._known(Index.of(self._line.length(nest.bounds)))
        self._in_a_line = self._known(self._length.ceildiv(nest.plan.columns))
        self._rows = self._known(self._length.ceildiv(self._in_a_line))
        self._spans = self._known(math.prod((nest.bounds[loop] for loop in self._outer_loops), start=self._in_a_line))
        shapes = [(self._rows, ROW_BYTES)] * 4 + [(self._rows, depth)] * 2
        self._registers.configure([*shapes, *[(depth // GROUP, ROW_BYTES)] * 2])

    def _in_strips(self, matrix: Tile) -> None:
        """This thread's tiles of pixels. A strip of them goes through all the channels before the next starts."""
        nest, plan = self._nest, self._nest.plan
        first, count = Index(), self._spans.ceildiv(2)
        if nest.shares > 1 and not plan.shares_channels and not self._matrix_loops:
            first, end = (self._known(count * share // nest.shares) for share in (nest.share, nest.share + 1))
            count = end - first
        longest = Index.of(-(-plan.strip // (2 * plan.columns))) if plan.strip else count + 1

        def strip(index: Index, _: object) -> None:
            own = first + index * longest, self._least(count - index * longest, longest)
            self._loops.for_each_channel(matrix, plan.blocks, functools.partial(self._tiles, *own))

        self._code.loop(count.ceildiv(longest), strip)

    def _tiles(self, first: Index, count: Index, tile: Tile) -> None:
        """`count` of them, from the pixels of tile number `first` on."""
        code, kernel = self._code, self._kernel
        passes = [range(start, min(start + 2, len(tile.vectors))) for start in range(0, len(tile.vectors), 2)]

        def turn(index: Index, _: object) -> None:
            spans = [self._span(tile, (first + index) * 2 + each) for each in range(2)]
            # The first turn has no tile before it.
            has_before = code.minimum(index, 1)
            before = [self._span(tile, (first + index - has_before) * 2 + each) for each in range(2)]
            before = [span._replace(length=span.length * has_before) for span in before]
            for number, vectors in enumerate(passes):
                pending = before[number :: len(passes)]
                self._pass(tile, packed, spans, vectors, pending, index * len(passes) + number)

        def finish_last(index: Index, _: object) -> None:
            self._finish(tile, packed, self._span(tile, (first + count - 1) * 2 + index), Index(), self._rows)

        with code.scope():
            packed = self._weights.prepare(tile)
            kernel.biases(tile, kernel.epilogue.lanes(tile))
            kernel.epilogue.preload(tile)
            code.loop(count, turn)
            code.loop(2, finish_last)

    def _span(self, tile: Tile, number: Index) -> _Span:
        """If their count is odd, the last tile's second span has no positions of its own."""
        number, point = self._known(number), tile.point
        index = self._least(number, self._spans - 1)
        exists = index + 1 - number
        if self._outer_loops:
            line, index = self._known(index // self._in_a_line), index % self._in_a_line
            for loop in reversed(self._outer_loops[1:]):
                point, line = placed(point, loop, line % self._nest.bounds[loop]), line // self._nest.bounds[loop]
            point = placed(point, self._outer_loops[0], line)
        first = self._known(index * self._rows)
        length = self._known(self._least(self._length - first, self._rows) * exists)
        sums = self._code.offset(self._sums, number % 4 * _SPAN_BYTES)
        return _Span(point, self._least(first, self._length - self._rows), first, length, sums)

    def _pass(
        self, tile: Tile, packed: Packed, spans: Sequence[_Span], vectors: range, pending: Sequence[_Span], turn: Index
    ) -> None:
        """Sums these vectors of both spans, and meanwhile finishes the `pending` ones. `turn` counts the passes."""
        code, registers, weights = self._code, self._registers, self._weights
        stride = self._kernel.distances.elements(self._line.stride)
        inputs = [
            code.offset(self._nest.cursor(self._kernel.activation, span.point).pointer(), span.start * stride)
            for span in spans
        ]
        vector_bytes, may_be_odd = weights.depth * LANES, self._spans % 2 != Index()
        products = list(itertools.product(range(2), range(len(vectors))))

        def multiply(span: int, step: Index) -> None:
            registers.load(_INPUTS + span, code.offset(inputs[span], weights.start(step)), code.integer(stride))
            for own in range(len(vectors)):
                if not span:
                    place = code.offset(packed.pointer, (weights.steps * vectors.start + step * 2 + own) * vector_bytes)
                    registers.load(_WEIGHTS + own, place, constant(ROW_BYTES, "i64"), streaming=True)
                registers.multiply(2 * span + own, _INPUTS + span, _WEIGHTS + own)

        def take_step(step: Index, _: object) -> None:
            multiply(0, step)
            with self._if_positive([spans[1].length] * may_be_odd):
                multiply(1, step)
            if self._kernel.products.has_constant_weights:
                self._prefetch(packed, turn * weights.steps + step)
            for span in pending:
                self._finish(tile, packed, span, *(each * self._rows // weights.steps for each in (step, step + 1)))

        for span, own in products:
            registers.zero(2 * span + own)
        code.loop(weights.steps, take_step)
        for span, own in products:
            place = code.offset(spans[span].sums, vectors[own] * ROW_BYTES)
            registers.store(2 * span + own, place, constant(_PIXEL_BYTES, "i64"))

    def _prefetch(self, packed: Packed, step: Index) -> None:
        """The weights of the next 64 channels, spread over the steps of all these tiles. The next layer's follow."""
        code, nest, weights, sizes = self._code, self._nest, self._weights, typical_sizes(self._nest.sizes)
        positions = self._line.length(sizes) * math.prod(sizes[loop] for loop in self._outer_loops)
        tiles = max(positions // (2 * nest.plan.columns * (1 if nest.plan.shares_channels else nest.shares)), 1)
        size, lines = weights.steps * weights.depth * TILE_CHANNELS, -(-2 * weights.depth // GROUP // tiles)
        ahead = code.offset(packed.pointer, size + self._least(step * (lines * ROW_BYTES), size))
        for line in range(lines):
            prefetch(code, code.offset(ahead, line * ROW_BYTES))

    def _finish(self, tile: Tile, packed: Packed, span: _Span, low: Index, high: Index) -> None:
        """The span's own positions from `low` to `high`, as far as it has them."""
        code, kernel, line, nest = self._code, self._kernel, self._line, self._nest

        def pixel(index: Index, _: object) -> None:
            position = self._known(span.first + low + index)
            counters = line.counters(position)
            own = replace(tile, point=[counters.get(loop, each) for loop, each in enumerate(span.point)])
            has_gaps = line.pitch and line.pitch > nest.sizes[line.loops[-1]]
            with self._if_positive([nest.bounds[line.loops[-1]] - counters[line.loops[-1]]] if has_gaps else []):
                vectors = kernel.epilogue.lanes(own)
                row = code.offset(span.sums, (position - span.start) * _PIXEL_BYTES)
                sums = kernel.initial_sums(own, vectors)
                for key in sums:
                    stored = code.load(code.offset(row, key[1] * ROW_BYTES), "i32", LANES, reuse=False)
                    for term in (*packed.corrections[key[1] : key[1] + 1], stored):
                        sums[key] = code.binary("add", sums[key], term)
                kernel.epilogue.finish(own, sums, vectors)

        code.loop(self._least(high, span.length) - low, pixel)
