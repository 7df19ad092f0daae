"""Chooses a kernel's generator from its indexing maps, and its dot product from its ranges."""

import math

from qfuse import ir
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.targets import Dot, Target
from qfuse.ir.affine import Compound
from qfuse.transforms.analysis.products import Products
from qfuse.transforms.analysis.ranges import Range

# A depthwise window is unrolled whole.
_MOST_TAPS = 512


def classify(products: Products | None, target: Target) -> Plan:
    dot = products and next((dot for dot in target.dots if _fits(products, dot)), None)
    if not products or not dot:
        return Plan()
    parts, channel, indices = products.parts, products.channel_loop, products.activation.operand.map.results
    compounds = [term for index in indices for term, _ in index.terms if isinstance(term, Compound)]
    if channel_group(products) % target.block == 0 and all(term.lhs.dimension == channel for term in compounds):
        return Plan("contraction", dot.name)
    own_channel = (
        bool(indices)
        and indices[-1].dimension == channel
        and all(channel not in index.dimensions for index in indices[:-1])
    )
    if own_channel and not compounds and math.prod(parts.bounds[channel + 1 :]) <= _MOST_TAPS:
        return Plan("depthwise", dot.name)
    return Plan()


def channel_group(products: Products) -> int:
    """How many neighbouring output channels read the same activations. 0 stands for all of them."""
    channel, sizes = products.channel_loop, [0]
    for index in products.activation.operand.map.results:
        for term, _ in index.terms:
            if isinstance(term, Compound) and channel in term.lhs.dimensions:
                sizes.append(term.rhs.constant if term.kind == "floordiv" else 1)
            elif not isinstance(term, Compound) and term.position == channel:
                sizes.append(1)
    return math.gcd(*sizes) if products.parts.bounds[channel] > 1 else 0


def _fits(products: Products, dot: Dot) -> bool:
    assert products.parts.init
    accumulator, stored = (
        ir.element_type(each.value.type) for each in (products.parts.init, products.activation.operand)
    )
    if isinstance(dot.activation, ir.FloatType) or isinstance(dot.weight, ir.FloatType):
        return accumulator == stored == dot.activation
    if accumulator != ir.I32 or not isinstance(stored, ir.IntegerType) or not products.activation.operand.value.shape:
        return False
    return stored.width <= dot.activation.width and Range.of_array(products.weights).within(dot.weight.limits)
