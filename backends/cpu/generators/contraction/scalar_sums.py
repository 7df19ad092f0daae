"""Generates a contraction for a CPU that keeps each sum in a scalar register, as a microcontroller does.

With so few registers, the inner loop has only two pointers beside the sums, and both walk forward. One walks through
the tile's weights. The other walks through the activations: in place, or in a copy that was gathered for all channels,
which holds only the inputs that matter, in the form that the instruction takes.
"""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.dots import DotKernel, streaming_order
from qfuse.backends.cpu.codegen.function import Index, Value, constant
from qfuse.backends.cpu.codegen.instructions import scalar_dot_product, widen_half
from qfuse.backends.cpu.codegen.loops import Loops
from qfuse.backends.cpu.codegen.nest import Tile, placed
from qfuse.backends.cpu.codegen.steps import Chunks
from qfuse.backends.cpu.planning.scalar_tiles import MOST_ON_THE_STACK, Depth, gathered_size

# How many instructions that multiply a turn of the inner loop may have.
_PRODUCTS_IN_A_TURN = 32
_WORD = 4
# By pixel and channel.
_Sums = dict[tuple[int, int], Value]


class ScalarSums:
    def __init__(self, kernel: DotKernel) -> None:
        self._kernel, self._nest, self._code, self._dot = kernel, kernel.nest, kernel.code, kernel.dot
        plan, depth = kernel.nest.plan, Depth(kernel.products, kernel.dot)
        steps = depth.gathered if plan.gathers else depth.in_place()
        if not steps:
            raise kernel.nest.parts.op.error("does not fit its plan: its window is too short to be read in place")
        self._steps, self._count, self._halves = steps, steps.weights.shape[1], range(1 + kernel.dot.in_halves)
        self._width = plan.blocks * kernel.nest.target.block
        if self._width % len(self._halves) or plan.rows * plan.columns * self._width > kernel.dot.scalar_sums:
            raise kernel.nest.parts.op.error("does not fit its plan: its tile does not suit the registers")
        # The channels that read the same activations.
        self._channels = kernel.nest.group or len(steps.weights)
        self._weights = kernel.nest.constant(self._packed())
        self._gathered: Value | None = None
        if plan.gathers:
            size = depth.gathered_bytes(plan.rows * plan.columns)
            self._gathered = (
                self._code.alloca(f"[{size} x i8]") if size <= MOST_ON_THE_STACK else kernel.nest.scratch(size)
            )

    def _packed(self) -> ir.Array:
        """The weights as [tile, step, channel, depth].

        For the DSP extension, a word holds two weights of each of two channels, interleaved. `sxtb16` then widens one
        channel's from the even bytes, and the other's from the odd ones.
        """
        weights, width = self._steps.weights, self._width
        groups = weights.reshape(len(weights) // self._channels, self._channels, *weights.shape[1:])
        tiles = np.pad(groups, [(0, 0), (0, -self._channels % width), (0, 0), (0, 0)])
        tiles = tiles.reshape(len(groups) * -(-self._channels // width), width, *weights.shape[1:]).swapaxes(1, 2)
        if not self._dot.in_halves:
            return tiles
        return tiles.reshape(*tiles.shape[:2], width // 2, 2, 2, 2).transpose(0, 1, 5, 2, 4, 3)

    def emit(self) -> None:
        nest, loops, pixel_loops = self._nest, Loops(self._nest, short_spans=True), self._kernel.pixel_loops

        def emit_pixels(outer: Tile) -> None:
            if nest.group:
                groups = nest.bounds[nest.channel] // nest.group
                loops.spans(nest.channel, groups, 1, lambda group, _: self._emit_group(outer, group))
                return
            inputs = self._inputs(outer)
            loops.for_each_channel(
                outer,
                nest.plan.blocks,
                lambda tile: self._emit_tile(tile, tile.point[nest.channel] // self._width, *inputs),
            )

        sizes = dict(zip(reversed(pixel_loops), (nest.plan.columns, nest.plan.rows), strict=False))
        loops.divide(pixel_loops[0] if pixel_loops else nest.channel)
        loops.for_each_pixel(pixel_loops, sizes, nest.origin, emit_pixels)

    def _emit_group(self, outer: Tile, group: Index) -> None:
        nest, (whole, rest) = self._nest, divmod(self._channels, self._width)

        def tile(index: Index, count: int) -> Tile:
            point = placed(outer.point, nest.channel, group * self._channels + index * self._width)
            vectors = [tuple(range(first, first + nest.lanes)) for first in range(0, count, nest.lanes)]
            return Tile(point, outer.pixels, vectors, count)

        inputs, first = self._inputs(tile(Index(), 0)), group * (whole + bool(rest))
        self._code.loop(whole, lambda index, _: self._emit_tile(tile(index, self._width), first + index, *inputs))
        if rest:
            self._emit_tile(tile(Index.of(whole), rest), first + whole, *inputs)

    def _inputs(self, tile: Tile) -> tuple[Value, list[int]]:
        """Where the first pixel's activations start, and how far from there each one's do. Gathers them, if planned."""
        cursor = self._nest.cursor(self._kernel.activation, tile.point)
        pixels = [self._kernel.distances.elements(cursor.offset(delta)) for delta in tile.pixels]
        if self._gathered:
            self._gather(self._gathered, cursor.pointer(), pixels)
        return cursor.pointer(), pixels

    def _gather(self, copy: Value, origin: Value, pixels: Sequence[int]) -> None:
        """As [step, half, pixel, element]."""
        code, group, size = self._code, self._dot.group, gathered_size(self._dot)
        part = group // len(self._halves) * size

        def copy_group(source: Value, place: Value) -> None:
            for pixel, offset in enumerate(pixels):
                loaded = self._load_group(code.offset(source, offset), reuse=True)
                for half in self._halves:
                    code.store(self._half(loaded, half), code.offset(place, (half * len(pixels) + pixel) * part))

        def copy_single(source: Value, place: Value) -> None:
            for pixel, offset in enumerate(pixels):
                loaded = code.resize(code.load(code.offset(source, offset), "i8"), f"i{8 * size}")
                code.store(loaded, code.offset(place, pixel * part))

        steps, within = np.divmod(len(self._steps.starts) * group + np.arange(len(self._steps.singles)), group)
        places, halves = np.divmod(within, len(self._halves))
        step_bytes = group * size * len(pixels)
        self._copy(
            copy_group, origin, self._steps.starts, copy, range(0, len(self._steps.starts) * step_bytes, step_bytes)
        )
        places = steps * step_bytes + halves * len(pixels) * part + places * size
        self._copy(copy_single, origin, self._steps.singles, copy, places.tolist())

    def _copy(
        self,
        copy: Callable[[Value, Value], None],
        source: Value,
        reads: Sequence[int],
        to: Value,
        writes: Sequence[int],
    ) -> None:
        code = self._code
        read, write = self._sequence(reads), self._sequence(writes)
        code.loop(len(reads), lambda index, _: copy(code.offset(source, read(index)), code.offset(to, write(index))))

    def _sequence(self, numbers: Sequence[int]) -> Callable[[Index], Index]:
        """By a formula if they are evenly spaced, or else from a table."""
        if len(strides := set(np.diff(numbers).tolist())) < 2:
            return lambda index: index * min(strides, default=0) + numbers[0]
        code, size = self._code, 2 if max(map(abs, numbers)) < 2**15 else 4
        table = self._nest.constant(np.array(numbers, f"i{size}"))
        return lambda index: code.index(code.resize(code.load(code.offset(table, index * size), f"i{8 * size}"), "i32"))

    def _load_group(self, pointer: Value, reuse: bool) -> Value:
        loaded = self._code.load(pointer, "i8", self._dot.group, reuse)
        return self._code.pure(f"bitcast {loaded} to i32", "i32") if self._dot.in_halves else loaded

    def _half(self, word: Value, half: int) -> Value:
        return widen_half(self._code, self._dot, word, half) if self._dot.in_halves else word

    def _emit_tile(self, tile: Tile, number: Index, origin: Value, pixels: Sequence[int]) -> None:
        kernel, code, lanes = self._kernel, self._code, self._nest.lanes
        vectors = kernel.epilogue.lanes(tile)
        keys = list(itertools.product(range(len(pixels)), range(tile.valid)))
        # A vector of biases is added afterwards, in one instruction.
        sums = dict.fromkeys(keys, constant(0, "i32"))
        if lanes == 1:
            initial = kernel.initial_sums(tile, vectors)
            sums = {key: code.pure(f"extractelement {initial[key]}, i32 0", "i32") for key in keys}
        sums = self._multiply(number, origin, pixels, sums)
        totals = {
            (pixel, vector): code.vector([sums[pixel, channel] for channel in own.existing])
            for (pixel, vector), own in vectors.items()
        }
        if lanes > 1:
            totals = {
                key: code.binary("add", totals[key], bias) for key, bias in kernel.initial_sums(tile, vectors).items()
            }
        kernel.epilogue.finish(tile, totals, vectors)

    def _multiply(self, number: Index, origin: Value, pixels: Sequence[int], initial: _Sums) -> _Sums:
        code, group, keys = self._code, self._dot.group, list(initial)
        step_bytes = self._width * group
        weights = code.offset(self._weights, number * (self._count * step_bytes))
        starts = self._steps.starts
        if self._gathered:
            origin, stride = self._gathered, group * gathered_size(self._dot) * len(pixels)
            starts = list(range(0, self._count * stride, stride))

        def run(offsets: Sequence[int], weights: Value, inputs: Value, sums: Sequence[Value]) -> list[Value]:
            current = dict(zip(keys, sums, strict=True))
            for step, offset in enumerate(offsets):
                self._step(code.offset(weights, step * step_bytes), code.offset(inputs, offset), pixels, current)
            return list(current.values())

        chunks = _chunks(starts, max(_PRODUCTS_IN_A_TURN // (len(keys) * len(self._halves)), 1))
        sums, done = list(initial.values()), chunks.steps.size
        if done:
            moves = np.diff(chunks.starts).tolist() or [0]
            move = self._sequence([*moves, moves[-1]])

            def turn(index: Index, carried: list[Value]) -> list[Value]:
                weights, inputs, *sums = carried
                sums = run(chunks.offsets, weights, inputs, sums)
                moved = code.offset(weights, len(chunks.offsets) * step_bytes), code.offset(inputs, move(index))
                return [*map(code.pinned, moved, self._dot.pointer_registers), *sums]

            carried = [weights, code.offset(origin, chunks.starts[0]), *sums]
            end = code.offset(weights, done * step_bytes)
            weights, _, *sums = code.loop(len(chunks.starts), turn, carried, end)
        return dict(zip(keys, run(starts[done:], weights, origin, sums), strict=True))

    def _step(self, weights: Value, inputs: Value, pixels: Sequence[int], sums: _Sums) -> None:
        code, dot, pairs = self._code, self._dot, self._width // 2

        @functools.cache
        def activations(pixel: int, half: int) -> Value:
            if not self._gathered:
                return self._half(self._load_group(code.offset(inputs, pixels[pixel]), reuse=True), half)
            if dot.in_halves:
                return code.load(code.offset(inputs, (half * len(pixels) + pixel) * _WORD), "i32", reuse=False)
            return self._load_group(code.offset(inputs, pixel * dot.group), reuse=False)

        @functools.cache
        def factors(channel: int, half: int) -> Value:
            if not dot.in_halves:
                return self._kernel.load_weights(weights, [channel * dot.group], np.dtype(np.int8))
            word = code.load(code.offset(weights, (half * pairs + channel // 2) * _WORD), "i32")
            return code.pinned(self._half(word, channel % 2))

        # With every register in use, any other order than this one spills. So each step of it is pinned.
        order = streaming_order(sums)
        registers = dict(zip(order, dot.sum_registers, strict=False))
        for half in self._halves:
            for pixel, channel in order:
                if dot.in_halves and len(pixels) > 1 and (pixel, channel) == order[0] and order[1][1]:
                    factors(0, half), factors(1, half)
                if dot.in_halves and self._gathered:
                    # Two words that are loaded one after the other take one instruction.
                    activations(pixel, half), activations(min(pixel | 1, len(pixels) - 1), half)
                operands = activations(pixel, half), factors(channel, half)
                total = scalar_dot_product(code, dot, sums[pixel, channel], *operands)
                sums[pixel, channel] = code.pinned(total, registers[pixel, channel])


def _chunks(starts: Sequence[int], longest: int) -> Chunks:
    """The longest that are all alike. A few steps at the end may be left over, and all are if no loop is needed."""
    if len(starts) <= longest:
        return Chunks(np.arange(0), [], [])
    lengths = sorted(range(1, longest + 1), key=lambda length: len(starts) % length + 2 * len(starts) // length)
    orders = ((np.arange(len(starts) // length * length), length) for length in lengths)
    return next(filter(None, (Chunks.of(starts, *order) for order in orders)))
