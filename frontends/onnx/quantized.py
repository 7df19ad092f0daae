"""ONNX's quantized operators, and those that ONNX Runtime's quantizer adds.

The standard ones spell out the arithmetic of `onnx.reference`. ONNX Runtime's are a float operator between casts,
which the quantization passes fuse as they do a QDQ model's.
"""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, Unpack

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import activations, movement, products, reductions
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions
from qfuse.dialects.quant import casts
from qfuse.frontends.handlers import with_parameters
from qfuse.frontends.onnx import layers
from qfuse.frontends.onnx.layers import WindowAttributes
from qfuse.frontends.onnx.tensors import NIBBLES, element_type
from qfuse.frontends.traced import Handler, Operators
from qfuse.ir.limits import RANK

_LONG_ROW = 256
_MOST_SCALES = 1 << 24

OPERATORS = Operators()


def _storage(x: Tensor) -> ir.IntegerType:
    if not isinstance(x.element, ir.IntegerType) or not 8 <= x.element.width <= 32:
        raise x.error(f"unsupported quantized type {x.element}")
    return x.element


def _checked(scale: Tensor) -> Tensor:
    if scale.element != ir.F32:
        raise scale.error(f"unsupported scale of type {scale.element}")
    if scale.constant is not None and not np.isfinite(ir.compact(scale.constant)).all():
        raise scale.error("scales must be finite")
    return scale


def _spec(x: Tensor, scale: Tensor, zero_point: Tensor, axis: int) -> ir.QuantizedType | None:
    """The type for constant parameters with positive scales, for the tensor or for each index along an axis."""
    if scale.constant is None or zero_point.constant is None or max(scale.rank, zero_point.rank) > 1 or not scale.size:
        return None
    if (count := max(scale.size, zero_point.size)) > _MOST_SCALES:
        raise x.error(f"it has {count} scales or zero points, over the limit of 2^24")
    if (zero_point.size not in (1, scale.size) and scale.size != 1) or not zero_point.size:
        raise x.error(f"it has {scale.size} scales, but {zero_point.size} zero points")
    if (scale.constant <= 0).any():
        return None
    scales, zero_points = (
        tuple(each.flatten().tolist()) for each in np.broadcast_arrays(scale.constant, zero_point.constant)
    )
    if len(scales) != 1 and not ir.agree(len(scales), x.shape[x.axis(axis)]):
        raise x.error(f"it has {len(scales)} scales or zero points for an axis of size {x.shape[axis]}")
    return ir.QuantizedType(
        _storage(zero_point), ir.F32, scales, zero_points, None if len(scales) == 1 else x.axis(axis)
    )


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or a zero point for each element."""
    if not block_size or parameter.size == 1:
        return parameter.along(axis, x)
    if block_size < 0:
        raise x.error(f"a block cannot have the size {block_size}")
    blocks = movement.iota(x, [x.shape[x.axis(axis)]], 0, ir.I64) / block_size
    return movement.take(parameter, blocks, axis).broadcast_to(x.shape)


@OPERATORS.of("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: Literal[0, 1] = 0,
    saturate: int = 1,
) -> Tensor:
    """A `precision` of 1 is float32. `saturate` bears only on 8-bit floats, which are refused."""
    wanted = element_type(output_dtype, x.builder.location) if output_dtype else None
    zero_point = zero_point.like(zero_point, wanted) if zero_point else x.like(0, wanted or ir.UI8)
    x, scale = x.like(x, ir.F32), _checked(scale)
    if not block_size and (spec := _spec(x, scale, zero_point, axis)):
        return casts.stored(casts.qcast(x, spec))
    scale, zero_point = (_spread(each, x, axis, block_size) for each in (scale, zero_point))
    limits = _storage(zero_point).limits
    return casts.quantize(casts.nan_as_least(x / scale, limits), x.like(1), zero_point, limits)


@OPERATORS.of("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Literal[0, 1] = 0,
) -> Tensor:
    if x.element in NIBBLES.values():
        x, zero_point = x.to(ir.I8), x.like(zero_point or 0).to(ir.I8)
    zero_point, scale = x.like(zero_point or 0, _storage(x)), _checked(scale)
    if not block_size and (spec := _spec(x, scale, zero_point, axis)):
        return casts.dcast(casts.scast(x, spec))
    return dequantize_blocks(x, scale, zero_point, axis, block_size)


def dequantize_blocks(x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, block_size: int) -> Tensor:
    """Whole blocks get an axis of their own, along which the parameters only repeat."""
    zero_point, shape = zero_point.to(ir.F32), x.shape
    if block_size > 0 and x.rank < RANK and ir.is_fixed(size := shape[x.axis(axis)]) and size % block_size == 0:
        coarse = movement.replaced(shape, axis := x.axis(axis), size // block_size)
        x = x.reshape(movement.replaced(shape, axis, size // block_size, block_size))
        axes = [each for each in range(x.rank) if each != axis + 1]
        zero_point, scale = (
            each.reshape([]) if each.size == 1 else each.broadcast_to(coarse).broadcast_to(x.shape, axes)
            for each in (zero_point, scale)
        )
        return ((x.to(ir.F32) - zero_point) * scale).reshape(shape)
    return (x.to(ir.F32) - _spread(zero_point, x, axis, block_size)) * _spread(scale, x, axis, block_size)


def _of_all(extreme: Callable[[Tensor, Sequence[int], bool], Tensor], x: Tensor) -> Tensor:
    """Long rows go first, each on its own, so that threads can share them."""
    if x.rank > 1 and ir.typical(x.shape[-1]) >= _LONG_ROW:
        x = extreme(x, [x.rank - 1], False)
    return extreme(x, range(x.rank), False)


@OPERATORS.of("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> Sequence[Tensor]:
    low = _of_all(reductions.minimum, x.like(x, ir.F32)).minimum(0)
    high = _of_all(reductions.maximum, x).maximum(0)
    scale = high.compare("NE", low).select((high - low) / 255, 1)
    zero_point = casts.saturate((-low / scale).apply(mhlo.RoundNearestEvenOp), ir.UI8.limits, ir.UI8)
    return casts.quantize(x, scale, zero_point, ir.UI8.limits), scale, zero_point


def _centred(x: Tensor, zero_point: Tensor | None) -> Tensor:
    if _storage(x).width != 8:
        raise x.error(f"it needs 8-bit integers, not {x.element}")
    wide = x.to(ir.I32)
    return wide - x.like(zero_point).to(ir.I32).broadcast_to(x.shape) if zero_point else wide


def _by_row(parameter: Tensor) -> Tensor:
    return parameter.reshape([] if parameter.size == 1 else [-1, 1] if parameter.rank == 1 else parameter.shape)


def _weight_sums(b: Tensor, zero_point: Tensor | None, axes: Sequence[int]) -> Tensor:
    """No pass folds a reduction as large as a layer's weights, so constant ones are summed here."""
    zero = zero_point.constant if zero_point else np.zeros(())
    if b.constant is None or zero is None:
        return reductions.total(_centred(b, zero_point), axes, False)
    sums, zeros = (np.broadcast_to(each, b.shape).sum(tuple(axes), np.int32) for each in (b.constant, zero))
    return b.like(sums - zeros, ir.I32)


@OPERATORS.of("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    weights = _centred(b, b_zero)
    if a_zero and a_zero.constant is None and a_zero.size == 1 and b.rank == 2:
        # (a - z) b = a b - z (the sums of b's columns), which keeps the product on 8 bits.
        correction = _weight_sums(b, b_zero, [0]) * a.like(_by_row(a_zero)).to(ir.I32)
        return products.matmul(_centred(a, None), weights) - correction
    return products.matmul(_centred(a, a_zero and _by_row(a_zero)), weights)


@OPERATORS.of("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    group: int = 1,
    **attributes: Unpack[WindowAttributes],
) -> Tensor:
    by_channel = w_zero and w_zero.reshape([-1, *[1] * (w.rank - 1)])
    weights = _centred(w, by_channel)
    if not x_zero or x_zero.constant is not None:
        return layers.convolution(_centred(x, x_zero and x_zero.reshape([])), weights, group=group, **attributes)
    # As in MatMulInteger. The padding holds the zero point, so that the correction is the same for every pixel.
    window, zero = layers.padded_window(x, attributes, w), x.like(x_zero).reshape([])
    padded = movement.pad(x, [(0, 0), (0, 0), *((axis.low, axis.high) for axis in window)], zero)
    inner = [axis._replace(low=0, high=0) for axis in window]
    sums = products.convolve(_centred(padded, None), weights, inner, ConvDimensions.channels_first(x.rank), group)
    return sums - (_weight_sums(w, by_channel, range(1, w.rank)) * zero.to(ir.I32)).along(1, sums)


@OPERATORS.of("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    **attributes: Unpack[WindowAttributes],
) -> Tensor:
    """The factor is a float32, and its product a float64. The zero point is added before rounding."""
    sums = conv_integer(x, w, x_zero, w_zero, group=group, **attributes)
    sums = sums + bias.along(1, sums) if bias else sums
    factor = _checked(x_scale).reshape([]) * _checked(w_scale) / _checked(y_scale).reshape([])
    scaled = sums.to(ir.F64) * factor.to(ir.F64).along(1, sums) + y_zero.reshape([]).to(ir.F64)
    return casts.saturate(scaled.apply(mhlo.RoundNearestEvenOp), _storage(y_zero).limits, y_zero.element)


@OPERATORS.of("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    """As QLinearConv, but the zero point is added after rounding."""
    sums = matmul_integer(a, b, a_zero, b_zero)
    factor = _by_row(_checked(a_scale)) * _checked(b_scale) / _checked(y_scale).reshape([])
    whole = (sums.to(ir.F64) * factor.to(ir.F64).broadcast_to(sums.shape)).apply(mhlo.RoundNearestEvenOp)
    return casts.saturate(whole + y_zero.reshape([]).to(ir.F64), _storage(y_zero).limits, y_zero.element)


@OPERATORS.of("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = matmul_integer(a, b, a_zero, b_zero).to(ir.F32) * (a_scale.reshape([]) * b_scale)
    return y + bias if bias else y


@OPERATORS.of("com.microsoft.DynamicQuantizeMatMul")
def matmul_dynamically(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    stored, a_scale, a_zero = quantize_dynamically(a)
    return matmul_to_float(stored, b, a_scale, b_scale, a_zero, b_zero, bias)


@OPERATORS.of("com.microsoft.QGemm")
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    operands = dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero, axis=0 if transB else 1)
    bias = c.to(ir.F32) * (a_scale * b_scale * alpha) if c else None
    y = layers.gemm(*operands, bias, alpha=alpha, transA=transA, transB=transB)
    return quantize(y, y_scale, y_zero or a.like(0)) if y_scale else y


@OPERATORS.of("com.microsoft.QLinearConcat")
def qlinear_concat(y_scale: Tensor, y_zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    if len(inputs) % 3:
        raise y_scale.error("each of its tensors needs a scale and a zero point")
    triples = zip(inputs[::3], inputs[1::3], inputs[2::3], strict=True)
    return movement.concatenate([quantize(dequantize(*triple), y_scale, y_zero) for triple in triples], axis)


@OPERATORS.of("com.microsoft.QLinearWhere")
def qlinear_where(condition: Tensor, *inputs: Tensor) -> Tensor:
    condition.counted(inputs, 8, "tensors, scales and zero points")
    return condition.select(*(quantize(dequantize(*part), *inputs[6:]) for part in (inputs[:3], inputs[3:6])))


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Handler:
    def handler(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None,
    ) -> Tensor:
        y = function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
        return quantize(y, y_scale, y_zero or a.like(0))

    return handler


def _unary(function: Callable[..., Any]) -> Handler:
    """The handler has the attributes of `function`."""

    def handler(
        x: Tensor, x_scale: Tensor, x_zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None, **attributes: Any
    ) -> Tensor:
        return quantize(function(dequantize(x, x_scale, x_zero), **attributes), y_scale, y_zero or x.like(0))

    *inputs, _ = inspect.signature(handler).parameters.values()
    _, *attributes = inspect.signature(function).parameters.values()
    return with_parameters(handler, [*inputs, *attributes])


def _channels_first(pool: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    rank = x.of_rank(3).rank
    if not channels_last:
        return pool(x)
    return pool(x.transpose([0, rank - 1, *range(1, rank - 1)])).transpose([0, *range(2, rank), 1])


def _average_pool(
    x: Tensor,
    *,
    channels_last: int = 0,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    **attributes: Unpack[WindowAttributes],
) -> Tensor:
    """Unlike AveragePool, it also counts the padding that `ceil_mode` adds."""

    def pool(x: Tensor) -> Tensor:
        _, whole = layers.pool_windows(x, ceil_mode, attributes)
        return reductions.average_pool(x, whole, 2, whole if count_include_pad else None)

    return _channels_first(pool, x, channels_last)


def _global_average_pool(x: Tensor, *, channels_last: int = 0) -> Tensor:
    return _channels_first(lambda x: reductions.mean(x, range(2, x.rank), True), x, channels_last)


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Any:
    return layers.OPERATORS["Softmax"](x, axis=axis, operator_set=opset)


OPERATORS.update(
    {
        "com.microsoft.QLinearAdd": _binary(operator.add),
        "com.microsoft.QLinearMul": _binary(operator.mul),
        "com.microsoft.QLinearSigmoid": _unary(lambda x: x.apply(mhlo.LogisticOp)),
        "com.microsoft.QLinearLeakyRelu": _unary(lambda x, *, alpha=0.01: activations.leaky_relu(x, alpha)),
        "com.microsoft.QLinearSoftmax": _unary(_softmax),
        "com.microsoft.QLinearAveragePool": _unary(_average_pool),
        "com.microsoft.QLinearGlobalAveragePool": _unary(_global_average_pool),
    }
)
