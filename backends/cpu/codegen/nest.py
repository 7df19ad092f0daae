"""A kernel's loop nest as generated code sees it: its bounds, and its operands in memory."""

import contextlib
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.extremes import Extremes
from qfuse.backends.cpu.codegen.function import Function, Index, Value, element_name
from qfuse.backends.cpu.codegen.memory import LARGE_CONSTANT, Access, ConstantPool, Cursor, Delta, Point, bytes_of
from qfuse.backends.cpu.planning.addresses import Distances, address_of, runs_on, stride_along
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.planning.tile_costs import FAR_BYTES
from qfuse.backends.cpu.targets import Target
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.convention import is_arena
from qfuse.dialects.kernel.parts import KernelParts, Operand
from qfuse.dialects.memref import ops_gen as memref
from qfuse.ir.sizes import limits
from qfuse.transforms.analysis.ranges import Ranges, constant_extremes
from qfuse.transforms.bufferize.buffers import root_of

T = TypeVar("T")
# By the form of a kernel: its code, and the place of each operand that this reads.
Written = dict[Hashable, tuple[Function, dict[int, tuple[Value, int]]]]


@dataclass(frozen=True)
class Tile:
    """Outputs that are computed together: each of `pixels` has one vector for each entry of `vectors`.

    An entry lists its lanes' channels, counted from the tile's first. Those from `valid` on do not exist.
    """

    point: Point
    pixels: Sequence[Delta]
    vectors: Sequence[tuple[int, ...]]
    valid: int


class Nest:
    """The function's parameters are its constants, a status word, `arguments`, each dynamic bound, its share, and
    the `weights`.

    `bounds` are the extents of the loops in generated code, and `sizes` the same as the IR states them.
    """

    def __init__(self, op: kernel.FusedOp, plan: Plan, target: Target, shares: int, written: Written) -> None:
        self.target, self.parts, self.plan = target, KernelParts(op), plan
        self.code = Function(target)
        self.constants = ConstantPool(8) if target.embedded else ConstantPool()
        self.weights: dict[Value, ir.Array] = {}
        # Code that has looked into a constant, other than through `access`, serves no other kernel.
        self.written, self.has_read_contents = written, False
        # The least and greatest values of the constants, by which run-time checks are left out. Wide ranges, as of
        # biases, prove nothing, and would only keep layers from sharing their code.
        self.extremes = {
            key: own for key, own in constant_extremes(self.parts).items() if min(-own.low, own.high) < 256
        }
        self._pool, self.status = self.code.parameter("ptr"), self.code.parameter("ptr")
        outside = (value for inner in op.walk() for value in inner.operands if _comes_from_outside(value, op))
        self.outside = list(dict.fromkeys(outside))
        self.arguments = {
            value: self.code.parameter("ptr" if isinstance(value.type, ir.MemRefType) else element_name(value.type))
            for value in self.outside
            if value.constant is None
        }
        self.bounds = [
            self.code.index(self.code.parameter("i64")) if bound == ir.DYNAMIC else self.code.size(bound)
            for bound in op.bounds
        ]
        self.sizes, self.has_free_sizes = [*op.bounds, 1], ir.has_free_sizes(op.bounds)
        self.shares, self.share = shares, self.code.index(self.code.parameter("i64")) if shares > 1 else Index()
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
        # From the generator: which channels of a block each of its vectors holds.
        self.orders: Sequence[tuple[int, ...]] = ()
        self.accesses: dict[Operand, Access] = {}
        self.noted: Extremes | None = None
        self._locate({operand: address_of(operand) for operand in self.parts.operands})

    def _locate(self, addresses: dict[Operand, ir.AffineExpr]) -> None:
        self._addresses = addresses
        self._distances = {operand: Distances.of(address, self.sizes) for operand, address in addresses.items()}

    @contextlib.contextmanager
    def noting_extremes(self) -> Iterator[None]:
        """Goes around all the kernel's loops."""
        if note := self.parts.note:
            self.noted = Extremes(self.code, self.target.lanes)
        yield
        if note and self.noted:
            self.noted.finish(self.arguments[note.least], self.arguments[note.greatest])

    def constant(self, array: ir.Array) -> Value:
        self.has_read_contents = True
        return self.code.offset(*self._place(array))

    def constant_apart(self, array: ir.Array) -> Value:
        """It is an argument of the kernel, so its size moves no other constant, and like layers still share code."""
        self.has_read_contents = True
        return self._argument(array)

    def _place(self, array: ir.Array) -> tuple[Value, int]:
        if array.nbytes < LARGE_CONSTANT or self.target.embedded:
            return self._pool, self.constants.add(array.tobytes())
        return self._argument(array), 0

    def _argument(self, array: ir.Array) -> Value:
        data = bytes_of(array)
        for pointer, known in self.weights.items():
            if known.size == data.size and (known.ctypes.data == data.ctypes.data or np.array_equal(known, data)):
                return pointer
        self.weights[pointer := self.code.parameter("ptr")] = data
        return pointer

    def scratch(self, size: int) -> Value:
        """Memory for the generator's own use. The plan has made it the last extra."""
        buffer = self.parts.op.operands[-2]
        if buffer.type != ir.MemRefType((size,), ir.I8):
            raise self.parts.op.error(f"needs {size} bytes of scratch for its plan")
        return self.arguments[buffer]

    def channel_table(self, values: ir.Array, type: ir.Type) -> Access:
        """Stores a value for each channel, or one for all, so that every vector of them is one load."""
        if len(values) == 1:
            offset = self.constants.add(values.astype(type.dtype).tobytes())
            return Access(self._pool, offset, type, Index(), Distances(Index()))
        order = [channel for lanes in self.orders for channel in lanes]
        padded = np.pad(values.astype(type.dtype), (0, -len(values) % len(order)), "edge")
        offset = self.constants.add(padded.reshape(-1, len(order))[:, order].tobytes())
        address = ir.dims(len(self.bounds))[self.channel]
        return Access(self._pool, offset, type, address, Distances(address), np.argsort(order).tolist())

    def access(self, operand: Operand) -> Access:
        if operand not in self.accesses:
            array, type, address = operand.value.constant, ir.element_type(operand.value.type), self._addresses[operand]
            located = type, address, self._distances[operand]
            if array is None:
                pointer = self.arguments[operand.value]
                self.accesses[operand] = Access(pointer, 0, *located, slack=self.slack(operand.value))
            elif address.dimension == self.channel and self.orders:
                self.accesses[operand] = self.channel_table(array.ravel(), type)
            else:
                pointer, offset = self._place(array)
                self.accesses[operand] = Access(pointer, offset, *located)
        return self.accesses[operand]

    def slack(self, buffer: ir.Value) -> int:
        """How many bytes may be read after any element."""
        view = root_of(buffer).owner
        return self.target.slack if isinstance(view, memref.ViewOp) and is_arena(view.source) else 0

    def far_elements(self, buffer: ir.Value) -> int | None:
        """How many elements the whole buffer around it has, if they may be too many for the core's own cache."""
        whole = root_of(buffer).type
        if not isinstance(whole, ir.MemRefType) or not whole.is_static:
            return None
        return whole.size if limits(whole.size)[1] * whole.dtype.itemsize > FAR_BYTES else None

    def cursor(self, operand: Operand, point: Point) -> Cursor:
        return Cursor(self.code, self.access(operand), point)

    def block_of(self, operand: Operand) -> int:
        """How many channels each of its blocks has, or 0."""
        channel, size = ir.dims(len(self.bounds))[self.channel], operand.map.results and operand.value.shape[-1]
        is_a_block = size in (self.target.block, self.target.wide_block)
        return size if size and is_a_block and operand.map.results[-1] == channel % size else 0

    def is_blocked(self, operand: Operand) -> bool:
        return bool(self.block_of(operand))

    @property
    def has_blocked_operand(self) -> bool:
        return any(map(self.is_blocked, self.parts.operands))

    def distances(self, operand: Operand) -> Distances:
        return self._distances[operand]

    def address(self, operand: Operand) -> ir.AffineExpr:
        """For distances within a tile."""
        return self._distances[operand].address

    def stride(self, operand: Operand, loop: int) -> int | None:
        return stride_along(self.address(operand), loop)

    def merge_loops(self, loops: Sequence[int], shortest: int = 0) -> list[int]:
        """Folds each loop into the next where every operand runs on evenly. Gives those left that run more than once.

        A dynamic loop is not folded into one shorter than `shortest`.
        """
        kept: list[int] = []
        for inner in (loop for loop in loops if self.bounds[loop] != Index.of(1)):
            size = self.sizes[inner]
            allowed = kept and size != ir.DYNAMIC and not self.counted_loops & {kept[-1], inner}
            allowed = allowed and (self.sizes[kept[-1]] != ir.DYNAMIC or not ir.is_fixed(size) or size >= shortest)
            if allowed and all(runs_on(each, kept[-1], inner, size) for each in self._addresses.values()):
                outer = kept.pop()
                if self.sizes[outer] == ir.DYNAMIC:
                    self.bounds[inner], self.sizes[inner] = self.bounds[outer] * self.bounds[inner], ir.DYNAMIC
                else:
                    self.sizes[inner] *= self.sizes[outer]
                    self.bounds[inner] = self.code.size(self.sizes[inner])
                self.bounds[outer], self.sizes[outer] = Index.of(1), 1
                self._locate({operand: _without(each, outer) for operand, each in self._addresses.items()})
            kept.append(inner)
        return kept

    def is_within(self, ranges: Ranges, index: ir.Value, size: int) -> bool:
        """Whether an index that the kernel computes is certain to lie in an axis of this size."""
        if isinstance(index.owner, kernel.IndexOp) and self.parts.bounds[index.owner.dim] == size != ir.DYNAMIC:
            return True
        return ranges.of(index).within((0, limits(size)[0] - 1))

    def last_channels(self, tile: Tile) -> int:
        """If the tile is known to hold the last channel: how many of its channels exist. Otherwise 0."""
        left = self.bounds[self.channel] - tile.point[self.channel]
        return left.constant if not left.terms and left.constant <= tile.valid else 0

    @property
    def lanes(self) -> int:
        return len(self.orders[0])

    def period_of(self, size: int) -> int:
        """After how many channels the groups lie in tiles of this size as they did before."""
        alike = self.group % size == 0 or self.target.block % self.group == 0
        return size if alike else math.lcm(self.group, self.target.block)


def _comes_from_outside(value: ir.Value, op: ir.Operation) -> bool:
    block = value.owner.parent if isinstance(value.owner, ir.Operation) else value.owner
    return not (block and block.parent and block.parent.parent is op)


def _without(address: ir.AffineExpr, loop: int) -> ir.AffineExpr:
    return ir.AffineExpr(tuple(item for item in address.terms if item[0] != ("d", loop)), address.constant)


def placed(point: Sequence[T], loop: int, index: T) -> tuple[T, ...]:
    return (*point[:loop], index, *point[loop + 1 :])


def moved(delta: Delta, loop: int, step: int) -> Delta:
    return (*delta[:loop], delta[loop] + step, *delta[loop + 1 :])
