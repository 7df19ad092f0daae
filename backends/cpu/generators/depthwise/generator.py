"""Accepts sums in which each channel has a small window of its own, and chooses their tiles."""

import functools
import itertools
from dataclasses import replace

import numpy as np

from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.backends.cpu.generators.depthwise.emission import emit_depthwise
from qfuse.backends.cpu.generators.depthwise.windows import cover
from qfuse.backends.cpu.generators.interface import Generator
from qfuse.backends.cpu.planning import scalar_tiles
from qfuse.backends.cpu.planning.addresses import distances_in, reduction_offsets, stride_along
from qfuse.backends.cpu.planning.groups import is_depthwise
from qfuse.backends.cpu.planning.pixels import pixel_extent, pixel_loops
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.planning.tile_costs import (
    EPILOGUE,
    LATENCY,
    TILE_OVERHEAD,
    store_cost,
    tile_count,
)
from qfuse.backends.cpu.targets import Dot, Target
from qfuse.transforms.analysis.products import Products

_MOST_DOTS_IN_A_TILE = 256
# Pixels in a depthwise tile on AArch64.
_MOST_SHORT_SUMS = 7


class Depthwise(Generator):
    wants_blocks = True
    # Its inputs are interleaved first.
    slots_for_a_step = 2

    def offer(self, products: Products, dot: Dot, target: Target, small: bool) -> Plan | None:
        return Plan("depthwise", dot.name) if is_depthwise(products) else None

    def tile(self, products: Products, plan: Plan, target: Target, small: bool) -> Plan:
        parts, operand = products.parts, products.activation.operand
        if target.embedded:
            return replace(plan, rows=1, columns=scalar_tiles.depthwise_columns(pixel_extent(parts)[1], target))
        if target.dot(plan.dot).style:
            # Each pixel is finished on its own, so a longer tile only shares more loads.
            columns = pixel_extent(parts)[1]
            sizes = range(1, min(columns, _MOST_SHORT_SUMS) + 1)
            return replace(
                plan, rows=1, columns=min(sizes, key=lambda size: -(-columns // size) * (size + 0.3), default=1)
            )
        address = distances_in(operand, parts)
        taps = reduction_offsets(address, parts)
        strides = [0, 0, *(stride_along(address, loop) or 0 for loop in pixel_loops(parts))][-2:]
        rows, columns = _cheapest_tile(
            pixel_extent(parts), tuple(strides), tuple(taps.tolist()), target.dot(plan.dot), target
        )
        return replace(plan, rows=rows, columns=columns)

    def emit(self, nest: Nest) -> None:
        emit_depthwise(nest)


@functools.lru_cache(256)
def _cheapest_tile(
    extents: tuple[int, int], strides: tuple[int, ...], taps: tuple[int, ...], dot: Dot, target: Target
) -> tuple[int, ...]:
    per_block = target.block // target.lanes

    def cost(tile: tuple[int, ...]) -> float:
        """In the slots of `tile_costs`: one for each dot product, and one to interleave each group of pixels."""
        groups = cover([row * strides[0] + column * strides[1] for row, column in np.ndindex(*tile)], taps, dot.group)
        dots, pixels = sum(map(len, groups.values())), tile[0] * tile[1]
        weights = len({use.taps for uses in groups.values() for use in uses})
        reloads = weights if (pixels + weights + 1) * per_block + 4 > target.registers else 0
        work = max(dots + len(groups), LATENCY * dots / pixels / per_block) + reloads / 2 + pixels * EPILOGUE
        return tile_count(extents, tile) * (work * per_block + store_cost(tile[0], tile[1], target) + TILE_OVERHEAD)

    most = min(
        (target.registers - 6) // per_block * 2 // 3 + 1,
        max(_MOST_DOTS_IN_A_TILE * dot.group // len(taps) // per_block, 1),
    )
    tiles = itertools.product(range(1, min(extents[0], 4) + 1), range(1, min(extents[1], 16) + 1))
    return min((tile for tile in tiles if tile[0] * tile[1] <= most), key=cost)
