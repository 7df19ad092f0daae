"""Emits the loops that cover a kernel's outputs with tiles, or a thread's share of them."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Index
from qfuse.backends.cpu.codegen.nest import Nest, Tile, moved, placed
from qfuse.backends.cpu.codegen.repeats import emit_once
from qfuse.backends.cpu.planning.scalar_tiles import steps_back
from qfuse.dialects.memref import ops_gen as memref
from qfuse.ir.sizes import limits
from qfuse.transforms.analysis.ranges import Ranges
from qfuse.transforms.bufferize.buffers import root_of

# The fewest lanes that are worth a vector.
SHORT_VECTOR = 4
# Called where a tile's channels are known and its pixels are not. It gives the function that emits the tile.
TileEmitter = Callable[[Tile], Callable[[Tile], None]]


class Loops:
    def __init__(self, nest: Nest, short_spans: bool = False) -> None:
        """A *span* is the stretch of one loop that a tile covers.

        With `short_spans`, the end of a loop of free length gets code for a shorter span too. That pays where a whole
        span costs much.
        """
        self._has_short_spans = short_spans
        self._nest, self._code, self._channel = nest, nest.code, nest.channel
        self._divided: int | None = None
        # 1 in a call whose threads have divided the pixels instead, so that each runs the whole divided loop.
        self._is_undivided = Index()

    @functools.cached_property
    def _may_repeat(self) -> bool:
        """Whether computing an output twice is harmless: the kernel does not read what it writes."""
        read = (value for value in self._nest.parts.op.operands[:-1] if isinstance(value.type, ir.MemRefType))
        return root_of(self._nest.parts.output.value) not in map(root_of, read)

    def _loop(self, loop: int, count: Index, body: Callable[[Index], None]) -> None:
        """Runs all iterations, or this thread's share of them if this is the loop that threads divide."""
        first = Index()
        if loop == self._divided:
            # The last share is never the shortest, so a single iteration, as of a remainder, goes to the first.
            own = Index.of(self._nest.shares - 1) - self._nest.share if count == Index.of(1) else self._nest.share
            first, count = self._part(count, own, self._is_undivided)
        self._code.loop(count, lambda index, _: body(first + index))

    def _part(self, count: Index, own: Index, is_whole: Index) -> tuple[Index, Index]:
        """The first and the number of the iterations in share `own`, or in all shares if `is_whole` is 1."""
        code, shares = self._code, self._nest.shares
        # Shares [own, own + 1) or [0, shares), without a branch.
        first, end = own - own * is_whole, own + 1 + (Index.of(shares - 1) - own) * is_whole
        first, end = (count * share // shares for share in (first, end))
        return code.index(code.integer(first)), code.index(code.integer(end - first))

    def spans(self, loop: int, extent: Index, size: int, body: Callable[[Index, int], None], least: int = 0) -> None:
        """Covers a range with spans of `size`. The last one steps back over its neighbour, so one body serves all.

        The extent is known to be at least `least`.
        """
        code = self._code
        if extent == Index():
            return
        size = size if extent.terms else min(size, extent.constant)
        granule = math.gcd(extent.constant, *(factor for _, factor in extent.terms))
        # Where instructions are all that counts, much repeated work is worth the code for a remainder.
        is_wasteful = self._nest.target.embedded and self._nest.plan.dot and not steps_back(granule, size)
        if granule % size and granule > size and self._may_repeat and not is_wasteful:
            self._loop(loop, extent.ceildiv(size), lambda index: body(code.minimum(index * size, extent - size), size))
        elif granule % size and self._may_repeat and self._nest.has_free_sizes and extent.terms:
            self._cover_any_extent(loop, extent, size, body, least)
        else:
            self._loop(loop, extent // size, lambda index: body(index * size, size))
            self._remainder(loop, extent, size, body)

    def strips(self, loop: int, extent: Index, size: int, body: Callable[[Index, Index], None]) -> None:
        """As `spans`, for a body that takes a length which is known only at run time."""
        if not extent.terms:
            self.spans(loop, extent, size, lambda start, count: body(start, Index.of(count)))
            return
        self._loop(loop, extent.ceildiv(size), lambda at: body(at * size, self._code.minimum(extent - at * size, size)))

    def _cover_any_extent(
        self, loop: int, extent: Index, size: int, body: Callable[[Index, int], None], least: int
    ) -> None:
        """What is left after the whole spans takes one more that steps back, or shorter ones if that wastes less."""
        code = self._code
        short = -(-size // 3) if self._has_short_spans else size
        done = Index()
        for span in sorted({size, short, 1}, reverse=True):
            # Up to this many are left to shorter spans.
            spared = size - 1 - short if span == size != short else 0
            wanted = (extent - done + (span - 1 - spared)) // span
            count = code.index(code.integer(wanted * code.minimum(extent // span, 1) if least < span else wanted))

            def emit(index: Index, start: Index = done, span: int = span) -> None:
                body(code.minimum(start + index * span, extent - span), span)

            self._loop(loop, count, emit)
            if least >= span and not spared:
                return
            done = code.minimum(done + count * span, extent)

    def _remainder(self, loop: int, extent: Index, size: int, body: Callable[[Index, int], None]) -> None:
        rest = extent % size
        if rest.terms:
            self._loop(loop, rest, lambda index: body(extent - rest + index, 1))
        elif rest.constant:
            self._loop(loop, Index.of(1), lambda _: body(extent - rest, rest.constant))

    def for_each_tile(
        self,
        pixel_loops: Sequence[int],
        shape: tuple[int, int, int],
        channels_outer: bool,
        emitter: TileEmitter,
        outside: int = 0,
    ) -> None:
        """`shape` is a tile's rows, columns and blocks of channels. The first `outside` loops stay outermost."""
        sizes = dict(zip(reversed(pixel_loops), (shape[1], shape[0]), strict=False))
        self.divide(pixel_loops[0] if pixel_loops else self._channel)
        if channels_outer and self._nest.plan.strip and len(pixel_loops) == 1:
            self._in_strips(pixel_loops[0], shape, emitter)
            return
        outside = outside if channels_outer else len(pixel_loops)

        def inside(tile: Tile) -> None:
            self.for_each_pixel(pixel_loops[outside:], sizes, tile, emitter(tile))

        self.for_each_pixel(
            pixel_loops[:outside],
            sizes,
            self._nest.origin,
            lambda outer: self.for_each_channel(outer, shape[2], inside),
        )

    def _in_strips(self, loop: int, shape: tuple[int, int, int], emitter: TileEmitter) -> None:
        nest, code, start = self._nest, self._code, Index()
        extent, strip, many = nest.bounds[loop], nest.plan.strip, nest.plan.shares_pixels_from
        if nest.shares > 1 and (many or not nest.plan.shares_channels):
            # A thread's pixels are neighbours, as in the kernels around this one, so they stay in its core's cache.
            by_pixels = code.minimum(extent // many, 1) if nest.plan.shares_channels else Index.of(1)
            first, count = self._part(extent.ceildiv(shape[1]), nest.share, Index.of(1) - by_pixels)
            start = code.minimum(first * shape[1], extent)
            extent = code.minimum(extent - start, count * shape[1])
            self._divided, self._is_undivided = self._channel if nest.plan.shares_channels else None, by_pixels

        def cover(index: Index, _: object) -> None:
            def pixels(tile: Tile) -> None:
                span = functools.partial(self._span, loop, tile, emitter(tile), offset=start + index * strip)
                self.spans(loop, length, shape[1], span)

            length = self._code.minimum(extent - index * strip, strip)
            self.for_each_channel(self._nest.origin, shape[2], pixels)

        self._code.loop(extent.ceildiv(strip), cover)

    def _span(
        self, loop: int, tile: Tile, body: Callable[[Tile], None], start: Index, count: int, offset: Index | int = 0
    ) -> None:
        pixels = [moved(pixel, loop, step) for pixel in tile.pixels for step in range(count)]
        body(replace(tile, point=placed(tile.point, loop, start + offset), pixels=pixels))

    def emit(
        self,
        pixel_loops: Sequence[int],
        shape: tuple[int, int, int],
        channels_outer: bool,
        emit_tile: Callable[[Tile], None],
        facts: Hashable = None,
    ) -> None:
        """Like `for_each_tile`, unless an earlier kernel's code will do: see `emit_once`."""
        emit_once(
            self._nest, lambda: self.for_each_tile(pixel_loops, shape, channels_outer, lambda _: emit_tile), facts
        )

    def divide(self, pixel_loop: int) -> None:
        """Names the loop that threads divide, unless the plan has them divide the channels."""
        if self._nest.shares > 1:
            self._divided = self._channel if self._nest.plan.shares_channels else pixel_loop

    def for_each_pixel(
        self, loops: Sequence[int], sizes: Mapping[int, int], tile: Tile, body: Callable[[Tile], None]
    ) -> None:
        if not loops:
            body(tile)
            return

        span = functools.partial(
            self._span, loops[0], tile, lambda inner: self.for_each_pixel(loops[1:], sizes, inner, body)
        )
        least, _ = limits(self._nest.sizes[loops[0]])
        self.spans(loops[0], self._nest.bounds[loops[0]], sizes.get(loops[0], 1), span, least)

    def for_each_channel(self, outer: Tile, blocks: int, body: Callable[[Tile], None]) -> None:
        extent, width = self._nest.bounds[self._channel], sum(map(len, self._nest.orders))

        def emit(first: Index, count: int) -> None:
            vectors = (
                tuple(block + lane for lane in lanes) for block in range(0, count, width) for lanes in self._nest.orders
            )
            needed = [lanes for lanes in vectors if min(lanes) < count]
            body(Tile(placed(outer.point, self._channel, first), outer.pixels, needed, count))

        if self._has_room_for_whole_blocks(width):
            extent = extent.ceildiv(width) * width
        if (extent % width).terms and self._may_repeat:
            self._cover_dynamic_channels(extent, blocks * width, width, emit)
        elif not extent.terms and (self._nest.packed or extent.constant % width):
            self._cover_channels_exactly(extent.constant, blocks * width, emit)
        else:
            self.spans(self._channel, extent // width, blocks, lambda block, count: emit(block * width, count * width))
            self._remainder(self._channel, extent, width, emit)

    def _cover_channels_exactly(self, extent: int, size: int, body: Callable[[Index, int], None]) -> None:
        """Covers a fixed number of channels with tiles of `size`, none of which steps back.

        A loop runs over whole periods, after each of which the channel groups lie in the tiles as before. The rest, and
        a last block in pieces, get code of their own.
        """
        group, period = self._nest.group, self._nest.period_of(size)
        last = (extent - 1 if self._nest.plan.pieces else extent) // period * period

        def cover(first: Index, count: int) -> None:
            start = 0
            while start < count:
                # Tiles that lie inside one group are alike.
                alike = (min(count, (start // group + 1) * group) - start) // size if group else 0
                self._repeat_tile(first + start, max(alike, 1), min(size, count - start), body)
                start += max(alike, 1) * size

        self._loop(self._channel, Index.of(last // period), lambda index: cover(index * period, period))
        self._loop(self._channel, Index.of(extent > last), lambda _: cover(Index.of(last), extent - last))

    def _repeat_tile(self, first: Index, count: int, size: int, body: Callable[[Index, int], None]) -> None:
        self._code.loop(count, lambda index, _: body(first + index * size, size))

    def _cover_dynamic_channels(self, extent: Index, size: int, width: int, body: Callable[[Index, int], None]) -> None:
        """Spans of `size`, then of the greatest width that the extent reaches, the last of which steps back."""
        code, done = self._code, extent // size * size
        self._loop(self._channel, extent // size, lambda index: body(index * size, size))

        def finish(width: int, chosen: Index) -> None:
            count, last = (extent % size).ceildiv(width) * chosen, extent - width
            self._loop(self._channel, count, lambda index: body(code.minimum(done + index * width, last), width))

        taken = Index()
        for each in sorted({width, min(width, SHORT_VECTOR), 1}, reverse=True):
            reached = code.minimum(extent // each, 1)
            finish(each, reached - taken)
            taken = reached

    def _has_room_for_whole_blocks(self, width: int) -> bool:
        """Whether channels past the last may be computed too. They hold garbage, so nothing may check them."""
        # Guards are left out on the strength of a counter's range.
        if self._channel in self._nest.counted_loops:
            return False
        for operand in self._nest.parts.operands:
            address = self._nest.address(operand)
            is_table = operand.value.constant is not None and address.dimension == self._channel
            if self._channel in address.dimensions and not (
                is_table or operand in self._nest.packed or self._nest.block_of(operand) >= width
            ):
                return False
        ranges = Ranges(self._nest.extremes)
        loads = (op for op in self._nest.parts.op.walk() if isinstance(op, memref.LoadOp))
        return all(
            self._nest.is_within(ranges, index, size)
            for op in loads
            for index, size in zip(op.indices, op.memref.shape, strict=True)
        )
