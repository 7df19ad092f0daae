"""Lowers the TOSA operators that become loop nests."""

import operator
from collections.abc import Callable

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.builders import elementwise, generic
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import reshape
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.geometry import window_of
from qfuse.transforms.legalize.windows import pad_image, pixel, pool

PATTERNS = ir.Patterns()

_ELEMENTWISE: dict[type[ir.Operation], Callable[..., Scalar]] = {
    tosa.AddOp: operator.add,
    tosa.LogicalLeftShiftOp: operator.lshift,
}


@PATTERNS.on(*_ELEMENTWISE)
def lower_elementwise(op: ir.Operation, rewriter: ir.Rewriter) -> ir.Replacement:
    return elementwise(rewriter, op.operands, op.results[0].shaped.element, _ELEMENTWISE[type(op)])


@PATTERNS.on(tosa.ClampOp)
def lower_clamp(op: tosa.ClampOp, rewriter: ir.Rewriter) -> ir.Replacement:
    low, high = (np.asarray(ir.numeric_value(limit)).item() for limit in (op.min_val, op.max_val))
    return elementwise(rewriter, [op.input], op.output.shaped.element, lambda value: value.clip(low, high))


@PATTERNS.on(tosa.SliceOp)
def lower_slice(op: tosa.SliceOp, rewriter: ir.Rewriter) -> ir.Replacement:
    if op.start.constant is None:
        return None
    box = Slice(op.start.constant.tolist(), op.output.shape, [1] * len(op.output.shape))
    return rewriter.value(tensor.ExtractSliceOp(op.input1, result_type=op.output.type, **box.arguments()))


@PATTERNS.on(tosa.Conv2dOp, tosa.DepthwiseConv2dOp)
def lower_convolution(op: tosa.Conv2dOp | tosa.DepthwiseConv2dOp, rewriter: ir.Rewriter) -> ir.Replacement:
    if op.input_zp.constant is None or op.weight_zp.constant is None:
        return None
    input_zp, weight_zp = op.input_zp.constant.item(), op.weight_zp.constant.item()
    window, element = window_of(op), op.output.shaped.element
    loops = ir.dims(7 if isinstance(op, tosa.Conv2dOp) else 6)
    batch, row, column, channel, *reduced = loops
    if isinstance(op, tosa.Conv2dOp):
        source, weight = reduced[2], (op.weight, (channel, *reduced))
    else:
        source = channel // op.weight.shape[3]
        weight = (reshape(rewriter, op.weight, (*window.size, op.output.shape[3])), (*reduced, channel))
    image = (pad_image(rewriter, op.input, window, input_zp), (batch, *pixel(window, (row, column), reduced), source))
    init = elementwise(rewriter, [op.bias], element, lambda bias: bias.to(element), op.output.shape)

    def accumulate(value: Scalar, factor: Scalar, total: Scalar) -> Scalar:
        return total + _centred(value.to(element), input_zp) * _centred(factor.to(element), weight_zp)

    return generic(rewriter, [image, weight], (init, loops[:4]), accumulate, len(loops))


def _centred(value: Scalar, zero_point: float) -> Scalar:
    return value - zero_point if zero_point else value


@PATTERNS.on(tosa.MaxPool2dOp)
def lower_max_pool(op: tosa.MaxPool2dOp, rewriter: ir.Rewriter) -> ir.Replacement:
    element = op.output.shaped.element
    lowest = element.limits[0] if isinstance(element, ir.IntegerType) else -np.inf
    return pool(rewriter, op.input, window_of(op), lowest, element, Scalar.maximum)
