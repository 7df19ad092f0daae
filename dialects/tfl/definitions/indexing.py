"""Ops that make tensors from shapes, and ops whose indices may arrive at run time."""

import functools
import math
import operator

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.builders import loop_index
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions.table import ANY, FLOATS, INTEGERS, Definitions, require_alike
from qfuse.dialects.tfl.formats import Format, UnfitError, require
from qfuse.dialects.tfl.tensors import Tensor, at, broadcast_shape, elementwise

defines = Definitions()


def _require_indices(format: Format) -> None:
    require(format.kind in (*INTEGERS, "plain int16"), f"needs integer indices, not {format.kind}")


def _positions(near: Scalar, start: int, stop: int) -> list[Scalar]:
    return [loop_index(near, axis) for axis in range(start, stop)]


@defines(ANY, tfl.ShapeOp, tfl.RankOp)
def shape_of(op: ir.Operation, out: Format, x: Tensor) -> Tensor:
    _require_indices(out)
    return x.beside(x.shape if isinstance(op, tfl.ShapeOp) else x.rank, out)


@defines(INTEGERS, tfl.BroadcastArgsOp)
def broadcast_args(_op: tfl.BroadcastArgsOp, _out: Format, lhs: Tensor, rhs: Tensor) -> Tensor:
    return lhs.beside(broadcast_shape(lhs.integers("shapes"), rhs.integers("shapes")), lhs.format)


@defines(ANY, tfl.FillOp, subject=1)
def fill(_op: tfl.FillOp, _out: Format, shape: Tensor, value: Tensor) -> Tensor:
    return value.reshape().broadcast(*shape.integers("shape"))


@defines(FLOATS + INTEGERS, tfl.ZerosLikeOp)
def zeros_like(_op: tfl.ZerosLikeOp, _out: Format, x: Tensor) -> Tensor:
    return x.beside(0, x.format).broadcast(*x.shape)


@defines(FLOATS + INTEGERS, tfl.RangeOp)
def range_(_op: tfl.RangeOp, out: Format, *bounds: Tensor) -> Tensor:
    require_alike(out, *(bound.format for bound in bounds))
    known = [bound.constant.item() for bound in bounds if bound.constant is not None and bound.rank == 0]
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


def _gather(x: Tensor, indices: Tensor, axis: int, batch_axes: int) -> Tensor:
    _require_indices(indices.format)
    fits = 0 <= batch_axes <= min(axis, indices.rank) and all(map(ir.agree, x.shape[:batch_axes], indices.shape))
    require(fits, f"cannot share {batch_axes} batch axes between {list(x.shape)} and {list(indices.shape)}")
    shape = (*x.shape[:axis], *indices.shape[batch_axes:], *x.shape[axis + 1 :])
    end = axis + indices.rank - batch_axes
    aligned = indices.reshape(
        *x.shape[:batch_axes], *[1] * (axis - batch_axes), *shape[axis:end], *[1] * (len(shape) - end)
    )

    def formula(index: Scalar, source: Scalar) -> Scalar:
        return at(source, *_positions(index, 0, axis), index, *_positions(index, end, len(shape)))

    return elementwise(x.format, formula, aligned, reads=[x], shape=shape)


@defines(ANY, tfl.GatherOp)
def gather(op: tfl.GatherOp, _out: Format, x: Tensor, indices: Tensor) -> Tensor:
    return _gather(x, indices, x.axis(op.axis), op.batch_dims + (indices.rank if op.batch_dims < 0 else 0))


@defines(ANY, tfl.EmbeddingLookupOp, subject=1)
def embedding_lookup(_op: tfl.EmbeddingLookupOp, out: Format, indices: Tensor, table: Tensor) -> Tensor:
    rows = _gather(table, indices, table.axis(0), 0)
    if not (out.is_float and table.format.kind == "int8"):
        return rows
    scales = table.format.scales_along(0, table.shape[0])
    column = table.beside(scales.reshape(-1, *[1] * (table.rank - 1)), out)
    factors = _gather(column, indices, 0, 0) if len(scales) > 1 else column
    return elementwise(out, lambda value, scale: value.to(ir.F32) * scale, rows, factors)


@defines(ANY, tfl.GatherNdOp)
def gather_nd(_op: tfl.GatherNdOp, _out: Format, x: Tensor, indices: Tensor) -> Tensor:
    _require_indices(indices.format)
    outer = indices.axis(-1)
    depth = indices.shape[outer]
    require(0 < depth <= x.rank, f"has indices of {depth} axes for a tensor of rank {x.rank}")
    shape = (*indices.shape[:-1], *x.shape[depth:])

    def formula(source: Scalar, indices: Scalar) -> Scalar:
        chosen = [at(indices, *_positions(source, 0, outer), axis) for axis in range(depth)]
        return at(source, *chosen, *_positions(source, outer, len(shape)))

    return elementwise(x.format, formula, reads=[x, indices], shape=shape)


@defines(ANY, tfl.OneHotOp, subject=2)
def one_hot(op: tfl.OneHotOp, out: Format, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Tensor:
    _require_indices(indices.format)
    require_alike(out, on.format, off.format)
    axis = indices.axis(op.axis, extra=1)
    before, after = indices.shape[:axis], indices.shape[axis:]
    return elementwise(
        out,
        lambda index, on, off: index.to(ir.INDEX).equals(loop_index(index, axis)).select(on, off),
        indices.reshape(*before, 1, *after),
        on.reshape(),
        off.reshape(),
        shape=(*before, *depth.integers("depth", 1), *after),
    )


@defines(ANY, tfl.DynamicUpdateSliceOp)
def dynamic_update_slice(_op: ir.Operation, out: Format, x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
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
