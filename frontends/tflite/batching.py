"""Proves, op by op, that a model of batch size 1 would treat the samples of a larger batch independently."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions import activations, arithmetic, conversions, reductions, resize, softmax


class _Place(NamedTuple):
    """Where a value has the batch: `axis` is `runs` equal runs, and each run has an equal part for each sample."""

    axis: int
    runs: int = 1


# What selects from shapes, and how many of its leading operands may be shapes.
_SELECTIONS = {
    **dict.fromkeys((tfl.StridedSliceOp, tfl.SliceOp, tfl.GatherOp, tfl.ReshapeOp, tfl.ExpandDimsOp), 1),
    **dict.fromkeys((tfl.PackOp, tfl.ConcatenationOp)),
}
_POINTWISE = {*activations.defines.table, *arithmetic.defines.table, *conversions.defines.table} - {tfl.SelectOp}
_ON_IMAGES = (
    *(tfl.Conv2dOp, tfl.DepthwiseConv2dOp, tfl.AveragePool2dOp, tfl.MaxPool2dOp, tfl.L2Pool2dOp),
    *(*resize.defines.table, tfl.SpaceToDepthOp, tfl.DepthToSpaceOp),
)


def _beside(op: ir.Operation, place: _Place, axes: Any) -> _Place | None:
    """After an op that works along `axes`, and may drop them."""
    rank = len(op.operands[0].shape)
    worked = {int(axis) % rank for axis in np.ravel(axes)}
    dropped = sum(axis < place.axis for axis in worked) if len(op.results[0].shape) < rank else 0
    return None if place.axis in worked else place._replace(axis=place.axis - dropped)


def _after_new_axis(op: ir.Operation, place: _Place, axis: int) -> _Place:
    return place._replace(axis=place.axis + (axis % len(op.results[0].shape) <= place.axis))


def _reshaped(op: ir.Operation, place: _Place, axis: int) -> _Place | None:
    """After a reshape in which only `axis` grows with the batch."""
    shape = op.results[0].shape
    runs, rest = divmod(math.prod(op.operands[0].shape[: place.axis]) * place.runs, math.prod(shape[:axis]))
    return None if rest or shape[axis] % runs else _Place(axis, runs)


def _if_as_long(op: ir.Operation, place: _Place) -> _Place | None:
    return place if op.results[0].shape[place.axis] == op.operands[0].shape[place.axis] else None


def _fully_connected(op: Any, place: _Place) -> _Place | None:
    return _beside(op, place, -1) if op.keep_num_dims else _reshaped(op, place, 0)


def _strided_slice(op: Any, place: _Place) -> _Place | None:
    bit, strides = 1 << place.axis, op.strides.constant.reshape(-1)
    if (op.new_axis_mask | op.ellipsis_mask) & (2 * bit - 1) or op.shrink_axis_mask & bit:
        return None
    whole = op.begin_mask & op.end_mask & bit and strides[place.axis : place.axis + 1].tolist() == [1]
    return place._replace(axis=place.axis - (op.shrink_axis_mask & (bit - 1)).bit_count()) if whole else None


def _slice(op: Any, place: _Place) -> _Place | None:
    return _if_as_long(op, place) if op.operands[2].constant.flat[place.axis] == -1 else None


def _gather(op: Any, place: _Place) -> _Place | None:
    rank = len(op.operands[0].shape)
    if op.batch_dims or op.axis % rank == place.axis:
        return None
    return place if op.axis % rank > place.axis else place._replace(axis=place.axis + len(op.results[0].shape) - rank)


def _blocks(op: Any, place: _Place) -> _Place | None:
    """The position within a block is the outermost part of the batch axis."""
    runs, rest = divmod(place.runs * op.results[0].shape[0], op.operands[0].shape[0])
    return None if place.axis or rest else _Place(0, runs)


# For an op of which only the first operand has the batch: where the results have it, unless samples are mixed.
_ON_FIRST_OPERAND: dict[type[ir.Operation], Callable[[Any, _Place], _Place | None]] = {
    **dict.fromkeys(_ON_IMAGES, lambda op, place: None if place.axis else place),
    **dict.fromkeys(softmax.defines.table, lambda op, place: _beside(op, place, -1)),
    **dict.fromkeys(
        (*reductions.defines.table, tfl.ReverseV2Op), lambda op, place: _beside(op, place, op.operands[1].constant)
    ),
    **dict.fromkeys((tfl.PadOp, tfl.Padv2Op, tfl.MirrorPadOp, tfl.TileOp), _if_as_long),
    **dict.fromkeys((tfl.SpaceToBatchNdOp, tfl.BatchToSpaceNdOp), _blocks),
    tfl.FullyConnectedOp: _fully_connected,
    tfl.TransposeOp: lambda op, place: place._replace(
        axis=(op.permutation.constant.reshape(-1) % len(op.output.shape)).tolist().index(place.axis)
    ),
    tfl.ExpandDimsOp: lambda op, place: _after_new_axis(op, place, op.axis.constant.item()),
    tfl.SqueezeOp: lambda op, place: _beside(op, place, op.squeeze_dims) if op.squeeze_dims else None,
    tfl.EmbeddingLookupOp: lambda op, place: place,
    tfl.UnpackOp: lambda op, place: _beside(op, place, op.axis),
    tfl.SplitVOp: lambda op, place: _beside(op, place, op.axis.constant),
    tfl.StridedSliceOp: _strided_slice,
    tfl.SliceOp: _slice,
    tfl.GatherOp: _gather,
}


class BatchProof:
    """`visit` must see every op, in order."""

    def __init__(self, inputs: Iterable[ir.Value]) -> None:
        self._places = dict.fromkeys(inputs, _Place(0))
        self._broken = any(value.shape[:1] != (1,) for value in self._places)
        # For sizes that depend on the batch size: the power of it by which each one grows.
        self._powers: dict[ir.Value, ir.Array] = {}

    def holds_for(self, results: Iterable[ir.Value]) -> bool:
        return not self._broken and all(self._places.get(each) == _Place(0) and each.shape[0] == 1 for each in results)

    def give_up(self) -> None:
        self._broken = True

    def visit(self, op: ir.Operation, results: list[ir.Value]) -> None:
        """`results` are the op's own, or the constants that stand for them."""
        if self._broken or not any(value in self._places or value in self._powers for value in op.operands):
            return
        if (powers := self._growth(op)) is not None:
            if powers.any():
                self._powers[results[0]] = powers
        elif all(result.shaped.size for result in results) and (place := self._place(op)):
            self._places.update(dict.fromkeys(results, place))
        else:
            self._broken = True

    def _growth(self, op: Any) -> ir.Array | None:
        """The powers of the result, if the op is arithmetic on shapes that can be followed."""
        if isinstance(op, tfl.ShapeOp) and (place := self._places.get(op.input)):
            return np.array(np.arange(len(op.input.shape)) == place.axis, op.output.type.dtype)
        if any(value.constant is None or value in self._places for value in op.operands):
            return None
        powers = [self._powers.get(value, np.zeros_like(value.constant)) for value in op.operands]
        if isinstance(op, tfl.MulOp) and op.fused_activation_function == "NONE":
            return np.asarray(powers[0] + powers[1])
        if isinstance(op, tfl.ReduceProdOp) and op.results[0].shaped.size == 1 and not powers[1].any():
            return np.full(op.results[0].shape, powers[0].sum(), powers[0].dtype)
        count = _SELECTIONS.get(type(op), 0)
        if count is not None:
            if not count or any(each.any() for each in powers[count:]):
                return None
            powers[count:] = [value.constant for value in op.operands[count:]]
        return np.asarray(Evaluator().apply(op, powers)[0])

    def _place(self, op: Any) -> _Place | None:
        places = [self._places.get(value) for value in op.operands]
        if sizes := [value for value in op.operands if value in self._powers]:
            return self._sized(op, places, sizes[0]) if len(sizes) == 1 else None
        if type(op) in _POINTWISE:
            return self._broadcast(op, op.operands)
        if isinstance(op, tfl.BatchMatmulOp):
            place = self._broadcast(op, op.operands)
            return place if place and place.axis < len(op.results[0].shape) - 2 else None
        if isinstance(op, tfl.GatherOp) and not places[0]:
            return places[1] if op.axis == op.batch_dims == 0 else None
        if isinstance(op, tfl.SplitOp) and places[1] and not places[0]:
            return (
                places[1] if np.asarray(op.axis.constant).item() % len(op.results[0].shape) != places[1].axis else None
            )
        if not (place := places[0]):
            return None
        if isinstance(op, tfl.ConcatenationOp) and len(set(places)) == 1:
            return _beside(op, place, op.axis)
        if isinstance(op, tfl.PackOp) and len(set(places)) == 1:
            return _after_new_axis(op, place, op.axis)
        if any(places[1:]):
            return None
        if isinstance(op, tfl.ReshapeOp):
            wanted = np.asarray(op.shape.constant if op.shape and len(op.shape.shape) == 1 else op.new_shape or ())
            return _reshaped(op, place, wanted.tolist().index(-1)) if -1 in wanted else None
        return _ON_FIRST_OPERAND[type(op)](op, place) if type(op) in _ON_FIRST_OPERAND else None

    def _sized(self, op: Any, places: Sequence[_Place | None], sizes: ir.Value) -> _Place | None:
        """For an op that is told the shape of its result."""
        powers, shape = self._powers[sizes], op.results[0].shape
        if powers.shape != (len(shape),) or powers.sum() != 1:
            return None
        axis = int(powers.argmax())
        if np.asarray(sizes.constant)[axis] != shape[axis]:
            return None
        if isinstance(op, tfl.ReshapeOp) and places[0]:
            return _reshaped(op, places[0], axis)
        if isinstance(op, tfl.TransposeConvOp) and sizes is op.output_shape and sum(map(bool, places)) == 1:
            return places[2] if places[2] and axis == places[2].axis == 0 else None
        fills = isinstance(op, tfl.FillOp) and not places[1]
        repeats = isinstance(op, tfl.BroadcastToOp) and sizes is op.operands[1]
        if shape[axis] == 1 and (fills or repeats):
            return _Place(axis) if not places[0] or self._broadcast(op, op.operands[:1]) == _Place(axis) else None
        return None

    def _broadcast(self, op: ir.Operation, operands: Sequence[ir.Value]) -> _Place | None:
        """Each operand must have the batch where the result has it, or be the same all along that axis."""
        shape = op.results[0].shape
        found = {
            place._replace(axis=place.axis + len(shape) - len(value.shape))
            for value in operands
            if (place := self._places.get(value))
        }
        if len(found) != 1:
            return None
        place = found.pop()
        for value in operands:
            size = (*[1] * len(shape), *value.shape)[place.axis - len(shape)]
            if size != (shape[place.axis] if value in self._places else 1):
                return None
        return place
