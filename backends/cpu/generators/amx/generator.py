"""Accepts the products of bytes that the matrix unit computes sooner than vectors could."""

import math
from dataclasses import replace

from qfuse import ir
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.backends.cpu.generators.amx.emission import emit_amx
from qfuse.backends.cpu.generators.amx.lines import Line, typical_sizes
from qfuse.backends.cpu.generators.amx.weights import LANES, PAIR, TILE_CHANNELS, steps_of
from qfuse.backends.cpu.generators.interface import Generator
from qfuse.backends.cpu.planning.addresses import address_of, stride_along
from qfuse.backends.cpu.planning.groups import channel_group
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.targets import Dot, Target
from qfuse.transforms.analysis.products import Products

# The unit's costs were measured on layers of at least this many channels, and terms in a sum.
_LEAST_CHANNELS, _LEAST_TERMS = 64, 64
# How much longer than their instructions the best 3x3 layers took.
_MEASURED_OVER_IDEAL = 1.35
# A strip's inputs fill half of the second-level cache. Each strip reads all the weights, so none is short.
_STRIP_BYTES, _SHORTEST_STRIP = 2**20, 256


class Amx(Generator):
    sums_channels = wants_lines = takes_wide_blocks = notes_extremes = True
    slots_for_a_step = 0.2

    def offer(self, products: Products, dot: Dot, target: Target, small: bool) -> Plan | None:
        tiles = target.matrix_dot
        # Its sums take 16 KB, its blocks are padded, and short bands would leave its registers half empty.
        if small or not tiles or not _takes_numbers(products, dot, tiles) or not _takes_loops(products):
            return None
        channels, *reduced = typical_sizes(products.parts.bounds[products.channel_loop :])
        if channels < _LEAST_CHANNELS or math.prod(reduced) < _LEAST_TERMS:
            return None
        on_tiles, on_vectors = _nanoseconds(products, tiles, dot)
        return Plan("amx", tiles.name) if on_tiles < on_vectors else None

    def misfit(self, products: Products | None, plan: Plan, target: Target) -> str | None:
        if not (products and target.matrix_dot and plan.dot == target.matrix_dot.name and _takes_loops(products)):
            return "it is no product for a matrix unit"
        if plan.rows and (plan.rows, plan.blocks * LANES) != (2, TILE_CHANNELS):
            return f"a tile has 2 rows and {TILE_CHANNELS // LANES} blocks"
        if plan.columns > LANES:
            return f"a tile has at most {LANES} columns"
        along_depth = stride_along(address_of(products.activation.operand), products.depth_loop) == 1
        if not (products.has_constant_weights or (along_depth and products.weight.is_stored_as(ir.UI8))):
            return "its factors are not rows of unsigned bytes"
        return super().misfit(products, plan, target)

    def tile(self, products: Products, plan: Plan, target: Target, small: bool) -> Plan:
        unit, terms = target.dot(plan.dot).unit, ir.typical(products.parts.bounds[-1])
        assert unit
        strip = max(_STRIP_BYTES // max(terms, unit.depth), _SHORTEST_STRIP)
        return replace(plan, rows=2, columns=unit.rows, blocks=TILE_CHANNELS // LANES, strip=strip)

    def scratch_bytes(self, products: Products, plan: Plan, target: Target) -> int:
        if products.has_constant_weights:
            return 0
        return math.prod(steps_of(products, target.dot(plan.dot))) * TILE_CHANNELS

    def emit(self, nest: Nest) -> None:
        emit_amx(nest)


def _takes_numbers(products: Products, dot: Dot, tiles: Dot) -> bool:
    if products.has_constant_weights:
        return dot == replace(tiles, unit=None)
    ranges = (factor.range for factor in (products.activation, products.weight))
    return all(each and each.high - each.low < 256 and each.within((-255, 255)) for each in ranges)


def _takes_loops(products: Products) -> bool:
    if products.has_constant_weights:
        address = address_of(products.activation.operand)
        # Only blocks of channels may make an address uneven.
        is_even = all(stride_along(address, loop) is not None for loop in range(products.channel_loop))
        return is_even and not channel_group(products)
    return ir.DYNAMIC not in products.parts.bounds[products.channel_loop :]


def _nanoseconds(products: Products, tiles: Dot, vectors: Dot) -> tuple[float, float]:
    """The times of the sums on the matrix unit, and on vectors at their peak. The epilogue is the same in both.

    A step loads two spans of pixels and two vectors of weights, and multiplies each by each. It takes as long as the
    loads or as the products, whichever is longer. Weights that arrive at run time are packed first.
    """
    unit, sizes, channel = tiles.unit, typical_sizes(products.parts.bounds), products.channel_loop
    assert unit
    address, own = address_of(products.activation.operand), products.weight.operand.map.dimensions
    loops = [loop for loop in range(channel) if sizes[loop] != 1 and loop not in own]
    line = Line.of(address, loops, products.parts.bounds, unit.rows)
    spans = -(-line.length(sizes) // unit.rows) * math.prod(sizes[loop] for loop in loops if loop not in line.loops)
    steps, pairs = ir.typical(steps_of(products, tiles)[0]), -(-sizes[channel] // PAIR)
    load = unit.unaligned_load if sizes[-1] % unit.depth else unit.aligned_load

    def turn(count: int) -> float:
        return steps * max(2 * count * unit.product, count * load + 2 * unit.aligned_load) + 4 * unit.store

    # A row of packed weights takes about a nanosecond.
    packing = 0 if products.has_constant_weights else steps * 2 * unit.rows
    matrices = math.prod(sizes[loop] for loop in range(channel) if loop in own)
    ideal = matrices * pairs * (spans // 2 * turn(2) + spans % 2 * turn(1) + packing)
    return unit.configuration + ideal * _MEASURED_OVER_IDEAL, math.prod(sizes) / unit.vector_peak * 4 / vectors.group
