"""Lowers the TOSA operators that move elements without changing them."""

import math

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar, constant_tensor
from qfuse.dialects.linalg.builders import at, elementwise, filled, generate, generic, loop_index
from qfuse.dialects.linalg.movement import copy, rearrange, reverse
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import builders
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.shapes import shape_rank
from qfuse.transforms.common import constants
from qfuse.transforms.legalize.tosa.sizes import Extent, extents, plain, reshape

PATTERNS = ir.Patterns()
# Rearranged weights must reach the back end as constants.
PATTERNS.on(tosa.ConcatOp, tosa.PadOp, tosa.ReshapeOp, tosa.ReverseOp, tosa.SliceOp, tosa.TileOp, tosa.TransposeOp)(
    constants.fold
)


def numbers(shape: ir.Value) -> list[int]:
    assert shape.known is not None
    return list(map(ir.integer, shape.known[: shape_rank(shape)]))


def _insert(builder: ir.Builder, part: ir.Value, whole: ir.Value, offsets: list[Extent]) -> ir.Value:
    return builders.insert_slice(builder, part, whole, Slice.box(plain(offsets), plain(extents(builder, part))))


@PATTERNS.on(tosa.ReshapeOp)
def lower_reshape(op: tosa.ReshapeOp, rewriter: ir.Rewriter) -> ir.Replacement:
    sizes: list[Extent] = numbers(op.shape)
    if -1 in sizes:
        total, others = math.prod(extents(rewriter, op.input1)), -math.prod(sizes) or 1
        sizes[sizes.index(-1)] = total / others if isinstance(total, Scalar) else total // others
    return reshape(rewriter, op.input1, sizes)


@PATTERNS.on(tosa.SliceOp)
def lower_slice(op: tosa.SliceOp, rewriter: ir.Rewriter) -> ir.Replacement:
    starts = numbers(op.start)
    sizes = [
        extent - start if size == -1 else size
        for extent, start, size in zip(extents(rewriter, op.input1), starts, numbers(op.size), strict=True)
    ]
    return builders.extract_slice(rewriter, op.input1, Slice.box(starts, plain(sizes)))


@PATTERNS.on(tosa.ConcatOp)
def lower_concat(op: tosa.ConcatOp, rewriter: ir.Rewriter) -> ir.Replacement:
    lengths = [extents(rewriter, part)[op.axis] for part in op.operands]
    sizes = extents(rewriter, op.operands[0])
    sizes[op.axis] = sum(lengths[1:], lengths[0])
    whole, offsets = builders.empty(rewriter, plain(sizes), op.output.shaped.element), [0] * len(sizes)
    for part, length in zip(op.operands, lengths, strict=True):
        whole = _insert(rewriter, part, whole, offsets)
        offsets[op.axis] += length
    return whole


@PATTERNS.on(tosa.PadOp)
def lower_pad(op: tosa.PadOp, rewriter: ir.Rewriter) -> ir.Replacement:
    low, high = numbers(op.padding)[0::2], numbers(op.padding)[1::2]
    if op.pad_const.constant is not None:
        return builders.pad(rewriter, op.input1, low, high, op.pad_const.constant.item())
    sizes = [size + (low[axis] + high[axis]) for axis, size in enumerate(extents(rewriter, op.input1))]
    return _insert(rewriter, op.input1, copy(rewriter, (op.pad_const, [0]), plain(sizes)), low)


@PATTERNS.on(tosa.TransposeOp)
def lower_transpose(op: tosa.TransposeOp, rewriter: ir.Rewriter) -> ir.Replacement:
    known = extents(rewriter, op.input1)
    sizes = [known[axis] for axis in op.perms]
    moved = [axis for axis in op.perms if op.input1.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(rewriter, op.input1, sizes)
    return rearrange(rewriter, op.input1, plain(sizes), np.argsort(op.perms).tolist())


@PATTERNS.on(tosa.ReverseOp)
def lower_reverse(op: tosa.ReverseOp, rewriter: ir.Rewriter) -> ir.Replacement:
    return None if op.input1.shape[op.axis] == ir.DYNAMIC else reverse(rewriter, op.input1, [op.axis])


@PATTERNS.on(tosa.TileOp)
def lower_tile(op: tosa.TileOp, rewriter: ir.Rewriter) -> ir.Replacement:
    """A broadcast into a new axis before each that repeats, and a reshape that merges the pairs."""
    axes = list(zip(extents(rewriter, op.input1), numbers(op.multiples), strict=True))
    sizes, loops = [], []
    for size, count in axes:
        sizes += [size] if count == 1 else [count, size]
        loops.append(len(sizes) - 1)
    spread = rearrange(rewriter, op.input1, plain(sizes), loops)
    return reshape(rewriter, spread, [size * count for size, count in axes])


@PATTERNS.on(tosa.GatherOp)
def lower_gather(op: tosa.GatherOp, rewriter: ir.Rewriter) -> ir.Replacement:
    sizes = plain([*extents(rewriter, op.indices), extents(rewriter, op.values)[2]])

    def element(index: Scalar, _: Scalar) -> Scalar:
        return at(index.like(op.values), loop_index(index, 0), index, loop_index(index, 2))

    return generate(rewriter, sizes, op.output.shaped.element, element, (op.indices, ir.dims(2)))


@PATTERNS.on(tosa.ScatterOp)
def lower_scatter(op: tosa.ScatterOp, rewriter: ir.Rewriter) -> ir.Replacement:
    """A gather: each row of the output first finds the last update that names it."""
    rows, (batch, row, inner) = op.values_in.shape[1], ir.dims(3)
    if rows == ir.DYNAMIC or not op.indices.shape[1]:
        return None if op.indices.shape[1] else op.values_in
    sizes = plain(extents(rewriter, op.values_in))
    # Reading each index from a table of itself is what checks its range.
    counting = constant_tensor(rewriter, np.arange(rows), ir.I32)
    checked = elementwise(rewriter, [op.indices], ir.I32, lambda index: at(index.like(counting), index))

    def latest(index: Scalar, wanted: Scalar, found: Scalar) -> Scalar:
        return found.maximum(index.equals(wanted).select(loop_index(index, 2).to(ir.I32), -1))

    def element(update: Scalar, kept: Scalar, _: Scalar) -> Scalar:
        updated = at(update.like(op.input), loop_index(update, 0), update.maximum(0), loop_index(update, 2))
        return (update >= 0).select(updated, kept)

    none = filled(rewriter, sizes[:2], -1, ir.I32)
    updates = generic(rewriter, [(checked, (batch, inner)), (counting, (row,))], (none, (batch, row)), latest, 3)
    inputs = (updates, (batch, row)), (op.values_in, ir.dims(3))
    return generate(rewriter, sizes, op.output.shaped.element, element, *inputs)
