"""The last steps of an epilogue, where values become 8 or 16 bits wide.

A final offset and limits are applied to several vectors at once, by saturating packs, and so is a final table.
"""

from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Value, constant, element_name
from qfuse.backends.cpu.codegen.instructions import look_up, pack, packed_order
from qfuse.backends.cpu.codegen.memory import Cursor
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.dialects.arith.intervals import Range
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.analysis.clamps import Clamp, as_clamp, as_stored
from qfuse.transforms.analysis.ranges import Ranges

# Where each lane of a vector is stored, if anywhere.
Offsets = list[int | None]
Placed = tuple[Value, Offsets]


class Narrowing:
    """Stores `together` vectors of `source` at a time. This one stores them as they are."""

    together = 1

    def __init__(self, nest: Nest, source: ir.Value) -> None:
        self._nest, self._code, self.source = nest, nest.code, source
        self._element = element_name(nest.parts.output.value.type)

    def store(self, output: Cursor, vectors: Sequence[Placed]) -> None:
        output.store(*vectors[0])


def choose_narrowing(nest: Nest, ranges: Ranges) -> Narrowing:
    (result,) = nest.parts.op.epilogue.block.terminator.operands
    if element_name(result.type) not in ("i8", "i16"):
        return Narrowing(nest, result)
    clamp = as_stored(result, ranges)
    load = clamp.source.owner
    if isinstance(load, memref.LoadOp) and nest.target.byte_lookup and clamp.high - clamp.low < 256:
        table = load.memref.constant
        if table is not None and table.shape == (256,) and table.dtype == np.int8:
            index = as_clamp(load.indices[0], ranges)
            if index.range.within((0, 255)) and _can_pack(nest, index):
                entries = table.view(np.uint8) if clamp.unsigned else table
                return _ThroughTable(nest, index, (entries.astype(int) + clamp.offset).clip(clamp.low, clamp.high))
    if clamp.source.type == ir.I32 and _can_pack(nest, clamp):
        return _Packed(nest, clamp, bytes=element_name(result.type) == "i8")
    return _Clamped(nest, clamp)


def _can_pack(nest: Nest, clamp: Clamp) -> bool:
    fits = max(abs(clamp.low - clamp.offset), abs(clamp.high - clamp.offset), abs(clamp.offset), clamp.high) < 2**15
    within_lanes = clamp.source.type in (ir.I8, ir.I16) or (clamp.source.type == ir.I32 and not clamp.unsigned)
    return bool(nest.target.packs) and nest.lanes == nest.target.lanes and within_lanes and fits


class _Clamped(Narrowing):
    def __init__(self, nest: Nest, clamp: Clamp) -> None:
        super().__init__(nest, clamp.source)
        self._clamp = clamp

    def store(self, output: Cursor, vectors: Sequence[Placed]) -> None:
        ((value, offsets),), clamp = vectors, self._clamp
        if clamp.low == clamp.high:
            output.store(constant(clamp.low, self._element, value.lanes), offsets)
            return
        unshifted = clamp.shifted(-clamp.offset)
        value = self._limit(value, unshifted.range, unshifted.unclamped, clamp.unsigned)
        value = self._code.resize(value, self._element, clamp.unsigned)
        output.store(self._code.binary("add", value, clamp.offset % 2**value.bits) if clamp.offset else value, offsets)

    def _limit(self, value: Value, wanted: Range, reached: Range, unsigned: bool) -> Value:
        prefix = "u" if unsigned else "s"
        value = self._code.overloaded(f"{prefix}max", value, wanted.low) if wanted.low > reached.low else value
        return self._code.overloaded(f"{prefix}min", value, wanted.high) if wanted.high < reached.high else value


class _Packed(_Clamped):
    def __init__(self, nest: Nest, clamp: Clamp, bytes: bool) -> None:
        super().__init__(nest, clamp)
        self.together = 4 if bytes else 2

    def store(self, output: Cursor, vectors: Sequence[Placed]) -> None:
        output.store(*self._pack(vectors))

    def _pack(self, vectors: Sequence[Placed]) -> Placed:
        code, clamp = self._code, self._clamp
        halves = self._pairs([(code.resize(value, "i32", clamp.unsigned), offsets) for value, offsets in vectors])
        if clamp.offset:
            halves = [(code.overloaded("sadd.sat", value, clamp.offset), offsets) for value, offsets in halves]
        if self.together == 2:
            return self._limit(halves[0][0], clamp.range, clamp.unclamped, unsigned=False), halves[0][1]
        unsigned = clamp.high > 127 or clamp.low == 0
        ((value, offsets),) = self._pairs(halves, unsigned)
        reached = Range.of_array(np.clip(clamp.unclamped, *ir.IntegerType(8, "ui" if unsigned else "i").limits))
        return self._limit(value, clamp.range, reached, unsigned), offsets

    def _pairs(self, vectors: Sequence[Placed], unsigned: bool = False) -> list[Placed]:
        if len(vectors) % 2:
            vectors = [*vectors, (vectors[-1][0], [None] * vectors[-1][0].lanes)]
        return [
            (
                pack(self._code, self._nest.target, first, second, unsigned),
                packed_order(first_offsets, second_offsets, first.bits),
            )
            for (first, first_offsets), (second, second_offsets) in zip(vectors[::2], vectors[1::2], strict=True)
        ]


class _ThroughTable(_Packed):
    """The table holds bytes. For wider outputs they count from the least entry."""

    def __init__(self, nest: Nest, index: Clamp, entries: ir.Array) -> None:
        super().__init__(nest, index, bytes=True)
        self._least = 0 if self._element == "i8" else int(entries.min())
        self._table = (entries - self._least).astype(np.uint8)

    def store(self, output: Cursor, vectors: Sequence[Placed]) -> None:
        indices, offsets = self._pack(vectors)
        output.store(
            look_up(self._code, self._nest.target, self._table, indices, self._nest.constant), offsets, self._widen
        )

    def _widen(self, entries: Value) -> Value:
        wide = self._code.resize(entries, self._element, unsigned=True)
        return self._code.binary("add", wide, self._least) if self._least else wide
