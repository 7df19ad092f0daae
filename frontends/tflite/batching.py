"""Proves, op by op, that a model of batch size 1 would treat the samples of a larger batch independently."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions import activations, arithmetic, conversions, reductions, resize, softmax

# Stands for the batch size in a shape. No size is negative, and no op that is followed here does arithmetic.
_BATCH = -(2**31)
# What selects from shapes, and how many of its leading operands may be shapes.
_SELECTIONS = {tfl.StridedSliceOp: 1, tfl.SliceOp: 1, tfl.PackOp: None, tfl.ConcatenationOp: None}

_POINTWISE = {*activations.defines.table, *arithmetic.defines.table, *conversions.defines.table} - {tfl.SelectOp}
_ON_IMAGES = (tfl.Conv2dOp, tfl.DepthwiseConv2dOp, tfl.AveragePool2dOp, tfl.MaxPool2dOp, tfl.L2Pool2dOp)


def _spares_batch(op: ir.Operation, axes: Any) -> bool:
    return not (np.asarray(axes) % len(op.operands[0].shape) == 0).any()


def _whole_batch(op: tfl.StridedSliceOp) -> bool:
    plain = not (op.shrink_axis_mask | op.new_axis_mask | op.ellipsis_mask) & 1
    return plain and bool(op.begin_mask & op.end_mask & 1) and np.asarray(op.strides.constant).flat[:1].tolist() == [1]


# For an op of which only the first operand has the batch: whether it keeps the samples apart.
_ON_FIRST_OPERAND: dict[type[ir.Operation], Callable[[Any], object]] = {
    **dict.fromkeys((*_ON_IMAGES, *resize.defines.table, tfl.SpaceToDepthOp, tfl.DepthToSpaceOp), lambda op: True),
    **dict.fromkeys(softmax.defines.table, lambda op: len(op.input.shape) > 1),
    **dict.fromkeys(
        (*reductions.defines.table, tfl.ReverseV2Op), lambda op: _spares_batch(op, op.operands[1].constant)
    ),
    **dict.fromkeys((tfl.PadOp, tfl.Padv2Op, tfl.MirrorPadOp, tfl.TileOp), lambda op: True),
    tfl.FullyConnectedOp: lambda op: len(op.output.shape) > 1,
    tfl.TransposeOp: lambda op: op.permutation.constant.flat[0] == 0,
    tfl.ExpandDimsOp: lambda op: op.axis.constant.item() % len(op.output.shape),
    tfl.SqueezeOp: lambda op: op.squeeze_dims and _spares_batch(op, op.squeeze_dims),
    tfl.EmbeddingLookupOp: lambda op: True,
    tfl.UnpackOp: lambda op: _spares_batch(op, op.axis),
    tfl.SplitVOp: lambda op: _spares_batch(op, op.axis.constant),
    tfl.StridedSliceOp: _whole_batch,
}


class BatchProof:
    """`visit` must see every op, in order. A batched value has the batch as its first axis."""

    def __init__(self, inputs: Iterable[ir.Value]) -> None:
        self._batched = set(inputs)
        self._broken = any(value.shape[:1] != (1,) for value in self._batched)
        # Shapes that depend on the batch size.
        self._shapes: dict[ir.Value, ir.Array] = {}

    def holds_for(self, results: Iterable[ir.Value]) -> bool:
        return not self._broken and self._batched.issuperset(results)

    def give_up(self) -> None:
        self._broken = True

    def visit(self, op: ir.Operation, results: list[ir.Value]) -> None:
        """`results` are the op's own, or the constants that stand for them."""
        if self._broken or not any(value in self._batched or value in self._shapes for value in op.operands):
            return
        if (shape := self._shape(op)) is not None:
            self._shapes[results[0]] = shape
        elif self._keeps_samples_apart(op) and all(result.shape[:1] == (1,) for result in results):
            self._batched.update(results)
        else:
            self._broken = True

    def _shape(self, op: ir.Operation) -> ir.Array | None:
        if isinstance(op, tfl.ShapeOp) and op.input in self._batched:
            return np.array([_BATCH, *op.input.shape[1:]], op.output.type.dtype)
        if type(op) not in _SELECTIONS or any(value.constant is None for value in op.operands):
            return None
        if (count := _SELECTIONS[type(op)]) and any(value in self._shapes for value in op.operands[count:]):
            return None
        return Evaluator().apply(op, [np.asarray(self._shapes.get(v, v.constant)) for v in op.operands])[0]

    def _keeps_samples_apart(self, op: Any) -> bool:
        batched = [value in self._batched for value in op.operands]
        if isinstance(op, tfl.ReshapeOp) and batched[0] and op.output.shape:
            by_operand = op.shape and len(op.shape.shape) == 1
            sizes = np.asarray(
                self._shapes.get(op.shape, op.shape.constant) if op.shape and by_operand else op.new_shape
            )
            return sizes[0] in (-1, _BATCH) and _BATCH not in sizes[1:]
        if isinstance(op, tfl.TransposeConvOp) and op.output_shape in self._shapes:
            sizes = self._shapes[op.output_shape].reshape(-1)
            return bool(sizes[0] == _BATCH) and _BATCH not in sizes[1:] and batched[2] and sum(batched) == 1
        if any(value in self._shapes for value in op.operands):
            return False
        if isinstance(op, tfl.GatherOp):
            return batched == [False, True] and op.axis == op.batch_dims == 0
        rank = len(op.results[0].shape)
        if type(op) in _POINTWISE or (isinstance(op, tfl.BatchMatmulOp) and rank > 2):
            return all(len(value.shape) == rank for value in op.operands if value in self._batched)
        if isinstance(op, tfl.ConcatenationOp | tfl.PackOp):
            return all(batched) and op.axis % rank != 0
        if isinstance(op, tfl.SplitOp):
            return bool(np.asarray(op.axis.constant).item() % rank)
        return not any(batched[1:]) and type(op) in _ON_FIRST_OPERAND and bool(_ON_FIRST_OPERAND[type(op)](op))
