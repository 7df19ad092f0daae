"""ONNX's NonMaxSuppression."""

import operator
from typing import Literal

from qfuse import ir
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.suppression import corners, suppress
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.frontends.onnx.indexing import leading, unravelled
from qfuse.frontends.onnx.stages import Stages
from qfuse.frontends.traced import Operators

OPERATORS = Operators()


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
    count, kept = suppress(corners(boxes, center_point_box), scores, is_candidate, limit, threshold, operator.gt)
    positions = leading(count, kept, stages)
    return movement.concatenate(unravelled(positions.reshape([positions.size, 1]), scores.shape), 1)
