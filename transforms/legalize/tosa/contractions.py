"""Lowers the TOSA operators that are sums of products."""

from typing import Any

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.builders import Body, elementwise, filled, generic
from qfuse.dialects.tensor.builders import reshape, size_of
from qfuse.dialects.tosa import builders, elements
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.geometry import window_of
from qfuse.dialects.tosa.shapes import output_shape
from qfuse.transforms.legalize.windows import pad_image, pixel

PATTERNS = ir.Patterns()


def _zero_points(op: ir.Operation) -> list[Any]:
    """Of the two factors."""
    pairs = zip(op.operands[:2], op.operands[-2:], strict=True)
    return [elements.zero_point(zero_point, factor.shaped.element) for factor, zero_point in pairs]


def _multiply_add(zero_points: list[Any]) -> Body:
    def centred(value: Scalar, zero_point: float) -> Scalar:
        return value - zero_point if zero_point else value

    return lambda lhs, rhs, total: (
        total + centred(lhs.to(total.type), zero_points[0]) * centred(rhs.to(total.type), zero_points[1])
    )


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
    rank, depthwise = len(shape), isinstance(op, tosa.DepthwiseConv2dOp)
    loops = ir.dims(2 * rank - 1 - depthwise)
    (batch, *position, channel), reduced = loops[:rank], loops[rank:]
    if depthwise:
        source = channel // op.weight.shape[3]
        weight = (reshape(rewriter, op.weight, (*window.size, shape[3])), (*reduced, channel))
    else:
        source, weight = reduced[-1], (op.weight, (channel, *reduced))
    image = (pad_image(rewriter, op.input, window, zero_points[0]), (batch, *pixel(window, position, reduced), source))
    wide = op.acc_type if elements.is_float(op.output) else element
    sizes = (size_of(rewriter, op.input, 0), *shape[1:])
    init = elementwise(rewriter, [op.bias], wide, lambda bias: bias.to(wide), sizes)
    sums = generic(rewriter, [image, weight], (init, loops[:rank]), _multiply_add(zero_points), len(loops))
    return sums if wide == element else elementwise(rewriter, [sums], element, lambda total: total.to(element))


@PATTERNS.on(tosa.MatmulOp)
def lower_matmul(op: tosa.MatmulOp, rewriter: ir.Rewriter) -> ir.Replacement:
    if None in (zero_points := _zero_points(op)):
        return None
    batch, row, column, inner = ir.dims(4)
    sizes = size_of(rewriter, op.a, 0), size_of(rewriter, op.a, 1), size_of(rewriter, op.b, 2)
    init = filled(rewriter, sizes, 0, op.output.shaped.element), (batch, row, column)
    factors = [(op.a, (batch, row, inner)), (op.b, (0 if op.b.shape[0] == 1 else batch, inner, column))]
    return generic(rewriter, factors, init, _multiply_add(zero_points), 4)


@PATTERNS.on(tosa.TransposeConv2dOp)
def lower_transpose_convolution(op: tosa.TransposeConv2dOp, rewriter: ir.Rewriter) -> ir.Replacement:
    """One convolution computes, as channels, each cell of stride x stride output pixels. No zero is multiplied.

    Along an axis, pixel `before + cell * stride + phase` is the sum over taps of
    input[cell - tap] * weight[tap * stride + phase].
    """
    if (shape := _fixed_shape(op)) is None:
        return None

    def apply(operator: Any, *operands: Any, **attrs: Any) -> ir.Value:
        return builders.apply(rewriter, operator, *operands, **attrs)

    (channels, *kernel, sources), (down, across) = op.weight.shape, op.stride
    taps, spare, pad, starts = [], [], [], []
    for axis, stride in enumerate(op.stride):
        before = op.out_pad[2 * axis]
        first, last = -before // stride, (shape[axis + 1] - 1 - before) // stride
        taps.append(-(-kernel[axis] // stride))
        spare += [0, -kernel[axis] % stride]
        pad += [taps[axis] - 1 - first, last - (op.input.shape[axis + 1] - 1)]
        starts.append(-before % stride)

    fill = builders.constant(rewriter, [_zero_points(op)[1]], op.weight.shaped.element)
    weight = apply(tosa.PadOp, op.weight, [0, 0, *spare, 0, 0], fill)
    weight = apply(tosa.ReshapeOp, weight, [channels, taps[0], down, taps[1], across, sources])
    weight = apply(tosa.TransposeOp, weight, perms=(2, 4, 0, 1, 3, 5))
    weight = apply(tosa.ReshapeOp, weight, [down * across * channels, *taps, sources])
    weight = apply(tosa.ReverseOp, apply(tosa.ReverseOp, weight, axis=1), axis=2)
    bias = op.bias if op.bias.shape == (1,) else apply(tosa.TileOp, op.bias, [down * across])
    attrs = dict(pad=tuple(pad), stride=(1, 1), dilation=(1, 1), acc_type=op.acc_type, element=op.output.shaped.element)
    cells = apply(tosa.Conv2dOp, op.input, weight, bias, op.input_zp, op.weight_zp, **attrs)
    batch, rows, columns, _ = cells.shape
    pixels = apply(tosa.ReshapeOp, cells, [batch, rows, columns, down, across, channels])
    pixels = apply(tosa.TransposeOp, pixels, perms=(0, 1, 3, 2, 4, 5))
    pixels = apply(tosa.ReshapeOp, pixels, [batch, rows * down, columns * across, channels])
    return pixels if pixels.shape == shape else apply(tosa.SliceOp, pixels, [0, *starts, 0], shape)
