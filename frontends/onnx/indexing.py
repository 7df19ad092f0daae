"""ONNX's operators that read or write elements at given places, or that find such places."""

import functools
import math
from collections.abc import Sequence
from typing import Literal

from qfuse import ir
from qfuse.dialects.arrays import indexing, movement, reductions, sorting
from qfuse.dialects.arrays.indexing import from_start
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo import scalars
from qfuse.dialects.picked import Picked
from qfuse.frontends.onnx.stages import Stages
from qfuse.frontends.onnx.tensors import element_type
from qfuse.frontends.traced import Operators

OPERATORS = Operators()
Reduction = Literal["none", "add", "mul", "max", "min"]
_COMBINERS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def counting(near: Tensor, shape: Sequence[int], axis: int) -> Tensor:
    """The indices along one axis of a shape, in a tensor that broadcasts to it."""
    return movement.iota(near, [shape[axis], *[1] * (len(shape) - 1 - axis)], 0, ir.I64)


def _coordinates(indices: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """The last axis of `indices` has a coordinate for each of the first sizes."""
    if not 0 < (count := int(indices.of_rank(1).shape[-1])) <= len(sizes):
        raise indices.error(f"a tensor with {len(sizes)} axes to index cannot take {count} coordinates")
    parts = zip(movement.unstack(indices, count, -1), sizes, strict=False)
    return [from_start(part, size) for part, size in parts]


@OPERATORS.of("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.take_along(x, from_start(indices, x.shape[x.axis(axis)]), axis)


@OPERATORS.of("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if not 0 <= batch_dims < indices.rank or not all(map(ir.agree, x.shape[:batch_dims], indices.shape)):
        raise x.error(f"{list(x.shape)} and {list(indices.shape)} do not share {batch_dims} batch axes")
    coordinates = _coordinates(indices, x.shape[batch_dims:])
    outer, inner = indices.shape[:-1], x.shape[batch_dims + len(coordinates) :]
    spread, shape = [each.reshape([*outer, *[1] * len(inner)]) for each in coordinates], [*outer, *inner]
    return indexing.elements_at(x, [*range(batch_dims), *spread, *range(len(outer), len(shape))], shape)


def _scatter(x: Tensor, coordinates: Sequence[Tensor], updates: Tensor, reduction: Reduction) -> Tensor:
    combine = None if reduction == "none" else functools.partial(scalars.arithmetic, _COMBINERS[reduction])
    return indexing.scatter(x, coordinates, updates, combine)


@OPERATORS.of("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    coordinates = [counting(x, indices.of_rank(x.rank, x.rank).shape, each) for each in range(x.rank)]
    coordinates[x.axis(axis)] = from_start(indices, x.shape[x.axis(axis)])
    return _scatter(x, coordinates, updates.broadcast_to(indices.shape), reduction)


@OPERATORS.of("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    return _scatter(x, _coordinates(indices, x.shape), updates, reduction)


@OPERATORS.of("TensorScatter")
def update_cache(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    shape = update.of_rank(cache.rank, cache.rank).shape[: cache.axis(axis) + 1]
    *coordinates, places = (counting(cache, shape, each) for each in range(len(shape)))
    places = places + starts.reshape([-1, *[1] * (len(shape) - 1)]) if starts else places
    places = places.apply(mhlo.RemainderOp, cache.shape[axis]) if mode == "circular" else places
    return indexing.scatter(cache, [*coordinates, places], update)


@OPERATORS.of("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    (count,) = map(ir.integer, indices.counted(depth.to(ir.I64).numbers("depth"), 1, "depth"))
    wanted, (off, on) = (
        movement.unsqueeze(from_start(indices, count), [axis]),
        movement.split(values.reshape([2]), [1, 1], 0),
    )
    classes = counting(indices, movement.replaced(wanted.shape, wanted.axis(axis), count), wanted.axis(axis))
    return wanted.compare("EQ", classes).select(on, off)


@OPERATORS.of("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, operator_set: int) -> Tensor:
    axis = x.axis(axis if axis is not None else 1 if operator_set < 13 else -1)
    rows = x.reshape([*x.shape[:axis], math.prod(x.shape[axis:])]) if operator_set < 13 else x
    first = reductions.position_of(rows, reductions.maximum(rows, [axis], True), axis, True)
    return first.compare("EQ", counting(x, rows.shape, axis)).to(x.element).reshape(x.shape)


@OPERATORS.of("EyeLike")
def eye_like(x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = (counting(x, x.of_rank(2, 2).shape, axis) for axis in (0, 1))
    return (columns - rows).compare("EQ", k).to(element_type(dtype, x.builder.location) if dtype else x.element)


@OPERATORS.of("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Tensor:
    times = counting(x, x.of_rank(2).shape, time_axis)
    ends = lengths.to(ir.I64).reshape([x.shape[batch_axis], *[1] * (x.rank - 1 - batch_axis)])
    sources = times.compare("LT", ends).select(ends - 1 - times, times)
    return indexing.elements_at(x, [sources if axis == time_axis else axis for axis in range(x.rank)], x.shape)


@OPERATORS.of("TopK")
def top_k(x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Sequence[Tensor]:
    """The result is always sorted."""
    (count,) = x.counted(x.integers([k] if isinstance(k, int) else k, "K"), 1, "K")
    positions = sorting.extreme_positions(x, axis, count, bool(largest))
    return indexing.take_along(x, positions, axis), positions


def leading(count: Tensor, vector: Tensor, stages: Stages) -> Tensor:
    """The first elements of a vector, as many as the data decides."""
    size, (vector,) = stages.count(count, vector)
    return movement.pick(vector, [Picked(0, size)]).to(ir.I64)


def unravelled(positions: Tensor, shape: Sequence[int]) -> list[Tensor]:
    return [(positions / math.prod(shape[axis + 1 :])).apply(mhlo.RemainderOp, size) for axis, size in enumerate(shape)]


@OPERATORS.of("NonZero")
def non_zero(x: Tensor, *, stages: Stages) -> Tensor:
    positions = leading(*indexing.true_positions(x.to(ir.I1).reshape([x.size])), stages)
    return movement.concatenate(unravelled(positions.reshape([1, positions.size]), x.shape or [1]), 0)


@OPERATORS.of("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None, stages: Stages) -> Tensor:
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, x.axis(axis))
    truths = movement.cut(condition.of_rank(1, 1), [slice(x.shape[axis])])
    return movement.gather(x, leading(*indexing.true_positions(truths), stages), axis)


@OPERATORS.of("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: Literal[1] = 1, stages: Stages) -> Sequence[Tensor]:
    """The values, where each first lies, which of them each element has, and how often each is there."""
    if axis is not None and (x.rank != 1 or x.axis(axis)):
        raise x.error("unsupported axis in a tensor that is no vector")
    x = x.reshape([x.size])
    order, places = sorting.extreme_positions(x, 0, x.size, False), counting(x, x.shape, 0)
    values = movement.gather(x, order, 0)
    previous = movement.gather(values, (places - 1).maximum(0), 0)
    # NaNs come last, and count as one value.
    is_new = values.compare("NE", previous).apply(mhlo.AndOp, previous.compare("EQ", previous))
    is_new = is_new.apply(mhlo.OrOp, places.compare("EQ", 0))
    inverse = indexing.scatter(
        places, [order], reductions.running(is_new.to(ir.I64), 0, "add", order.like(-1), False, False)
    )
    found, starts = indexing.true_positions(is_new)
    count, (starts, order, inverse) = stages.count(found, starts, order, inverse)
    starts = movement.pick(starts, [Picked(0, count)]).to(ir.I64)
    ends = movement.pick(movement.pad(starts, [(0, 1)], x.size), [Picked(1, count)])
    first = movement.gather(order, starts, 0)
    return movement.gather(x, first, 0), first, inverse, ends - starts
