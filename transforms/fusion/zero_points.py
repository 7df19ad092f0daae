"""Keeps many 8-bit weights in 8 bits, where their differences from a zero point would overflow a signed byte.

    sum(x * (weight - zero)) = sum(x * weight) - zero * sum(x)

A kernel of one channel takes the last sum, for all channels.
"""

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.intervals import Range
from qfuse.dialects.arith.trace import Scalar, constant, constant_tensor
from qfuse.dialects.kernel.parts import KernelParts, Operand, Product, kernels_in, multiply_add, sums_kernel
from qfuse.transforms.analysis.products import Products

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

    def widened(x: Scalar, unsigned: bool, offset: int) -> Scalar:
        return x.to(ir.I32, unsigned) + offset if offset else x.to(ir.I32, unsigned)

    def times(unsigned: bool, offset: int) -> Product:
        return lambda x, w: widened(x, activation.unsigned, activation.offset) * widened(w, unsigned, offset)

    ones = Operand(
        constant_tensor(builder, np.ones(bounds[channel:]), ir.I8), ir.AffineMap.of(len(loops), loops[channel:])
    )
    zero = Operand(constant(builder, 0, ir.I32), ir.AffineMap.of(len(loops), []))
    sums = sums_kernel(builder, [activation.operand, ones, zero], bounds, parts.parallel_loops, times(False, 0))
    epilogue, total, uses = parts.op.epilogue.block, parts.init.argument, list(parts.init.argument.uses)
    extra = parts.add_extra(sums, ir.AffineMap.of(len(loops), [*loops[:channel], 0]))
    whole = Scalar(ir.Builder(epilogue, epilogue.first, parts.op.location), extra) * (weight.offset - kept) + total
    for user, position in uses:
        user.set_operand(position, whole.value)
    parts.inputs = [activation.operand, weight.operand]
    parts.op.reduction.take()
    parts.op.reduction.add(multiply_add(builder, [*parts.inputs, parts.init], times(weight.unsigned, kept)))
    parts.commit()
