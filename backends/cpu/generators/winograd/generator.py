"""Accepts the 3x3 convolutions for which Winograd's method is exact and cheaper, and chooses their strips."""

import math
from dataclasses import replace

from qfuse import ir
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.backends.cpu.generators.interface import Generator
from qfuse.backends.cpu.generators.winograd.emission import emit_winograd
from qfuse.backends.cpu.generators.winograd.transforms import TRANSFORMS, Scratch, WindowLoops
from qfuse.backends.cpu.planning.groups import shares_inputs
from qfuse.backends.cpu.planning.pixels import share_count
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.planning.tile_costs import TILE_CACHE_BYTES, Product, contraction_tile
from qfuse.backends.cpu.targets import Dot, Target
from qfuse.transforms.analysis.products import Products

# A layer's weights come from a cache up to this size, and beyond it from memory, four times as slowly.
_CACHED_WEIGHTS = 2**21
_SLOTS_FOR_A_WEIGHT_BYTE = 1 / 32


class Winograd(Generator):
    needs_exact_encoding = sums_channels = True

    def offer(self, products: Products, dot: Dot, target: Target, small: bool) -> Plan | None:
        may_serve = products.has_constant_weights and shares_inputs(products) and not small
        return _cheapest(products, dot, target) if may_serve else None

    def misfit(self, products: Products | None, plan: Plan, target: Target) -> str | None:
        if not (products and WindowLoops.of(products) and plan.winograd in TRANSFORMS):
            return "it has no 3x3 window, or no such transform"
        return super().misfit(products, plan, target)

    def may_cut(self, products: Products, loop: int) -> bool:
        return False

    def tile(self, products: Products, plan: Plan, target: Target, small: bool) -> Plan:
        """A strip is long enough to share all the weights that it reads, and otherwise stays in the first cache."""
        bounds, channel, transform = products.parts.bounds, products.channel_loop, TRANSFORMS[plan.winograd]
        tiles = math.prod(-(-ir.typical(side) // plan.winograd) for side in bounds[channel - 2 : channel])
        weight_bytes = 2 * transform.positions * bounds[channel] * bounds[-1]
        longest = 16 if weight_bytes <= 2 * TILE_CACHE_BYTES else 64
        count = share_count(products.parts)
        by_strips, by_channels = (1, count) if plan.shares_channels else (count, 1)
        strip = -(-tiles // (-(-tiles // (longest * by_strips)) * by_strips))
        product = Product(
            1, strip, bounds[channel], -(-bounds[-1] // 2), 0, 2 * target.block, shares=(1, 1, by_channels)
        )
        tile = contraction_tile(product, target.dot(plan.dot), target)
        return replace(plan, **tile._asdict(), strip=min(strip + -strip % tile.columns, tiles))

    def scratch_bytes(self, products: Products, plan: Plan, target: Target) -> int:
        return Scratch.of(plan, products.parts.bounds[-1], target).bytes

    def least_image(self, plan: Plan) -> int:
        return plan.winograd

    def emit(self, nest: Nest) -> None:
        emit_winograd(nest)


def _cheapest(products: Products, direct: Dot, target: Target) -> Plan | None:
    """The size of tile that takes the fewest instructions, if any takes fewer than the direct form."""
    dot = next((dot for dot in target.dots if dot.activation == dot.weight == ir.I16 and dot.group == 2), None)
    window, values = WindowLoops.of(products), products.activation.range
    if not dot or not window or not values or products.activation.operand.value.type.dtype.itemsize > 1:
        return None
    bounds, weights = products.parts.bounds, products.weights
    image, depth = (ir.typical(bounds[window.row]), ir.typical(bounds[window.column])), bounds[window.depth]
    vectors, pieces = -(-len(weights) // target.lanes), -(-len(weights) // target.piece) * target.piece / target.lanes

    def slots(dot: Dot, products: float, weight_bytes: int) -> float:
        """Issue slots of a dot product, and as many more as pass while the weights arrive."""
        waiting = weight_bytes * _SLOTS_FOR_A_WEIGHT_BYTE * (4 if weight_bytes > _CACHED_WEIGHTS else 1)
        return products / dot.group * (1 + 1 / dot.burst if dot.burst else 1 if dot.accumulates else 1.25) + waiting

    # Size 0 is the direct form. It is chosen unless the method saves a tenth.
    costs = {0: 0.9 * slots(direct, pieces * math.prod(image) * 9 * depth, weights.size)}
    for size, transform in TRANSFORMS.items():
        if size <= min(image) and transform.is_exact(weights, max(-values.low, values.high)):
            positions = math.prod(-(-side // size) for side in image) * transform.positions
            # Each position transforms its vectors of inputs and of sums, with more additions in a larger tile.
            transforms = positions * 0.55 * (2 + size) * (vectors + -(-depth // target.block))
            # Pieces gain less here, since each position's sums must be put back by pixel.
            multiplied = (pieces + vectors) / 2 * positions * depth
            costs[size] = slots(dot, multiplied, 2 * weights.size // 9 * transform.positions) + transforms
    size = min(costs, key=costs.__getitem__)
    return Plan("winograd", dot.name, winograd=size) if size else None
