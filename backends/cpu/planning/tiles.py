"""Chooses the register tile and the loop order of each dot-product kernel."""

import math
from collections.abc import Collection
from dataclasses import replace

from qfuse import ir
from qfuse.backends.cpu.planning import scalar_tiles
from qfuse.backends.cpu.planning.addresses import address_of, distances_in, reduction_offsets, runs_on, stride_along
from qfuse.backends.cpu.planning.groups import channel_group
from qfuse.backends.cpu.planning.layout import find_target
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.planning.tile_costs import Product, contraction_tile, depthwise_tile
from qfuse.backends.cpu.planning.winograd import TRANSFORMS, Scratch
from qfuse.backends.cpu.targets import Target
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import KernelParts, kernels_in
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.analysis.products import Products

# What the second-level cache holds beside everything else.
_CACHE_BYTES = 256 * 1024
# What a dynamic size is taken to be: one of pixels, and one of channels or of depth.
_SOME_ROWS = 6
_SOME_LENGTH = 64
# What a free number of pixels is taken to be. Most tiles divide it, so none wins for the sake of one value.
_MANY_PIXELS = 240
_MOST_SLIDING_TAPS = 7
# Pixels in a depthwise tile on AArch64.
_MOST_SHORT_SUMS = 7
_SHORTEST_STRIP = 96


def plan_tiles(function: ir.Operation, target: str, optimize: str) -> None:
    machine = find_target(function, target)
    for op in kernels_in(function):
        plan = Plan.of(op)
        if plan.dot and not plan.rows:
            # Only now are the operands final. What a dot product cannot take, the general generator can.
            products = Products.of(KernelParts(op))
            if products and products.activation.is_stored_as(machine.dot(plan.dot).activation):
                choose = {"contraction": _contraction, "winograd": _winograd, "depthwise": _depthwise}[plan.generator]
                if machine.dot(plan.dot).scalar_sums:
                    plan = scalar_tiles.choose(products, plan, machine, _extent(products.parts), optimize == "memory")
                else:
                    plan = choose(products, plan, machine)
            else:
                plan = Plan(shares_channels=plan.shares_channels)
            plan.attach(op)
        if plan.winograd:
            _add_scratch(KernelParts(op), Scratch.of(plan, op.bounds[-1], machine).bytes)
        elif plan.gathers and (products := Products.of(KernelParts(op))):
            size = scalar_tiles.Depth(products, machine.dot(plan.dot)).gathered_bytes(plan.rows * plan.columns)
            if size > scalar_tiles.MOST_ON_THE_STACK:
                _add_scratch(products.parts, size)


def _add_scratch(parts: KernelParts, size: int) -> None:
    scratch = ir.Builder.before(parts.op).value(memref.AllocOp([], [], ir.MemRefType((size,), ir.I8)))
    parts.add_extra(scratch, ir.AffineMap.of(len(parts.bounds), [0]))
    parts.commit(keep_unused=True)


def _pixel_loops(parts: KernelParts, excluded: Collection[int] = ()) -> list[int]:
    """The loops of a tile's rows and columns: the last two before the channel that run more than once."""
    return [loop for loop in range(parts.parallel_loops - 1) if parts.bounds[loop] != 1 and loop not in excluded][-2:]


def _extent(parts: KernelParts, excluded: Collection[int] = ()) -> tuple[int, int]:
    """Rows and columns. Rows that follow each other in every operand's buffer count as one long row."""
    loops = _pixel_loops(parts, excluded)
    rows, columns = [1, 1, *(parts.bounds[loop] for loop in loops)][-2:]
    if len(loops) == 2 and columns != ir.DYNAMIC:
        merged = all(runs_on(address_of(operand), loops[0], loops[1], columns) for operand in parts.operands)
        if merged:
            rows, columns = 1, columns * (_SOME_ROWS if rows == ir.DYNAMIC else rows)
    rows, columns = (
        _SOME_ROWS if size == ir.DYNAMIC else size if ir.is_fixed(size) else _MANY_PIXELS for size in (rows, columns)
    )
    return rows, columns


def _share_count(parts: KernelParts) -> int:
    return parts.op.parent_op.count if isinstance(parts.op.parent_op, kernel.ShareOp) else 1


def _contraction(products: Products, plan: Plan, target: Target) -> Plan:
    parts, dot = products.parts, target.dot(plan.dot)
    channels, *reduced = (each if ir.is_fixed(each) else _SOME_LENGTH for each in parts.bounds[products.channel_loop :])
    depth = math.prod(reduced)
    rows, columns = _extent(parts, products.weight.operand.map.dimensions)
    group, steps = channel_group(products), -(-depth // dot.group)
    loops, address = (
        _pixel_loops(parts, products.weight.operand.map.dimensions),
        distances_in(products.activation.operand, parts),
    )
    if loops and isinstance(parts.bounds[loops[-1]], ir.FreeSize):
        # What is left over at the end of a row takes code of its own, for each shape of tile.
        rows = 1
    stride = loops and stride_along(address, loops[-1])
    pixel_bytes = stride * dot.activation.dtype.itemsize if stride and products.has_constant_weights else 0
    sliding = (
        reduced[loop - parts.parallel_loops] for loop in parts.reduced_loops if stride_along(address, loop) == stride
    )
    # Sliding changes the order of the terms, which floats would notice.
    may_slide = pixel_bytes and pixel_bytes % 4 == 0 and isinstance(dot.activation, ir.IntegerType)
    taps = next((count for count in sliding if 1 < count <= _MOST_SLIDING_TAPS), 1) if may_slide else 1
    count = _share_count(parts)
    shares = (1, 1, count) if plan.shares_channels else (count, 1, 1) if rows > 1 else (1, count, 1)
    widening = 2 * products.weight.is_widened + len(products.weight.operands) - 1
    finishing = len(list(parts.op.epilogue.block))
    product = Product(rows, columns, channels, steps, group, pixel_bytes, taps, shares, widening, finishing)
    tile = contraction_tile(product, dot, target)
    activations = max(ir.typical(products.activation.operand.value.shaped.size), 0) * dot.activation.dtype.itemsize
    channels_outer = activations <= max(channels * depth * dot.weight.dtype.itemsize, _CACHE_BYTES)
    # However many rows come, those of a strip stay in the cache while the weights pass, and so do their outputs.
    has_free_rows = channels_outer and products.has_constant_weights and ir.has_free_sizes(parts.bounds)
    has_free_rows = has_free_rows and channels > tile.blocks * target.block
    row_bytes = depth * dot.activation.dtype.itemsize + channels
    strip = max(_CACHE_BYTES // row_bytes, _SHORTEST_STRIP) // tile.columns * tile.columns if has_free_rows else 0
    return replace(plan, **tile._asdict(), channels_outer=channels_outer, strip=strip)


def _winograd(products: Products, plan: Plan, target: Target) -> Plan:
    """Each strip reads all the weights, so it is long enough to share them, and otherwise stays in the first cache."""
    bounds, channel, transform = products.parts.bounds, products.channel_loop, TRANSFORMS[plan.winograd]
    tiles = math.prod(-(-ir.typical(side) // plan.winograd) for side in bounds[channel - 2 : channel])
    weight_bytes = 2 * transform.positions * bounds[channel] * bounds[-1]
    longest = 16 if weight_bytes <= 2 * _CACHE_BYTES else 64
    count = _share_count(products.parts)
    by_strips, by_channels = (1, count) if plan.shares_channels else (count, 1)
    strip = -(-tiles // (-(-tiles // (longest * by_strips)) * by_strips))
    product = Product(1, strip, bounds[channel], -(-bounds[-1] // 2), 0, 2 * target.block, shares=(1, 1, by_channels))
    tile = contraction_tile(product, target.dot(plan.dot), target)
    return replace(plan, **tile._asdict(), strip=min(strip + -strip % tile.columns, tiles))


def _depthwise(products: Products, plan: Plan, target: Target) -> Plan:
    parts, operand = products.parts, products.activation.operand
    if target.embedded:
        return replace(plan, rows=1, columns=scalar_tiles.depthwise_columns(_extent(parts)[1], target))
    if target.dot(plan.dot).style:
        # Each pixel is finished on its own, so a longer tile only shares more loads.
        columns = _extent(parts)[1]
        sizes = range(1, min(columns, _MOST_SHORT_SUMS) + 1)
        return replace(plan, rows=1, columns=min(sizes, key=lambda size: -(-columns // size) * (size + 0.3), default=1))
    address = distances_in(operand, parts)
    taps = reduction_offsets(address, parts)
    strides = [0, 0, *(stride_along(address, loop) or 0 for loop in _pixel_loops(parts))][-2:]
    rows, columns = depthwise_tile(_extent(parts), tuple(strides), tuple(taps.tolist()), target.dot(plan.dot), target)
    return replace(plan, rows=rows, columns=columns)
