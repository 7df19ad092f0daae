"""Chooses, for the whole function, which ops run with their channels last.

Convolutions must. Inputs, outputs and reshapes keep the model's own order. The ops between them can take either, and
wherever two neighbours differ, a transpose goes between them:

    input ── add ──┤ transpose ├── convolution ── relu ── pool ──┤ transpose ├── reshape
    channels first                 channels last                                 channels first

So this is a minimum cut of the graph. Costs are rough, in units of the time to move one byte in a transpose:

    a transpose    elements * (1 + bytes of an element), or next to nothing if it moves only axes of size 1
    an op          what it costs beyond the usual if it works along the last axis, whose elements share a vector
"""

import math
from collections.abc import Hashable

from qfuse import ir
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions, Dimensions, integers
from qfuse.dialects.hlo.shapes import inverse
from qfuse.transforms.common.cuts import Cut
from qfuse.transforms.legalize.hlo import layouts, sinking

# A gather along the last axis loads each element on its own. Along another axis it copies whole vectors.
_GATHERED_ELEMENT, _COPIED_VECTOR = 12, 12
# A reduction along the last axis ends each row by combining the lanes of a vector.
_FOLDED_ROW = 100
_LANES = 16


def choose_layouts(function: ir.Operation) -> bool:
    """Whether there was anything to choose."""
    convolutions = [op for op in function.walk() if isinstance(op, mhlo.ConvolutionOp) and layouts.is_unusual(op)]
    for order in dict.fromkeys(ConvDimensions.of(op).output for op in convolutions):
        if list(order) != sorted(order):
            for op in _Chooser(function, order).with_channels_last():
                op.replace_with(sinking.permuted(ir.Builder.before(op), op, inverse(order)))
    for op in convolutions:
        op.replace_with([layouts.channels_last(ir.Builder.before(op), op)])
    _share_transposes(function)
    return bool(convolutions)


def _rank(op: ir.Operation) -> int:
    return max(len(value.shape) for value in (*op.operands, *op.results))


class _Chooser:
    """`order` transposes a tensor from the model's order to channels last."""

    def __init__(self, function: ir.Operation, order: Dimensions) -> None:
        self._order, self._cut, self._ops = order, Cut(), list(function.walk())
        self._free = {op for op in self._ops if sinking.takes_any_order(op) and _rank(op) == len(order)}

    def with_channels_last(self) -> list[ir.Operation]:
        for op in self._ops:
            for position, value in enumerate(op.operands):
                if (
                    isinstance(value.type, ir.TensorType)
                    and value.type.rank == len(self._order)
                    and not sinking.has_no_layout(value)
                ):
                    self._cut.tie(self._writer(value), self._reader(op, position), self._cost_to_transpose(value))
            if op in self._free:
                gain = self._cost_to_run(op, len(self._order) - 1) - self._cost_to_run(op, self._order[-1])
                self._cut.tie(op, gain > 0, abs(gain))
        return list(filter(self._cut.true_side().__contains__, self._ops))

    def _writer(self, value: ir.Value) -> Hashable:
        """The node of the cut that makes a value: an op that is free to choose, or True if its channels are last."""
        op = value.owner
        if isinstance(op, mhlo.ConvolutionOp):
            return ConvDimensions.of(op).output == self._order
        if isinstance(op, mhlo.TransposeOp):
            return integers(op, "permutation") == inverse(self._order)
        return op if op in self._free else False

    def _reader(self, op: ir.Operation, position: int) -> Hashable:
        if isinstance(op, mhlo.ConvolutionOp):
            return position == 0 and ConvDimensions.of(op).input == self._order
        if isinstance(op, mhlo.TransposeOp):
            return integers(op, "permutation") == self._order
        return op if op in self._free else False

    def _cost_to_transpose(self, value: ir.Value) -> int:
        sized = [axis for axis in self._order if value.shape[axis] != 1]
        return 1 if sized == sorted(sized) else ir.typical(value.shaped.size) * (1 + value.type.dtype.itemsize)

    def _cost_to_run(self, op: ir.Operation, lanes: int) -> int:
        """What the op takes beyond the usual, with this axis in the lanes of its vectors."""
        source, shape = ([ir.typical(size) for size in each.shape] for each in (op.operands[0], op.results[0]))
        if isinstance(op, mhlo.ReduceOp):
            folds_rows = lanes in integers(op, "dimensions") and source[lanes] > 1
            return math.prod(shape) * _FOLDED_ROW * folds_rows
        if isinstance(op, mhlo.GatherOp):
            if sinking.taken_axis(op) == lanes:
                return math.prod(shape) * _GATHERED_ELEMENT
            return math.prod(shape) * (_COPIED_VECTOR // max(min(shape[lanes], _LANES), 1))
        if isinstance(op, mhlo.ReduceWindowOp):
            taps, strides = integers(op, "window_dimensions"), integers(op, "window_strides")
            return math.prod(shape) * math.prod(taps) * (taps[lanes] > 1) * (strides[lanes] if strides else 1)
        return 0


def _share_transposes(function: ir.Operation) -> None:
    made: dict[object, ir.Value] = {}
    for op in [op for op in function.walk() if isinstance(op, mhlo.TransposeOp)]:
        if (first := made.setdefault((op.operand, op.parent, integers(op, "permutation")), op.result)) is not op.result:
            op.replace_with([first])
