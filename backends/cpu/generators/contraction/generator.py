"""Accepts sums of products whose channels read the same activations, or near ones, and chooses their tiles."""

import math
from dataclasses import replace

from qfuse import ir
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.backends.cpu.generators.contraction.emission import emit_contraction
from qfuse.backends.cpu.generators.interface import Generator
from qfuse.backends.cpu.planning import scalar_tiles
from qfuse.backends.cpu.planning.addresses import address_of, distances_in, stride_along
from qfuse.backends.cpu.planning.groups import channel_group, shares_inputs
from qfuse.backends.cpu.planning.matrices import is_turned_in_tiles, matrices_together
from qfuse.backends.cpu.planning.pixels import pixel_extent, pixel_loops, share_count
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.planning.tile_costs import FAR_BYTES, TILE_CACHE_BYTES, Product, contraction_tile, strip_of
from qfuse.backends.cpu.targets import Dot, Target
from qfuse.ir.affine import Compound
from qfuse.transforms.analysis.products import Products

# A contraction shuffles each channel's own inputs into its lane if they lie at most this far from the next one's.
_NEAR_INPUTS = 8
# What a dynamic number of channels, or a depth, is taken to be.
_SOME_LENGTH = 64
# So many pixels fill a tile. One of grouped heads is chosen as if it had them.
_USUAL_PIXELS = 6
_MOST_SLIDING_TAPS = 7


class Contraction(Generator):
    sums_channels = True
    notes_extremes = True

    def offer(self, products: Products, dot: Dot, target: Target, small: bool) -> Plan | None:
        fits = not products.has_constant_weights or shares_inputs(products) or _has_near_inputs(products)
        return Plan("contraction", dot.name) if fits else None

    def misfit(self, products: Products | None, plan: Plan, target: Target) -> str | None:
        terms = address_of(products.activation.operand).terms if products and products.has_constant_weights else ()
        if any(isinstance(term, Compound) and len(term.lhs.dimensions) > 1 for term, _ in terms):
            return "its inputs do not lie alike for all outputs"
        return super().misfit(products, plan, target)

    def tile(self, products: Products, plan: Plan, target: Target, small: bool) -> Plan:
        if target.dot(plan.dot).scalar_sums:
            return scalar_tiles.choose(products, plan, target, pixel_extent(products.parts), small)
        return _in_vectors(products, plan, target)

    def scratch_bytes(self, products: Products, plan: Plan, target: Target) -> int:
        if is_turned_in_tiles(products, target):
            return 4 * products.parts.bounds[-1] * plan.blocks * target.block
        if not plan.gathers:
            return 0
        size = scalar_tiles.Depth(products, target.dot(plan.dot)).gathered_bytes(plan.rows * plan.columns)
        return size if size > scalar_tiles.MOST_ON_THE_STACK else 0

    def emit(self, nest: Nest) -> None:
        emit_contraction(nest)


def _has_near_inputs(products: Products) -> bool:
    """Each channel's lie a little after the last one's, for ever or in turns of a few."""
    address, channel = distances_in(products.activation.operand, products.parts), products.channel_loop
    if address.is_linear:
        return 1 < (stride_along(address, channel) or 0) <= _NEAR_INPUTS
    own = ir.AffineExpr(tuple(item for item in address.terms if channel in ir.AffineExpr((item,)).dimensions))
    return (address - own).is_linear and own in [ir.dims(channel + 1)[-1] % turn for turn in (2, 4)]


def _in_vectors(products: Products, plan: Plan, target: Target) -> Plan:
    parts, dot = products.parts, target.dot(plan.dot)
    channels, *reduced = (each if ir.is_fixed(each) else _SOME_LENGTH for each in parts.bounds[products.channel_loop :])
    depth = math.prod(reduced)
    rows, columns = pixel_extent(parts, products.weight.operand.map.dimensions)
    group, steps = channel_group(products), -(-depth // dot.group)
    loops, address = (
        pixel_loops(parts, products.weight.operand.map.dimensions),
        distances_in(products.activation.operand, parts),
    )
    if loops and isinstance(parts.bounds[loops[-1]], ir.FreeSize):
        # What is left over at the end of a row takes code of its own, for each shape of tile.
        rows = 1
    elif len(loops) == 2 and isinstance(parts.bounds[loops[0]], ir.FreeSize) and columns >= _USUAL_PIXELS:
        # A free number of rows is often a batch of one.
        rows = 1
    stride = loops and stride_along(address, loops[-1])
    pixel_bytes = stride * dot.activation.dtype.itemsize if stride and products.has_constant_weights else 0
    sliding = (
        reduced[loop - parts.parallel_loops] for loop in parts.reduced_loops if stride_along(address, loop) == stride
    )
    # Sliding changes the order of the terms, which floats would notice.
    may_slide = pixel_bytes and pixel_bytes % 4 == 0 and isinstance(dot.activation, ir.IntegerType) and not dot.burst
    taps = next((count for count in sliding if 1 < count <= _MOST_SLIDING_TAPS), 1) if may_slide else 1
    count = share_count(parts)
    shares = (1, 1, count) if plan.shares_channels else (count, 1, 1) if rows > 1 else (1, count, 1)
    widening = 2 * products.weight.is_widened + len(products.weight.operands) - 1
    finishing = len(list(parts.op.epilogue.block))
    product = Product(rows, columns, channels, steps, group, pixel_bytes, taps, shares, widening, finishing)
    tile = contraction_tile(product, dot, target)
    if not products.has_constant_weights and len(loops) < 2:
        # The heads that share their weights fill a tile even if they have one row each.
        usual = contraction_tile(product._replace(columns=max(columns, _USUAL_PIXELS)), dot, target)
        if (heads := matrices_together(products, usual.columns)) > 1:
            shape = (heads, min(usual.columns // heads, columns)) if loops else (1, heads)
            tile = usual._replace(rows=shape[0], columns=shape[1])
    activations = max(ir.typical(products.activation.operand.value.shaped.size), 0) * dot.activation.dtype.itemsize
    # Many weights for `vpmaddwd` stay as narrow as the model has them.
    weight_type = products.weight.operand.value.type if dot.group == 2 and products.has_constant_weights else dot.weight
    channels_outer = activations <= max(channels * depth * weight_type.dtype.itemsize, TILE_CACHE_BYTES)
    row_bytes = depth * dot.activation.dtype.itemsize + channels
    if ir.has_free_sizes(parts.bounds):
        # A call may bring far more rows than the typical size, for which the loops were ordered.
        needs_strips = channels_outer
    else:
        is_matrix = rows == len(reduced) == 1 and stride_along(address, parts.parallel_loops) == 1
        needs_strips = is_matrix and columns * row_bytes > FAR_BYTES
    if needs_strips and products.has_constant_weights and channels > tile.blocks * target.block:
        return replace(plan, **tile._asdict(), channels_outer=True, strip=strip_of(row_bytes, tile.columns))
    return replace(plan, **tile._asdict(), channels_outer=channels_outer)
