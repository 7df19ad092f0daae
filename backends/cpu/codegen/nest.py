"""A kernel's loop nest as generated code sees it: its operands in memory, and its division into register tiles."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Function, Index, Value, element_name
from qfuse.backends.cpu.codegen.memory import Access, ConstantPool, Cursor, Delta, Point
from qfuse.backends.cpu.planning.addresses import address_of, runs_on, stride_along
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.targets import Target
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.convention import is_arena
from qfuse.dialects.kernel.parts import KernelParts, Operand
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.analysis.ranges import Ranges
from qfuse.transforms.bufferize.buffers import root_of

T = TypeVar("T")
# The fewest lanes that are worth a vector.
SHORT_VECTOR = 4


@dataclass(frozen=True)
class Tile:
    """Outputs that are computed together: each of `pixels` has one vector for each entry of `vectors`.

    An entry lists its lanes' channels, counted from the tile's first. Those from `valid` on do not exist.
    """

    point: Point
    pixels: Sequence[Delta]
    vectors: Sequence[tuple[int, ...]]
    valid: int


# Called where a tile's channels are known and its pixels are not. It gives the function that emits the tile.
TileEmitter = Callable[[Tile], Callable[[Tile], None]]


class Nest:
    """The function's parameters are its constants, a status word, `arguments`, each dynamic bound, and its share."""

    def __init__(self, op: kernel.FusedOp, target: Target, shares: int) -> None:
        self.code, self.target, self.parts, self.plan = (
            Function(target.native and target.vector_bytes == 64),
            target,
            KernelParts(op),
            Plan.of(op),
        )
        self.constants = ConstantPool()
        self._pool, self.status = self.code.parameter("ptr"), self.code.parameter("ptr")
        outside = (value for inner in op.walk() for value in inner.operands if _comes_from_outside(value, op))
        self.arguments = {
            value: self.code.parameter("ptr" if isinstance(value.type, ir.MemRefType) else element_name(value.type))
            for value in dict.fromkeys(outside)
            if value.constant is None
        }
        self.bounds = [
            self.code.index(self.code.parameter("i64")) if bound == ir.DYNAMIC else Index.of(bound)
            for bound in op.bounds
        ]
        self._shares, self._share = shares, self.code.index(self.code.parameter("i64")) if shares > 1 else Index()
        self._divided: int | None = None
        # A kernel without parallel loops gets one, of a single iteration, after all the others.
        self.bounds.append(Index.of(1))
        self.parallel = list(range(op.parallel_loops)) or [len(op.bounds)]
        self.reduced = list(self.parts.reduced_loops)
        self.channel = self.parallel[-1]
        # The loops whose counters the kernel reads.
        self.counted_loops = {inner.dim for inner in op.walk() if isinstance(inner, kernel.IndexOp)}
        self.origin = Tile((Index(),) * len(self.bounds), [(0,) * len(self.bounds)], (), 0)
        # Operands that the generator lays out itself, in whole blocks and by tile. No tile of channels then steps back.
        self.packed: set[Operand] = set()
        # How many neighbouring channels read the same inputs, where that matters to a tile's code. Otherwise 0.
        self.group = 0
        self._orders: Sequence[tuple[int, ...]] = ()
        self._accesses: dict[Operand, Access] = {}
        self._addresses = {operand: address_of(operand) for operand in self.parts.operands}

    def constant(self, array: ir.Array) -> Value:
        return self.code.offset(self._pool, self.constants.add(array.tobytes()))

    def scratch(self, size: int) -> Value:
        """Memory for the generator's own use. The plan has made it the last extra."""
        buffer = self.parts.op.operands[-2]
        if buffer.type != ir.MemRefType((size,), ir.I8):
            raise self.parts.op.error(f"needs {size} bytes of scratch for its plan")
        return self.arguments[buffer]

    def channel_table(self, values: ir.Array, type: ir.Type) -> Access:
        """Stores a value for each channel, or one for all, so that every vector of them is one load."""
        if len(values) == 1:
            return Access(self._pool, self.constants.add(values.astype(type.dtype).tobytes()), type, Index())
        order = [channel for lanes in self._orders for channel in lanes]
        padded = np.pad(values.astype(type.dtype), (0, -len(values) % len(order)), "edge")
        offset = self.constants.add(padded.reshape(-1, len(order))[:, order].tobytes())
        return Access(self._pool, offset, type, ir.dims(len(self.bounds))[self.channel], np.argsort(order).tolist())

    def access(self, operand: Operand) -> Access:
        if operand not in self._accesses:
            array, type, address = operand.value.constant, ir.element_type(operand.value.type), self._addresses[operand]
            if array is None:
                self._accesses[operand] = Access(
                    self.arguments[operand.value], 0, type, address, slack=self.slack(operand.value)
                )
            elif address.dimension == self.channel and self._orders:
                self._accesses[operand] = self.channel_table(array.ravel(), type)
            else:
                self._accesses[operand] = Access(self._pool, self.constants.add(array.tobytes()), type, address)
        return self._accesses[operand]

    def slack(self, buffer: ir.Value) -> int:
        """How many bytes may be read after any element. The arena has room for a vector after its last buffer."""
        view = root_of(buffer).owner
        return self.target.vector_bytes if isinstance(view, memref.ViewOp) and is_arena(view.source) else 0

    def cursor(self, operand: Operand, point: Point) -> Cursor:
        return Cursor(self.code, self.access(operand), point)

    def is_blocked(self, operand: Operand) -> bool:
        within_block = ir.dims(len(self.bounds))[self.channel] % self.target.block
        return operand.map.results[-1:] == (within_block,) and operand.value.shape[-1] == self.target.block

    @property
    def has_blocked_operand(self) -> bool:
        return any(map(self.is_blocked, self.parts.operands))

    def address(self, operand: Operand) -> ir.AffineExpr:
        return self._addresses[operand]

    def stride(self, operand: Operand, loop: int) -> int | None:
        return stride_along(self._addresses[operand], loop)

    def merge_loops(self, loops: Sequence[int], shortest: int = 0) -> list[int]:
        """Folds each loop into the next where every operand runs on evenly. Gives those left that run more than once.

        A dynamic loop is not folded into one shorter than `shortest`.
        """
        kept: list[int] = []
        for inner in (loop for loop in loops if self.bounds[loop] != Index.of(1)):
            size = self.bounds[inner]
            allowed = kept and not size.terms and not self.counted_loops & {kept[-1], inner}
            allowed = allowed and (size.constant >= shortest or not self.bounds[kept[-1]].terms)
            if allowed and all(runs_on(each, kept[-1], inner, size.constant) for each in self._addresses.values()):
                outer = kept.pop()
                self.bounds[inner], self.bounds[outer] = self.bounds[outer] * size.constant, Index.of(1)
                self._addresses = {operand: _without(each, outer) for operand, each in self._addresses.items()}
            kept.append(inner)
        return kept

    def last_channels(self, tile: Tile) -> int:
        """If the tile is known to hold the last channel: how many of its channels exist. Otherwise 0."""
        left = self.bounds[self.channel] - tile.point[self.channel]
        return left.constant if not left.terms and left.constant <= tile.valid else 0

    def use_lanes(self, orders: Sequence[tuple[int, ...]]) -> None:
        """Says which channels of a block each of its vectors holds."""
        self._orders = orders

    @property
    def lanes(self) -> int:
        return len(self._orders[0])

    @cached_property
    def _may_repeat(self) -> bool:
        """Whether computing an output twice is harmless: the kernel does not read what it writes."""
        read = (value for value in self.parts.op.operands[:-1] if isinstance(value.type, ir.MemRefType))
        return root_of(self.parts.output.value) not in map(root_of, read)

    def _loop(self, loop: int, count: Index, body: Callable[[Index], None]) -> None:
        """Runs all iterations, or this thread's share of them if this is the loop that threads divide."""
        first = Index()
        if loop == self._divided:
            # The last share is never the shortest, so a single iteration, as of a remainder, goes to the first.
            own = Index.of(self._shares - 1) - self._share if count == Index.of(1) else self._share
            first, end = (count * share // self._shares for share in (own, own + 1))
            first, count = (self.code.index(self.code.integer(index)) for index in (first, end - first))
        self.code.loop(count, lambda index, _: body(first + index))

    def spans(self, loop: int, extent: Index, size: int, body: Callable[[Index, int], None]) -> None:
        """Covers a range with spans of `size`. The last one steps back over its neighbour, so one body serves all."""
        code = self.code
        if extent == Index():
            return
        size = size if extent.terms else min(size, extent.constant)
        granule = math.gcd(extent.constant, *(factor for _, factor in extent.terms))
        if granule % size and granule > size and self._may_repeat:
            self._loop(loop, extent.ceildiv(size), lambda index: body(code.minimum(index * size, extent - size), size))
        else:
            self._loop(loop, extent // size, lambda index: body(index * size, size))
            self._remainder(loop, extent, size, body)

    def _remainder(self, loop: int, extent: Index, size: int, body: Callable[[Index, int], None]) -> None:
        rest = extent % size
        if rest.terms:
            self._loop(loop, rest, lambda index: body(extent - rest + index, 1))
        elif rest.constant:
            self._loop(loop, Index.of(1), lambda _: body(extent - rest, rest.constant))

    def for_each_tile(
        self, pixel_loops: Sequence[int], shape: tuple[int, int, int], channels_outer: bool, emitter: TileEmitter
    ) -> None:
        """`shape` is a tile's rows, columns and blocks of channels."""
        sizes = dict(zip(reversed(pixel_loops), (shape[1], shape[0]), strict=False))
        self.divide(pixel_loops[0] if pixel_loops else self.channel)
        if channels_outer:
            self.for_each_channel(
                self.origin, shape[2], lambda tile: self.for_each_pixel(pixel_loops, sizes, tile, emitter(tile))
            )
        else:
            self.for_each_pixel(
                pixel_loops,
                sizes,
                self.origin,
                lambda outer: self.for_each_channel(outer, shape[2], lambda tile: emitter(tile)(tile)),
            )

    def divide(self, pixel_loop: int) -> None:
        """Names the loop that threads divide, unless the plan has them divide the channels."""
        if self._shares > 1:
            self._divided = self.channel if self.plan.shares_channels else pixel_loop

    def for_each_pixel(
        self, loops: Sequence[int], sizes: Mapping[int, int], tile: Tile, body: Callable[[Tile], None]
    ) -> None:
        if not loops:
            body(tile)
            return

        def span(start: Index, count: int) -> None:
            pixels = [moved(pixel, loops[0], step) for pixel in tile.pixels for step in range(count)]
            self.for_each_pixel(
                loops[1:], sizes, replace(tile, point=placed(tile.point, loops[0], start), pixels=pixels), body
            )

        self.spans(loops[0], self.bounds[loops[0]], sizes.get(loops[0], 1), span)

    def for_each_channel(self, outer: Tile, blocks: int, body: Callable[[Tile], None]) -> None:
        extent, width = self.bounds[self.channel], sum(map(len, self._orders))

        def emit(first: Index, count: int) -> None:
            vectors = (
                tuple(block + lane for lane in lanes) for block in range(0, count, width) for lanes in self._orders
            )
            needed = [lanes for lanes in vectors if min(lanes) < count]
            body(Tile(placed(outer.point, self.channel, first), outer.pixels, needed, count))

        if self._has_room_for_whole_blocks():
            extent = extent.ceildiv(width) * width
        if (extent % width).terms and self._may_repeat:
            self._cover_dynamic_channels(extent, blocks * width, width, emit)
        elif not extent.terms and (self.packed or extent.constant % width):
            self._cover_channels_exactly(extent.constant, blocks * width, emit)
        else:
            self.spans(self.channel, extent // width, blocks, lambda block, count: emit(block * width, count * width))
            self._remainder(self.channel, extent, width, emit)

    def period_of(self, size: int) -> int:
        """After how many channels the groups lie in tiles of this size as they did before."""
        alike = self.group % size == 0 or self.target.block % self.group == 0
        return size if alike else math.lcm(self.group, self.target.block)

    def _cover_channels_exactly(self, extent: int, size: int, body: Callable[[Index, int], None]) -> None:
        """Whole periods in a loop, and then what is left, or is in pieces, at a place that is known."""
        group, period = self.group, self.period_of(size)
        last = (extent - 1 if self.plan.pieces else extent) // period * period

        def cover(first: Index, count: int) -> None:
            start = 0
            while start < count:
                # Tiles that lie inside one group are alike.
                alike = (min(count, (start // group + 1) * group) - start) // size if group else 0
                self._repeat_tile(first + start, max(alike, 1), min(size, count - start), body)
                start += max(alike, 1) * size

        self._loop(self.channel, Index.of(last // period), lambda index: cover(index * period, period))
        self._loop(self.channel, Index.of(extent > last), lambda _: cover(Index.of(last), extent - last))

    def _repeat_tile(self, first: Index, count: int, size: int, body: Callable[[Index, int], None]) -> None:
        self.code.loop(count, lambda index, _: body(first + index * size, size))

    def _cover_dynamic_channels(self, extent: Index, size: int, width: int, body: Callable[[Index, int], None]) -> None:
        """Spans of `size`, then of the greatest width that the extent reaches, the last of which steps back."""
        code, done = self.code, extent // size * size
        self._loop(self.channel, extent // size, lambda index: body(index * size, size))

        def finish(width: int, chosen: Index) -> None:
            count, last = (extent % size).ceildiv(width) * chosen, extent - width
            self._loop(self.channel, count, lambda index: body(code.minimum(done + index * width, last), width))

        taken = Index()
        for each in sorted({width, min(width, SHORT_VECTOR), 1}, reverse=True):
            reached = code.minimum(extent // each, 1)
            finish(each, reached - taken)
            taken = reached

    def _has_room_for_whole_blocks(self) -> bool:
        """Whether channels past the last may be computed too. They hold garbage, so nothing may check them."""
        # Guards are left out on the strength of a counter's range.
        if self.channel in self.counted_loops:
            return False
        for operand, address in self._addresses.items():
            is_table = operand.value.constant is not None and address.dimension == self.channel
            if self.channel in address.dimensions and not (
                is_table or operand in self.packed or self.is_blocked(operand)
            ):
                return False
        ranges = Ranges.in_kernel(self.parts)
        loads = (op for op in self.parts.op.walk() if isinstance(op, memref.LoadOp))
        return all(
            ranges.of(index).within((0, size - 1))
            for op in loads
            for index, size in zip(op.indices, op.memref.shape, strict=True)
        )


def _comes_from_outside(value: ir.Value, op: ir.Operation) -> bool:
    block = value.owner.parent if isinstance(value.owner, ir.Operation) else value.owner
    return not (block and block.parent and block.parent.parent is op)


def _without(address: ir.AffineExpr, loop: int) -> ir.AffineExpr:
    return ir.AffineExpr(tuple(item for item in address.terms if item[0] != ("d", loop)), address.constant)


def placed(point: Sequence[T], loop: int, index: T) -> tuple[T, ...]:
    return (*point[:loop], index, *point[loop + 1 :])


def moved(delta: Delta, loop: int, step: int) -> Delta:
    return (*delta[:loop], delta[loop] + step, *delta[loop + 1 :])
