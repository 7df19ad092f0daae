"""Finds the cheapest register tile for the sizes of a kernel, by a count of instructions."""

import functools
import math
from typing import NamedTuple

from qfuse.backends.cpu.targets import Dot, Target

# What the second-level cache holds beside everything else.
TILE_CACHE_BYTES = 256 * 1024
# A tensor of more bytes comes from beyond that cache.
FAR_BYTES = 2 * TILE_CACHE_BYTES
_SHORTEST_STRIP = 96
# Costs are in issue slots of a dot product, of which current cores have two a cycle. A dot product's result is ready
# after `LATENCY` slots. Finishing a vector of sums takes `EPILOGUE`, and a tile's loops `TILE_OVERHEAD`.
LATENCY = 8
EPILOGUE = 3
# The usual epilogue of integers compiles to a few instructions. One of more ops than this is costed by its ops.
LONG_EPILOGUE, _OPS_IN_A_SLOT = 40, 2
TILE_OVERHEAD = 4
# With vectors of 256 bits, as measured on a Zen 3: weights that pass the first-level cache take longer to load, and a
# tile with just enough sums to hide the latency stalls now and then.
_FIRST_CACHE_BYTES, _STREAMED_LOAD, _LATENCY_WITH_SLACK = 32 * 1024, 4.5, 10
# A tile that takes more code must save at least this share.
_WORTH_MORE_CODE = 0.03
# For a step of each style: the instructions for a vector and for a pixel, and the registers for weights and products.
_LANE_STYLES = {"lane": (1, 0.25, 4), "pairs": (3, 2.25, 10), "matrix": (1, 1, 2)}


class Product(NamedTuple):
    """The sizes of a sum of products, as far as they decide its tile."""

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
    # The instructions that widen a vector of weights.
    widening: int = 0
    # The ops of the epilogue.
    finishing: int = 0


class TileShape(NamedTuple):
    """The shape of a tile. `Plan` has the same fields, and says what they mean."""

    rows: int
    columns: int
    blocks: int
    pieces: bool
    slides: int


def tile_count(extents: tuple[int, ...], tile: tuple[int, ...]) -> int:
    return math.prod(-(-extent // size) for extent, size in zip(extents, tile, strict=True))


def strip_of(row_bytes: int, columns: int) -> int:
    """However many rows come, those of a strip stay in the cache while the weights pass, and so do their outputs."""
    return max(TILE_CACHE_BYTES // row_bytes, _SHORTEST_STRIP) // columns * columns


def store_cost(rows: int, columns: int, target: Target) -> int:
    """Four pixels of a block make one store. If any are left over, those of the next tile straddle cache lines."""
    return rows * (2 * (columns // 4 + 1) if columns % 4 else columns // 4) * target.block // target.lanes


def _by_lanes(product: Product, dot: Dot, target: Target, pixels: int, vectors: int) -> float:
    """A tile's instructions on AArch64. Beside the sums, each pixel has a register of activations."""
    pixels += pixels % 2 * (dot.style == "matrix")
    each, per_pixel, spare = _LANE_STYLES[dot.style or ""]
    if pixels * vectors + pixels + spare > target.registers:
        return math.inf
    step = pixels * vectors * each + pixels * per_pixel + vectors * dot.group / 8
    # A sum must be ready before its next step.
    return product.steps * max(step, LATENCY) + vectors * (5 * pixels + 3) + 3 * TILE_OVERHEAD


@functools.lru_cache(256)
def contraction_tile(product: Product, dot: Dot, target: Target) -> TileShape:
    per_block, together = target.block // target.lanes, target.lanes // target.piece
    extents = product.rows, product.columns, -(-product.channels // target.block)
    last_pieces = (product.channels - 1) % target.block // target.piece + 1

    epilogue = product.finishing / _OPS_IN_A_SLOT if product.finishing > LONG_EPILOGUE else EPILOGUE

    def cost_of_one(tile: TileShape, blocks: int, pieces: int) -> float:
        """The issue slots of one tile of so many blocks. The last block is in `pieces`, unless that is 0.

        A step lasts as long as its busiest unit: the dot products, the loads, or the ports that dot products share with
        shuffles. It lasts no less than a dot product's latency, since each sum waits for its last step. Loads and
        shuffles add a little even when they are not the limit. The epilogue and the stores come once, after the steps.
        A tile that needs more registers than there are costs infinity.
        """
        pixels, whole = tile.rows * tile.columns, (blocks - bool(pieces)) * per_block
        mixed = -(-pixels // together) * bool(pieces)
        dots, vectors = pixels * whole + mixed * pieces, whole + pieces
        if dot.style:
            return _by_lanes(product, dot, target, pixels, vectors) if not tile.slides else math.inf
        # Beside the accumulators: the product's smaller side, one of the other, and a sum before its addition.
        spare = (
            (vectors * tile.slides or min(pixels, vectors))
            + (pixels > 1)
            + (not dot.accumulates)
            + 2 * (bool(pieces) and together > 1)
        )
        # Within a burst, each sum has a second register, of 16-bit sums.
        if dots * (1 + (dot.burst > 1)) + spare > target.registers:
            return math.inf
        loads, shuffles = float(pixels + 2 * whole + pieces), float(mixed * (together - 1))
        if not whole and together > 1 and product.pixel_bytes * together <= 2 * target.vector_bytes:
            scattered = tile.rows > 1 and tile.columns % together
            shuffles = mixed * (1 + (product.pixel_bytes * together > target.vector_bytes) + bool(scattered))
            loads = 2 * shuffles + pieces
        # The pixels whose activations a step loads. Sliding uses each load for several taps.
        read = tile.rows * (tile.columns + tile.slides - 1) / tile.slides if tile.slides else pixels
        if 0 < product.group < blocks * target.block:
            loads, shuffles = (read + 2) * whole, read * whole
        elif tile.slides:
            loads = read + 2 * whole
        step = max(dots, loads, (dots + shuffles) / 2, LATENCY if dot.accumulates else 0) + (loads + shuffles) / 8
        if target.lanes == 8:
            streams = product.steps * vectors * target.vector_bytes > _FIRST_CACHE_BYTES
            step = max(step, _STREAMED_LOAD * vectors * streams, _LATENCY_WITH_SLACK * dot.accumulates)
        step += product.widening * vectors / 2
        finish = dots * epilogue + pixels * bool(pieces) + 2 * vectors + TILE_OVERHEAD
        return product.steps * step + finish + blocks * store_cost(tile.rows, tile.columns, target)

    def cost(tile: TileShape) -> float:
        """The slots that the busiest thread takes for the whole kernel. The last tile of channels may be narrower."""
        others, last = divmod(extents[2] - 1, tile.blocks)
        if product.group % target.block == 0 and product.group % (tile.blocks * target.block):
            return math.inf
        total = cost_of_one(tile, last + 1, last_pieces * tile.pieces)
        whole, turns = others and cost_of_one(tile, tile.blocks, 0), others / product.shares[2]
        total = max(total + (whole * math.floor(turns) if turns >= 1 else 0), whole * math.ceil(turns))
        is_longer = tile.pieces or tile.slides or (others and last + 1 < tile.blocks)
        pixels = tile.rows * product.shares[0], tile.columns * product.shares[1]
        return tile_count(extents[:2], pixels) * total / (1 - _WORTH_MORE_CODE * bool(is_longer))

    forms = [(False, 0)] + [(False, product.taps)] * (product.taps > 1)
    gains_by_pieces = extents[2] == 1 or last_pieces * target.piece < target.block
    forms += [(True, 0)] * bool(product.pixel_bytes and not product.group and gains_by_pieces)
    tiles = (
        TileShape(rows, columns, blocks, pieces, slides)
        for pieces, slides in forms
        for rows in range(1, min(extents[0], 4) + 1)
        for columns in range(1, min(extents[1], 32 // rows if pieces else 16) + 1)
        for blocks in range(1, min(extents[2], 8, target.registers * together // (rows * columns) or 1) + 1)
    )
    return min(tiles, key=cost)
