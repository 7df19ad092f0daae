"""Chooses a kernel's generator from its indexing maps, and its dot product from its ranges."""

import math

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.planning.addresses import distances_in, stride_along
from qfuse.backends.cpu.planning.groups import channel_group
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.planning.scalar_tiles import suits_scalar_sums
from qfuse.backends.cpu.planning.winograd import TRANSFORMS, Window
from qfuse.backends.cpu.targets import Dot, Target
from qfuse.dialects.arith.intervals import Range
from qfuse.ir.affine import Compound
from qfuse.transforms.analysis.products import Products

# A depthwise window is unrolled whole.
_MOST_TAPS = 512
# A contraction shuffles each channel's own inputs into its lane if they lie at most this far from the next one's.
_NEAR_INPUTS = 8
_MOST_SECOND_STEPS = 0.15
# A layer's weights come from a cache up to this size, and beyond it from memory, four times as slowly.
_CACHED_WEIGHTS = 2**21
_SLOTS_FOR_A_WEIGHT_BYTE = 1 / 32


def classify(products: Products | None, target: Target, small: bool) -> Plan:
    """A `small` plan stores activations as narrow as they can be, and needs no scratch."""
    dots = sorted(target.dots, key=lambda dot: dot.activation.width) if small else target.dots
    dot = products and next((dot for dot in dots if _fits(products, dot, target)), None)
    if not products or not dot:
        return Plan()
    if not products.has_constant_weights:
        return Plan("contraction", dot.name)
    parts, channel, indices = products.parts, products.channel_loop, products.activation.operand.map.results
    compounds = [term for index in indices for term, _ in index.terms if isinstance(term, Compound)]
    if (
        channel_group(products) != 1
        and len(set(compounds)) < 2
        and all(term.lhs.dimension == channel for term in compounds)
    ):
        return (not small and _winograd(products, dot, target)) or Plan("contraction", dot.name)
    if _is_depthwise(products):
        return Plan("depthwise", dot.name)
    if (
        not compounds
        and 1 < (stride_along(distances_in(products.activation.operand, parts), channel) or 0) <= _NEAR_INPUTS
    ):
        return Plan("contraction", dot.name)
    return Plan()


def _is_depthwise(products: Products) -> bool:
    channel, indices = products.channel_loop, products.activation.operand.map.results
    own = [index.dimension for index in indices if channel in index.dimensions] == [channel] == [indices[-1].dimension]
    is_small = math.prod(products.parts.bounds[channel + 1 :]) <= _MOST_TAPS
    return own and channel_group(products) == 1 and all(index.is_linear for index in indices) and is_small


def _suits_style(products: Products, dot: Dot, target: Target) -> bool:
    if dot.style == "lane" or _is_depthwise(products):
        return True
    if channel_group(products) % target.lanes:
        return False
    if dot.style == "matrix":
        return math.prod(products.parts.bounds[: products.channel_loop]) != 1
    # An input with any weight that could overflow a pair takes a second step.
    return bool((np.abs(products.weights, dtype=np.int32) > 127).any(0).mean() < _MOST_SECOND_STEPS)


def _winograd(products: Products, direct: Dot, target: Target) -> Plan | None:
    """The size of tile that takes the fewest instructions, if any takes fewer than the direct form."""
    dot = next((dot for dot in target.dots if dot.activation == dot.weight == ir.I16 and dot.group == 2), None)
    window, values = Window.of(products), products.activation.range
    if not dot or not window or not values or products.activation.operand.value.type.dtype.itemsize > 1:
        return None
    bounds, weights = products.parts.bounds, products.weights
    image, depth = (ir.typical(bounds[window.row]), ir.typical(bounds[window.column])), bounds[window.depth]
    vectors, pieces = -(-len(weights) // target.lanes), -(-len(weights) // target.piece) * target.piece / target.lanes

    def slots(dot: Dot, products: float, weight_bytes: int) -> float:
        """Issue slots of a dot product, and as many more as pass while the weights arrive."""
        waiting = weight_bytes * _SLOTS_FOR_A_WEIGHT_BYTE * (4 if weight_bytes > _CACHED_WEIGHTS else 1)
        return products / dot.group * (1 if dot.accumulates else 1.25) + waiting

    costs = {0: 0.9 * slots(direct, pieces * math.prod(image) * 9 * depth, weights.size)}
    for size, transform in TRANSFORMS.items():
        if size <= min(image) and transform.is_exact(weights, max(-values.low, values.high)):
            positions = math.prod(-(-side // size) for side in image) * transform.positions
            transforms = positions * 0.55 * (2 + size) * (vectors + -(-depth // target.block))
            # Pieces gain less here, since each position's sums must be put back by pixel.
            multiplied = (pieces + vectors) / 2 * positions * depth
            costs[size] = slots(dot, multiplied, 2 * weights.size // 9 * transform.positions) + transforms
    size = min(costs, key=costs.__getitem__)
    return Plan("winograd", dot.name, winograd=size) if size else None


def _fits(products: Products, dot: Dot, target: Target) -> bool:
    assert products.parts.init
    if dot.scalar_sums and not suits_scalar_sums(products, target):
        return False
    accumulator, stored = (
        ir.element_type(each.value.type) for each in (products.parts.init, products.activation.operand)
    )
    if isinstance(dot.activation, ir.FloatType) or isinstance(dot.weight, ir.FloatType):
        return accumulator == stored == dot.activation
    if accumulator != ir.I32 or not isinstance(stored, ir.IntegerType) or not products.activation.operand.value.shape:
        return False
    if not products.has_constant_weights:
        # With no weights to fold them into, both zero points are removed from what is stored.
        ranges = (factor.range for factor in (products.activation, products.weight))
        return dot.activation == dot.weight == ir.I16 and all(each and each.within(ir.I16.limits) for each in ranges)
    if dot.style and not _suits_style(products, dot, target):
        return False
    low, high = dot.weight.limits
    return stored.width <= dot.activation.width and Range.of_array(products.weights).within((2 * low, 2 * high + 1))
