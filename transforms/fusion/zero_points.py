"""Keeps many 8-bit weights in 8 bits, where their differences from a zero point would overflow a signed byte.

    sum(x * (weight - zero)) = sum(x * weight) - zero * sum(x)

A kernel of one channel takes the last sum, for all channels.
"""

from dataclasses import replace

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.intervals import Range
from qfuse.dialects.arith.trace import Scalar, constant, constant_tensor
from qfuse.dialects.kernel.parts import KernelParts, Operand, Product, kernels_in, sums_kernel
from qfuse.transforms.analysis.products import Factor, Products

# For fewer, the room that they save is not worth a second kernel.
_MANY_WEIGHTS, _MANY_CHANNELS = 2**20, 128


def split_zero_points(function: ir.Operation) -> None:
    for op in kernels_in(function):
        products = Products.of(KernelParts(op)) if op.results and ir.DYNAMIC not in op.bounds else None
        if products and products.weight.offset and products.has_constant_weights and _is_worth_splitting(products):
            _split(products)


def _is_worth_splitting(products: Products) -> bool:
    parts, weight, channel = products.parts, products.weight, products.channel_loop
    assert parts.init
    if ir.element_type(parts.init.value.type) != ir.I32 or channel in products.activation.operand.map.dimensions:
        return False
    if weight.operand.value.shaped.size < _MANY_WEIGHTS or parts.bounds[channel] < _MANY_CHANNELS:
        return False
    low, high = Range.of_array(stored := products.stored_weights)
    return stored.itemsize == 1 and not Range(low + weight.offset, high + weight.offset).within(ir.I8.limits)


def _split(products: Products) -> None:
    parts, channel, builder = products.parts, products.channel_loop, ir.Builder.before(products.parts.op)
    activation, weight, loops = products.activation, products.weight, ir.dims(len(parts.bounds))
    assert parts.init and parts.init.argument
    # Unsigned weights keep the part of their offset that makes them signed.
    kept, bounds = -128 * weight.unsigned, (*parts.bounds[:channel], 1, *parts.bounds[channel + 1 :])

    def times(factor: Factor) -> Product:
        return lambda x, w: activation.in_32_bits(x) * factor.in_32_bits(w)

    ones = Operand(
        constant_tensor(builder, np.ones(bounds[channel:]), ir.I8), ir.AffineMap.of(len(loops), loops[channel:])
    )
    zero = Operand(constant(builder, 0, ir.I32), ir.AffineMap.of(len(loops), []))
    sums = sums_kernel(builder, [activation.operand, ones, zero], bounds, parts.parallel_loops, times(Factor(ones)))
    epilogue, total, uses = parts.op.epilogue.block, parts.init.argument, list(parts.init.argument.uses)
    extra = parts.add_extra(sums, ir.AffineMap.of(len(loops), [*loops[:channel], 0]))
    whole = Scalar(ir.Builder(epilogue, epilogue.first, parts.op.location), extra) * (weight.offset - kept) + total
    total.replace_uses(whole.value, uses)
    parts.sum_products([activation.operand, weight.operand], times(replace(weight, offset=kept)))
    parts.commit()
