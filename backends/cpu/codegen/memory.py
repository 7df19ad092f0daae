"""Addresses the elements of a kernel's operands, and moves vectors of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Function, Index, Value, element_name
from qfuse.backends.cpu.planning.addresses import Distances
from qfuse.dialects.kernel.convention import ARENA_ALIGNMENT
from qfuse.ir.affine import Compound

# A position in a loop nest, and a step from it that is known at compile time.
Point = Sequence[Index]
Delta = tuple[int, ...]
# A constant of this many bytes stays an array of its own, which kernels and programs can share.
LARGE_CONSTANT = 2**16


class Weight(NamedTuple):
    """A large constant outside the pool. `slot` is the place in the pool where the code finds its address."""

    slot: int
    data: ir.Array


def bytes_of(array: ir.Array) -> ir.Array:
    """No copy is made of a contiguous array."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


class ConstantPool:
    """Arrays laid end to end, each aligned for vector loads."""

    def __init__(self, alignment: int = ARENA_ALIGNMENT) -> None:
        self._alignment = alignment
        self._offsets: dict[bytes, int] = {}
        self._size = 0

    def add(self, data: bytes) -> int:
        """The offset of the data. Equal arrays share their place."""
        if data not in self._offsets:
            self._offsets[data] = self._size
            self._size += len(data) + -len(data) % self._alignment
        return self._offsets[data]

    def contents(self) -> bytes:
        return b"".join(part for data in self._offsets for part in (data, bytes(-len(data) % self._alignment)))


def stored_name(type: ir.Type) -> str:
    """The LLVM type of an element in memory, where it takes as many bytes as in NumPy."""
    name = element_name(type)
    return f"i{8 * type.dtype.itemsize}" if name.startswith("i") else name


def to_stored(code: Function, value: Value, type: ir.Type) -> Value:
    return code.cast("sext" if type.dtype.kind == "i" else "zext", value, stored_name(type))


def from_stored(code: Function, value: Value, type: ir.Type) -> Value:
    """As in NumPy, any byte but 0 is true."""
    name = element_name(type)
    return code.binary("icmp ne", value, 0) if name == "i1" else code.cast("trunc", value, name)


@dataclass
class Access:
    """An operand in memory. It starts `offset` bytes after `pointer`; `address` counts elements from there."""

    pointer: Value
    offset: int
    type: ir.Type
    address: ir.AffineExpr
    # The address again, for offsets within a tile.
    distances: Distances
    # For a table in the order of the vectors' lanes: the place of each channel within its block.
    places: Sequence[int] = ()
    # How many bytes after any element may be read too.
    slack: int = 0

    @property
    def size(self) -> int:
        return self.type.dtype.itemsize

    @property
    def place(self) -> tuple[Value, int]:
        return self.pointer, self.offset


class Cursor:
    """An operand near one point."""

    def __init__(self, code: Function, access: Access, point: Point) -> None:
        self._code, self._access, self._point = code, access, point
        self._distances = access.distances.address
        self._origin = self._distances.evaluate([0] * len(point))
        self._start = code.offset(
            access.pointer, Index.of(access.address.evaluate(point)) * access.size + access.offset
        )
        self._element = stored_name(access.type)
        # The offsets of padding that nothing reads. A store may run over them.
        self.unused: set[int] = set()
        # Loops along which a step's size depends on where it starts.
        self._uneven = {
            loop
            for term, _ in access.address.terms
            if isinstance(term, Compound) and not _starts_a_period(term, point)
            for loop in term.lhs.dimensions | term.rhs.dimensions
        }

    def pointer(self, offset: int = 0) -> Value:
        """The address `offset` elements on."""
        return self._code.offset(self._start, self._access.distances.elements(offset) * self._access.size)

    def offset(self, delta: Delta) -> int:
        return int(self._distances.evaluate(delta) - self._origin)

    def offsets(self, points: Sequence[Any]) -> list[int]:
        """Those of a vector's lanes. For each loop, `points` has a step for all of them, or an array."""
        offsets = self._distances.evaluate(points) - self._origin + 0 * sum(points)
        if len(places := self._access.places):
            offsets += np.take(places, offsets % len(places)) - offsets % len(places)
        return list(offsets.tolist())

    def read(self, offset: int, count: int) -> Value:
        return self._code.load(self.pointer(offset), self._element, count)

    def read_at_least(self, offset: int, count: int) -> Value:
        return self.read(offset, rounded_up(count, self._access.slack // self._access.size))

    def load(self, points: Sequence[Any]) -> Value:
        code = self._code
        if any(np.any(points[loop]) for loop in self._uneven):
            moved = (map(Index.__add__, self._point, steps) for steps in np.broadcast(*points))
            loaded = code.vector([Cursor(code, self._access, list(point)).read(0, 0) for point in moved])
        else:
            offsets = self.offsets(points)
            runs = runs_of(offsets, 4 * len(offsets))
            if len(runs) <= max(len(offsets) // 4, 1) and sum(map(len, runs)) <= 4 * len(offsets):
                loaded = load_runs(code, self.read_at_least, offsets, runs)
                # LLVM would move equal shuffles to after the arithmetic on their results.
                loaded = loaded if offsets == list(runs[0]) else code.apart(loaded)
            else:
                loaded = code.vector([self.read(offset, 0) for offset in offsets])
        return from_stored(code, loaded, self._access.type)

    def store(
        self, value: Value, offsets: Sequence[int | None], finish: Callable[[Value], Value] | None = None
    ) -> None:
        """Writes each lane that has an offset, in as few stores as possible. `finish` gets the lanes in their order."""
        code = self._code
        lane_of = dict(sorted({offset: offsets.index(offset) for offset in offsets if offset is not None}.items()))
        lanes = list(lane_of.values())
        ordered = code.shuffle(lanes + sorted(set(range(value.lanes)).difference(lanes)), code.apart(value))
        ordered = to_stored(code, code.apart(finish(ordered)) if finish else ordered, self._access.type)
        place_of, runs = {offset: place for place, offset in enumerate(lane_of)}, list[range]()
        for offset in lane_of:
            start = runs.pop().start if runs and runs[-1].stop == offset else offset
            end = offset + 1
            while end in self.unused:
                end += 1
            runs.append(range(start, end))
        for run in runs:
            code.store(code.shuffle([place_of.get(offset) for offset in run], ordered), self.pointer(run.start))


def rounded_up(count: int, slack: int) -> int:
    """A power of two if that is at most `slack` more, since any other count takes several loads."""
    whole = 1 << (count - 1).bit_length()
    return whole if whole <= count + slack else count


def runs_of(offsets: Iterable[int], reach: int) -> list[range]:
    """The fewest ranges of at most `reach` elements that cover the offsets."""
    runs: list[range] = []
    for offset in sorted(set(offsets)):
        start = runs.pop().start if runs and offset < runs[-1].start + reach else offset
        runs.append(range(start, offset + 1))
    return runs


def load_runs(
    code: Function, read: Callable[[int, int], Value], offsets: Sequence[int], runs: Sequence[range]
) -> Value:
    """The elements at these offsets, with one `read(offset, count)` for each run."""
    parts = [
        code.shuffle([offset - run.start if offset in run else None for offset in offsets], read(run.start, len(run)))
        for run in runs
    ]
    return code.blend(parts, [next(index for index, run in enumerate(runs) if offset in run) for offset in offsets])


def _starts_a_period(term: Compound, point: Point) -> bool:
    if (
        term.kind == "*"
        or term.rhs.terms
        or not ir.is_fixed(term.rhs.constant, term.lhs.constant)
        or not term.lhs.is_linear
    ):
        return False
    return (Index.of(term.lhs.evaluate(point)) - term.lhs.constant) % term.rhs == Index()
