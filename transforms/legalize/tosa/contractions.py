"""Lowers the TOSA operators that are sums of products."""

from typing import Any

from qfuse import ir
from qfuse.dialects.arrays import phases
from qfuse.dialects.arrays.geometry import Window, WindowAxis
from qfuse.dialects.linalg import layers
from qfuse.dialects.linalg.builders import elementwise, filled, generic
from qfuse.dialects.tensor.builders import reshape, size_of
from qfuse.dialects.tosa import elements
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.geometry import window_attributes, window_of
from qfuse.dialects.tosa.shapes import output_shape
from qfuse.dialects.tosa.tensor import TosaTensor

PATTERNS = ir.Patterns()


def _zero_points(op: ir.Operation) -> list[Any]:
    """Of the two factors."""
    pairs = zip(op.operands[:2], op.operands[-2:], strict=True)
    return [elements.zero_point(zero_point, factor.shaped.element) for factor, zero_point in pairs]


def _fixed_shape(op: Any) -> tuple[int, ...] | None:
    """A convolution's output shape, if its zero points are constant, and at most its batch is dynamic."""
    shape = output_shape(op)
    sizes = (*op.input.shape[1:], *op.weight.shape, *op.bias.shape)
    return None if ir.DYNAMIC in sizes or None in _zero_points(op) else shape


@PATTERNS.on(tosa.Conv2dOp, tosa.Conv3dOp, tosa.DepthwiseConv2dOp)
def lower_convolution(op: Any, rewriter: ir.Rewriter) -> ir.Replacement:
    if (shape := _fixed_shape(op)) is None:
        return None
    window, element, zero_points = window_of(op), op.output.shaped.element, _zero_points(op)
    weights, axes, group_size = op.weight, [*range(1, len(shape)), 0], None
    if isinstance(op, tosa.DepthwiseConv2dOp):
        weights = reshape(rewriter, weights, (*weights.shape[:2], 1, shape[3]))
        axes, group_size = [0, 1, 2, 3], op.weight.shape[3]
    padded = layers.pad_image(rewriter, op.input, window, zero_points[0])
    wide = op.acc_type if elements.is_float(op.output) else element
    sizes = (size_of(rewriter, op.input, 0), *shape[1:])
    init = elementwise(rewriter, [op.bias], wide, lambda bias: bias.to(wide), sizes)
    sums = layers.convolve(rewriter, padded, weights, axes, window, init, layers.multiply_add(*zero_points), group_size)
    return sums if wide == element else elementwise(rewriter, [sums], element, lambda total: total.to(element))


@PATTERNS.on(tosa.MatmulOp)
def lower_matmul(op: tosa.MatmulOp, rewriter: ir.Rewriter) -> ir.Replacement:
    if None in (zero_points := _zero_points(op)):
        return None
    batch, row, column, inner = ir.dims(4)
    sizes = size_of(rewriter, op.a, 0), size_of(rewriter, op.a, 1), size_of(rewriter, op.b, 2)
    init = filled(rewriter, sizes, 0, op.output.shaped.element), (batch, row, column)
    factors = [(op.a, (batch, row, inner)), (op.b, (0 if op.b.shape[0] == 1 else batch, inner, column))]
    return generic(rewriter, factors, init, layers.multiply_add(*zero_points), 4)


@PATTERNS.on(tosa.TransposeConv2dOp)
def lower_transpose_convolution(op: tosa.TransposeConv2dOp, rewriter: ir.Rewriter) -> ir.Replacement:
    if (shape := _fixed_shape(op)) is None:
        return None
    x, bias = TosaTensor(rewriter, op.input), TosaTensor(rewriter, op.bias)

    def convolve(x: TosaTensor, weights: TosaTensor, window: Window) -> TosaTensor:
        biases = bias if bias.shape == (1,) else bias.operator(tosa.TileOp, [weights.shape[0] // bias.shape[0]])
        attrs = dict(dilation=(1, 1), acc_type=op.acc_type, element=op.output.shaped.element)
        operands = weights.value, biases.value, op.input_zp, op.weight_zp
        return x.operator(tosa.Conv2dOp, *operands, **attrs, **window_attributes(window))

    forward = map(WindowAxis, op.weight.shape[1:3], op.stride, [-before for before in op.out_pad[::2]])
    axes = list(map(phases.Phases.of, forward, x.shape[1:], shape[1:]))
    return phases.convolve(x, TosaTensor(rewriter, op.weight), _zero_points(op)[1], axes, convolve).value
