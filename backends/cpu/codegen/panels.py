"""Packs constant weights for a contraction, and emits the inner loop that multiplies a tile by them.

The weights lie in panels, in the order in which they are read. Where it can, a tile reads two: the second-level cache
delivers two streams faster than one, or than many.
"""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen import steps
from qfuse.backends.cpu.codegen.dots import DotKernel, Sums, streaming_order
from qfuse.backends.cpu.codegen.extra_steps import ExtraSteps, take_excess
from qfuse.backends.cpu.codegen.function import Index, Value, like
from qfuse.backends.cpu.codegen.instructions import CACHE_LINE, prefetch
from qfuse.backends.cpu.codegen.lookahead import Lookahead
from qfuse.backends.cpu.codegen.neon import LaneProducts, in_pairs
from qfuse.backends.cpu.codegen.pieces import Arrangement
from qfuse.backends.cpu.codegen.widening import Widening
from qfuse.backends.cpu.planning.addresses import Distances
from qfuse.dialects.arith.intervals import Range

# Limits on unrolling, in dot products for each register of the target: in the inner loop's body, and in a whole
# reduction that is emitted without a loop.
_DOTS_IN_A_CHUNK = 3
_UNROLLED_DOTS = 4
# On AArch64: the bytes of a pixel that a chunk may take, best first, and the most dot products in a chunk.
_BYTES_IN_A_CHUNK = (48, 32, 16, 24, 12, 8)
_LANE_PRODUCTS = 288
# Beyond this many bytes, 16-bit weights that fit in 8 are stored so: memory then costs more than widening them.
_CACHED_WEIGHTS = 192 * 1024
# From this many bytes on, panels have one width for most tiles, so that a model's programs can share them.
_SHARED_WEIGHTS = 2**20
_PACKED_AT_ONCE = 2**19


class Panels:
    """Each of `layers` is [channel, matrix, input], and `offsets` says where each input lies. The layers are summed."""

    def __init__(
        self,
        kernel: DotKernel,
        offsets: ir.Array,
        layers: Sequence[ir.Array],
        distances: Distances,
        widening: Widening | None = None,
    ) -> None:
        self._kernel, self._distances, self._widening = kernel, distances, widening
        group, target, plan = kernel.dot.group, kernel.nest.target, kernel.nest.plan
        narrow = kernel.dot.weight == ir.I16 and (layers[0].size * 2 > _CACHED_WEIGHTS or target.lanes < 4)
        narrow = narrow and Range.of_array(layers[0]).within(ir.I8.limits)
        self._stored = widening.dtype if widening else np.dtype(np.int8) if narrow else kernel.dot.weight.dtype
        self._bits = widening.bits if widening else 8 * self._stored.itemsize
        starts, sources = list[int](), []
        for weights in layers:
            # An input that every channel ignores is never read. In floats it could be NaN, which must spread.
            is_float = isinstance(kernel.dot.weight, ir.FloatType)
            used = np.arange(len(offsets)) if is_float else np.flatnonzero(weights.any((0, 1)))
            own_starts, places = steps.group_offsets(offsets[used], group)
            sources.append((weights, used, places + len(starts) * group))
            starts += own_starts
        self._chunks, self._slides = self._cut(starts)
        # How many blocks a panel has. Tiles must start at one.
        is_even = (
            plan.blocks % 2 == 0
            and kernel.nest.period_of(plan.blocks * target.block) % (plan.blocks * target.block) == 0
        )
        is_large = layers[0].size * self._bits >= 8 * _SHARED_WEIGHTS
        self._together = 1 if not is_even else 2 if is_large else plan.blocks // 2
        is_wide = kernel.dot.burst and not Range.of_array(layers[0]).within(ir.I8.limits)
        packed, self._extra = self._pack(sources, np.dtype(np.int16) if is_wide else self._stored), None
        if kernel.dot.burst and packed.size:
            self._extra = self._take_extra_steps(packed)
        packed = packed.astype(self._stored, copy=False)
        packed = in_pairs(packed) if kernel.dot.style == "pairs" else packed
        self._panel, self._matrix = packed[0].size, packed[0, 0].size
        self._packed = kernel.nest.constant(packed := widening.finish(packed) if widening else packed)
        self._step_size, self._lane_of = self._together * target.block * group, np.argsort(np.ravel(kernel.orders))

        reused = plan.channels_outer and plan.rows * plan.columns > 1
        self._prefetches = reused and packed.nbytes > _CACHED_WEIGHTS // 2 and target.lanes >= 4
        strides = set(np.diff(self._chunks.starts).tolist()) or {0}
        self._stride = strides.pop() if len(strides) == 1 else None
        self._table = kernel.nest.constant(self._digits(self._chunks.starts)) if self._stride is None else None
        # All that the weights' values have decided.
        chunks = tuple(self._chunks.starts), tuple(self._chunks.offsets), self._slides
        further = widening and widening.facts, self._extra and self._extra.facts
        self.facts = self._stored, self._packed, self._table, chunks, further

    def _take_extra_steps(self, packed: ir.Array) -> ExtraSteps | None:
        chunks = self._chunks
        places, weights = take_excess(packed.reshape(len(packed), *chunks.steps.shape, -1), self._kernel.dot.burst)
        if not len(places):
            return None
        starts = np.take(chunks.starts, places[:, 1]) + np.take(chunks.offsets, places[:, 2])
        return ExtraSteps(self._kernel.nest, len(packed), places[:, 0], weights, self._digits(starts.tolist()))

    def _pack(self, sources: Sequence[tuple[ir.Array, ir.Array, ir.Array]], dtype: np.dtype[np.generic]) -> ir.Array:
        """Each layer comes with its used inputs and their places. A few panels are done at a time, to spare memory."""
        group, block, order = self._kernel.dot.group, self._kernel.nest.target.block, np.ravel(self._kernel.orders)
        (channels, matrices, _), width = sources[0][0].shape, self._together * block
        turn_of = np.argsort(self._chunks.steps.ravel())
        packed = np.empty((-(-channels // width), matrices, len(turn_of), self._together, block, group), dtype)
        count = max(_PACKED_AT_ONCE // max(packed[0].size, 1), 1)
        for first in range(0, len(packed), count):
            panels = packed[first : first + count]
            rows = np.zeros((group, len(turn_of), matrices, len(panels) * width), dtype)
            for weights, used, places in sources:
                own = weights[first * width : (first + count) * width].T[used]
                rows[places % group, turn_of[places // group], :, : own.shape[-1]] = own
            for place, own in enumerate(rows.reshape(*rows.shape[:3], len(panels), self._together, block)):
                panels[..., place] = (own[..., order] if (np.diff(order) < 0).any() else own).swapaxes(0, 2)
        return packed

    def _cut(self, starts: Sequence[int]) -> tuple[steps.Chunks, bool]:
        """The chunks, and whether they slide along a row."""
        kernel, plan, registers = self._kernel, self._kernel.nest.plan, self._kernel.nest.target.registers
        stride = plan.slides and kernel.pixel_loops and kernel.nest.stride(kernel.activation, kernel.pixel_loops[-1])
        if stride and (chunks := steps.along_rows(starts, stride, plan.slides)):
            return chunks, True
        size = plan.rows * plan.columns * plan.blocks * len(kernel.orders)
        # A chunk has one scale for each channel.
        run = self._widening.run if self._widening else 0
        if len(starts) * size <= _UNROLLED_DOTS * registers and run in (0, len(starts)):
            return steps.in_order(starts, [len(starts)]), False
        if kernel.dot.style:
            lengths = (count // kernel.dot.group for count in _BYTES_IN_A_CHUNK)
            return steps.in_order(starts, [each for each in lengths if each * size <= _LANE_PRODUCTS]), False
        most = max(min(_DOTS_IN_A_CHUNK * registers, 48), kernel.dot.burst * size)
        return steps.in_order(
            starts, [length for length in (8, 4, 3, 2) if length * size <= most and run % length == 0]
        ), False

    def multiply(
        self,
        arranged: Arrangement,
        origin: Value,
        inputs: ir.Array,
        initial: Sums,
        matrix: Index | int = 0,
        lookahead: Lookahead | None = None,
    ) -> Sums:
        """Adds the tile's products to `initial`. Each [pixel, channel] starts reading `inputs` after `origin`."""
        kernel, code, target, tile = self._kernel, self._kernel.code, self._kernel.nest.target, arranged.tile
        first_panel = tile.point[kernel.nest.channel] // (target.block * self._together)
        first = first_panel * self._panel + matrix * self._matrix
        panel, offsets = code.offset(self._packed, first * self._bits // 8), self._chunks.offsets
        keys, chunk_bytes = streaming_order(arranged.contents), len(offsets) * self._step_size * self._bits // 8
        places = [(inputs[each], self._places(each.channels)) for each in map(arranged.contents.__getitem__, keys)]
        if kernel.dot.style and all(np.ptp(reads) == 0 for reads, _ in places):
            firsts = {key: (int(reads[0]), int(own[0])) for key, (reads, own) in zip(keys, places, strict=True)}
            return self._by_lanes(LaneProducts(kernel, firsts), origin, panel, initial)
        products = [
            (position, (reads + offset).tolist(), tuple((own + step * self._step_size).tolist()), step)
            for step, offset in enumerate(offsets)
            for position, (reads, own) in enumerate(places)
        ]
        if self._slides:
            products.sort(key=lambda product: product[1])
        # If the tile has whole vectors too, each pixel's activations are broadcast anyway, so pieces blend those.
        shuffles = not (kernel.nest.plan.pieces and arranged.has_whole_vectors)

        widening = self._widening

        def chunk(index: Index, carried: list[Value]) -> list[Value]:
            sums = kernel.running(carried, len(offsets))
            locate = self._locator(origin, self._chunk_offset(index))
            weights = code.offset(panel, index * chunk_bytes)
            if self._prefetches:
                self._prefetch(weights, chunk_bytes, -(-tile.valid // (target.block * self._together)))
            if lookahead:
                lookahead.ask(index, len(self._chunks.starts))
            loaded: dict[tuple[int, ...], Value] = {}
            for position, reads, own, step in products:
                activations = kernel.load_activations(locate, reads, shuffles)
                if own not in loaded:
                    loaded[own] = (
                        widening.load(weights, own, functools.partial(side, keys[position], index))
                        if widening
                        else kernel.load_weights(weights, own, self._stored)
                    )
                sums.add(position, step, activations, loaded[own])
            return sums.values

        def extra_step(own_panel: int, weights: Value, place: Value, carried: list[Value]) -> list[Value]:
            locate, sums = self._locator(origin, self._offset_at(place)), list(carried)
            for position, (reads, own) in enumerate(places):
                if own[0] // self._panel == own_panel:
                    factor = kernel.load_weights(weights, (own % self._panel).tolist(), self._stored)
                    activations = kernel.load_activations(locate, reads.tolist(), shuffles)
                    sums[position] = kernel.accumulate(sums[position], activations, factor)
            return sums

        def side(key: tuple[int, int], index: Index, name: str) -> Value:
            assert widening
            block = tile.point[kernel.nest.channel] // target.block
            return widening.side(name, block, arranged.contents[key].channels, index, len(offsets))

        if widening and widening.scales_sums:
            sums = code.loop(len(self._chunks.starts), chunk, [like(0, initial[key]) for key in keys])
            scaled = zip(keys, sums, strict=True)
            return {key: kernel.accumulate(initial[key], total, side(key, Index(), "fmul")) for key, total in scaled}
        sums = code.loop(len(self._chunks.starts), chunk, [initial[key] for key in keys])
        for each in sorted({int(own[0]) // self._panel for _, own in places}) if self._extra else ():
            assert self._extra
            sums = self._extra.add(first_panel + each, sums, functools.partial(extra_step, each))
        return dict(zip(keys, sums, strict=True))

    def _locator(self, origin: Value, start: Index) -> Callable[[int], Value]:
        """Gives the address of the activation at an offset from `start`."""
        code, size = self._kernel.code, self._kernel.dot.activation.dtype.itemsize
        first = code.offset(origin, start * size)
        return lambda offset: code.offset(first, self._distances.elements(offset) * size)

    def _by_lanes(self, products: LaneProducts, origin: Value, panel: Value, initial: Sums) -> Sums:
        code, offsets = self._kernel.code, self._chunks.offsets

        def chunk(index: Index, carried: list[Value]) -> list[Value]:
            start = code.offset(origin, self._chunk_offset(index))
            weights = code.offset(panel, index * (len(offsets) * self._step_size))
            own = [(offset, code.offset(weights, step * self._step_size)) for step, offset in enumerate(offsets)]
            return products.add(carried, lambda offset: code.offset(start, self._distances.elements(offset)), own)

        return products.leave(code.loop(len(self._chunks.starts), chunk, products.enter(initial)))

    def _prefetch(self, weights: Value, size: int, panels: int) -> None:
        """Asks for this chunk's weights for the next group of channels, which would otherwise stall its first tile."""
        code = self._kernel.code
        for panel, line in itertools.product(range(panels, 2 * panels), range(0, size, CACHE_LINE)):
            prefetch(code, code.offset(weights, panel * self._panel * self._bits // 8 + line))

    def _places(self, channels: Sequence[int]) -> ir.Array:
        """Where the channels' weights for the first step lie."""
        size = self._kernel.nest.target.block
        panels, within = np.divmod(channels, size * self._together)
        lanes = within - within % size + self._lane_of[within % size]
        return np.asarray(panels * self._panel + lanes * self._kernel.dot.group)

    def _chunk_offset(self, index: Index) -> Index:
        code = self._kernel.code
        if not self._table:
            return index * self._distances.elements(self._stride or 0) + self._distances.elements(
                self._chunks.starts[0]
            )
        return self._offset_at(code.offset(self._table, index * (4 * len(self._distances.units))))

    def _digits(self, offsets: Sequence[int]) -> ir.Array:
        """Offsets as the code reads them from a table: a row for each, with its count of each unit of distance."""
        return np.array([self._distances.split(offset) for offset in offsets], np.int32)

    def _offset_at(self, row: Value) -> Index:
        code, units = self._kernel.code, self._distances.units
        counts = (code.resize(code.load(code.offset(row, 4 * digit), "i32"), "i64") for digit in range(len(units)))
        return Index.sum([code.index(count) * unit for count, unit in zip(counts, units, strict=True)])
