"""Lowers TOSA's reductions and pools."""

import functools
import operator
from typing import Any

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.builders import Body, elementwise, loop_index, reduce
from qfuse.dialects.linalg.layers import by_cell_count, pool
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tosa import elements
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.geometry import window_of
from qfuse.transforms.common.constants import tabulate
from qfuse.transforms.legalize.tosa.elementwise import extremum

PATTERNS = ir.Patterns()

_FOLDS: dict[type[ir.Operation], tuple[int, Body]] = {
    tosa.ReduceAllOp: (1, operator.and_),
    tosa.ReduceAnyOp: (0, operator.or_),
    tosa.ReduceSumOp: (0, operator.add),
    tosa.ReduceProductOp: (1, operator.mul),
}
REDUCTIONS = (*_FOLDS, tosa.ReduceMaxOp, tosa.ReduceMinOp)


def fold_of(op: Any) -> tuple[float, Body]:
    """The value that a reduction starts from, and how it takes in an element."""
    if type(op) in _FOLDS:
        return _FOLDS[type(op)]
    largest = not isinstance(op, tosa.ReduceMinOp)
    start = elements.extremum_start(op.input.shaped.element, largest, op.nan_mode)
    return start, functools.partial(extremum, largest, op.nan_mode)


@PATTERNS.on(*REDUCTIONS)
def lower_reduction(op: Any, rewriter: ir.Rewriter) -> ir.Replacement:
    start, combine = fold_of(op)
    return reduce(rewriter, [op.input], [op.axis], start, op.input.shaped.element, combine)


@PATTERNS.on(tosa.ArgmaxOp)
def lower_argmax(op: tosa.ArgmaxOp, rewriter: ir.Rewriter) -> ir.Replacement:
    """Two passes: the maximum, and the least index that holds it."""
    element = elements.integer_type(op.output)
    _, never = element.limits

    def first(value: Scalar, peak: Scalar, found: Scalar) -> Scalar:
        if value.is_float:
            hit = value.equals(peak) | (value.is_nan() & peak.is_nan())
        else:
            bits = ir.IntegerType(elements.integer_type(op.input).width)
            hit = value.to(bits).equals(peak.to(bits))
        return found.minimum(hit.select(loop_index(value, op.axis).to(element), never))

    start, larger = fold_of(op)
    peaks = reduce(rewriter, [op.input], [op.axis], start, op.input.shaped.element, larger)
    return reduce(rewriter, [op.input, peaks], [op.axis], never, element, first, keep_dims=False)


@PATTERNS.on(tosa.MaxPool2dOp)
def lower_max_pool(op: tosa.MaxPool2dOp, rewriter: ir.Rewriter) -> ir.Replacement:
    if ir.DYNAMIC in op.input.shape[1:3]:
        return None
    start, larger = fold_of(op)
    return pool(rewriter, op.input, window_of(op), start, op.output.shaped.element, larger)


@PATTERNS.on(tosa.AvgPool2dOp)
def lower_average_pool(op: tosa.AvgPool2dOp, rewriter: ir.Rewriter) -> ir.Replacement:
    element, window = op.output.shaped.element, window_of(op)
    input_zp, output_zp = (elements.zero_point(value, element) for value in op.operands[1:])
    if ir.DYNAMIC in op.input.shape[1:3] or None in (input_zp, output_zp):
        return None
    wide = ir.I32 if isinstance(element, ir.IntegerType) else ir.F64 if element == ir.F64 else ir.F32
    sums = pool(rewriter, op.input, window, 0, wide, lambda value, total: total + value.to(wide))

    def by_count(type: ir.Type, formula: Body) -> ir.Value:
        return by_cell_count(rewriter, op.input, window, type, formula)

    def bits(count: Scalar) -> Scalar:
        return 64 - (count - 1).apply(math.CtlzOp)

    def divide(total: Scalar, offset: Scalar, multiplier: Scalar, shift: Scalar) -> Scalar:
        operands = (total - offset).value, multiplier.value, shift.value
        mean = total.emit(tosa.ApplyScaleOp(*operands, ir.I32, rounding_mode="SINGLE_ROUND"))
        return (mean + int(output_zp)).clip(*elements.integer_type(op.output).limits).to(element)

    if wide == ir.I32:
        offsets = by_count(ir.I32, lambda count: count * int(input_zp))
        multipliers = by_count(ir.I32, lambda count: ((2**30 + 1) << bits(count)) / count)
        shifts = by_count(ir.I8, lambda count: 30 + bits(count))
        means = elementwise(rewriter, [sums, offsets, multipliers, shifts], element, divide)
    else:
        counts = by_count(wide, lambda count: count)
        means = elementwise(rewriter, [sums, counts], element, lambda total, count: (total / count).to(element))
    tabulate(rewriter)
    return means
