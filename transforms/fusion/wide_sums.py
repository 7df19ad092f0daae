"""Takes a sum of products in 48 or 64 bits as sums in 32, which dot products have, where the weights prove it exact.

If the whole sum could overflow, each of several kernels gets a stretch of the weights, with zeros for the rest. A dot
product reads no input whose weights are all zero, so together they do the work of one.
"""

import itertools

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.intervals import Range
from qfuse.dialects.arith.trace import Scalar, constant, constant_tensor
from qfuse.dialects.kernel.parts import KernelParts, Operand, kernels_in, sums_kernel
from qfuse.transforms.analysis.products import Products

# On each of those kernels, for reports: the length of its stretch.
TERMS = "qfuse.terms"
_MOST_PARTS = 16


def narrow_sums(function: ir.Operation) -> None:
    for op in kernels_in(function):
        parts = KernelParts(op)
        is_wide = parts.init and ir.element_type(parts.init.value.type) in (ir.I48, ir.I64)
        products = Products.of(parts) if is_wide and op.results and ir.DYNAMIC not in op.bounds else None
        if products and products.has_constant_weights and (ends := _ends_of_stretches(products)):
            _narrow(products, ends)
    ir.erase_dead_ops(function)


def _ends_of_stretches(products: Products) -> list[int] | None:
    """Along the points of the reduced loops. No sum over one stretch leaves 32 bits."""
    values = products.activation.range
    if not values or values.peak > 2**16 or not Range.of_array(products.weights).within(ir.I16.limits):
        return None
    reach = np.pad(np.cumsum(np.abs(products.weights.astype(np.int64)), 1), [(0, 0), (1, 0)]) * values.peak
    ends = [0]
    while ends[-1] < products.weights.shape[1] and len(ends) <= _MOST_PARTS:
        ends.append(int(((reach - reach[:, ends[-1], None]).max(0) < 2**31).sum()) - 1)
    return ends if ends[-1] == products.weights.shape[1] else None


def _narrow(products: Products, ends: list[int]) -> None:
    parts, builder = products.parts, ir.Builder.before(products.parts.op)
    assert parts.init and parts.init.argument
    loops, epilogue, whole = ir.dims(len(parts.bounds)), parts.op.epilogue.block, parts.init.argument
    weight_map = ir.AffineMap.of(len(loops), loops[products.channel_loop :])
    element = ir.I8 if Range.of_array(products.weights).within(ir.I8.limits) else ir.I16
    zero = Operand(constant(builder, 0, ir.I32), ir.AffineMap.of(len(loops), []), whole)

    def inputs(start: int, end: int) -> list[Operand]:
        weights = np.zeros(products.weights.shape, element.dtype)
        weights[:, start:end] = products.weights[:, start:end]
        value = constant_tensor(builder, weights.reshape(parts.bounds[products.channel_loop :]), element)
        return [products.activation.operand, Operand(value, weight_map)]

    def product(x: Scalar, weight: Scalar) -> Scalar:
        return products.activation.in_32_bits(x) * weight.to(ir.I32)

    *earlier, last = map(inputs, ends, ends[1:])
    wide, uses, whole.type = whole.type, list(whole.uses), ir.I32
    inner, terms = ir.Builder(epilogue, epilogue.first, parts.op.location), [whole]
    lengths = [ir.IntegerAttr(end - start) for start, end in itertools.pairwise(ends)]
    for each, length in zip(earlier, lengths, strict=False):
        sums = sums_kernel(builder, [*each, zero], parts.bounds, parts.parallel_loops, product)
        assert isinstance(sums.owner, ir.Operation)
        sums.owner.attributes[TERMS], parts.op.attributes[TERMS] = length, lengths[-1]
        terms.append(parts.add_extra(sums, parts.output.map))
    total = Scalar(inner, parts.add_extra(parts.init.value, parts.init.map))
    for term in terms:
        total += Scalar(inner, term).to(wide)
    whole.replace_uses(total.value, uses)
    parts.init = zero
    parts.sum_products(last, product)
    parts.commit()
