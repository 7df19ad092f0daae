"""Reads and writes elements at places that arrive at run time. A place outside the tensor fails the call."""

import math
from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import movement, serial
from qfuse.dialects.arrays.serial import put
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.linalg.builders import at, elementwise, loop_index
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import extract_slice, insert_slice

# From an old element and its update to the new one.
Combine = Callable[[Scalar, Scalar], Scalar]


def from_start(indices: Tensor, size: int) -> Tensor:
    """Negative indices count from the end."""
    indices = indices.to(ir.I64)
    return indices.compare("LT", 0).select(indices + size, indices)


def elements_at(x: Tensor, coordinates: Sequence[Tensor | int], shape: Sequence[int]) -> Tensor:
    """Each axis of `x` has a tensor of indices that broadcasts to `shape`, or else follows an axis of `shape`."""
    if 0 in x.typed(shape).shape:
        return x.like(0).broadcast_to(shape)
    if 0 in x.shape:
        raise x.error(f"a tensor of shape {list(x.shape)} has no elements to read")
    indices = [each.value for each in coordinates if isinstance(each, Tensor)]

    def element(*given: Scalar) -> Scalar:
        rest = iter(given)
        place = (next(rest) if isinstance(each, Tensor) else loop_index(given[0], each) for each in coordinates)
        return at(given[0].like(x.value), *place)

    return Tensor(x.builder, elementwise(x.builder, indices, x.element, element, shape))


def take_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`numpy.take_along_axis`, without broadcasting."""
    axis = x.axis(axis)
    others = (movement.replaced(each.shape, axis) for each in (indices, x))
    if indices.rank != x.rank or not all(map(ir.at_most, *others)):
        raise x.error(f"indices of shape {list(indices.shape)} do not fit a tensor of shape {list(x.shape)}")
    return elements_at(x, [indices if each == axis else each for each in range(x.rank)], indices.shape)


def scatter(
    x: Tensor, coordinates: Sequence[Tensor], updates: Tensor, combine: Combine | None = None, skip: bool = False
) -> Tensor:
    """`x[coordinates] = updates`, one after another. With `skip`, a place outside is passed over.

    The coordinates are those of the first axes, and each broadcasts to the first axes of `updates`.
    """
    inner, rank = x.shape[len(coordinates) :], updates.rank - x.rank + len(coordinates)
    if rank < 0 or len(coordinates) > x.rank or not all(map(ir.agree, inner, updates.shape[rank:])):
        raise x.error(f"updates of shape {list(updates.shape)} do not fit a tensor of shape {list(x.shape)}")
    if 0 in x.like(updates).shape or (skip and 0 in x.shape):
        return x
    rows, is_inside = x.like(0, ir.I64), x.like(True, ir.I1)
    for each, size in zip(coordinates, x.shape, strict=False):
        is_inside = is_inside.apply(mhlo.AndOp, each.clip(0, size - 1).compare("EQ", each))
        rows = rows * size + each
    count, width = math.prod(updates.shape[:rank]), [math.prod(inner)] * (math.prod(inner) != 1)
    whole, places, values = serial.enter(
        x.reshape([math.prod(x.shape[: len(coordinates)]), *width]),
        is_inside.select(rows, -1).to(ir.I32).broadcast_to(updates.shape[:rank]).reshape([count]),
        updates.reshape([count, *width]),
    )

    def write(step: Scalar, whole: Scalar) -> Sequence[Scalar]:
        given = at(places, step).to(ir.INDEX)
        place = given.maximum(0) if skip else given

        def merged(old: Scalar, new: Scalar) -> Scalar:
            new = combine(old, new) if combine else new
            return (old.like(given.value) < 0).select(old, new) if skip else new

        if not width:
            return [put(whole, merged(at(whole, place), at(values, step)), place)]
        row, box = serial.run_of(values, step, 0, *width), Slice([place.value, 0], [1, *width], [1, 1]).arguments()
        if combine or skip:
            row = elementwise(step.builder, [serial.run_of(whole, place, 0, *width), row], x.element, merged)
        return [step.emit(tensor.InsertSliceOp(row, whole.value, **box))]

    return Tensor(x.builder, serial.count(count, [whole], write)[0].value).reshape(x.shape)


def insert_in_samples(x: Tensor, new: Tensor, starts: Tensor, axis: int) -> Tensor:
    """Writes each sample of `new` over that of `x`, from its own start along an axis."""
    others = (movement.replaced(each.shape, axis) for each in (x, x.like(new)))
    if x.rank != new.rank or not all(map(ir.agree, *others)) or not ir.at_most(new.shape[axis], x.shape[axis]):
        raise x.error(f"updates of shape {list(new.shape)} do not fit a tensor of shape {list(x.shape)}")
    if 0 in new.shape:
        return x
    (whole, places), shape = serial.enter(x, starts), (1, *new.shape[1:])

    def write(sample: Scalar, whole: Scalar) -> Sequence[Scalar]:
        corner: list[mixed.Size] = [sample.value, *[0] * (x.rank - 1)]
        own = extract_slice(sample.builder, new.value, Slice.box(corner, shape))
        box = Slice.box([*corner[:axis], at(places, sample).to(ir.INDEX).value, *corner[axis + 1 :]], shape)
        return [sample.like(insert_slice(sample.builder, own, whole.value, box))]

    return Tensor(x.builder, serial.count(x.shape[0], [whole], write)[0].value)


def true_positions(truths: Tensor) -> tuple[Tensor, Tensor]:
    """How many elements of a vector are true, and a vector as long that starts with their positions."""
    source, total = serial.enter(truths, truths.like(0, ir.I64))

    def note(step: Scalar, positions: Scalar, found: Scalar) -> Sequence[Scalar]:
        return put(positions, step.to(ir.I32), found), found + at(source, step).to(ir.INDEX)

    start = [serial.unset(source, truths.shape, ir.I32), serial.index(source, 0)]
    positions, found = serial.count(truths.size, start, note)
    return Tensor(truths.builder, put(total, found.to(ir.I64)).value), Tensor(truths.builder, positions.value)
