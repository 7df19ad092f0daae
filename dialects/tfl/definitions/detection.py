"""The custom op that ends an SSD: it decodes boxes, and keeps the best of those that overlap."""

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.loops import scan
from qfuse.dialects.linalg.builders import at, loop_index
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl import tables
from qfuse.dialects.tfl.definitions.conversions import dequantize
from qfuse.dialects.tfl.definitions.reductions import first_extreme
from qfuse.dialects.tfl.definitions.table import Definitions, require_rank
from qfuse.dialects.tfl.definitions.weighted import DOUBLE
from qfuse.dialects.tfl.formats import FLOAT, INT32, Format, require
from qfuse.dialects.tfl.tensors import Held, elementwise, reduce

defines = Definitions()
Detection = tfl.DetectionPostprocessOp

_MOST_DETECTIONS = 2**16


def _real(op: Detection, x: Held) -> Held:
    require(x.format.kind in ("float32", "uint8"), f"does not support {x.format.kind} tensors")
    return x if x.format.is_float else dequantize(op, FLOAT, x)


def _real_scores(op: Detection, scores: Held) -> Held:
    """The reference takes eight at a time, and there rounds the products of value and of zero point apart."""
    zero_point = scores.format.zero_point + scores.format.offset if scores.format.kind == "uint8" else 0
    if not zero_point:
        return _real(op, scores)
    flat, scale = scores.reshape([scores.size]), np.float32(scores.format.scale)
    table = np.arange(256, dtype=np.float32) * scale - np.float32(zero_point) * scale

    def formula(in_eights: Scalar, left_over: Scalar) -> Scalar:
        return (loop_index(left_over, 0) < flat.shape[0] // 8 * 8).select(in_eights, left_over)

    return elementwise(FLOAT, formula, flat.lookup(table, FLOAT), _real(op, flat))


def _column(x: Held, index: int) -> Held:
    return movement.box(x, [0, index], [-1, 1]).reshape([x.shape[0]])


def _edges(op: Detection, codes: Held, anchors: Held, axis: int) -> tuple[Held, Held]:
    """The low and the high edge of each box, along y or x. The reference computes in float64."""
    shift_scale, size_scale = ((op.y_scale, op.h_scale), (op.x_scale, op.w_scale))[axis]
    size_codes, middle, size = _column(codes, 2 + axis), _column(anchors, axis), _column(anchors, 2 + axis)
    if codes.format.is_float:
        growth = elementwise(DOUBLE, lambda code: (code / size_scale).apply(math.ExpOp).to(ir.F64), size_codes)
    else:
        growth = size_codes.lookup(np.exp(tables.reals(codes.format).astype(np.float64) / size_scale), DOUBLE)
    half = elementwise(FLOAT, lambda growth, size: (0.5 * growth * size.to(ir.F64)).to(ir.F32), growth, size)
    centre = elementwise(
        FLOAT,
        lambda shift, size, middle: (shift.to(ir.F64) / shift_scale * size.to(ir.F64) + middle.to(ir.F64)).to(ir.F32),
        _real(op, _column(codes, axis)),
        size,
        middle,
    )
    return elementwise(FLOAT, Scalar.__sub__, centre, half), elementwise(FLOAT, Scalar.__add__, centre, half)


def _overlaps(threshold: float, box: list[Scalar], other: list[Scalar]) -> Scalar:
    area, other_area = ((bottom - top) * (right - left) for top, left, bottom, right in (box, other))
    height, width = (
        (box[axis + 2].minimum(other[axis + 2]) - box[axis].maximum(other[axis])).maximum(0) for axis in (0, 1)
    )
    shared = height * width
    return (area > 0) & (other_area > 0) & (shared / (area + other_area - shared) > threshold)


def _pick(source: Held, chosen: Held) -> Held:
    """The chosen elements as floats, and 0 for a position of -1."""

    def formula(index: Scalar, source: Scalar) -> Scalar:
        return (index < 0).select(0, at(source, index.maximum(0)).to(ir.F32))

    return elementwise(FLOAT, formula, chosen, reads=[source])


@defines(("float32", "uint8"), Detection)
def detect(op: Detection, _out: Format, codes: Held, scores: Held, anchors: Held) -> list[Held]:
    require(not op.use_regular_nms, "does not support use_regular_nms")
    require(op.max_classes_per_detection == 1, "supports only one class for each detection")
    require(0 < op.max_detections <= _MOST_DETECTIONS, f"needs between 1 and {_MOST_DETECTIONS} detections")
    require(0 < op.nms_iou_threshold <= 1, "needs an overlap threshold above 0 and at most 1")
    require_rank("box encodings", codes, 3)
    require_rank("scores", scores, 3)
    boxes, labels = codes.shape[1], scores.shape[2]
    fits = anchors.shape == (boxes, 4) and 0 < op.num_classes in (labels, labels - 1)
    require(fits, f"needs anchors and scores for {boxes} boxes and {op.num_classes} classes")
    codes, anchors = codes.reshape(codes.shape[1:]), _real(op, anchors)
    (top, bottom), (left, right) = (_edges(op, codes, anchors, axis) for axis in (0, 1))
    edges = [top, left, bottom, right]
    scores = movement.box(_real_scores(op, scores).reshape([boxes, labels]), [0, labels - op.num_classes], [-1, -1])
    best = reduce("max", [1], FLOAT, lambda score: score, scores, keep_dims=False)

    def survivor(score: Scalar, winner: Scalar, *rest: Scalar) -> Scalar:
        box, index = list(rest[:4]), winner.maximum(0)
        beaten = _overlaps(op.nms_iou_threshold, [at(edge, index) for edge in rest[4:]], box)
        return (beaten | loop_index(score, 0).equals(index.to(ir.INDEX))).select(-np.inf, score)

    def step(_count: Held, remaining: Held) -> tuple[Held, list[Held]]:
        """Takes the best remaining box, or -1, and drops those that overlap it."""
        winner = elementwise(
            INT32,
            lambda index, scores: (at(scores, index) > -np.inf).select(index, -1),
            first_extreme("max", remaining, 0, keep_dims=True),
            reads=[remaining],
        )
        return winner, [elementwise(FLOAT, survivor, remaining, winner, *edges, reads=edges)]

    eligible = elementwise(FLOAT, lambda score: (score >= op.nms_score_threshold).select(score, -np.inf), best)
    winners, _ = scan(best.beside(np.arange(op.max_detections), INT32), step, [eligible])
    row, column = winners.reshape([1, -1]), winners.reshape([-1, 1])
    return [
        movement.concatenate([_pick(edge, column) for edge in edges], 1).reshape([1, -1, 4]),
        _pick(first_extreme("max", scores, 1, keep_dims=False), row),
        _pick(best, row),
        reduce("sum", [1], FLOAT, lambda index: (index >= 0).to(ir.F32), row, keep_dims=False),
    ]
