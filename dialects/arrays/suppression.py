"""Keeps the best of boxes that overlap. Candidates wait in a heap, so only those that are looked at get sorted."""

from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import movement, serial, sorting
from qfuse.dialects.arrays.serial import put
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.linalg.builders import at, loop_index, reduce
from qfuse.dialects.math import ops_gen as math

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


class _Candidates:
    """Rows of scores, from which a heap of rankings is made for one row at a time."""

    def __init__(self, scores: Tensor, is_candidate: Tensor) -> None:
        keys = is_candidate.select(sorting.keys_of(scores, descending=True), sorting.LAST_KEY)
        self._blocks, self._least = sorting.in_blocks(keys.reshape([-1, scores.shape[-1]]))

    def room(self, near: Scalar) -> Scalar:
        return serial.unset(near, [self._least.shape[1] * sorting.BLOCK], ir.I64)

    def heap(self, row: Scalar, room: Scalar) -> Sequence[Scalar]:
        """The heap and its size. Most blocks have no candidate."""
        blocks, least = row.like(self._blocks.value), row.like(self._least.value)

        def collect(block: Scalar, heap: Scalar, size: Scalar) -> Sequence[Scalar]:
            def add(place: Scalar, heap: Scalar, size: Scalar) -> Sequence[Scalar]:
                key = at(blocks, row, block, place)
                heap = put(heap, sorting.ranking(key, block * sorting.BLOCK + place), size)
                return heap, size + (key < sorting.LAST_KEY).to(ir.INDEX)

            has_any = at(least, row, block) < sorting.LAST_KEY
            return serial.count(has_any.to(ir.INDEX) * sorting.BLOCK, [heap, size], add)

        def order(back: Scalar, heap: Scalar) -> Sequence[Scalar]:
            return [sorting.sift(heap, size, place := parents - 1 - back, at(heap, place), Scalar.__gt__)]

        heap, size = serial.count(self._least.shape[1], [room, row.like(0)], collect)
        return serial.count(parents := size >> 1, [heap], order)[0], size


def _best(heap: Scalar) -> Scalar:
    return (at(heap, 0) & sorting.POSITION).to(ir.INDEX)


def suppress(
    boxes: Tensor, scores: Tensor, is_candidate: Tensor, most: int, threshold: Tensor, exceeds: Callable[..., Scalar]
) -> list[Tensor]:
    """How many boxes are kept, and a vector that starts with their positions in the flattened scores.

    A box is dropped if its overlap with one that was kept `exceeds` the threshold. Each class keeps at `most` so many.
    """
    batch, classes, length = scores.shape
    candidates = _Candidates(scores, is_candidate)
    edges, limit, total = serial.enter(boxes, threshold, scores.like(0, ir.I64))
    zero, limit = serial.index(edges, 0), at(limit)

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
        def try_best(size: Scalar, count: Scalar, heap: Scalar, rivals: Scalar, kept: Scalar) -> Sequence[Scalar]:
            """The best box is noted in any case, but counted only if it overlaps no kept one."""
            best = _best(heap)
            box = [at(edges, row / classes, best, edge) for edge in range(4)]
            _, is_beaten = serial.repeat(
                [zero, zero > 0],
                lambda start, is_beaten: (start < count) & ~is_beaten,
                lambda start, _: [start + _GROUP, overlaps_any(box, rivals, start, count)],
            )
            for edge, value in enumerate(box):
                rivals = put(rivals, value, edge, count)
            kept = put(kept, (row * length + best).to(ir.I32), first + count)
            heap = sorting.sift(heap, size - 1, 0, at(heap, size - 1), Scalar.__gt__)
            return size - 1, is_beaten.select(count, count + 1), heap, rivals, kept

        heap, size = candidates.heap(row, heap)
        _, count, *tensors = serial.repeat(
            [size, zero, heap, rivals, kept], lambda size, count, *_: (size > 0) & (count < most), try_best
        )
        return *tensors, first + count

    rooms = (
        serial.unset(edges, [4, most + _GROUP], boxes.element),
        serial.unset(edges, [batch * classes * most], ir.I32),
    )
    *_, kept, count = serial.count(batch * classes, [candidates.room(edges), *rooms, zero], of_class)
    return [Tensor(scores.builder, each.value) for each in (put(total, count.to(ir.I64)), kept)]


def suppress_softly(
    boxes: Tensor, scores: Tensor, most: int, threshold: Tensor, least: Tensor, sigma: Tensor
) -> list[Tensor]:
    """As `suppress` for one class, and the scores that the kept boxes end with.

    An overlap below the threshold multiplies a score by exp(-overlap^2 / (2 sigma)). The best candidate pays for the
    boxes that were kept since it last did, and is kept if that cost it nothing. While its score is above `least`, it
    stays a candidate even then, as in LiteRT. So a box without area is kept again and again.
    """
    candidates, (length,) = _Candidates(scores, scores.compare("GT", least)), scores.shape
    edges, current, paid, total, *settings = serial.enter(
        boxes, scores, scores.like(0, ir.I32).broadcast_to([length]), scores.like(0, ir.I64), threshold, least, sigma
    )
    (limit, floor, width), zero = map(at, settings), serial.index(edges, 0)
    rate = (width > 0).select(-0.5 / width, 0)

    def box(position: Scalar) -> list[Scalar]:
        return [at(edges, position, edge) for edge in range(4)]

    def try_best(size: Scalar, count: Scalar, *tensors: Scalar) -> Sequence[Scalar]:
        heap, current, paid, kept, final = tensors
        own, before, start = box(best := _best(heap)), at(current, best), at(paid, best).to(ir.INDEX)

        def pay(end: Scalar, score: Scalar) -> Sequence[Scalar]:
            shared = overlap(own, box(at(kept, end - 1)))

            def lowered(_: Scalar, score: Scalar) -> Sequence[Scalar]:
                return [score * (rate * shared * shared).apply(math.ExpOp)]

            # Most boxes lie apart, and need no exponential.
            (score,) = serial.count((shared > 0).to(ir.INDEX), [score], lowered)
            return end - 1, (shared >= limit).select(floor, score)

        _, score = serial.repeat([count, before], lambda end, score: (end > start) & (score > floor), pay)
        size = (score > floor).select(size, size - 1)
        item = (score > floor).select(sorting.ranking(~sorting.key_of(score), best), at(heap, size.minimum(length - 1)))
        return (
            size,
            count + score.equals(before).to(ir.INDEX),
            sorting.sift(heap, size, 0, item, Scalar.__gt__),
            put(current, score, best),
            put(paid, count.to(ir.I32), best),
            put(kept, best.to(ir.I32), count),
            put(final, score, count),
        )

    heap, size = candidates.heap(zero, candidates.room(edges))
    rooms, wanted = (serial.unset(edges, [most], element) for element in (ir.I32, scores.element)), size.minimum(most)
    _, count, *_, kept, final = serial.repeat(
        [size, zero, heap, current, paid, *rooms], lambda size, count, *_: (size > 0) & (count < wanted), try_best
    )
    return [Tensor(scores.builder, each.value) for each in (put(total, count.to(ir.I64)), kept, final)]
