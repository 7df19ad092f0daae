"""Chooses which chains of kernels run together over bands of rows, and marks them for `-tile-bands`.

Inside a band, tensors shrink to a few rows. That keeps them in cache, gives each thread work of its own, and lets
the arena be small. It costs the rows that neighbouring bands both compute. Dynamic programming over the kernels, in
order, finds the cheapest division within a budget of memory.
"""

import bisect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qfuse import ir
from qfuse.backends.cpu.planning.addresses import stride_along
from qfuse.backends.cpu.planning.costs import (
    CACHE_BYTES,
    FORK_CYCLES,
    cycles,
    expected_size,
    useful_threads,
    worth_sharing,
)
from qfuse.backends.cpu.planning.layout import find_target
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.targets import Target
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import KernelParts
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.transforms.tiling.bands import mark_band
from qfuse.transforms.tiling.nest import Nest

# A kernel's rows. They are another's only if both run along one axis of the tensor between them.
_ROW_LOOP = 1
_SAMPLE_LOOP = 0
_LONGEST_CHAIN = 12
# How much slower than the fastest division the smallest may be, by the cost model.
_SLOWDOWN_FOR_MEMORY = 1.25
# Cycles for each byte that comes from beyond the core's own cache, and for each call of a kernel.
_FAR_BYTE = 1 / 24
_CALL = 150


class _Read(NamedTuple):
    """Rows [r, r + n) of the output read `(n - 1) * step + span` rows of `value`, or of its padded form."""

    value: ir.Value
    # Empty if each row of the output reads all of the value.
    axes: list[int]
    step: int
    span: int


@dataclass(eq=False)
class _Layer:
    op: kernel.FusedOp
    cycles: float
    constant_bytes: int
    # 0 if the kernel cannot be cut along rows.
    rows: int
    reads: list[_Read]

    @property
    def result(self) -> ir.Value:
        return self.op.results[0]

    def is_read_by_rows(self, readers: Sequence["_Layer"]) -> bool:
        """If not, as after a transpose, a reader's band would cut this kernel's channels, or need all its rows."""
        axes = _row_axes(self.op.indexing_maps[-1])
        reads = [read for reader in readers for read in reader.reads if read.value is self.result]
        has_windows = any(read.span > 1 for reader in readers for read in reader.reads if read.axes)
        # With a free number of rows, no bound can be shown on the rows that several readers take together.
        is_bounded = ir.is_fixed(self.op.bounds[_ROW_LOOP]) or len(reads) < 2 or not has_windows
        return is_bounded and all(read.axes == axes for read in reads)

    @property
    def has_free_samples(self) -> bool:
        """Whether its first loop runs a free number of times, each of which reads a sample of its own."""
        nest, maps = Nest.of(self.op), self.op.indexing_maps
        firsts = (map.results[0].dimension for map in maps if _SAMPLE_LOOP in map.dimensions)
        is_free = isinstance(self.op.bounds[_SAMPLE_LOOP], ir.FreeSize)
        return is_free and nest is not None and nest.partitions(_SAMPLE_LOOP) and set(firsts) == {_SAMPLE_LOOP}


class _Segment(NamedTuple):
    start: int
    # Rows in a band, or 0 for a kernel on its own.
    band: int
    cycles: float
    bytes: int


def plan_bands(function: ir.Operation, target: str, threads: int, optimize: str) -> None:
    machine = find_target(function, target)
    threads = useful_threads(function, machine, threads)
    layers = [_layer(op, machine) for op in function.regions[0].block if isinstance(op, kernel.FusedOp) and op.results]
    tensors = (value for layer in layers for value in (layer.result, *(read.value for read in layer.reads)))
    if not all(value.shaped.is_static for value in tensors):
        return
    planner = _Planner(layers, threads)
    options = [list(planner.segments_ending_at(end)) for end in range(len(layers))]
    total, chosen = _cheapest(options, math.inf)
    if optimize == "memory":
        budgets = sorted({segment.bytes for segments in options for segment in segments})
        fitting = bisect.bisect_left(
            budgets, True, key=lambda budget: _cheapest(options, budget)[0] <= total * _SLOWDOWN_FOR_MEMORY
        )
        _, chosen = _cheapest(options, budgets[fitting] if budgets else 0)
    for end, segment in chosen.items():
        if segment.band:
            *earlier, last = chain = layers[segment.start : end + 1]
            sizes = {_SAMPLE_LOOP: 1} if all(layer.has_free_samples for layer in chain) else {}
            mark_band(last.op, sizes | {_ROW_LOOP: segment.band}, [layer.op for layer in earlier], threads > 1)


def _cheapest(options: Sequence[Sequence[_Segment]], budget: float) -> tuple[float, dict[int, _Segment]]:
    """The cost of the best division, and its segments by their last layer."""
    totals, best = [0.0], []
    for segments in options:
        best.append(min(segments, key=lambda segment: (segment.bytes > budget, totals[segment.start] + segment.cycles)))
        totals.append(math.inf if best[-1].bytes > budget else totals[best[-1].start] + best[-1].cycles)
    chosen, end = {}, len(options) - 1
    while end >= 0:
        chosen[end], end = best[end], best[end].start - 1
    return totals[-1], chosen


def _unpadded(value: ir.Value) -> ir.Value:
    return value.owner.source if isinstance(value.owner, tensor.PadOp) else value


def _readers(value: ir.Value) -> list[ir.Operation]:
    return [
        reader for user in value.users for reader in (user.result.users if isinstance(user, tensor.PadOp) else [user])
    ]


def _bytes(value: ir.Value) -> int:
    """With the halo, if it has one."""
    padded = (user.result for user in value.users if isinstance(user, tensor.PadOp))
    return expected_size(next(padded, value)) * value.type.dtype.itemsize


def _row_axes(map: ir.AffineMap) -> list[int]:
    return [axis for axis, index in enumerate(map.results) if _ROW_LOOP in index.dimensions]


def _layer(op: kernel.FusedOp, target: Target) -> _Layer:
    parts, nest = KernelParts(op), Nest.of(op)
    cuttable = op.parallel_loops > _ROW_LOOP + 1 and ir.DYNAMIC not in op.bounds and not Plan.of(op).winograd
    cuttable = cuttable and nest is not None and nest.partitions(_ROW_LOOP)
    reads, constant_bytes = [], 0
    for operand in parts.operands[:-1]:
        indices = [index for index in operand.map.results if _ROW_LOOP in index.dimensions]
        if operand.value.constant is not None:
            constant_bytes += operand.value.constant.nbytes
        elif isinstance(operand.value.type, ir.TensorType):
            step, span = 0, 2**31
            if cuttable and len(indices) == 1 and indices[0].is_linear:
                low, high = indices[0].limits(
                    [1 if loop == _ROW_LOOP else ir.typical(bound) for loop, bound in enumerate(op.bounds)]
                )
                step, span = stride_along(indices[0], _ROW_LOOP) or 0, high - low + 1
            cuttable = cuttable and (step > 0 or not indices)
            reads.append(_Read(_unpadded(operand.value), _row_axes(operand.map), step, span))
    return _Layer(op, cycles(op, target), constant_bytes, ir.typical(op.bounds[_ROW_LOOP]) if cuttable else 0, reads)


class _Planner:
    def __init__(self, layers: Sequence[_Layer], threads: int) -> None:
        self._layers, self._threads = layers, threads
        self._position: dict[ir.Operation, int] = {layer.op: index for index, layer in enumerate(layers)}
        # The last layer that reads each result. Any other user counts as the next layer, which is close enough.
        self._last_read = [
            max((self._position.get(reader, index + 1) for reader in _readers(layer.result)), default=index)
            for index, layer in enumerate(layers)
        ]
        self._live: list[list[int]] = [[] for _ in range(len(layers) + 1)]
        for index, last in enumerate(self._last_read):
            for position in range(index + 1, last + 1):
                self._live[position].append(index)

    def segments_ending_at(self, end: int) -> Iterator[_Segment]:
        last = self._layers[end]
        touched = _bytes(last.result) + sum(_bytes(read.value) for read in last.reads)
        alone = last.cycles + _CALL + (touched * _FAR_BYTE if touched > CACHE_BYTES * self._threads else 0)
        if worth_sharing(last.cycles, self._threads):
            # Half of what a thread reads was written by another.
            alone = (alone + touched * _FAR_BYTE / 2) / self._threads + FORK_CYCLES
        yield _Segment(end, 0, alone, self._held(end) + _bytes(last.result))
        for start in range(end - 1, max(end - _LONGEST_CHAIN, -1), -1):
            chain = self._layers[start : end + 1]
            readers = _readers(chain[0].result)
            inside = all(start < self._position.get(reader, -1) <= end for reader in readers)
            if not (last.rows > 1 and chain[0].rows and readers and inside and chain[0].is_read_by_rows(chain)):
                return
            for band in {-(-last.rows // count) for count in range(2, last.rows + 1)}:
                yield self._banded(start, chain, band)

    def _held(self, position: int) -> int:
        """The bytes of the earlier results that are still needed when a layer starts."""
        return sum(_bytes(self._layers[index].result) for index in self._live[position])

    def _banded(self, start: int, chain: Sequence[_Layer], band: int) -> _Segment:
        bands, rows = -(-chain[-1].rows // band), {chain[-1].result: band}
        for layer in reversed(chain):
            rows[layer.result] = min(rows[layer.result], layer.rows)
            for read in layer.reads:
                rows[read.value] = max(rows.get(read.value, 0), (rows[layer.result] - 1) * read.step + read.span)
        sizes = [_bytes(layer.result) * (rows[layer.result] + 1) // layer.rows for layer in chain[:-1]]
        scratch = max(
            sum(size for index, size in enumerate(sizes[: step + 1]) if self._last_read[start + index] >= start + step)
            for step in range(len(chain))
        )
        each = sum(layer.cycles * rows[layer.result] / layer.rows + 2 * _CALL for layer in chain)
        constants = sum(layer.constant_bytes for layer in chain)
        each += (constants + 2 * sum(sizes)) * _FAR_BYTE if constants + scratch > CACHE_BYTES else constants / 64
        ends = _bytes(chain[-1].result) + sum(_bytes(read.value) for read in chain[0].reads)
        total = each * -(-bands // self._threads) + (ends * _FAR_BYTE / self._threads if ends > CACHE_BYTES else 0)
        held = self._held(start) + _bytes(chain[-1].result) + scratch * self._threads
        return _Segment(start, band, total + FORK_CYCLES * (self._threads > 1), held)
