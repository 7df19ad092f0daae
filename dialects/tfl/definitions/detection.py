"""Ops that keep the best of boxes that overlap. The custom one that ends an SSD decodes them first."""

import operator

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import movement, sorting
from qfuse.dialects.arrays.control import scan
from qfuse.dialects.arrays.suppression import corners, overlap, suppress, suppress_softly
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.linalg.builders import at, loop_index
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl import tables
from qfuse.dialects.tfl.definitions.conversions import dequantize
from qfuse.dialects.tfl.definitions.reductions import first_extreme
from qfuse.dialects.tfl.definitions.table import Definitions, require_alike, require_rank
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


def _pick(source: Held, chosen: Held) -> Held:
    """The chosen elements as floats, and 0 for a position of -1."""

    def formula(index: Scalar, source: Scalar) -> Scalar:
        return (index < 0).select(0, at(source, index.maximum(0)).to(ir.F32))

    return elementwise(FLOAT, formula, chosen, reads=[source])


def _best_boxes(op: Detection, edges: list[Held], scores: Held) -> tuple[Held, Held, Held]:
    """The boxes that win by their best class, or -1, and rows of their classes and their scores."""
    best = reduce("max", [1], FLOAT, lambda score: score, scores, keep_dims=False)

    def survivor(score: Scalar, winner: Scalar, *rest: Scalar) -> Scalar:
        index = winner.maximum(0)
        beaten = overlap([at(edge, index) for edge in rest[4:]], rest[:4]) > op.nms_iou_threshold
        return (beaten | loop_index(score, 0).equals(index.to(ir.INDEX))).select(-np.inf, score)

    def step(remaining: Held, _count: Held) -> list[Held]:
        """Takes the best remaining box, and drops those that overlap it."""
        winner = elementwise(
            INT32,
            lambda index, scores: (at(scores, index) > -np.inf).select(index, -1),
            first_extreme("max", remaining, 0, keep_dims=True),
            reads=[remaining],
        )
        return [elementwise(FLOAT, survivor, remaining, winner, *edges, reads=edges), winner]

    eligible = elementwise(FLOAT, lambda score: (score >= op.nms_score_threshold).select(score, -np.inf), best)
    _, winners = scan([best.beside(np.arange(op.max_detections), INT32)], [eligible], step)
    row = winners.reshape([1, -1])
    return winners, _pick(first_extreme("max", scores, 1, keep_dims=False), row), _pick(best, row)


def _leading(count: Tensor, vector: Tensor, rest: int) -> Tensor:
    return movement.iota(vector, vector.shape, 0, ir.I64).compare("LT", count).select(vector, rest)


def _kept_positions(near: Held, count: Tensor, kept: Tensor) -> Held:
    """The results of `suppress` as one vector, which ends in -1."""
    return near.holding(_leading(count, kept, -1).value)


def _best_of_each_class(op: Detection, edges: list[Held], scores: Held) -> tuple[Held, Held, Held]:
    """Like `_best_boxes`, but a box only beats others within a class. Of equal scores, the first class's wins."""
    require(op.detections_per_class > 0, "needs a positive number of detections for each class")
    (boxes, classes), most = scores.shape, min(op.detections_per_class, op.max_detections)
    by_class = scores.transpose([1, 0]).reshape([1, classes, boxes])
    ranked, all_edges = by_class.plain, movement.stack(edges, 1).plain.reshape([1, boxes, 4])
    eligible, threshold = ranked.compare("GE", op.nms_score_threshold), ranked.like(op.nms_iou_threshold)
    kept = _kept_positions(scores, *suppress(all_edges, ranked, eligible, most, threshold, operator.gt))
    kept, flat = movement.pad(kept, [(0, max(op.max_detections - kept.size, 0))], -1), by_class.reshape([-1])
    keys = elementwise(FLOAT, lambda index, score: (index < 0).select(-np.inf, score), kept, _pick(flat, kept))
    order = sorting.extreme_positions(keys.plain, 0, op.max_detections, largest=True)
    row = movement.look_up(kept, order, 0).reshape([1, -1])
    winners = elementwise(INT32, lambda index: (index < 0).select(index, index % boxes), row)
    labels = elementwise(FLOAT, lambda index: (index < 0).select(0, index / boxes).to(ir.F32), row)
    return winners, labels, _pick(flat, row)


@defines(("float32", "uint8"), Detection)
def detect(op: Detection, _out: Format, codes: Held, scores: Held, anchors: Held) -> list[Held]:
    require(op.max_classes_per_detection == 1, "supports only one class for each detection")
    require(0 < op.max_detections <= _MOST_DETECTIONS, f"needs between 1 and {_MOST_DETECTIONS} detections")
    require(0 < op.nms_iou_threshold <= 1, "needs an overlap threshold above 0 and at most 1")
    require_rank("box encodings", codes, 3)
    require_rank("scores", scores, 3)
    boxes, labels = codes.shape[1], scores.shape[2]
    fits = anchors.shape == (boxes, 4) and 0 < op.num_classes in (labels, labels - 1) and boxes
    require(fits, f"needs anchors and scores for {boxes} boxes and {op.num_classes} classes")
    codes, anchors = codes.reshape(codes.shape[1:]), _real(op, anchors)
    (top, bottom), (left, right) = (_edges(op, codes, anchors, axis) for axis in (0, 1))
    edges = [top, left, bottom, right]
    scores = movement.box(_real_scores(op, scores).reshape([boxes, labels]), [0, labels - op.num_classes], [-1, -1])
    winners, classes, best = (_best_of_each_class if op.use_regular_nms else _best_boxes)(op, edges, scores)
    row, column = winners.reshape([1, -1]), winners.reshape([-1, 1])
    return [
        movement.concatenate([_pick(edge, column) for edge in edges], 1).reshape([1, -1, 4]),
        classes,
        best,
        reduce("sum", [1], FLOAT, lambda index: (index >= 0).to(ir.F32), row, keep_dims=False),
    ]


@defines(("float32",), tfl.NonMaxSuppressionV4Op, tfl.NonMaxSuppressionV5Op)
def non_max_suppression(
    _op: ir.Operation,
    _out: Format,
    boxes: Held,
    scores: Held,
    most: Held,
    iou: Held,
    least: Held,
    sigma: Held | None = None,
) -> list[Held]:
    require_alike(*(each.format for each in (boxes, scores, iou, least, sigma or iou)))
    (count,), ranked = most.listed("most boxes", 1), scores.plain.reshape([1, 1, scores.size])
    require(0 < count <= _MOST_DETECTIONS and scores.size, f"needs scores, and keeps 1 to {_MOST_DETECTIONS} boxes")
    edges = corners(boxes.plain.reshape([1, scores.size, 4]), False)
    limits = iou.plain.reshape([]), least.plain.reshape([])
    if sigma and (sigma.literal is None or sigma.literal.any()):
        settings = *limits, sigma.plain.reshape([])
        total, *vectors = suppress_softly(edges.reshape([-1, 4]), ranked.reshape([-1]), count, *settings)
        return [scores.holding(x.value) for x in (*(_leading(total, each, 0) for each in vectors), total.to(ir.I32))]
    eligible = ranked.compare("GT", limits[1])
    chosen = _kept_positions(scores, *suppress(edges, ranked, eligible, count, limits[0], operator.ge))

    # The reference takes a box again until it overlaps itself, which an empty one never does.
    def place_if_empty(index: Scalar, threshold: Scalar, edges: Scalar) -> Scalar:
        box = [at(edges, 0, index.maximum(0), edge) for edge in range(4)]
        return ((index >= 0) & ~(overlap(box, box) >= threshold)).select(loop_index(index, 0).to(ir.I32), count)

    def repeated(last: Scalar, candidates: Scalar, chosen: Scalar) -> Scalar:
        place = loop_index(last, 0).to(ir.I32)
        return (place < candidates).select(at(chosen, place.minimum(last)), -1)

    last = reduce("min", [0], INT32, place_if_empty, chosen, iou.reshape([]), reads=[boxes.holding(edges.value)])
    candidates = reduce("sum", [0], INT32, lambda truth: truth.to(ir.I32), scores.holding(eligible.value).reshape([-1]))
    chosen = elementwise(INT32, repeated, last, candidates, reads=[chosen], shape=[count])
    indices = elementwise(INT32, lambda index: index.maximum(0), chosen)
    found = reduce("sum", [0], INT32, lambda index: (index >= 0).to(ir.I32), chosen, keep_dims=False)
    return [indices, *([_pick(scores.reshape([-1]), chosen)] if sigma else []), found]
