"""Accepts the float convolutions for which Winograd's method is cheaper, and chooses their strips.

The method changes the last bits of a sum. So whether it is used depends on neither the batch, the threads nor
`optimize`, and bands leave whole the axis that its tiles lie along.
"""

import math
from dataclasses import replace

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.backends.cpu.generators.float_winograd.emission import emit_float_winograd
from qfuse.backends.cpu.generators.float_winograd.transforms import POSITIONS, Scratch, Slide
from qfuse.backends.cpu.generators.interface import Generator
from qfuse.backends.cpu.planning.pixels import share_count
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.planning.tile_costs import TILE_CACHE_BYTES, Product, contraction_tile
from qfuse.backends.cpu.targets import Dot, Target
from qfuse.transforms.analysis.products import Products

# A layer's weights take up to three times their bytes, so only those up to this size are transformed.
_MOST_WEIGHT_BYTES = 2**22
# Issue slots of a multiply-add: for a vector of inputs, for one of sums, for a tile, and for a byte of weights.
_INPUT_SLOTS, _SUM_SLOTS, _TILE_SLOTS, _WEIGHT_SLOTS = 20, 40, 40, 1 / 16
# The transformed inputs of a strip stay in the second cache beside the weights.
_STRIP_BYTES = TILE_CACHE_BYTES // 2
# What a dynamic number of rows is taken to be.
_SOME_ROWS = 4


class FloatWinograd(Generator):
    sums_channels = True

    def offer(self, products: Products, dot: Dot, target: Target, small: bool) -> Plan | None:
        if dot.weight != ir.F32 or target.embedded or products.weight.is_widened or not products.has_constant_weights:
            return None
        slide, weights, bounds = Slide.of(products), products.weights, products.parts.bounds
        if not slide or weights.nbytes > _MOST_WEIGHT_BYTES or not np.abs(weights).max() < 2**64:
            return None
        vectors, depth = -(-len(weights) // target.piece) * target.piece / target.lanes, slide.depth(products)
        pixels, width = math.prod(_pixels(products)[1:]), _pixels(products)[slide.column]
        transforms = depth // bounds[-1] * -(-bounds[-1] // target.lanes) * _INPUT_SLOTS + _TILE_SLOTS
        each = POSITIONS * depth * vectors + transforms + math.ceil(vectors) * _SUM_SLOTS
        cost = pixels / width * -(-width // slide.size) * each + weights.nbytes * _WEIGHT_SLOTS
        is_cheaper = cost < 0.9 * pixels * slide.taps * depth * vectors
        return Plan("float_winograd", dot.name, winograd=slide.size) if is_cheaper else None

    def misfit(self, products: Products | None, plan: Plan, target: Target) -> str | None:
        return super().misfit(products, plan, target) if products and Slide.of(products) else "no window slides"

    def may_cut(self, products: Products, loop: int) -> bool:
        return loop != _slide(products).column

    def tile(self, products: Products, plan: Plan, target: Target, small: bool) -> Plan:
        """A strip is one register tile if the weights stay in the cache, and otherwise as long as fits there."""
        slide, pixels, count = _slide(products), _pixels(products), share_count(products.parts)
        tiles = math.prod(pixels) // pixels[slide.column] * -(-pixels[slide.column] // slide.size)
        by_strips, by_channels = (1, count) if plan.shares_channels else (count, 1)
        depth, channels = slide.depth(products), len(products.weights)
        product = Product(1, tiles, channels, depth, 0, 4 * depth, shares=(1, by_strips, by_channels))
        tile = contraction_tile(product, target.dot(plan.dot), target)
        is_cached = small or 2 * products.weights.nbytes <= 2 * TILE_CACHE_BYTES
        most = 1 if is_cached else max(_STRIP_BYTES // (4 * POSITIONS * depth * tile.columns), 2)
        groups = -(-tiles // (tile.columns * by_strips))
        return replace(plan, **tile._asdict(), strip=tile.columns * -(-groups // -(-groups // most)))

    def scratch_bytes(self, products: Products, plan: Plan, target: Target) -> int:
        return 4 * Scratch.of(plan, _slide(products).depth(products), target).size

    def emit(self, nest: Nest) -> None:
        emit_float_winograd(nest)


def _slide(products: Products) -> Slide:
    slide = Slide.of(products)
    assert slide
    return slide


def _pixels(products: Products) -> list[int]:
    bounds = products.parts.bounds[: products.channel_loop]
    return [_SOME_ROWS if bound == ir.DYNAMIC else max(ir.typical(bound), 1) for bound in bounds]
