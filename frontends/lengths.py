"""Folds shape arithmetic in a function with a length, where each element is a constant or a `Length`."""

from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.arrays.length import Length, objects, sizes_in
from qfuse.dialects.func.interface import SHORTEST
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.shapes import is_elementwise, is_static
from qfuse.ir import limits

_MOVES = (mhlo.ReshapeOp, mhlo.BroadcastInDimOp, mhlo.TransposeOp, mhlo.ReverseOp, mhlo.SliceOp, mhlo.ConcatenateOp)
# Enough for the padding on both sides of each axis.
_MOST_SIZES = 2 * limits.RANK


def fold_sizes(op: ir.Operation, function: ir.Operation) -> ir.Array | None:
    """The op's result as an array of objects, if its operands are constants or sizes and so is its result."""
    moves = isinstance(op, _MOVES) or (isinstance(op, mhlo.GatherOp) and op.start_indices.constant is not None)
    if not ((moves or is_elementwise(op)) and is_static(op)):
        return None
    if not all(_is_short_list(value.shaped) for value in (*op.operands, *op.results)):
        return None
    operands = [sizes_in(value) if value.constant is None else value.constant for value in op.operands]
    known = [array for array in operands if array is not None]
    if len(known) < len(operands):
        return None
    return _moved(op, known) if moves else _computed(op, known, function)


def _is_short_list(type: ir.ShapedType) -> bool:
    return type.element in (ir.I1, ir.I32, ir.I64) and 0 < type.size <= _MOST_SIZES


def _moved(op: ir.Operation, operands: Sequence[ir.Array]) -> ir.Array:
    """The op runs on the places of the elements."""
    data = operands[:1] if isinstance(op, mhlo.GatherOp) else operands
    starts = np.cumsum([0, *(array.size for array in data)])
    places = [start + np.arange(array.size).reshape(array.shape) for start, array in zip(starts, data, strict=False)]
    (picked,) = Evaluator().apply(op, [*places, *operands[len(data) :]])
    elements = [element for array in data for element in array.flat]
    return objects((elements[place] for place in picked.flat), picked.shape)


def _computed(op: ir.Operation, operands: Sequence[ir.Array], function: ir.Operation) -> ir.Array | None:
    """The op runs on every length at once, along a last axis."""
    lengths = Length(function).values

    def table(array: ir.Array, value: ir.Value) -> ir.Array:
        rows = [size.values if isinstance(size, Length) else np.full_like(lengths, size) for size in array.flat]
        return np.reshape(rows, (*array.shape, -1)).astype(value.type.dtype)

    (result,) = Evaluator().apply(op, list(map(table, operands, op.operands)))
    sizes = [_fitted(row, function) for row in result.reshape(-1, len(lengths))]
    return None if any(size is None for size in sizes) else objects(sizes, op.results[0].shape)


def _fitted(values: ir.Array, function: ir.Operation) -> int | Length | None:
    """The size that has these values, one for each length."""
    first = int(values[0])
    if (values == first).all():
        return first
    factor = int(values[1]) - first
    offset = first - factor * SHORTEST
    if values.dtype == bool or max(abs(factor), abs(offset)) > limits.ELEMENTS:
        return None
    line = Length(function, factor, offset)
    return line if (line.values == values).all() else None
