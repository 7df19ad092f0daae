"""Fills the vectors of a float product that has only a few channels, by giving each channel several lanes.

A channel's lanes take neighbouring inputs, so one load serves them all. A second kernel adds the lanes up.

    lanes    c0 c0 c0 c0 c1 c1 c1 c1 ...
    inputs   x0 x1 x2 x3 x0 x1 x2 x3 ...    and in the next step x4 to x7
"""

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.planning.groups import channel_group
from qfuse.backends.cpu.scheduling.layout import find_target
from qfuse.backends.cpu.targets import Target
from qfuse.dialects.arith.trace import Scalar, constant, constant_tensor
from qfuse.dialects.kernel.parts import KernelParts, Operand, kernels_in, sums_kernel
from qfuse.transforms.analysis.products import Products

_MOST_LANES = 4
# By the lanes of a channel: the fewest inputs to a pixel, and terms in a sum, that pay for the second kernel.
_LEAST_WORK = {2: (16, 32), 4: (4, 12)}


def spread_few_channels(function: ir.Operation, target: str) -> None:
    for op in kernels_in(function):
        _spread(KernelParts(op), find_target(function, target))
    ir.erase_dead_ops(function)


def _spread(parts: KernelParts, target: Target) -> None:
    products = Products.of(parts) if parts.op.results and ir.DYNAMIC not in parts.bounds else None
    if not products or not products.has_constant_weights or products.weight.is_widened or not parts.reduced_loops:
        return
    source, depth, channels = products.activation.operand, parts.bounds[-1], parts.bounds[products.channel_loop]
    lanes = min(target.lanes >> (channels - 1).bit_length(), _MOST_LANES) if not target.embedded else 0
    if lanes < 2:
        return
    least_depth, least_terms = _LEAST_WORK[lanes]
    runs_along_depth = [index.dimensions for index in source.map.results].count(frozenset({products.depth_loop})) == 1
    runs_along_depth = runs_along_depth and source.map.results[-1].dimension == products.depth_loop
    is_worth_it = depth >= least_depth and products.weights.shape[1] >= least_terms and not channel_group(products)
    if source.value.shaped.element == ir.F32 and depth % lanes == 0 and runs_along_depth and is_worth_it:
        _add_up(parts, _by_lane(products, lanes), lanes)


def _by_lane(products: Products, lanes: int) -> ir.Value:
    parts, channel, builder = products.parts, products.channel_loop, ir.Builder.before(products.parts.op)
    loops, source, (channels, *taps, depth) = (
        ir.dims(len(parts.bounds)),
        products.activation.operand,
        parts.bounds[channel:],
    )
    shape = (channels * lanes, *taps, depth // lanes)
    weights = np.moveaxis(products.weights.reshape(channels, -1, lanes), -1, 1).reshape(shape)
    indices = [*source.map.results[:-1], loops[-1] * lanes + loops[channel] % lanes]
    operands = [
        Operand(source.value, ir.AffineMap.of(len(loops), indices)),
        Operand(constant_tensor(builder, weights, ir.F32), ir.AffineMap.of(len(loops), loops[channel:])),
        Operand(constant(builder, 0, ir.F32), ir.AffineMap.of(len(loops), [])),
    ]
    return sums_kernel(builder, operands, (*parts.bounds[:channel], *shape), channel + 1, lambda x, w: x * w)


def _add_up(parts: KernelParts, sums: ir.Value, lanes: int) -> None:
    """Makes the kernel an elementwise one, whose epilogue starts from its initial value plus a channel's lanes."""
    init, epilogue, (*pixels, channel) = parts.init, parts.op.epilogue.block, ir.dims(parts.parallel_loops)
    assert init and init.argument
    parts.inputs, parts.init, parts.extras = [], None, [init, *parts.extras]
    parts.bounds = parts.bounds[: parts.parallel_loops]
    for operand in parts.operands:
        operand.map = ir.AffineMap.of(len(parts.bounds), operand.map.results)
    uses, total = (
        list(init.argument.uses),
        Scalar(ir.Builder(epilogue, epilogue.first, parts.op.location), init.argument),
    )
    for lane in range(lanes):
        total += Scalar(
            total.builder, parts.add_extra(sums, ir.AffineMap.of(len(parts.bounds), [*pixels, channel * lanes + lane]))
        )
    init.argument.replace_uses(total.value, uses)
    parts.op.reduction.take()
    parts.commit()
