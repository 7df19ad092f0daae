"""Keeps the best of boxes that overlap. Candidates wait in a heap, so only those that are looked at get sorted."""

from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import movement, serial, sorting
from qfuse.dialects.arrays.serial import put
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.linalg.builders import at, loop_index, reduce

# How many kept boxes a candidate is compared with at once.
_GROUP = 32


def corners(boxes: Tensor, by_centre: int) -> Tensor:
    """The two low edges, and then the two high ones."""
    first, second = movement.split(boxes, [2, 2], 2)
    ends = (first - second / 2, first + second / 2) if by_centre else (first.minimum(second), first.maximum(second))
    return movement.concatenate(ends, 2)


def overlap(box: Sequence[Scalar], other: Sequence[Scalar]) -> Scalar:
    """The intersection over the union, or 0."""
    area, other_area = ((bottom - top) * (right - left) for top, left, bottom, right in (box, other))
    height, width = (
        (box[place + 2].minimum(other[place + 2]) - box[place].maximum(other[place])).maximum(0) for place in (0, 1)
    )
    shared = height * width
    return (shared > 0).select(shared / (area + other_area - shared), 0)


def suppress(
    boxes: Tensor, scores: Tensor, is_candidate: Tensor, most: int, threshold: Tensor, exceeds: Callable[..., Scalar]
) -> list[Tensor]:
    """How many boxes are kept, and a vector that starts with their positions in the flattened scores.

    A box is dropped if its overlap with one that was kept `exceeds` the threshold. Each class keeps at `most` so many.
    """
    batch, classes, length = scores.shape
    edges, ranked, eligible, limit, total = serial.enter(
        boxes,
        sorting.rankings(scores.reshape([batch * classes, length]), descending=True),
        is_candidate.reshape([batch * classes, length]),
        threshold,
        scores.like(0, ir.I64),
    )
    zero, is_later, limit = serial.index(edges, 0), Scalar.__gt__, at(limit)

    def overlaps_any(box: Sequence[Scalar], rivals: Scalar, start: Scalar, count: Scalar) -> Scalar:
        """Compares a box with a group of the first `count` columns, in one kernel."""

        def add(*elements: Scalar) -> Scalar:
            *other, so_far = elements
            own = [so_far.like(edge.value) for edge in box]
            is_rival = (loop_index(so_far, 1) + start.value < count.value) & exceeds(overlap(own, other), limit.value)
            return so_far.maximum(is_rival.to(ir.I32))

        group = [serial.run_of(rivals, edge, start, _GROUP) for edge in range(4)]
        return at(start.like(reduce(start.builder, group, [1], 0, ir.I32, add)), 0, 0) > 0

    def of_class(row: Scalar, heap: Scalar, rivals: Scalar, kept: Scalar, first: Scalar) -> Sequence[Scalar]:
        def collect(place: Scalar, heap: Scalar, size: Scalar) -> Sequence[Scalar]:
            return put(heap, at(ranked, row, place), size), size + at(eligible, row, place).to(ir.INDEX)

        def order(back: Scalar, heap: Scalar) -> Sequence[Scalar]:
            return [sorting.sift(heap, size, place := size - 1 - back, at(heap, place), is_later)]

        def try_best(size: Scalar, count: Scalar, heap: Scalar, rivals: Scalar, kept: Scalar) -> Sequence[Scalar]:
            """The best box is noted in any case, but counted only if it overlaps no kept one."""
            best = (at(heap, 0) & sorting.POSITION).to(ir.INDEX)
            box = [at(edges, row / classes, best, edge) for edge in range(4)]
            _, is_beaten = serial.repeat(
                [zero, zero > 0],
                lambda start, is_beaten: (start < count) & ~is_beaten,
                lambda start, _: [start + _GROUP, overlaps_any(box, rivals, start, count)],
            )
            for edge, value in enumerate(box):
                rivals = put(rivals, value, edge, count)
            kept = put(kept, (row * length + best).to(ir.I32), first + count)
            heap = sorting.sift(heap, size - 1, 0, at(heap, size - 1), is_later)
            return size - 1, is_beaten.select(count, count + 1), heap, rivals, kept

        heap, size = serial.count(length, [heap, zero], collect)
        (heap,) = serial.count(size, [heap], order)
        _, count, *tensors = serial.repeat(
            [size, zero, heap, rivals, kept], lambda size, count, *_: (size > 0) & (count < most), try_best
        )
        return *tensors, first + count

    rooms = ([length], ir.I64), ([4, most + _GROUP], boxes.element), ([batch * classes * most], ir.I32)
    *_, kept, count = serial.count(batch * classes, [*(serial.unset(edges, *room) for room in rooms), zero], of_class)
    return [Tensor(scores.builder, each.value) for each in (put(total, count.to(ir.I64)), kept)]
