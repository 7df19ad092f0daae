"""Lowers tfl pools, MEAN and SOFTMAX. TOSA rounds these differently, so most go straight to linalg."""

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.builders import elementwise, reduce
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tfl import fixed_point
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl import quantization as q
from qfuse.dialects.tfl.geometry import reduced_axes, window_of
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.transforms.legalize.tfl import steps
from qfuse.transforms.legalize.windows import pool


def max_pool(rewriter: ir.Rewriter, op: tfl.MaxPool2dOp) -> ir.Value:
    image, window = steps.fit_window(rewriter, op.input, window_of(op))
    type = rewriter.converted_type(op.output.type)
    return rewriter.value(
        tosa.MaxPool2dOp(image, type, kernel=tuple(window.size), stride=tuple(window.stride), pad=steps.padding(window))
    )


def average_pool(rewriter: ir.Rewriter, op: tfl.AveragePool2dOp) -> ir.Value:
    image, window = rewriter.converted(op.input), window_of(op)
    element = image.shaped.element

    def divide(total: Scalar, count: Scalar) -> Scalar:
        half = count >> 1
        return ((total > 0).select(total + half, total - half) / count).to(element)

    sums = pool(rewriter, image, window, 0, ir.I32, lambda value, total: total + value.to(ir.I32))
    return elementwise(
        rewriter, [sums, steps.constant(rewriter, window.cell_counts(image.shape), ir.I32)], element, divide
    )


def mean(rewriter: ir.Rewriter, op: tfl.MeanOp) -> ir.Value:
    def accumulate(value: Scalar, total: Scalar) -> Scalar:
        return total + (value.to(ir.I32) - q.zero_point(op.input))

    sums = reduce(rewriter, [rewriter.converted(op.input)], reduced_axes(op), 0, ir.I32, accumulate, op.keep_dims)
    return steps.requantize(rewriter, sums, q.mean_multiplier(op), op.output)


def softmax(rewriter: ir.Rewriter, op: tfl.SoftmaxOp) -> ir.Value:
    """Three passes over each row: its maximum, the sum of its exponentials, and each one's share."""
    logits = rewriter.converted(op.input)
    element, last_axis = logits.shaped.element, [len(logits.shape) - 1]
    table = steps.constant(rewriter, fixed_point.softmax_exponentials(op.beta, q.scale(op.input)), ir.I32)

    def exponential(logit: Scalar, peak: Scalar) -> Scalar:
        distance = (peak.to(ir.I32) - logit.to(ir.I32)) & 255
        return logit.emit(tensor.ExtractOp(table, [distance.to(ir.INDEX).value])).to(ir.I64)

    def accumulate(logit: Scalar, peak: Scalar, total: Scalar) -> Scalar:
        return total + fixed_point.shift_right(exponential(logit, peak), fixed_point.SUM_INTEGER_BITS).to(ir.I32)  # type: ignore[no-any-return]

    def leading_zeros(total: Scalar) -> Scalar:
        return total.apply(math.CtlzOp).to(ir.I64)

    def share(logit: Scalar, peak: Scalar, total: Scalar, reciprocal: Scalar) -> Scalar:
        probability: Scalar = fixed_point.softmax_share(exponential(logit, peak), reciprocal, leading_zeros(total))
        return (probability.to(ir.I32) + q.zero_point(op.output)).to(element)

    peaks = reduce(rewriter, [logits], last_axis, q.quantization(op.input).limits[0], element, Scalar.maximum)
    totals = reduce(rewriter, [logits, peaks], last_axis, 0, ir.I32, accumulate)
    reciprocals = elementwise(
        rewriter, [totals], ir.I64, lambda total: fixed_point.softmax_reciprocal(total.to(ir.I64), leading_zeros(total))
    )
    return elementwise(rewriter, [logits, peaks, totals, reciprocals], element, share)
