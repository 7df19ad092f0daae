"""Chooses the register tile and the loop order of each dot-product kernel: the cheapest by a count of instructions."""

import functools
import itertools
import math
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.planning.addresses import address_of, reduction_offsets, runs_on, stride_along
from qfuse.backends.cpu.planning.groups import channel_group
from qfuse.backends.cpu.planning.layout import find_target
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.planning.windows import cover
from qfuse.backends.cpu.planning.winograd import TRANSFORMS, Scratch
from qfuse.backends.cpu.targets import Dot, Target
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import KernelParts, kernels_in
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.analysis.products import Products

# Costs are in issue slots of a dot product, of which current cores have two a cycle.
_LATENCY = 8
_EPILOGUE = 3
_TILE_OVERHEAD = 4
# What the second-level cache holds beside everything else.
_CACHE_BYTES = 256 * 1024
_MOST_DOTS_IN_A_TILE = 256
# What a dynamic size is taken to be: one of pixels, and one of channels or of depth.
_SOME_ROWS = 6
_SOME_LENGTH = 64
# A tile that takes more code must save at least this share.
_WORTH_MORE_CODE = 0.03
_MOST_SLIDING_TAPS = 7


class _Product(NamedTuple):
    rows: int
    columns: int
    channels: int
    steps: int
    # Channels that read the same activations, or 0 for all.
    group: int
    # From one column's activations to the next's.
    pixel_bytes: int
    # How many neighbouring columns read the same activations, each at a tap of its own.
    taps: int = 1
    # Among how many threads the tiles are divided, along the rows, the columns and the channels.
    shares: tuple[int, int, int] = (1, 1, 1)


class _Tile(NamedTuple):
    rows: int
    columns: int
    blocks: int
    pieces: bool
    slides: int


def plan_tiles(function: ir.Operation, target: str) -> None:
    machine = find_target(function, target)
    for op in kernels_in(function):
        plan = Plan.of(op)
        if plan.dot and not plan.rows and (products := Products.of(KernelParts(op))):
            plan = {"contraction": _contraction, "winograd": _winograd, "depthwise": _depthwise}[plan.generator](
                products, plan, machine
            )
            plan.attach(op)
        if plan.winograd:
            _add_scratch(KernelParts(op), plan, machine)


def _add_scratch(parts: KernelParts, plan: Plan, target: Target) -> None:
    size = Scratch.of(plan, parts.bounds[-1], target).bytes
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
            return 1, columns * (_SOME_ROWS if rows == ir.DYNAMIC else rows)
    return _SOME_ROWS if rows == ir.DYNAMIC else rows, _SOME_ROWS if columns == ir.DYNAMIC else columns


def _share_count(parts: KernelParts) -> int:
    return parts.op.parent_op.count if isinstance(parts.op.parent_op, kernel.ShareOp) else 1


def _tile_count(extents: tuple[int, ...], tile: tuple[int, ...]) -> int:
    return math.prod(-(-extent // size) for extent, size in zip(extents, tile, strict=True))


def _store_cost(rows: int, columns: int, target: Target) -> int:
    """Four pixels of a block make one store. If any are left over, those of the next tile straddle cache lines."""
    return rows * (2 * (columns // 4 + 1) if columns % 4 else columns // 4) * target.block // target.lanes


def _contraction(products: Products, plan: Plan, target: Target) -> Plan:
    parts, dot = products.parts, target.dot(plan.dot)
    channels, *reduced = (
        _SOME_LENGTH if each == ir.DYNAMIC else each for each in parts.bounds[products.channel_loop :]
    )
    depth = math.prod(reduced)
    rows, columns = _extent(parts, products.weight.operand.map.dimensions)
    group, steps = channel_group(products), -(-depth // dot.group)
    loops = _pixel_loops(parts, products.weight.operand.map.dimensions)
    stride = loops and stride_along(address_of(products.activation.operand), loops[-1])
    pixel_bytes = stride * dot.activation.dtype.itemsize if stride and products.has_constant_weights else 0
    address = address_of(products.activation.operand)
    sliding = (parts.bounds[loop] for loop in parts.reduced_loops if stride_along(address, loop) == stride)
    # Sliding changes the order of the terms, which floats would notice.
    may_slide = pixel_bytes and pixel_bytes % 4 == 0 and isinstance(dot.activation, ir.IntegerType)
    taps = next((count for count in sliding if 1 < count <= _MOST_SLIDING_TAPS), 1) if may_slide else 1
    count = _share_count(parts)
    shares = (1, 1, count) if plan.shares_channels else (count, 1, 1) if rows > 1 else (1, count, 1)
    tile = _contraction_tile(_Product(rows, columns, channels, steps, group, pixel_bytes, taps, shares), dot, target)
    activations = max(products.activation.operand.value.shaped.size, 0) * dot.activation.dtype.itemsize
    channels_outer = activations <= max(channels * depth * dot.weight.dtype.itemsize, _CACHE_BYTES)
    return replace(plan, **tile._asdict(), channels_outer=channels_outer)


def _winograd(products: Products, plan: Plan, target: Target) -> Plan:
    """Each strip reads all the weights, so it is long enough to share them, and otherwise stays in the first cache."""
    bounds, channel, transform = products.parts.bounds, products.channel_loop, TRANSFORMS[plan.winograd]
    tiles = math.prod(-(-side // plan.winograd) for side in bounds[channel - 2 : channel])
    weight_bytes = 2 * transform.positions * bounds[channel] * bounds[-1]
    longest = 16 if weight_bytes <= 2 * _CACHE_BYTES else 64
    count = _share_count(products.parts)
    by_strips, by_channels = (1, count) if plan.shares_channels else (count, 1)
    strip = -(-tiles // (-(-tiles // (longest * by_strips)) * by_strips))
    product = _Product(1, strip, bounds[channel], -(-bounds[-1] // 2), 0, 2 * target.block, 1, (1, 1, by_channels))
    tile = _contraction_tile(product, target.dot(plan.dot), target)
    return replace(plan, **tile._asdict(), strip=min(strip + -strip % tile.columns, tiles))


@functools.lru_cache(256)
def _contraction_tile(product: _Product, dot: Dot, target: Target) -> _Tile:
    per_block, together = target.block // target.lanes, target.lanes // target.piece
    extents = product.rows, product.columns, -(-product.channels // target.block)
    last_pieces = (product.channels - 1) % target.block // target.piece + 1

    def cost_of_one(tile: _Tile, blocks: int, pieces: int) -> float:
        """The last of the blocks is in pieces, if there are any."""
        pixels, whole = tile.rows * tile.columns, (blocks - bool(pieces)) * per_block
        mixed = -(-pixels // together) * bool(pieces)
        dots, vectors = pixels * whole + mixed * pieces, whole + pieces
        # Beside the accumulators: the product's smaller side, one of the other, and a sum before its addition.
        spare = (
            (vectors * tile.slides or min(pixels, vectors))
            + (pixels > 1)
            + (not dot.accumulates)
            + 2 * (bool(pieces) and together > 1)
        )
        if dots + spare > target.registers:
            return math.inf
        loads, shuffles = float(pixels + 2 * whole + pieces), float(mixed * (together - 1))
        if not whole and together > 1 and product.pixel_bytes * together <= 2 * target.vector_bytes:
            scattered = tile.rows > 1 and tile.columns % together
            shuffles = mixed * (1 + (product.pixel_bytes * together > target.vector_bytes) + bool(scattered))
            loads = 2 * shuffles + pieces
        read = tile.rows * (tile.columns + tile.slides - 1) / tile.slides if tile.slides else pixels
        if 0 < product.group < blocks * target.block:
            loads, shuffles = (read + 2) * whole, read * whole
        elif tile.slides:
            loads = read + 2 * whole
        step = max(dots, loads, (dots + shuffles) / 2, _LATENCY if dot.accumulates else 0) + (loads + shuffles) / 8
        finish = dots * _EPILOGUE + pixels * bool(pieces) + 2 * vectors + _TILE_OVERHEAD
        return product.steps * step + finish + blocks * _store_cost(tile.rows, tile.columns, target)

    def cost(tile: _Tile) -> float:
        others, last = divmod(extents[2] - 1, tile.blocks)
        if product.group % target.block == 0 and product.group % (tile.blocks * target.block):
            return math.inf
        total = cost_of_one(tile, last + 1, last_pieces * tile.pieces)
        whole, turns = others and cost_of_one(tile, tile.blocks, 0), others / product.shares[2]
        total = max(total + (whole * math.floor(turns) if turns >= 1 else 0), whole * math.ceil(turns))
        is_longer = tile.pieces or tile.slides or (others and last + 1 < tile.blocks)
        pixels = tile.rows * product.shares[0], tile.columns * product.shares[1]
        return _tile_count(extents[:2], pixels) * total / (1 - _WORTH_MORE_CODE * bool(is_longer))

    forms = [(False, 0)] + [(False, product.taps)] * (product.taps > 1)
    gains_by_pieces = extents[2] == 1 or last_pieces * target.piece < target.block
    forms += [(True, 0)] * bool(product.pixel_bytes and not product.group and gains_by_pieces)
    tiles = (
        _Tile(rows, columns, blocks, pieces, slides)
        for pieces, slides in forms
        for rows in range(1, min(extents[0], 4) + 1)
        for columns in range(1, min(extents[1], 32 // rows if pieces else 16) + 1)
        for blocks in range(1, min(extents[2], 8, target.registers * together // (rows * columns) or 1) + 1)
    )
    return min(tiles, key=cost)


def _depthwise(products: Products, plan: Plan, target: Target) -> Plan:
    parts, operand = products.parts, products.activation.operand
    address = address_of(operand)
    taps = reduction_offsets(address, parts)
    strides = [0, 0, *(stride_along(address, loop) or 0 for loop in _pixel_loops(parts))][-2:]
    rows, columns = _depthwise_tile(_extent(parts), tuple(strides), tuple(taps.tolist()), target.dot(plan.dot), target)
    return replace(plan, rows=rows, columns=columns)


@functools.lru_cache(256)
def _depthwise_tile(
    extents: tuple[int, int], strides: tuple[int, ...], taps: tuple[int, ...], dot: Dot, target: Target
) -> tuple[int, ...]:
    per_block = target.block // target.lanes

    def cost(tile: tuple[int, ...]) -> float:
        groups = cover([row * strides[0] + column * strides[1] for row, column in np.ndindex(*tile)], taps, dot.group)
        dots, pixels = sum(map(len, groups.values())), tile[0] * tile[1]
        weights = len({use.taps for uses in groups.values() for use in uses})
        reloads = weights if (pixels + weights + 1) * per_block + 4 > target.registers else 0
        work = max(dots + len(groups), _LATENCY * dots / pixels / per_block) + reloads / 2 + pixels * _EPILOGUE
        return _tile_count(extents, tile) * (work * per_block + _store_cost(tile[0], tile[1], target) + _TILE_OVERHEAD)

    most = min(
        (target.registers - 6) // per_block * 2 // 3 + 1,
        max(_MOST_DOTS_IN_A_TILE * dot.group // len(taps) // per_block, 1),
    )
    tiles = itertools.product(range(1, min(extents[0], 4) + 1), range(1, min(extents[1], 16) + 1))
    return min((tile for tile in tiles if tile[0] * tile[1] <= most), key=cost)
