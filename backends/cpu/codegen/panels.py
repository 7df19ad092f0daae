"""Packs constant weights for a contraction, and emits the inner loop that multiplies a tile by them.

The reduction is flattened into steps, each of which broadcasts one group of neighbouring activations. A loop runs
over chunks of neighbouring steps, so windows, dilation, channel blocks and unused inputs all come down to a list
of offsets.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.dots import DotKernel, Sums, streaming_order
from qfuse.backends.cpu.codegen.function import Index, Value, constant
from qfuse.backends.cpu.codegen.pieces import Arrangement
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

    def __init__(self, kernel: DotKernel, offsets: ir.Array, layers: Sequence[ir.Array], tile_size: int) -> None:
        self._kernel, group, target = kernel, kernel.dot.group, kernel.nest.target
        narrow = kernel.dot.weight == ir.I16 and (layers[0].size * 2 > _CACHED_WEIGHTS or target.lanes < 4)
        narrow = narrow and Range.of_array(layers[0]).within(ir.I8.limits)
        self._stored = np.dtype(np.int8) if narrow else kernel.dot.weight.dtype
        starts, spread = [], []
        for weights in layers:
            # An input that every channel ignores is never read. In floats it could be NaN, which must spread.
            used = weights.any((0, 1)) | (weights.dtype.kind == "f")
            own_starts, places = _windows(offsets[used], group)
            starts += own_starts
            spread.append(np.zeros((*weights.shape[:2], len(own_starts) * group), self._stored))
            spread[-1][..., places] = weights[..., used]
        packed = kernel.by_block(np.concatenate(spread, axis=2).reshape(*layers[0].shape[:2], len(starts), group))
        self._packed, self._panel, self._matrix = kernel.nest.constant(packed), packed[0].size, packed[0, 0].size
        self._lane_of = np.argsort(np.ravel(kernel.orders))

        plan = kernel.nest.plan
        reused = plan.channels_outer and plan.rows * plan.columns > 1
        self._prefetches = reused and packed.nbytes > _CACHED_WEIGHTS // 2 and target.lanes >= 4
        if len(starts) * tile_size <= _UNROLLED_DOTS * target.registers:
            self._chunks, self._steps = [0], starts
        else:
            most = min(_DOTS_IN_A_CHUNK * target.registers, 48)
            length = next((n for n in (8, 4, 3, 2) if n * tile_size <= most and _fall_into_chunks(starts, n, group)), 1)
            self._chunks, self._steps = starts[::length], [step * group for step in range(length)]
        strides = set(np.diff(self._chunks).tolist()) or {0}
        self._stride = strides.pop() if len(strides) == 1 else None
        self._table = kernel.nest.constant(np.array(self._chunks, np.int32)) if self._stride is None else None

    def multiply(
        self, arranged: Arrangement, origin: Value, inputs: ir.Array, initial: Sums, matrix: Index | int = 0
    ) -> Sums:
        """Adds the tile's products to `initial`. Each [pixel, channel] starts reading `inputs` after `origin`."""
        kernel, code, target, tile = self._kernel, self._kernel.code, self._kernel.nest.target, arranged.tile
        first = tile.point[kernel.nest.channel] // target.block * self._panel + matrix * self._matrix
        panel, step_size = code.offset(self._packed, first * self._stored.itemsize), target.block * kernel.dot.group
        keys = streaming_order(arranged.contents)
        places = [(inputs[each], self._places(each.channels)) for each in map(arranged.contents.__getitem__, keys)]
        # Pieces beside whole vectors find each pixel's activations broadcast already.
        shuffles = not (kernel.nest.plan.pieces and arranged.has_whole_vectors)

        def chunk(index: Index, carried: list[Value]) -> list[Value]:
            start = code.offset(origin, self._chunk_offset(index) * kernel.dot.activation.dtype.itemsize)
            weights = code.offset(panel, index * (len(self._steps) * step_size * self._stored.itemsize))
            if self._prefetches:
                self._prefetch(weights, -(-tile.valid // target.block))
            for step, offset in enumerate(self._steps):
                carried = [
                    kernel.accumulate(
                        total,
                        kernel.load_activations(start, (reads + offset).tolist(), shuffles),
                        kernel.load_weights(weights, (own + step * step_size).tolist(), self._stored),
                    )
                    for total, (reads, own) in zip(carried, places, strict=True)
                ]
            return carried

        sums = code.loop(len(self._chunks), chunk, [initial[key] for key in keys])
        return dict(zip(keys, sums, strict=True))

    def _prefetch(self, weights: Value, blocks: int) -> None:
        """Asks for this chunk's weights for the next group of channels, which would otherwise stall its first tile."""
        code, size = self._kernel.code, self._stored.itemsize
        chunk_bytes = len(self._steps) * self._kernel.nest.target.block * self._kernel.dot.group * size
        for block, line in itertools.product(range(blocks, 2 * blocks), range(0, chunk_bytes, _CACHE_LINE)):
            address = code.offset(weights, block * self._panel * size + line)
            code.call(
                "@llvm.prefetch.p0", "void", address, *(constant(number, "i32") for number in _READ_INTO_SECOND_CACHE)
            )

    def _places(self, channels: Sequence[int]) -> ir.Array:
        """Where the channels' weights for the first step lie."""
        blocks, within = np.divmod(channels, self._kernel.nest.target.block)
        return np.asarray(blocks * self._panel + self._lane_of[within] * self._kernel.dot.group)

    def _chunk_offset(self, index: Index) -> Index:
        code = self._kernel.code
        if not self._table:
            return index * (self._stride or 0) + self._chunks[0]
        return code.index(code.resize(code.load(code.offset(self._table, index * 4), "i32"), "i64"))


def _windows(offsets: ir.Array, length: int) -> tuple[list[int], ir.Array]:
    """Covers offsets with runs of `length` elements. Gives the runs' starts, and each offset's place in all of them."""
    starts: list[int] = []
    places, previous = np.empty(len(offsets), np.int64), None
    for point in np.argsort(offsets, kind="stable").tolist():
        offset = int(offsets[point])
        if not starts or offset >= starts[-1] + length or offset == previous:
            starts.append(offset)
        places[point], previous = (len(starts) - 1) * length + offset - starts[-1], offset
    return starts, places


def _fall_into_chunks(starts: Sequence[int], length: int, group: int) -> bool:
    return len(starts) % length == 0 and bool((np.diff(np.reshape(starts, (-1, length))) == group).all())
