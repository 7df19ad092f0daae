"""Chooses, for the whole function, which ops run with their channels last.

Convolutions must. Inputs, outputs and reshapes keep the model's own order. The ops between them can take either, so the
transposes go where a minimum cut says that they cost least. Costs count in what it takes to transpose one byte.
"""

import math
from collections.abc import Hashable

from qfuse import ir
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions, Dimensions, integers
from qfuse.dialects.hlo.shapes import inverse
from qfuse.transforms.common.cuts import Cut
from qfuse.transforms.legalize.hlo import layouts, sinking

# For an element that is gathered on its own, a row that is folded across its lanes, and a vector that is copied.
_GATHERED, _FOLDED, _COPIED = 12, 100, 12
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
                    self._cut.tie(self._writer(value), self._reader(op, position), self._cost_to_turn(value))
            if op in self._free:
                gain = self._cost_to_run(op, len(self._order) - 1) - self._cost_to_run(op, self._order[-1])
                self._cut.tie(op, gain > 0, abs(gain))
        return list(filter(self._cut.true_side().__contains__, self._ops))

    def _writer(self, value: ir.Value) -> Hashable:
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

    def _cost_to_turn(self, value: ir.Value) -> int:
        sized = [axis for axis in self._order if value.shape[axis] != 1]
        return 1 if sized == sorted(sized) else ir.typical(value.shaped.size) * (1 + value.type.dtype.itemsize)

    def _cost_to_run(self, op: ir.Operation, lanes: int) -> int:
        """What the op takes beyond the usual, with this axis in the lanes of its vectors."""
        source, shape = ([ir.typical(size) for size in each.shape] for each in (op.operands[0], op.results[0]))
        if isinstance(op, mhlo.ReduceOp):
            folds_rows = lanes in integers(op, "dimensions") and source[lanes] > 1
            return math.prod(shape) * _FOLDED * folds_rows
        if isinstance(op, mhlo.GatherOp):
            is_gathered = sinking.taken_axis(op) == lanes
            return math.prod(shape) * (_GATHERED if is_gathered else _COPIED // max(min(shape[lanes], _LANES), 1))
        if isinstance(op, mhlo.ReduceWindowOp):
            taps, strides = integers(op, "window_dimensions"), integers(op, "window_strides")
            return math.prod(shape) * math.prod(taps) * (taps[lanes] > 1) * (strides[lanes] if strides else 1)
        return 0


def _share_transposes(function: ir.Operation) -> None:
    made: dict[object, ir.Value] = {}
    for op in [op for op in function.walk() if isinstance(op, mhlo.TransposeOp)]:
        if (first := made.setdefault((op.operand, op.parent, integers(op, "permutation")), op.result)) is not op.result:
            op.replace_with([first])
