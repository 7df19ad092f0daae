"""Chooses which chains of kernels run together over bands of rows, and marks them for `-tile-bands`.

Inside a band, tensors shrink to a few rows. That keeps them in cache, gives each thread work of its own, and lets
the arena be small. It costs the rows that neighbouring bands both compute. Dynamic programming over the kernels, in
order, finds the cheapest division within a budget of memory.

Which of a kernel's loops runs over *rows* follows from the kernels that read it. Loops outside the rows that no kernel
of the chain looks across, such as a batch or the heads of attention, are *samples*: a band has one of each.
"""

import bisect
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qfuse import ir
from qfuse.backends.cpu.generators.choice import generator_of
from qfuse.backends.cpu.planning.addresses import stride_along
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.scheduling.costs import (
    CACHE_BYTES,
    FORK_CYCLES,
    cycles,
    expected_size,
    useful_threads,
    worth_sharing,
)
from qfuse.backends.cpu.scheduling.layout import find_target
from qfuse.backends.cpu.targets import Target
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import KernelParts, Operand
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.ir.sizes import names_in
from qfuse.transforms.analysis.products import Products
from qfuse.transforms.tiling.bands import mark_band
from qfuse.transforms.tiling.nest import Nest

# On the last kernel of a chain: the number of its loops over bands. Together they write each element once.
BAND_LOOPS = "qfuse.band_loops"
_VIEWS = (tensor.PadOp, tensor.CollapseShapeOp, tensor.ExpandShapeOp, tensor.ExtractSliceOp)
_ROWS_OF_PIXELS = 1
_LONGEST_CHAIN = 12
# How many kernels may lie between the two products of attention.
_FARTHEST_SCORES = 32
# Attention's scores are costed as if each free length were this many times its typical value.
_LONG_OVER_TYPICAL = 8
# How much slower than the fastest division the smallest may be, by the cost model.
_SLOWDOWN_FOR_MEMORY = 1.25
# Cycles for each byte that comes from beyond the core's own cache, and for each call of a kernel.
_FAR_BYTE = 1 / 24
_CALL = 150


class _Read(NamedTuple):
    """Steps [r, r + n) read `(n - 1) * step + span` places along an axis of `value`, or of its padded form."""

    value: ir.Value
    # None unless the loop moves evenly along just one axis. Each step then counts as reading all of the value.
    axis: int | None
    step: int
    span: int


@dataclass(eq=False)
class _Layer:
    op: kernel.FusedOp
    cycles: float
    constant_bytes: int
    inputs: list[ir.Value]
    # If it is a product of two variables, as in attention: the one that stands for the weights.
    right_factor: ir.Value | None
    # The loops that choose among that factor's matrices, such as the heads.
    matrix_loops: frozenset[int]
    # For each loop that can be cut: how it reads the inputs.
    cuts: dict[int, list[_Read]]

    @property
    def result(self) -> ir.Value:
        return self.op.results[0]

    def extent(self, loop: int) -> int:
        return max(ir.typical(self.op.bounds[loop]), 1)


# The loop that has one role, in each kernel of a chain, from the last kernel to the first.
_Role = dict[_Layer, int]


def _extended(role: _Role, layer: _Layer) -> _Role | None:
    """With the kernel before the chain. None if its readers cut it along no axis, or along several."""
    reads = [read for reader, loop in role.items() for read in reader.cuts[loop]]
    axes = [read.axis for read in reads if read.value is layer.result]
    if len(set(axes)) != 1 or axes[0] is None:
        return None
    loop = layer.op.indexing_maps[-1].results[axes[0]].dimension
    if loop is None or loop not in layer.cuts:
        return None
    # With a free number of rows, no bound can be shown on the rows that several readers take together.
    is_bounded = ir.is_fixed(layer.op.bounds[loop]) or len(axes) < 2 or _is_one_to_one(role)
    return role | {layer: loop} if is_bounded else None


def _is_one_to_one(role: _Role) -> bool:
    return all(
        read.axis is None or read.step == read.span == 1 for each, loop in role.items() for read in each.cuts[loop]
    )


class _Segment(NamedTuple):
    start: int
    # A band's size along some loops of the last kernel. Empty for a kernel on its own.
    band: dict[int, int]
    cycles: float
    bytes: int


def plan_bands(function: ir.Operation, target: str, threads: int, optimize: str) -> None:
    machine = find_target(function, target)
    threads = useful_threads(function, machine, threads)
    layers = [_layer(op, machine) for op in function.regions[0].block if isinstance(op, kernel.FusedOp) and op.results]
    tensors = (value for layer in layers for value in (layer.result, *layer.inputs))
    if not all(value.shaped.is_static for value in tensors):
        return
    planner = _Planner(layers := _with_attention_together(layers, threads), threads)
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
            mark_band(layers[end].op, segment.band, [layer.op for layer in layers[segment.start : end]], threads > 1)
            layers[end].op.attributes[BAND_LOOPS] = ir.IntegerAttr(1 if threads > 1 else len(segment.band), ir.I64)


def _with_attention_together(layers: Sequence[_Layer], threads: int) -> list[_Layer]:
    """What serves only the left factor of a product of two variables comes right before it, as a chain must.

    Queries, keys and values are then all held at once. On one thread that pays only if the scores are larger.
    """
    order: list[_Layer] = []
    for layer in layers:
        group = [layer]
        right = layer.right_factor
        pays = right and (threads > 1 or max(map(_traffic, layer.inputs)) > 3 * _bytes(right))
        for earlier in order[:-_FARTHEST_SCORES:-1] if pays else ():
            if set(earlier.result.users) <= {each.op for each in group} and earlier.result is not layer.right_factor:
                group.insert(0, order.pop(order.index(earlier)))
        order += group
    return order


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


def _traffic(value: ir.Value) -> int:
    """Its bytes. Those of attention's scores grow with the product of two free lengths, which may be long."""
    names = [name for size in value.shape for name in names_in(size)]
    is_inner = all(isinstance(op, kernel.FusedOp) for op in (value.owner, *value.users))
    ends_in_lengths = is_inner and sum(not ir.is_fixed(size) for size in value.shape[1:][-2:]) == 2
    return _bytes(value) * (_LONG_OVER_TYPICAL**2 if len(set(names)) < len(names) or ends_in_lengths else 1)


def _layer(op: kernel.FusedOp, target: Target) -> _Layer:
    operands, nest, plan = KernelParts(op).operands[:-1], Nest.of(op), Plan.of(op)
    constant_bytes = sum(each.value.constant.nbytes for each in operands if each.value.constant is not None)
    inputs = [each for each in operands if each.value.constant is None and isinstance(each.value.type, ir.TensorType)]
    # The last loop holds the lanes, unless each of its steps folds a row of its own.
    along_rows = all(each.map.results[-1].dimension == len(op.bounds) - 1 for each in inputs if each.map.results)
    folds_rows = not plan.dot and bool(op.inputs) and along_rows
    products = Products.of(KernelParts(op)) if plan.dot else None
    cuts = {
        loop: [_read(op, each, loop) for each in inputs]
        for loop in range(op.parallel_loops - (not folds_rows))
        if ir.DYNAMIC not in op.bounds and nest and nest.partitions(loop)
        if not products or generator_of(plan).may_cut(products, loop)
    }
    right = products.weight.operand if products and not products.has_constant_weights else None
    factor, picking = (right.value, right.map.dimensions) if right else (None, frozenset[int]())
    return _Layer(
        op, cycles(op, target), constant_bytes, [_unpadded(each.value) for each in inputs], factor, picking, cuts
    )


def _read(op: kernel.FusedOp, operand: Operand, loop: int) -> _Read:
    indices = {axis: index for axis, index in enumerate(operand.map.results) if loop in index.dimensions}
    axis, index = indices.popitem() if len(indices) == 1 else (None, ir.AffineExpr())
    if not index.is_linear or not (step := stride_along(index, loop)):
        return _Read(_unpadded(operand.value), None, 0, 2**31)
    low, high = index.limits([1 if each == loop else ir.typical(bound) for each, bound in enumerate(op.bounds)])
    return _Read(_unpadded(operand.value), axis, step, high - low + 1)


class _Planner:
    def __init__(self, layers: Sequence[_Layer], threads: int) -> None:
        self._layers, self._threads = layers, threads
        # Each chain, and each size of band, asks again.
        self._bytes, self._traffic = functools.cache(_bytes), functools.cache(_traffic)
        self._position: dict[ir.Operation, int] = {layer.op: index for index, layer in enumerate(layers)}
        self._last_read = [max([index + 1, *self._reading(layer.result)]) for index, layer in enumerate(layers)]
        self._live: list[list[int]] = [[] for _ in range(len(layers) + 1)]
        for index, last in enumerate(self._last_read):
            for position in range(index + 1, last + 1):
                self._live[position].append(index)

    def _reading(self, value: ir.Value) -> Iterator[int]:
        """The layers that read a value, or a reshape, a slice or a pad of it."""
        for user in value.users:
            if user in self._position:
                yield self._position[user]
            elif isinstance(user, _VIEWS):
                yield from self._reading(user.result)

    def segments_ending_at(self, end: int) -> Iterator[_Segment]:
        last = self._layers[end]
        touched = sum(map(self._traffic, (last.result, *last.inputs)))
        alone = last.cycles + _CALL + (touched * _FAR_BYTE if touched > CACHE_BYTES * self._threads else 0)
        if worth_sharing(last.cycles, self._threads):
            # Half of what a thread reads was written by another.
            alone = (alone + touched * _FAR_BYTE / 2) / self._threads + FORK_CYCLES
        yield _Segment(end, {}, alone, self._held(end) + self._bytes(last.result))
        roles = {loop: {last: loop} for loop in last.cuts}
        for start in range(end - 1, max(end - _LONGEST_CHAIN, -1), -1):
            first, *rest = self._layers[start : end + 1]
            readers = _readers(first.result)
            if not (readers and all(start < self._position.get(reader, -1) <= end for reader in readers)):
                return
            if any(first.result is layer.right_factor for layer in rest):
                return
            roles = {loop: longer for loop, role in roles.items() if (longer := _extended(role, first))}
            # Rows of pixels are cut, and not their columns. In attention, the heads lie outside the queries.
            product = next((layer for layer in (first, *rest) if layer.right_factor), last)
            depth = {loop: (role[product] not in product.matrix_loops, role[product]) for loop, role in roles.items()}
            loop = max(depth, key=depth.__getitem__, default=None) if product.right_factor else _ROWS_OF_PIXELS
            if loop is None or loop not in roles:
                return
            outside = (each for each in roles if depth[each] < depth[loop])
            samples = [each for each in outside if _is_one_to_one(roles[each]) and last.op.bounds[each] != 1]
            for band in {-(-last.extent(loop) // count) for count in range(2 - bool(samples), last.extent(loop) + 1)}:
                yield self._banded(start, roles[loop], samples, band)

    def _held(self, position: int) -> int:
        """The bytes of the earlier results that are still needed when a layer starts."""
        return sum(self._bytes(self._layers[index].result) for index in self._live[position])

    def _banded(self, start: int, role: _Role, samples: Sequence[int], band: int) -> _Segment:
        """The cost of running a chain over bands of so many rows.

        Going back from the last kernel gives the rows that each must compute. A band costs their share of each kernel's
        cycles, the calls, and reading the weights: slowly, if they and the band's scratch overflow the cache.
        """
        chain = list(reversed(role))
        last, extents = chain[-1], {layer: layer.extent(loop) for layer, loop in role.items()}
        count, rows = math.prod(map(last.extent, samples)), {last.result: band}
        for layer, loop in role.items():
            rows[layer.result] = min(rows[layer.result], extents[layer])
            for read in layer.cuts[loop]:
                rows[read.value] = max(rows.get(read.value, 0), (rows[layer.result] - 1) * read.step + read.span)
        sizes = [
            self._bytes(layer.result) * (rows[layer.result] + 1) // (extents[layer] * count) for layer in chain[:-1]
        ]
        scratch = max(
            sum(size for index, size in enumerate(sizes[: step + 1]) if self._last_read[start + index] >= start + step)
            for step in range(len(chain))
        )
        each = sum(layer.cycles * rows[layer.result] / (extents[layer] * count) + 2 * _CALL for layer in chain)
        constants = sum(layer.constant_bytes for layer in chain)
        each += (constants + 2 * sum(sizes)) * _FAR_BYTE if constants + scratch > CACHE_BYTES else constants / 64
        ends, bands = sum(map(self._traffic, (last.result, *chain[0].inputs))), -(-extents[last] // band) * count
        total = each * -(-bands // self._threads) + (ends * _FAR_BYTE / self._threads if ends > CACHE_BYTES else 0)
        held = self._held(start) + self._bytes(last.result) + scratch * self._threads
        cut = dict.fromkeys(samples, 1) | {role[last]: band}
        return _Segment(start, cut, total + FORK_CYCLES * (self._threads > 1), held)
