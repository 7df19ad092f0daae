"""Ops that fold a tensor along axes."""

import math
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays.geometry import WindowAxis
from qfuse.dialects.arrays.reductions import running
from qfuse.dialects.linalg.builders import loop_index
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions.table import ANY, FLOATS, INTEGERS, NUMBERS, Definitions, require_alike
from qfuse.dialects.tfl.fixed_point import Multiplier
from qfuse.dialects.tfl.formats import BOOL, INT8, INT32, INT64, Format, require
from qfuse.dialects.tfl.sums import sum_windows
from qfuse.dialects.tfl.tensors import Fold, Held, elementwise, reduce

defines = Definitions()

# An image of bytes with rows this long is first summed along them, with dot products.
_LONG_ROWS = range(20, 257)
_FOLDS: dict[type[ir.Operation], Fold] = {
    tfl.SumOp: "sum",
    tfl.ReduceProdOp: "product",
    **dict.fromkeys((tfl.ReduceMaxOp, tfl.ReduceAnyOp, tfl.ArgMaxOp), "max"),
    **dict.fromkeys((tfl.ReduceMinOp, tfl.ReduceAllOp, tfl.ArgMinOp), "min"),
}


def _axes(x: Held, axes: Held) -> list[int]:
    """A scalar has nothing to fold, whatever the axes say."""
    return sorted({x.axis(axis) for axis in axes.listed("axes") if x.rank})


@defines(NUMBERS, tfl.ReduceMaxOp, tfl.ReduceMinOp)
@defines(FLOATS + INTEGERS, tfl.ReduceProdOp)
@defines(("bool",), tfl.ReduceAnyOp, tfl.ReduceAllOp)
def fold(op: Any, out: Format, x: Held, axes: Held) -> Held:
    require_alike(x.format, out)
    format = INT8 if out == BOOL else out
    result = reduce(_FOLDS[type(op)], _axes(x, axes), format, lambda v: v.to(format.held), x, keep_dims=op.keep_dims)
    return elementwise(BOOL, lambda value: value > 0, result) if out == BOOL else result


@defines(NUMBERS, tfl.SumOp, tfl.MeanOp)
def total(op: tfl.SumOp | tfl.MeanOp, out: Format, x: Held, axes: Held) -> Held:
    require_alike(x.format, out)
    folded = _axes(x, axes)
    count = ir.maximum(math.prod(x.shape[axis] for axis in folded), 1) if isinstance(op, tfl.MeanOp) else 1
    if not out.is_quantized:
        wide = out if out.is_float else INT64
        sums = reduce("sum", folded, wide, lambda value: value.to(wide.held), x, keep_dims=op.keep_dims)
        return elementwise(out, lambda total: (total / count if count != 1 else total).to(out.held), sums)
    term, multiplier = x.format.centred, Multiplier.of(x.format.scale / out.scale)
    is_image = x.format.held == ir.I8 and x.rank == 4 and folded == [1, 2] and x.size
    if is_image and ir.is_fixed(x.shape[2]) and x.shape[2] in _LONG_ROWS:
        x, term = sum_windows(x, [WindowAxis(1), WindowAxis(x.shape[2])]), INT32.centred
    sums = reduce("sum", folded, INT32, term, x, keep_dims=op.keep_dims)
    if ir.is_fixed(count):
        return sums.rescale(multiplier.over(np.array([count])), out)
    require(ir.at_most(count, 2**31), "sums too many elements")
    return elementwise(out, lambda total: out.store(multiplier.over(total.like(count, ir.I64))(total)), sums)


@defines(FLOATS + INTEGERS, tfl.CumsumOp)
def running_total(op: tfl.CumsumOp, _out: Format, x: Held, axis: Held) -> Held:
    along, plain = x.axis(*axis.listed("axis", 1)), x.plain
    return x.holding(running(plain, along, "add", plain.like(0), op.exclusive, op.reverse).value)


def first_extreme(fold: Fold, x: Held, axis: int, keep_dims: bool) -> Held:
    """The position of the first greatest, or least, element that is not NaN."""

    def candidate(value: Scalar, extreme: Scalar) -> Scalar:
        return value.equals(extreme).select(loop_index(value, axis).to(ir.I32), x.shape[axis] - 1)

    extremes = reduce(fold, [axis], x.format, lambda value: value, x)
    return reduce("min", [axis], INT32, candidate, x, extremes, keep_dims=keep_dims)


@defines(ANY, tfl.ArgMaxOp, tfl.ArgMinOp)
def position_of_extreme(op: ir.Operation, out: Format, x: Held, axis: Held) -> Held:
    require(out.kind in INTEGERS, f"does not support {out.kind} results")
    if x.format == BOOL:
        x = elementwise(INT8, lambda value: value.to(ir.I8), x)
    positions = first_extreme(_FOLDS[type(op)], x, x.axis(*axis.listed("axis", 1)), keep_dims=False)
    return positions if out == INT32 else elementwise(out, lambda position: position.to(out.held), positions)
