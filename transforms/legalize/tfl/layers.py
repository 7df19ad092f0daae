"""Lowers the tfl ops that have weights, and ADD."""

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.builders import elementwise
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl import quantization as q
from qfuse.dialects.tfl.geometry import window_of
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.windows import Window
from qfuse.transforms.legalize.tfl import steps

Weighted = tfl.Conv2dOp | tfl.DepthwiseConv2dOp | tfl.FullyConnectedOp


def _accumulate(rewriter: ir.Rewriter, op: Weighted, image: ir.Value, filter: ir.Value, window: Window) -> ir.Value:
    """The 32-bit sums of a layer, bias included."""
    channels = op.output.shape[-1]
    convolution = tosa.DepthwiseConv2dOp if isinstance(op, tfl.DepthwiseConv2dOp) else tosa.Conv2dOp
    return rewriter.value(
        convolution(
            image,
            filter,
            rewriter.converted(op.bias) if op.bias else steps.constant(rewriter, np.zeros(channels), ir.I32),
            steps.constant(rewriter, [q.zero_point(op.input)], image.shaped.element),
            steps.constant(rewriter, [q.zero_point(op.filter)], filter.shaped.element),
            ir.TensorType((image.shape[0], *window.output_size(image.shape), channels), ir.I32),
            pad=steps.padding(window),
            stride=tuple(window.stride),
            dilation=tuple(window.dilation),
            acc_type=ir.I32,
        )
    )


def convolve(rewriter: ir.Rewriter, op: tfl.Conv2dOp | tfl.DepthwiseConv2dOp) -> ir.Value:
    filter = rewriter.converted(op.filter)
    if isinstance(op, tfl.DepthwiseConv2dOp):
        channels = op.input.shape[3]
        filter = steps.reshape(rewriter, filter, (*filter.shape[1:3], channels, filter.shape[3] // channels))
    image, window = steps.fit_window(rewriter, op.input, window_of(op))
    sums = _accumulate(rewriter, op, image, filter, window)
    return steps.requantize(rewriter, sums, q.Multiplier.of(q.accumulator_scale(op)), op.output)


def fully_connected(rewriter: ir.Rewriter, op: tfl.FullyConnectedOp) -> ir.Value:
    """A 1x1 convolution. Its float64 rounding has no TOSA form."""
    units, depth = op.filter.shape
    rows = steps.reshape(rewriter, op.input, (op.input.shaped.size // depth, 1, 1, depth))
    sums = _accumulate(
        rewriter, op, rows, steps.reshape(rewriter, op.filter, (units, 1, 1, depth)), Window((1, 1), (1, 1))
    )
    zero_point, (low, high) = q.zero_point(op.output), q.activation_limits(op.output, op.fused_activation_function)
    element = ir.element_type(rewriter.converted_type(op.output.type))

    def requantize(total: Scalar, scale: Scalar) -> Scalar:
        rounded = (total.to(ir.F64) * scale).apply(math.RoundOp)
        return (rounded.clip(low - zero_point, high - zero_point).to(ir.I32) + zero_point).to(element)

    scales = steps.constant(rewriter, q.accumulator_scale(op), ir.F64)
    return steps.reshape(rewriter, elementwise(rewriter, [sums, scales], element, requantize), op.output.shape)


def add(rewriter: ir.Rewriter, op: tfl.AddOp) -> ir.Value:
    *to_common, to_output = q.add_multipliers(op)
    terms = []
    for operand, multiplier in zip(op.operands, to_common, strict=True):
        stored = steps.with_rank(rewriter, operand, len(op.output.shape))
        widened = steps.rescale(
            rewriter, stored, q.Multiplier.of(2**q.ADD_HEADROOM), ir.I32, input_zp=q.zero_point(operand)
        )
        terms.append(steps.rescale(rewriter, widened, multiplier, ir.I32))
    total = rewriter.value(tosa.AddOp(terms[0], terms[1], ir.TensorType(op.output.shape, ir.I32)))
    return steps.requantize(rewriter, total, to_output, op.output)
