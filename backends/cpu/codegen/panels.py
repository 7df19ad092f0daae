"""Packs constant weights for a contraction, and emits the inner loop that multiplies a tile by them.

The weights lie in panels, in the order in which they are read. Where it can, a tile reads two: the second-level cache
delivers two streams faster than one, or than many.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen import steps
from qfuse.backends.cpu.codegen.dots import DotKernel, Sums, streaming_order
from qfuse.backends.cpu.codegen.function import Index, Value, constant
from qfuse.backends.cpu.codegen.pieces import Arrangement
from qfuse.backends.cpu.planning.addresses import Distances
from qfuse.transforms.analysis.ranges import Range

# For each register of the target: the dot products in the loop's body, and those in a reduction that needs no loop.
_DOTS_IN_A_CHUNK = 3
_UNROLLED_DOTS = 4
# Beyond this many bytes, 16-bit weights that fit in 8 are stored so: memory then costs more than widening them.
_CACHED_WEIGHTS = 192 * 1024
_CACHE_LINE = 64
_READ_INTO_SECOND_CACHE = (0, 2, 1)


class Panels:
    """Each of `layers` is [channel, matrix, input], and `offsets` says where each input lies. The layers are summed."""

    def __init__(self, kernel: DotKernel, offsets: ir.Array, layers: Sequence[ir.Array], distances: Distances) -> None:
        self._distances = distances
        self._kernel, group, target = kernel, kernel.dot.group, kernel.nest.target
        narrow = kernel.dot.weight == ir.I16 and (layers[0].size * 2 > _CACHED_WEIGHTS or target.lanes < 4)
        narrow = narrow and Range.of_array(layers[0]).within(ir.I8.limits)
        self._stored = np.dtype(np.int8) if narrow else kernel.dot.weight.dtype
        starts, spread, plan = [], [], kernel.nest.plan
        for weights in layers:
            # An input that every channel ignores is never read. In floats it could be NaN, which must spread.
            used = weights.any((0, 1)) | (weights.dtype.kind == "f")
            own_starts, places = steps.group_offsets(offsets[used], group)
            starts += own_starts
            spread.append(np.zeros((*weights.shape[:2], len(own_starts) * group), self._stored))
            spread[-1][..., places] = weights[..., used]
        self._chunks, self._slides = self._cut(starts)
        by_step = np.concatenate(spread, axis=2).reshape(*layers[0].shape[:2], len(starts), group)
        packed = kernel.by_block(by_step[:, :, self._chunks.steps.ravel()])
        # How many blocks a panel has. Tiles must start at one.
        is_even = (
            plan.blocks % 2 == 0
            and kernel.nest.period_of(plan.blocks * target.block) % (plan.blocks * target.block) == 0
        )
        self._together = plan.blocks // 2 if is_even else 1
        packed = np.pad(packed, [(0, -len(packed) % self._together), *[(0, 0)] * (packed.ndim - 1)])
        packed = np.moveaxis(packed.reshape(len(packed) // self._together, self._together, *packed.shape[1:]), 1, 3)
        self._packed, self._panel, self._matrix = kernel.nest.constant(packed), packed[0].size, packed[0, 0].size
        self._step_size, self._lane_of = self._together * target.block * group, np.argsort(np.ravel(kernel.orders))

        reused = plan.channels_outer and plan.rows * plan.columns > 1
        self._prefetches = reused and packed.nbytes > _CACHED_WEIGHTS // 2 and target.lanes >= 4
        strides = set(np.diff(self._chunks.starts).tolist()) or {0}
        self._stride = strides.pop() if len(strides) == 1 else None
        table = np.array([distances.split(start) for start in self._chunks.starts], np.int32)
        self._table = kernel.nest.constant(table) if self._stride is None else None
        # All that the weights' values have decided.
        chunks = tuple(self._chunks.starts), tuple(self._chunks.offsets), self._slides
        self.facts = self._stored, self._packed, self._table, chunks

    def _cut(self, starts: Sequence[int]) -> tuple[steps.Chunks, bool]:
        """The chunks, and whether they slide along a row."""
        kernel, plan, registers = self._kernel, self._kernel.nest.plan, self._kernel.nest.target.registers
        stride = plan.slides and kernel.pixel_loops and kernel.nest.stride(kernel.activation, kernel.pixel_loops[-1])
        if stride and (chunks := steps.along_rows(starts, stride, plan.slides)):
            return chunks, True
        size = plan.rows * plan.columns * plan.blocks * len(kernel.orders)
        if len(starts) * size <= _UNROLLED_DOTS * registers:
            return steps.in_order(starts, [len(starts)]), False
        most = min(_DOTS_IN_A_CHUNK * registers, 48)
        return steps.in_order(starts, [length for length in (8, 4, 3, 2) if length * size <= most]), False

    def multiply(
        self, arranged: Arrangement, origin: Value, inputs: ir.Array, initial: Sums, matrix: Index | int = 0
    ) -> Sums:
        """Adds the tile's products to `initial`. Each [pixel, channel] starts reading `inputs` after `origin`."""
        kernel, code, target, tile = self._kernel, self._kernel.code, self._kernel.nest.target, arranged.tile
        first = tile.point[kernel.nest.channel] // (target.block * self._together) * self._panel + matrix * self._matrix
        panel, offsets = code.offset(self._packed, first * self._stored.itemsize), self._chunks.offsets
        keys, chunk_bytes = streaming_order(arranged.contents), len(offsets) * self._step_size * self._stored.itemsize
        places = [(inputs[each], self._places(each.channels)) for each in map(arranged.contents.__getitem__, keys)]
        products = [
            (position, (reads + offset).tolist(), (own + step * self._step_size).tolist())
            for step, offset in enumerate(offsets)
            for position, (reads, own) in enumerate(places)
        ]
        if self._slides:
            products.sort(key=lambda product: product[1])
        # Pieces beside whole vectors find each pixel's activations broadcast already.
        shuffles = not (kernel.nest.plan.pieces and arranged.has_whole_vectors)

        size = kernel.dot.activation.dtype.itemsize

        def chunk(index: Index, carried: list[Value]) -> list[Value]:
            sums = list(carried)
            start = code.offset(origin, self._chunk_offset(index) * size)

            def locate(offset: int) -> Value:
                return code.offset(start, self._distances.elements(offset) * size)

            weights = code.offset(panel, index * chunk_bytes)
            if self._prefetches:
                self._prefetch(weights, chunk_bytes, -(-tile.valid // (target.block * self._together)))
            for position, reads, own in products:
                factors = (
                    kernel.load_activations(locate, reads, shuffles),
                    kernel.load_weights(weights, own, self._stored),
                )
                sums[position] = kernel.accumulate(sums[position], *factors)
            return sums

        sums = code.loop(len(self._chunks.starts), chunk, [initial[key] for key in keys])
        return dict(zip(keys, sums, strict=True))

    def _prefetch(self, weights: Value, size: int, panels: int) -> None:
        """Asks for this chunk's weights for the next group of channels, which would otherwise stall its first tile."""
        code = self._kernel.code
        for panel, line in itertools.product(range(panels, 2 * panels), range(0, size, _CACHE_LINE)):
            address = code.offset(weights, panel * self._panel * self._stored.itemsize + line)
            code.call(
                "@llvm.prefetch.p0", "void", address, *(constant(number, "i32") for number in _READ_INTO_SECOND_CACHE)
            )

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
        units = self._distances.units
        row = code.offset(self._table, index * (4 * len(units)))
        counts = (code.resize(code.load(code.offset(row, 4 * digit), "i32"), "i64") for digit in range(len(units)))
        return Index.sum([code.index(count) * unit for count, unit in zip(counts, units, strict=True)])
