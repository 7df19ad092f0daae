"""ONNX's NonMaxSuppression. Candidates wait in a heap, so only those that are looked at get sorted."""

from collections.abc import Sequence
from typing import Literal

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import movement, serial, sorting
from qfuse.dialects.arrays.serial import put
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.linalg.builders import at
from qfuse.frontends.onnx.indexing import leading, unravelled
from qfuse.frontends.onnx.stages import Stages
from qfuse.frontends.traced import Operators

OPERATORS = Operators()


def _corners(boxes: Tensor, by_centre: int) -> Tensor:
    """The two low edges, and then the two high ones."""
    first, second = movement.split(boxes, [2, 2], 2)
    ends = (first - second / 2, first + second / 2) if by_centre else (first.minimum(second), first.maximum(second))
    return movement.concatenate(ends, 2)


def _overlap(box: Sequence[Scalar], other: Sequence[Scalar]) -> Scalar:
    """The intersection over the union, or 0."""
    area, other_area = ((bottom - top) * (right - left) for top, left, bottom, right in (box, other))
    height, width = (
        (box[place + 2].minimum(other[place + 2]) - box[place].maximum(other[place])).maximum(0) for place in (0, 1)
    )
    shared = height * width
    return (shared > 0).select(shared / (area + other_area - shared), 0)


def _suppress(boxes: Tensor, scores: Tensor, is_candidate: Tensor, most: int, threshold: Tensor) -> list[Tensor]:
    """How many boxes are kept, and a vector that starts with their positions in the flattened scores."""
    batch, classes, length = scores.shape
    edges, ranked, eligible, limit, total = serial.enter(
        boxes,
        sorting.rankings(scores.reshape([batch * classes, length]), descending=True),
        is_candidate.reshape([batch * classes, length]),
        threshold,
        scores.like(0, ir.I64),
    )
    zero, is_later, limit = serial.index(edges, 0), Scalar.__gt__, at(limit)

    def of_class(row: Scalar, heap: Scalar, kept: Scalar, first: Scalar) -> Sequence[Scalar]:
        def box_at(position: Scalar) -> list[Scalar]:
            return [at(edges, row / classes, position, edge) for edge in range(4)]

        def collect(place: Scalar, heap: Scalar, size: Scalar) -> Sequence[Scalar]:
            return put(heap, at(ranked, row, place), size), size + at(eligible, row, place).to(ir.INDEX)

        def order(back: Scalar, heap: Scalar) -> Sequence[Scalar]:
            return [sorting.sift(heap, size, place := size - 1 - back, at(heap, place), is_later)]

        def try_best(heap: Scalar, size: Scalar, kept: Scalar, end: Scalar) -> Sequence[Scalar]:
            box = box_at(best := (at(heap, 0) & sorting.POSITION).to(ir.INDEX))
            # The search for a kept box that overlaps it ends at the latest at its own place.
            kept = put(kept, (row * length + best).to(ir.I32), end)
            (rival,) = serial.repeat(
                [first],
                lambda place: (
                    (place < end) & ~(_overlap(box, box_at(at(kept, place).to(ir.INDEX) - row * length)) > limit)
                ),
                lambda place: [place + 1],
            )
            heap = sorting.sift(heap, size - 1, 0, at(heap, size - 1), is_later)
            return heap, size - 1, kept, end + rival.equals(end).to(ir.INDEX)

        heap, size = serial.count(length, [heap, zero], collect)
        (heap,) = serial.count(size, [heap], order)
        heap, _, kept, end = serial.repeat(
            [heap, size, kept, first], lambda _, size, kept, end: (size > 0) & (end - first < most), try_best
        )
        return heap, kept, end

    start = [serial.unset(edges, [length], ir.I64), serial.unset(edges, [batch * classes * most], ir.I32), zero]
    _, kept, count = serial.count(batch * classes, start, of_class)
    return [Tensor(scores.builder, each.value) for each in (put(total, count.to(ir.I64)), kept)]


@OPERATORS.of("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
    stages: Stages,
) -> Tensor:
    if not all(map(ir.agree, boxes.of_rank(3, 3).shape, (*scores.of_rank(3, 3).shape[::2], 4))):
        raise boxes.error(f"boxes of shape {list(boxes.shape)} do not fit scores of shape {list(scores.shape)}")
    (limit,) = boxes.counted(boxes.integers(most or [0], "count"), 1, "limit")
    if 0 in scores.shape or not ir.at_most(1, limit):
        return boxes.like(0, ir.I64).broadcast_to([0, 3])
    is_candidate = (
        scores.compare("GT", score_threshold.reshape([])) if score_threshold else scores.compare("EQ", scores)
    )
    threshold, limit = (iou_threshold or scores.like(0)).reshape([]), ir.minimum(limit, scores.shape[2])
    count, kept = _suppress(_corners(boxes, center_point_box), scores, is_candidate, limit, threshold)
    positions = leading(count, kept, stages)
    return movement.concatenate(unravelled(positions.reshape([positions.size, 1]), scores.shape), 1)
