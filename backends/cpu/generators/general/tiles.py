"""Chooses the vectors and the tile of a general kernel, so that few lanes stay empty."""

from typing import NamedTuple

from qfuse import ir
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.kernel import ops_gen as kernel

# A tile has up to this many vectors, as long as their code stays under `_OPS_IN_A_TILE` ops.
_VECTORS_IN_A_TILE = 4
_OPS_IN_A_TILE = 240
# Vectors whose lanes run across pixels need shuffles. They are used if that takes at most this share of the vectors.
_WORTH_FILLING = 0.85
_BYTE_OPS = (
    *(kernel.FusedOp, kernel.YieldOp, arith.ConstantOp, arith.ExtsiOp, arith.ExtuiOp, arith.TrunciOp),
    *(arith.AddiOp, arith.SubiOp, arith.XoriOp, arith.MaxsiOp, arith.MinsiOp),
)


class LoopTile(NamedTuple):
    """A block has `width` channels. With `dense` lanes, the outputs are laid end to end and cut into such vectors."""

    width: int
    pixels: int
    blocks: int
    dense: int = 0
    channels_outer: bool = False


def choose_tile(nest: Nest, pixel_loop: int | None, turns: bool) -> LoopTile:
    width, extent, lanes = _block_width(nest), nest.bounds[nest.channel], nest.target.lanes
    if turns and pixel_loop is not None:
        return LoopTile(width, _pixels_to_turn(nest.sizes[pixel_loop], lanes), 1)
    vectors = min(_VECTORS_IN_A_TILE, _OPS_IN_A_TILE // len(list(nest.parts.op.walk()))) or 1
    may_cross = not nest.counted_loops and nest.stride(nest.parts.output, nest.channel) is not None
    most_lanes = nest.target.vector_bytes if may_cross and _moves_bytes(nest) else lanes
    if may_cross and pixel_loop is not None and (pixels := _pixels_to_fill(nest, pixel_loop, most_lanes, 2 * vectors)):
        return LoopTile(lanes, pixels, -(-extent.constant // lanes), most_lanes)
    dense = most_lanes if most_lanes > lanes <= width else 0
    size = vectors * (dense or min(width, lanes)) // width or 1
    # Neighbouring pixels of a block lie together; without blocks, neighbouring channels do.
    if pixel_loop is not None and (nest.has_blocked_operand or _transposes(nest, pixel_loop)):
        return LoopTile(width, size, 1, dense, channels_outer=True)
    blocks = size if extent.terms else min(size, -(-extent.constant // width) or 1)
    return LoopTile(width, 1 if dense else size // blocks, blocks, dense)


def _pixels_to_turn(extent: int, lanes: int) -> int:
    """The power of two that takes the fewest loads and vectors, given that the last tile steps back."""
    if not ir.is_fixed(extent) or extent < 2:
        return lanes
    sizes = (size for size in (2, 4, 8, 16) if size <= min(lanes, extent))
    return min(sizes, key=lambda size: -(-extent // size) * (size + 4))


def _transposes(nest: Nest, pixel_loop: int) -> bool:
    """Whether each lane reads a cache line of its own, which the next pixels will need too."""
    return any(
        nest.stride(each, pixel_loop) == 1
        and (nest.stride(each, nest.channel) or 0) * each.value.type.dtype.itemsize >= 64
        for each in nest.parts.extras
    )


def _moves_bytes(nest: Nest) -> bool:
    """Whether the kernel only copies, shifts and compares bytes, so that a vector can hold four times as many."""
    narrow = all(each.value.type.dtype.itemsize == 1 for each in nest.parts.operands)
    return (
        narrow
        and nest.target.native
        and bool(nest.target.packs)
        and all(isinstance(op, _BYTE_OPS) for op in nest.parts.op.walk())
    )


def _pixels_to_fill(nest: Nest, loop: int, lanes: int, most_vectors: int) -> int:
    """How many pixels of a few channels go together, end to end. 0 if that saves too little."""
    channels = nest.bounds[nest.channel]
    if (
        channels.terms
        or not channels.constant
        or nest.has_blocked_operand
        or nest.stride(nest.parts.output, loop) != channels.constant
    ):
        return 0
    counts = range(1, most_vectors * lanes // channels.constant + 1)
    # A turn of the loop costs about a quarter of a vector.
    costs = {count: (-(-count * channels.constant // lanes) + 0.25) / count for count in counts}
    best = min(costs, key=costs.__getitem__, default=0)
    return best if best and costs[best] < _WORTH_FILLING * -(-channels.constant // lanes) else 0


def _block_width(nest: Nest) -> int:
    """How many iterations of the vectorized loop go together."""
    extent = nest.bounds[nest.channel]
    if nest.has_blocked_operand:
        return max(map(nest.block_of, nest.parts.operands))
    if nest.stride(nest.parts.output, nest.channel) is None:
        return 1
    return nest.target.lanes if extent.terms else min(nest.target.lanes, 1 << (extent.constant - 1).bit_length())
