"""Operations that select and rearrange elements."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays.length import Length, computed_size, lesser
from qfuse.dialects.arrays.tensor import Operand, Tensor
from qfuse.dialects.func.interface import NeedsFixedLength
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import GatherDimensions, dense
from qfuse.dialects.linalg.builders import generic, loop_index
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty
from qfuse.dialects.tensor.length import shape_tensor, sizes_for

Pads = Sequence[tuple[int, int]]
PadMode = Literal["reflect", "symmetric", "edge", "wrap"]
_MOST_PARTS = 1 << 16
_LONGEST_TABLE = 1 << 24


def replaced(shape: Sequence[int], axis: int, *sizes: int) -> tuple[int, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def check_table(near: Tensor, count: int) -> None:
    """Comes before a table with an entry for each position is worked out, since a tiny model can ask for any size."""
    if count > _LONGEST_TABLE:
        raise near.error(f"it needs a table of {count} positions, over the limit of 2^24")


def squeeze(x: Tensor, axes: Sequence[int] | None) -> Tensor:
    """Drops these axes, or else all those of size 1."""
    dropped = [axis for axis, size in enumerate(x.shape) if size == 1] if axes is None else list(map(x.axis, axes))
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    rank = x.rank + len(axes)
    added = {axis % rank for axis in axes if -rank <= axis < rank}
    if len(added) < len(axes):
        raise x.error(f"cannot add the axes {list(axes)} to a tensor of rank {x.rank}")
    sizes = iter(x.shape)
    return x.reshape([1 if axis in added else next(sizes) for axis in range(rank)])


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    first, axis = parts[0], parts[0].axis(axis)
    if any((part.rank, replaced(part.shape, axis)) != (first.rank, replaced(first.shape, axis)) for part in parts):
        raise first.error(f"cannot join the shapes {[list(part.shape) for part in parts]} along axis {axis}")
    values = [first.like(part).value for part in parts if part.shape[axis]]
    if len(values) < 2:
        return Tensor(first.builder, values[0]) if values else first
    type = first.typed(replaced(first.shape, axis, sum(part.shape[axis] for part in parts)))
    return first.emit(mhlo.ConcatenateOp(values, type, dimension=axis))


def reverse(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.emit(mhlo.ReverseOp(x.value, x.value.type, dimensions=dense(axes))) if axes else x


def cut(x: Tensor, slices: Sequence[slice]) -> Tensor:
    """`x[slices]`, with a slice for each axis."""
    if not x.is_static or any(isinstance(end, Length) for each in slices for end in (each.start, each.stop)):
        return _cut_with_length(x, slices)
    if any(each.step == 0 for each in slices):
        raise x.error("a step cannot be 0")
    picked = [range(size)[each] for size, each in zip(x.shape, slices, strict=True)]
    forward = [(each if each.step > 0 else each[::-1]) or range(0) for each in picked]
    if (shape := tuple(map(len, forward))) != x.shape:
        x = x.emit(
            mhlo.SliceOp(
                x.value,
                x.typed(shape),
                start_indices=dense([each.start for each in forward]),
                limit_indices=dense([each[-1] + 1 if each else 0 for each in forward]),
                strides=dense([each.step if len(each) > 1 else 1 for each in forward]),
            )
        )
    return reverse(x, [axis for axis, each in enumerate(picked) if each.step < 0])


def _cut_with_length(x: Tensor, slices: Sequence[slice]) -> Tensor:
    def place(index: int, size: int) -> int:
        return max(size + index, 0) if index < 0 else lesser(index, size)

    if any(each.step not in (None, 1) for each in slices):
        raise NeedsFixedLength("a slice has steps", x.builder.location)
    starts = [place(each.start or 0, size) for each, size in zip(slices, x.shape, strict=True)]
    stops = [size if each.stop is None else place(each.stop, size) for each, size in zip(slices, x.shape, strict=True)]
    type = x.typed([max(stop - start, 0) for start, stop in zip(starts, stops, strict=True)])
    if type.shape == x.value.shape:
        return x
    offsets = [computed_size(x.builder, start) for start in starts]
    box = Slice(offsets, sizes_for(x.builder, type.shape), [1] * x.rank)
    return x.emit(tensor.ExtractSliceOp(x.value, result_type=type, **box.arguments()))


def _cut_along(x: Tensor, axis: int, start: int, stop: int | None) -> Tensor:
    return cut(x, [slice(start, stop) if each == axis else slice(None) for each in range(x.rank)])


def split(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    axis = x.axis(axis)
    if min(sizes, default=-1) < 0 or sum(sizes) != x.shape[axis]:
        raise x.error(f"cannot split {x.shape[axis]} elements into parts of {list(sizes)}")
    return [_cut_along(x, axis, *ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def split_evenly(x: Tensor, count: int, axis: int) -> list[Tensor]:
    if not 0 < count <= _MOST_PARTS:
        raise x.error(f"cannot split a tensor into {count} parts")
    return split(x, [x.shape[x.axis(axis)] // count] * count, axis)


def tile(x: Tensor, repeats: Sequence[int]) -> Tensor:
    for axis, count in enumerate(x.counted(repeats, x.rank, "repeats")):
        if count != 1:
            outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
            copies = x.reshape([outer, inner]).broadcast_to([outer, count, inner], [0, 2])
            x = copies.reshape(replaced(x.shape, axis, count * x.shape[axis]))
    return x


def pad(x: Tensor, pads: Pads, fill: Operand) -> Tensor:
    x.counted(pads, x.rank, "pairs of paddings")
    type = x.typed([before + size + after for size, (before, after) in zip(x.shape, pads, strict=True)])
    if not any(map(any, pads)):
        return x
    low, high = (dense(side) for side in zip(*pads, strict=True))
    filling, none = x.like(fill).reshape([]).value, dense([0] * x.rank)
    return x.emit(
        mhlo.PadOp(x.value, filling, type, edge_padding_low=low, edge_padding_high=high, interior_padding=none)
    )


def pad_from_inside(x: Tensor, pads: Pads, mode: PadMode) -> Tensor:
    """The modes are those of `numpy.pad`."""
    for axis, amounts in enumerate(x.counted(pads, x.rank, "pairs of paddings")):
        if any(amounts):
            if not x.shape[axis]:
                raise x.error("cannot pad an empty axis with its own elements")
            check_table(x, x.shape[axis] + sum(amounts))
            x = take(x, x.like(np.pad(np.arange(x.shape[axis], dtype=np.int32), amounts, mode), ir.I32), axis)
    return x


def iota(near: Tensor, shape: Sequence[int], axis: int, element: ir.Type) -> Tensor:
    if (type := near.typed(shape, element)).is_static:
        return near.emit(mhlo.IotaOp(type, iota_dimension=axis))
    return near.emit(mhlo.DynamicIotaOp(shape_tensor(near.builder, type.shape), type, iota_dimension=axis))


def steps(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """`numpy.arange`, of constants or lengths."""
    if (start.size, limit.size, delta.size) != (1, 1, 1):
        raise start.error("its start, limit and delta must be scalars")
    (first,), (end,), (step,) = start.numbers("start"), limit.numbers("limit"), start.like(delta).numbers("delta")
    if step == 0 or (start.like(limit).is_float and not math.isfinite((end - first) / step)):
        raise start.error(f"cannot count from {first} to {end} in steps of {step}")
    count = end - first if step == 1 and not start.is_float else math.ceil((end - first) / step)
    return iota(start, [max(0, count)], 0, start.element) * delta + start


def take(x: Tensor, indices: Tensor, axis: int, from_end: bool = True) -> Tensor:
    """`numpy.take`. An index that is out of range is an error, now if it is a constant and otherwise at run time."""
    axis, known = x.axis(axis), indices.constant
    size, type = x.shape[axis], x.typed(shape := replaced(x.shape, axis, *indices.shape))
    if indices.element not in (ir.I32, ir.I64):
        raise x.error(f"indices must be of type i32 or i64, not {indices.element}")
    if from_end:
        indices = indices.compare("LT", 0).select(indices + x.sizes(size, indices.element), indices)
    if known is None:
        if not x.is_static:
            raise NeedsFixedLength("it looks up elements of a tensor that has the length", x.builder.location)
        return _look_up(x, indices, axis, type)
    if known.size and (
        int(ir.compact(known).max()) >= size or -int(ir.compact(known).min()) > (size if from_end else 0)
    ):
        raise x.error(f"an index is out of range for an axis of size {size}")
    if known.size == 1 and not x.is_static:
        return _cut_along(x, axis, known.item(), known.item() + 1 or None).reshape(shape)
    offsets = (*range(axis), *range(axis + indices.rank, type.rank))
    numbers = GatherDimensions(offsets, (axis,), start_index_map=(axis,), index_vector_dim=indices.rank).attribute()
    sizes = dense(replaced(x.shape, axis, 1))
    return x.emit(mhlo.GatherOp(x.value, indices.value, type, dimension_numbers=numbers, slice_sizes=sizes))


def _look_up(x: Tensor, indices: Tensor, axis: int, type: ir.TensorType) -> Tensor:
    """`mhlo.gather` would move a bad index into range. `tensor.extract` reports it."""
    if isinstance(x.element, ir.IntegerType) and x.element.unsigned:
        signless = ir.IntegerType(x.element.width)
        return _look_up(x.to(signless), indices, axis, type.with_element(signless)).to(x.element)

    def element(index: Scalar, _: Scalar) -> Scalar:
        before = [loop_index(index, loop) for loop in range(axis)]
        after = [loop_index(index, loop) for loop in range(axis + indices.rank, type.rank)]
        return index.emit(tensor.ExtractOp(x.value, [each.value for each in (*before, index.to(ir.INDEX), *after)]))

    loops = ir.dims(type.rank)
    output = empty(x.builder, sizes_for(x.builder, type.shape), x.element), loops
    inputs = [(indices.value, loops[axis : axis + indices.rank])]
    return Tensor(x.builder, generic(x.builder, inputs, output, element, type.rank))


def interpolate(x: Tensor, positions: ir.Array, axis: int) -> Tensor:
    """The values at fractional positions along an axis, on the line between their two neighbours."""
    if not x.is_float:
        raise x.error("unsupported interpolation of integers")
    below, above = (take(x, x.like(side(positions), ir.I32), axis) for side in (np.floor, np.ceil))
    return below + (above - below) * x.like(positions % 1).along(axis, below)
