"""Plans the contractions whose sums are in scalar registers, as on microcontrollers.

A tile's cost is the number of instructions that the layer then runs, plus 16 for each byte of flash that it takes.
"""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.planning.addresses import distances_in, reduction_offsets
from qfuse.backends.cpu.planning.groups import channel_group
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.targets import Dot, Target
from qfuse.dialects.arith.intervals import Range
from qfuse.ir.affine import Compound
from qfuse.transforms.analysis.products import Products

# Gathered inputs of more bytes go in the arena.
MOST_ON_THE_STACK = 512
# Instructions: for an output's epilogue, for a tile's loops, and for a turn of a loop that gathers.
_EPILOGUE, _TILE, _TURN = 5, 12, 5
# The code for one shape of tile, and what a byte of flash is worth.
_TILE_BYTES = 500
_INSTRUCTIONS_FOR_A_BYTE = 16


def suits_scalar_sums(products: Products, target: Target) -> bool:
    """Whether all channels of a group multiply constant weights by the same activations, at offsets that are known."""
    operand, group, channel = products.activation.operand, channel_group(products), products.channel_loop
    for axis, index in enumerate(operand.map.results):
        is_reduced = index.dimensions & set(products.parts.reduced_loops)
        if is_reduced and not ir.is_fixed(*operand.value.shape[axis + 1 :]):
            return False
        if any(isinstance(term, Compound) and term.lhs.dimension != channel for term, _ in index.terms):
            return False
    are_whole = group > 1 and group % target.block == 0 and products.parts.bounds[channel] % group == 0
    return products.has_constant_weights and (not group or are_whole)


def layers_of(weights: ir.Array, dot: Dot) -> list[ir.Array]:
    """Weights that the instruction can take, and that sum to the real ones. After the first, most are zero.

    Weights with a zero point overflow 8 bits, but only their few extremes do.
    """
    layers = []
    while isinstance(dot.weight, ir.IntegerType):
        low, high = dot.weight.limits
        if Range.of_array(weights).within(limits := (low + (dot.style == "pairs"), high)):
            break
        layers.append(weights.clip(*limits))
        weights = weights - layers[-1]
    return [*layers, weights]


class DotSteps(NamedTuple):
    """Each step takes `dot.group` activations. Those after the last of `starts` take `singles`, in turn."""

    starts: list[int]
    singles: list[int]
    # [channel, step, place in the group]
    weights: ir.Array


class Depth:
    """The inputs that any channel needs, as the steps that read them in place, and as those that read them gathered."""

    def __init__(self, products: Products, dot: Dot) -> None:
        offsets = reduction_offsets(distances_in(products.activation.operand, products.parts), products.parts)
        self._dot, self._end = dot, int(offsets.max()) + 1
        self._is_short = np.ptp(offsets) + 1 < dot.group
        order = np.argsort(offsets, kind="stable")
        layers = [(layer, order[np.asarray(layer.any(0))[order]]) for layer in layers_of(products.weights, dot)]
        self._weights = np.hstack([layer[:, used] for layer, used in layers]).astype(np.int8)
        self._offsets = np.concatenate([offsets[used] for _, used in layers]).tolist()
        self.gathered = self._gathered()

    def in_place(self) -> DotSteps | None:
        """A last group steps back, so that none reads beyond the window. None if that is too short for one."""
        starts: list[int] = []
        places, group, previous = [], self._dot.group, math.inf
        for offset in self._offsets:
            if offset <= previous or offset >= starts[-1] + group:
                starts.append(min(offset, self._end - group))
            places.append((len(starts) - 1) * group + offset - starts[-1])
            previous = offset
        return None if self._is_short else DotSteps(starts, [], self._spread(places, len(starts)))

    def _gathered(self) -> DotSteps:
        offsets, group, whole, singles, first = self._offsets, self._dot.group, list[int](), list[int](), 0
        while first < len(offsets):
            is_whole = offsets[first : first + group] == list(range(offsets[first], offsets[first] + group))
            (whole if is_whole else singles).append(first)
            first += group if is_whole else 1
        order = [first + place for first in whole for place in range(group)] + singles
        weights = self._spread(np.argsort(order).tolist(), -(-len(order) // group))
        return DotSteps([offsets[each] for each in whole], [offsets[each] for each in singles], weights)

    def _spread(self, places: list[int], count: int) -> ir.Array:
        spread = np.zeros((len(self._weights), count * self._dot.group), np.int8)
        spread[:, places] = self._weights
        return spread.reshape(len(spread), count, self._dot.group)

    def gathered_bytes(self, pixels: int) -> int:
        return math.prod(self.gathered.weights.shape[1:]) * pixels * gathered_size(self._dot)


def gathered_size(dot: Dot) -> int:
    """The bytes that a gathered activation takes."""
    return 2 if dot.in_halves else 1


def choose(products: Products, plan: Plan, target: Target, extent: tuple[int, int], small: bool) -> Plan:
    """A `small` plan takes nothing from the arena."""
    dot = target.dot(plan.dot)
    depth = Depth(products, dot)
    forms = {True: depth.gathered, False: (in_place := depth.in_place())}
    channels = channel_group(products) or len(products.weights)
    groups = len(products.weights) // channels
    # Steps that are spaced so unevenly load their offsets from a table.
    is_scattered = in_place is not None and len(set(np.diff(in_place.starts).tolist())) > 4

    def cost(tile: Plan) -> float:
        steps, most, width = forms[tile.gathers], tile.rows * tile.columns, tile.blocks * target.block
        if not steps or not _has_room(dot, most, width, tile.gathers):
            return math.inf
        if small and tile.gathers and in_place and depth.gathered_bytes(most) > MOST_ON_THE_STACK:
            return math.inf
        count = steps.weights.shape[1]
        total = groups * (channels + -channels % width) * count * dot.group * _INSTRUCTIONS_FOR_A_BYTE
        for (rows, down), (columns, across) in itertools.product(*map(_spans, extent, (tile.rows, tile.columns))):
            pixels, places = rows * columns, down * across * groups
            if tile.gathers:
                total += places * _gathering(steps, dot, pixels)
            for own, repeats in _spans(channels, width, may_step_back=False):
                work = count * _step(dot, pixels, own, tile.gathers) + pixels * own * _EPILOGUE + _TILE
                work += count * _TURN * (is_scattered and not tile.gathers)
                work += count * (own + 2 * (pixels - 1) * (not tile.gathers)) * target.minimal
                total += places * repeats * work + _TILE_BYTES * _INSTRUCTIONS_FOR_A_BYTE
        return float(total)

    sides = range(1, dot.scalar_sums + 1)
    tiles = (
        replace(plan, rows=rows, columns=columns, blocks=blocks, gathers=gathers, channels_outer=False)
        for gathers, rows, columns, blocks in itertools.product(
            (False, True), sides[: extent[0]], sides[: extent[1]], sides
        )
    )
    return min(tiles, key=cost)


def steps_back(extent: int, size: int) -> bool:
    """Whether a last tile that overlaps its neighbour repeats so little that it needs no code of its own."""
    return -extent % size * 16 <= extent


def _spans(extent: int, size: int, may_step_back: bool = True) -> list[tuple[int, int]]:
    """The sizes that cover an extent, and how many there are of each."""
    if extent % size == 0 or (may_step_back and steps_back(extent, size)):
        return [(size, -(-extent // size))]
    return [(size, extent // size)] * (extent > size) + [(extent % size, 1)]


def _step(dot: Dot, pixels: int, channels: int, gathers: bool) -> int:
    """The instructions of one step of a tile: its products, its loads, and the widening of bytes to halves."""
    if not dot.in_halves:
        return pixels * channels + pixels + channels
    return 2 * pixels * channels + 3 * channels + channels % 2 + (pixels + pixels % 2 if gathers else 3 * pixels)


def _gathering(steps: DotSteps, dot: Dot, pixels: int) -> int:
    """The instructions that copy the inputs of one tile side by side."""
    return len(steps.starts) * (_TURN + pixels * (5 if dot.in_halves else 2)) + len(steps.singles) * (
        _TURN + pixels * 2
    )


def _has_room(dot: Dot, pixels: int, channels: int, gathers: bool) -> bool:
    if pixels * channels > dot.scalar_sums or (dot.in_halves and channels % 2):
        return False
    # Bytes that are read in place take registers until both halves are done.
    return gathers or not dot.in_halves or pixels * channels + 2 * pixels <= dot.scalar_sums


def depthwise_columns(extent: int, target: Target) -> int:
    """A tile is one row, and has registers for a row of three weights too."""
    most = max(target.registers - (5 if target.lanes > 1 else 7), 2)

    def cost(columns: int) -> float:
        return sum(count * (size + 1.5) + 1 for size, count in _spans(extent, columns))

    return min(range(1, min(extent, most) + 1), key=cost)
