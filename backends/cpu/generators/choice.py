"""Chooses a kernel's dot product from its ranges, and then the first generator that offers to take it."""

import math

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.generators.amx.generator import Amx
from qfuse.backends.cpu.generators.blockwise.generator import Blockwise, sums_runs
from qfuse.backends.cpu.generators.contraction.generator import Contraction
from qfuse.backends.cpu.generators.depthwise.generator import Depthwise
from qfuse.backends.cpu.generators.float_winograd.generator import FloatWinograd
from qfuse.backends.cpu.generators.general.generator import General
from qfuse.backends.cpu.generators.interface import Generator
from qfuse.backends.cpu.generators.winograd.generator import Winograd
from qfuse.backends.cpu.planning.bursts import cheapest_burst
from qfuse.backends.cpu.planning.groups import channel_group, is_depthwise
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.planning.scalar_tiles import suits_scalar_sums
from qfuse.backends.cpu.targets import Dot, Target
from qfuse.transforms.analysis.products import Products

# In order of preference.
_GENERATORS = {
    "blockwise": Blockwise(),
    "amx": Amx(),
    "winograd": Winograd(),
    "float_winograd": FloatWinograd(),
    "contraction": Contraction(),
    "depthwise": Depthwise(),
    "general": General(),
}
# Arm's 16-bit pairs are used only if a smaller share of the inputs than this needs a second step.
_MOST_SECOND_STEPS = 0.15


def generator_of(plan: Plan) -> Generator:
    return _GENERATORS[plan.generator]


def classify(products: Products | None, target: Target, small: bool) -> Plan:
    """A `small` plan stores activations as narrow as they can be, and needs no scratch."""
    dots = sorted(target.dots, key=lambda dot: dot.activation.width) if small else target.dots
    fitting = [dot for dot in dots if products and _fits(products, dot, target)]
    if not products or not fitting:
        return Plan()
    dot = fitting[0]
    if dot.burst and not products.activation.is_widened:
        burst = cheapest_burst(products.weights, target.block, (each.burst for each in fitting if each.burst))
        dot = next(each for each in fitting if each.burst == burst)
    return next(filter(None, (each.offer(products, dot, target, small) for each in _GENERATORS.values())), Plan())


def _fits(products: Products, dot: Dot, target: Target) -> bool:
    assert products.parts.init
    if products.activation.is_widened:
        return sums_runs(products, dot)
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
    if (dot.burst and is_depthwise(products)) or (dot.style and not _suits_style(products, dot, target)):
        return False
    low, high = dot.weight.limits
    return stored.width <= dot.activation.width and products.weight_range.within((2 * low, 2 * high + 1))


def _suits_style(products: Products, dot: Dot, target: Target) -> bool:
    if dot.style == "lane" or is_depthwise(products):
        return True
    if channel_group(products) % target.lanes:
        return False
    if dot.style == "matrix":
        return math.prod(products.parts.bounds[: products.channel_loop]) != 1
    # An input with any weight that could overflow a pair takes a second step.
    return bool((np.abs(products.weights, dtype=np.int32) > 127).any(0).mean() < _MOST_SECOND_STEPS)
