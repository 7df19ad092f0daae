"""Ops that make tensors from shapes, and ops whose indices may arrive at run time."""

import functools
import math
import operator

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import indexing, movement, sorting
from qfuse.dialects.linalg.builders import at, loop_index
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions import blockwise
from qfuse.dialects.tfl.definitions.table import (
    ANY,
    FLOATS,
    INTEGERS,
    NUMBERS,
    Definitions,
    broadcast_shape,
    require_alike,
)
from qfuse.dialects.tfl.formats import BOOL, Format, UnfitError, require
from qfuse.dialects.tfl.tensors import Held, elementwise

defines = Definitions()


def _require_indices(format: Format) -> None:
    require(format.kind in (*INTEGERS, "plain int16"), f"needs integer indices, not {format.kind}")


def _positions(near: Scalar, start: int, stop: int) -> list[Scalar]:
    return [loop_index(near, axis) for axis in range(start, stop)]


@defines(ANY, tfl.ShapeOp, tfl.RankOp)
def shape_of(op: ir.Operation, out: Format, x: Held) -> Held:
    _require_indices(out)
    return x.beside(x.shape if isinstance(op, tfl.ShapeOp) else x.rank, out)


@defines(INTEGERS, tfl.BroadcastArgsOp)
def broadcast_args(_op: tfl.BroadcastArgsOp, _out: Format, lhs: Held, rhs: Held) -> Held:
    return lhs.beside(broadcast_shape(lhs.listed("shapes"), rhs.listed("shapes")), lhs.format)


@defines(ANY, tfl.FillOp, subject=1)
def fill(_op: tfl.FillOp, _out: Format, shape: Held, value: Held) -> Held:
    return value.reshape([]).broadcast_to(shape.listed("shape"))


@defines(FLOATS + INTEGERS, tfl.ZerosLikeOp)
def zeros_like(_op: tfl.ZerosLikeOp, _out: Format, x: Held) -> Held:
    return x.beside(0, x.format).broadcast_to(x.shape)


@defines(FLOATS + INTEGERS, tfl.RangeOp)
def range_(_op: tfl.RangeOp, out: Format, *bounds: Held) -> Held:
    require_alike(out, *(bound.format for bound in bounds))
    known = [bound.literal.item() for bound in bounds if bound.literal is not None and bound.rank == 0]
    if len(known) < 3 or (out.is_float and not all(map(math.isfinite, known))):
        raise UnfitError("needs its start, limit and step to be finite constants")
    start, limit, step = known
    require(
        step and ((limit - start) * step >= 0 if out.is_float else ir.at_most(0, (limit - start) * step)),
        "has a step that never reaches its limit",
    )
    real = out.held.dtype.type
    count = math.ceil(min(abs(real(limit - start) / real(step)), 2**32)) if out.is_float else -((start - limit) // step)
    return elementwise(
        out,
        lambda first: loop_index(first, 0).to(ir.I64).to(out.held) * step + first,
        bounds[0],
        shape=[count],
    )


def _gather(x: Held, indices: Held, axis: int, batch_axes: int) -> Held:
    _require_indices(indices.format)
    return movement.look_up(x, indices, axis, batch_axes)


@defines(ANY, tfl.GatherOp)
def gather(op: tfl.GatherOp, _out: Format, x: Held, indices: Held) -> Held:
    return _gather(x, indices, x.axis(op.axis), op.batch_dims + (indices.rank if op.batch_dims < 0 else 0))


@defines(ANY, tfl.EmbeddingLookupOp, subject=1)
def embedding_lookup(op: tfl.EmbeddingLookupOp, out: Format, indices: Held, table: Held) -> Held:
    rows = _gather(table, indices, table.axis(0), 0)
    if op.block_scales is not None:
        each = movement.unsqueeze(_gather(blockwise.scales_of(op, out, table), indices, 0, 0), [-1])
        blocks = rows.reshape([*each.shape[:-1], table.shape[1] // each.shape[-2]])
        real = elementwise(out, lambda value, scale: value.to(ir.F32) * scale, blocks, each)
        return real.reshape(rows.shape)
    if not (out.is_float and table.format.kind == "int8"):
        return rows
    scales = table.format.scales_along(0, table.shape[0])
    column = table.beside(scales.reshape(-1, *[1] * (table.rank - 1)), out)
    factors = _gather(column, indices, 0, 0) if len(scales) > 1 else column
    return elementwise(out, lambda value, scale: value.to(ir.F32) * scale, rows, factors)


@defines(ANY, tfl.GatherNdOp)
def gather_nd(_op: tfl.GatherNdOp, _out: Format, x: Held, indices: Held) -> Held:
    _require_indices(indices.format)
    outer = indices.axis(-1)
    depth = indices.shape[outer]
    require(0 < depth <= x.rank, f"has indices of {depth} axes for a tensor of rank {x.rank}")
    shape = (*indices.shape[:-1], *x.shape[depth:])

    def formula(source: Scalar, indices: Scalar) -> Scalar:
        chosen = [at(indices, *_positions(source, 0, outer), axis) for axis in range(depth)]
        return at(source, *chosen, *_positions(source, outer, len(shape)))

    return elementwise(x.format, formula, reads=[x, indices], shape=shape)


@defines(ANY, tfl.ScatterNdOp, subject=1)
def scatter_nd(_op: tfl.ScatterNdOp, out: Format, indices: Held, updates: Held, shape: Held) -> Held:
    """It adds the stored values, whatever their zero point."""
    _require_indices(indices.format)
    offset, places = updates.format.offset, movement.unstack(indices, indices.shape[indices.axis(-1)], -1)
    require(updates.shape[: indices.rank - 1] == indices.shape[:-1], "needs an update for each of its indices")
    zeros = updates.beside(-offset, updates.format).broadcast_to(shape.listed("shape"))

    def add(old: Scalar, new: Scalar) -> Scalar:
        return old | new if out == BOOL else old + (new ^ -offset if offset else new)

    coordinates = [each.plain.to(ir.I64) for each in places]
    return updates.holding(indexing.scatter(zeros.plain, coordinates, updates.plain, add).value)


@defines(NUMBERS, tfl.TopkV2Op)
def top_k(op: tfl.TopkV2Op, _out: Format, x: Held, k: Held) -> list[Held]:
    format = Format(op.indices.shaped.element)
    _require_indices(format)
    positions = sorting.extreme_positions(x.plain, -1, k.listed("count", 1)[0], largest=True)
    values = movement.look_up(x, positions, x.rank - 1, batch_axes=x.rank - 1)
    return [values, Held(x.builder, positions.to(format.held).value, format)]


@defines(ANY, tfl.OneHotOp, subject=2)
def one_hot(op: tfl.OneHotOp, out: Format, indices: Held, depth: Held, on: Held, off: Held) -> Held:
    _require_indices(indices.format)
    require_alike(out, on.format, off.format)
    indices = movement.unsqueeze(indices, [op.axis])
    axis = indices.axis(op.axis)
    return elementwise(
        out,
        lambda index, on, off: index.to(ir.INDEX).equals(loop_index(index, axis)).select(on, off),
        indices,
        on.reshape([]),
        off.reshape([]),
        shape=movement.replaced(indices.shape, axis, *depth.listed("depth", 1)),
    )


@defines(ANY, tfl.DynamicUpdateSliceOp)
def dynamic_update_slice(_op: ir.Operation, out: Format, x: Held, update: Held, starts: Held) -> Held:
    _require_indices(starts.format)
    require_alike(out, x.format, update.format)
    fits = (
        x.rank and update.rank == x.rank and starts.shape == (x.rank,) and all(map(ir.at_most, update.shape, x.shape))
    )
    require(fits, f"cannot put {list(update.shape)} into {list(x.shape)} by indices of shape {list(starts.shape)}")

    def formula(old: Scalar, new: Scalar, corner: Scalar) -> Scalar:
        wanted = [
            loop_index(old, axis) - at(corner, axis).to(ir.INDEX).clip(0, x.shape[axis] - size)
            for axis, size in enumerate(update.shape)
        ]
        nearest = [position.clip(0, size - 1) for position, size in zip(wanted, update.shape, strict=True)]
        return functools.reduce(operator.and_, map(Scalar.equals, wanted, nearest)).select(at(new, *nearest), old)

    return elementwise(out, formula, x, reads=[update, starts])
