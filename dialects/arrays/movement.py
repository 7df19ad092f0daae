"""Operations that select and rearrange elements."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays.tensor import Operand, Tensor, TensorT
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import GatherDimensions, dense
from qfuse.dialects.hlo.weights import is_deferred
from qfuse.dialects.linalg.builders import at, generate, loop_index
from qfuse.dialects.picked import Masks, Picked

Pads = Sequence[tuple[int, int]]
PadMode = Literal["reflect", "symmetric", "edge", "wrap"]
_MOST_PARTS = 1 << 16


def replaced(shape: Sequence[int], axis: int, *sizes: int) -> tuple[int, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def squeeze(x: TensorT, axes: Sequence[int] | None) -> TensorT:
    """Drops these axes, or else all those of size 1."""
    if axes is None:
        axes = [
            axis for axis, size in enumerate(x.shape) if size == 1 or not (ir.is_fixed(size) or ir.at_most(2, size))
        ]
    dropped = list(map(x.axis, axes))
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


def unsqueeze(x: TensorT, axes: Sequence[int]) -> TensorT:
    rank = x.rank + len(axes)
    added = {axis % rank for axis in axes if -rank <= axis < rank}
    if len(added) < len(axes):
        raise x.error(f"cannot add the axes {list(axes)} to a tensor of rank {x.rank}")
    sizes = iter(x.shape)
    return x.reshape([1 if axis in added else next(sizes) for axis in range(rank)])


def move_axis(x: TensorT, axis: int, place: int) -> TensorT:
    order = list(range(x.rank))
    order.insert(x.axis(place), order.pop(x.axis(axis)))
    return x.transpose(order)


def concatenate(parts: Sequence[TensorT], axis: int) -> TensorT:
    first, axis = parts[0], parts[0].axis(axis)
    others = [replaced(part.shape, axis) for part in parts]
    if any(part.rank != first.rank for part in parts) or not all(
        all(map(ir.agree, each, others[0])) for each in others
    ):
        raise first.error(f"cannot join the shapes {[list(part.shape) for part in parts]} along axis {axis}")
    values = [first.like(part).value for part in parts if part.shape[axis]]
    if len(values) < 2:
        return first.holding(values[0]) if values else first
    type = first.typed(replaced(first.shape, axis, sum(part.shape[axis] for part in parts)))
    return first.concatenate_op(type, values, axis)


def stack(parts: Sequence[TensorT], axis: int) -> TensorT:
    return concatenate([unsqueeze(part, [axis]) for part in parts], axis)


def reverse(x: TensorT, axes: Sequence[int]) -> TensorT:
    return x.reverse_op(x.typed(x.shape), axes) if axes else x


def cut(x: TensorT, slices: Sequence[slice]) -> TensorT:
    """`x[slices]`, with a slice for each axis."""
    if any(each.step == 0 for each in slices):
        raise x.error("a step cannot be 0")
    return pick(x, [Picked.of(size, each) for size, each in zip(x.shape, slices, strict=True)])


def pick(x: TensorT, picked: Sequence[Picked]) -> TensorT:
    forward = [each.forward for each in picked]
    if (shape := tuple(each.length for each in forward)) != x.shape:
        x = x.slice_op(x.typed(shape), forward)
    return reverse(x, [axis for axis, each in enumerate(picked) if each.step < 0 and each.length not in (0, 1)])


def box(x: TensorT, starts: Sequence[int], lengths: Sequence[int]) -> TensorT:
    """A length of -1 reaches the end."""
    x.counted(starts, x.rank, "starts")
    picked = []
    for start, length, whole in zip(starts, x.counted(lengths, x.rank, "sizes"), x.shape, strict=True):
        end = whole if length == -1 else start + length
        picked.append(Picked(start, end - start))
        if not all(map(ir.at_most, (0, start, end), (start, end, whole))):
            raise x.error(f"cannot take the elements from {start} to {end} of {whole}")
    return pick(x, picked)


def index(x: TensorT, masks: Masks, bounds: Sequence[tuple[int, int, int]], offset: bool = False) -> TensorT:
    """TensorFlow's strided slice."""
    if not (found := masks.apply(x.shape, bounds, offset)):
        raise x.error(f"its bounds do not fit {list(x.shape)}")
    return pick(x, found[0]).reshape(found[1])


def pick_along(x: TensorT, axis: int, picked: Picked) -> TensorT:
    return pick(x, [picked if each == axis else Picked(0, size) for each, size in enumerate(x.shape)])


def split(x: TensorT, sizes: Sequence[int], axis: int) -> list[TensorT]:
    axis = x.axis(axis)
    if not (sizes and all(ir.at_most(0, size) for size in sizes) and ir.agree(sum(sizes), x.shape[axis])):
        raise x.error(f"cannot split {x.shape[axis]} elements into parts of {list(sizes)}")
    return [pick_along(x, axis, Picked(*each)) for each in zip(itertools.accumulate([0, *sizes]), sizes, strict=False)]


def split_with_rest(x: TensorT, sizes: Sequence[int], axis: int) -> list[TensorT]:
    """A size of -1 stands for what the others leave."""
    rest = x.shape[x.axis(axis)] - sum(sizes) - 1
    return split(x, [rest if size == -1 else size for size in sizes], axis)


def split_evenly(x: TensorT, count: int, axis: int) -> list[TensorT]:
    if not 0 < count <= _MOST_PARTS:
        raise x.error(f"cannot split a tensor into {count} parts")
    return split(x, [x.shape[x.axis(axis)] // count] * count, axis)


def unstack(x: TensorT, count: int, axis: int) -> list[TensorT]:
    return [squeeze(part, [axis]) for part in split_evenly(x, count, axis)]


def tile(x: TensorT, repeats: Sequence[int]) -> TensorT:
    for axis, count in enumerate(x.counted(repeats, x.rank, "repeats")):
        if count != 1:
            outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
            copies = x.reshape([outer, inner]).broadcast_to([outer, count, inner], [0, 2])
            x = copies.reshape(replaced(x.shape, axis, count * x.shape[axis]))
    return x


def pad(x: TensorT, pads: Pads, fill: Operand) -> TensorT:
    x.counted(pads, x.rank, "pairs of paddings")
    type = x.typed([before + size + after for size, (before, after) in zip(x.shape, pads, strict=True)])
    return x.pad_op(type, pads, fill) if any(map(any, pads)) else x


def pad_from_inside(x: Tensor, pads: Pads, mode: PadMode) -> Tensor:
    """The modes are those of `numpy.pad`."""
    for axis, amounts in enumerate(x.counted(pads, x.rank, "pairs of paddings")):
        if any(amounts):
            if not ir.at_most(1, size := x.shape[axis]):
                raise x.error("cannot pad an empty axis with its own elements")
            x = gather(x, inside(iota(x, [size + sum(amounts)], 0, ir.I64) - amounts[0], size, mode), axis)
    return x


def inside(index: Tensor, size: int, mode: PadMode) -> Tensor:
    """The index that padding by `mode` repeats at this one."""
    if mode == "edge":
        return index.clip(0, size - 1)
    if mode == "wrap":
        return (index.apply(mhlo.RemainderOp, size) + size).apply(mhlo.RemainderOp, size)
    repeats_end = int(mode == "symmetric")
    period = ir.maximum(2 * (size - 1 + repeats_end), 1)
    phase = index.maximum(-index - repeats_end).apply(mhlo.RemainderOp, period)
    return phase.minimum(-phase + (period - repeats_end))


def iota(near: Tensor, shape: Sequence[int], axis: int, element: ir.Type) -> Tensor:
    return near.emit(mhlo.IotaOp(near.typed(shape, element), iota_dimension=axis))


def steps(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """`numpy.arange`, of constants or free sizes."""
    if (start.size, limit.size, delta.size) != (1, 1, 1):
        raise start.error("its start, limit and delta must be scalars")
    (first,), (end,), (step,) = start.numbers("start"), limit.numbers("limit"), start.like(delta).numbers("delta")
    if step == 0 or (start.like(limit).is_float and not math.isfinite((end - first) / step)):
        raise start.error(f"cannot count from {first} to {end} in steps of {step}")
    count = math.ceil((end - first) / step) if start.is_float else -((first - end) // step)
    return iota(start, [ir.maximum(0, count)], 0, start.element) * delta + start


def _in_blocks(table: Tensor) -> Tensor | None:
    """A narrow table before the blocks of its rows are merged. There a lookup reads each block's scale just once."""
    merge = table.value.owner
    if isinstance(merge, mhlo.ReshapeOp) and merge.operand.shape[:-2] == table.shape[:-1] and is_deferred(table.value):
        return Tensor(table.builder, merge.operand)
    return None


def take(x: Tensor, indices: Tensor, axis: int, from_end: bool = True) -> Tensor:
    """`numpy.take`. An index that is out of range is an error, now if it is a constant and otherwise at run time."""
    axis, known = x.axis(axis), indices.value.known
    size, shape = x.shape[axis], replaced(x.shape, axis, *indices.shape)
    if indices.element not in (ir.I32, ir.I64):
        raise x.error(f"indices must be of type i32 or i64, not {indices.element}")
    if axis < x.rank - 1 and (blocks := _in_blocks(x)):
        return take(blocks, indices, axis, from_end).reshape(shape)
    if known is not None and known.size:
        numbers = ir.compact(known)
        ends = numbers.ravel().tolist() if numbers.dtype == object else [int(numbers.min()), int(numbers.max())]
        if not all(ir.at_most(end + 1, size) and ir.at_most(-size * from_end, end) for end in ends):
            raise x.error(f"an index is out of range for an axis of size {size}")
        if known.size == 1:
            return pick_along(x, axis, Picked(ends[0] + size * (ends[0] < 0), 1)).reshape(shape)
        from_end = any(end < 0 for end in ends)
    indices = indices.compare("LT", 0).select(indices + size, indices) if from_end else indices
    return look_up(x, indices, axis) if known is None else gather(x, indices, axis)


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`numpy.take`, with indices that are known to be in range."""
    type = x.typed(replaced(x.shape, axis, *indices.shape))
    # The op needs a slice to take, even for no index.
    if x.shape[axis] == 0 and 0 in type.shape:
        return x.reshape(type.shape)
    offsets = (*range(axis), *range(axis + indices.rank, type.rank))
    numbers = GatherDimensions(offsets, (axis,), start_index_map=(axis,), index_vector_dim=indices.rank).attribute()
    sizes = dense(replaced(x.shape, axis, 1))
    return x.emit(mhlo.GatherOp(x.value, indices.value, type, dimension_numbers=numbers, slice_sizes=sizes))


def look_up(x: TensorT, indices: Tensor, axis: int, batch_axes: int = 0) -> TensorT:
    """`numpy.take`, for each index of the first axes, which both have. Unlike `gather`, it reports a bad index."""
    if isinstance(x.element, ir.IntegerType) and x.element.unsigned:
        return look_up(x.to(ir.IntegerType(x.element.width)), indices, axis, batch_axes).to(x.element)
    if not (0 <= batch_axes <= min(axis, indices.rank) and all(map(ir.agree, x.shape[:batch_axes], indices.shape))):
        raise x.error(f"cannot share {batch_axes} batch axes between {list(x.shape)} and {list(indices.shape)}")
    shape, end = replaced(x.shape, axis, *indices.shape[batch_axes:]), axis + indices.rank - batch_axes
    loops = ir.dims(len(shape))

    def element(index: Scalar, near: Scalar) -> Scalar:
        before, after = ([loop_index(near, loop) for loop in part] for part in (range(axis), range(end, len(shape))))
        return at(near.like(x.value), *before, index, *after)

    given = indices.value, loops[:batch_axes] + loops[axis:end]
    return x.derive(shape, x.element, lambda _: generate(x.builder, shape, x.element, element, given))


def interpolate(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """The values at fractional positions along an axis, on the line between their two neighbours."""
    if not x.is_float:
        raise x.error("unsupported interpolation of integers")
    floor = positions.apply(mhlo.FloorOp)
    below, above = (gather(x, side.to(ir.I32), axis) for side in (floor, positions.apply(mhlo.CeilOp)))
    return below + (above - below) * (positions - floor).to(x.element).along(axis, below)
