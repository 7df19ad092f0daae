"""ONNX's quantized operators, and those that ONNX Runtime's quantizer adds.

The standard ones spell out the arithmetic of `onnx.reference`. ONNX Runtime's are a float operator between casts,
which the quantization passes fuse as they do a QDQ model's.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import movement, products, reductions
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.quant import casts
from qfuse.frontends.onnx import arithmetic, layers
from qfuse.frontends.onnx.tensors import element_type
from qfuse.frontends.traced import Handler, Operators

_LONG_ROW = 256

OPERATORS = Operators()


def _storage(x: Tensor) -> ir.IntegerType:
    if not isinstance(x.element, ir.IntegerType) or not 8 <= x.element.width <= 32:
        raise x.error(f"unsupported quantized type {x.element}")
    return x.element


def _checked(scale: Tensor) -> Tensor:
    if scale.element != ir.F32:
        raise scale.error(f"unsupported scale of type {scale.element}")
    if scale.constant is not None and not (np.isfinite(scale.constant) & (scale.constant > 0)).all():
        raise scale.error("scales must be positive and finite")
    return scale


def _spec(x: Tensor, scale: Tensor, zero_point: Tensor, axis: int) -> ir.QuantizedType | None:
    """The type for these parameters, if they are constants for the tensor or for each index along an axis."""
    if scale.constant is None or zero_point.constant is None or max(scale.rank, zero_point.rank) > 1 or not scale.size:
        return None
    scales, zero_points = (
        tuple(each.flatten().tolist()) for each in np.broadcast_arrays(scale.constant, zero_point.constant)
    )
    if len(scales) != 1 and len(scales) != x.shape[x.axis(axis)]:
        raise x.error(f"it has {len(scales)} scales or zero points for an axis of size {x.shape[axis]}")
    return ir.QuantizedType(
        _storage(zero_point), ir.F32, scales, zero_points, None if len(scales) == 1 else x.axis(axis)
    )


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or a zero point for each element."""
    if not block_size or parameter.size == 1:
        return parameter.along(axis, x)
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
) -> Tensor:
    wanted = element_type(output_dtype, x.builder.location) if output_dtype else None
    zero_point = zero_point.like(zero_point, wanted) if zero_point else x.like(0, wanted or ir.UI8)
    x, scale = x.like(x, ir.F32), _checked(scale)
    if not block_size and (spec := _spec(x, scale, zero_point, axis)):
        return casts.stored(casts.qcast(x, spec))
    scale, zero_point = (_spread(each, x, axis, block_size) for each in (scale, zero_point))
    return casts.quantize(x, scale, zero_point, _storage(zero_point).limits)


@OPERATORS.of("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1, block_size: int = 0
) -> Tensor:
    zero_point, scale = x.like(zero_point or 0, _storage(x)), _checked(scale)
    if not block_size and (spec := _spec(x, scale, zero_point, axis)):
        return casts.dcast(casts.scast(x, spec))
    return (x.to(ir.F32) - _spread(zero_point.to(ir.F32), x, axis, block_size)) * _spread(scale, x, axis, block_size)


def _of_all(extreme: Callable[[Tensor, Sequence[int], bool], Tensor], x: Tensor) -> Tensor:
    """Long rows go first, each on its own, so that threads can share them."""
    if x.rank > 1 and isinstance(x.shape[-1], int) and x.shape[-1] >= _LONG_ROW:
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


def _column_sums(b: Tensor, zero_point: Tensor | None) -> Tensor:
    """No pass folds a reduction as large as a layer's weights, so constant ones are summed here."""
    zero = zero_point.constant if zero_point else np.zeros(())
    if b.constant is None or zero is None:
        return reductions.total(_centred(b, zero_point), [0], False)
    sums, zeros = (np.broadcast_to(each, b.shape).sum(0, np.int32) for each in (b.constant, zero))
    return b.like(sums - zeros, ir.I32)


@OPERATORS.of("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    weights = _centred(b, b_zero)
    if a_zero and a_zero.constant is None and a_zero.size == 1 and b.rank == 2:
        # (a - z) b = a b - z (the sums of b's columns), which keeps the product on 8 bits.
        correction = _column_sums(b, b_zero) * a.like(_by_row(a_zero)).to(ir.I32)
        return products.matmul(_centred(a, None), weights) - correction
    return products.matmul(_centred(a, a_zero and _by_row(a_zero)), weights)


@OPERATORS.of("ConvInteger")
def conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **attributes: Any
) -> Tensor:
    by_channel = w_zero and w_zero.reshape([-1, *[1] * (w.rank - 1)])
    return layers.convolve(_centred(x, x_zero and x_zero.reshape([])), _centred(w, by_channel), **attributes)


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
    **attributes: Any,
) -> Tensor:
    """The factor is a float32, and its product a float64. The zero point is added before rounding."""
    sums = conv_integer(x, w, x_zero, w_zero, **attributes)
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
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    operands = dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero, axis=0 if transB else 1)
    bias = c.to(ir.F32) * (a_scale * b_scale * alpha) if c else None
    y = layers.gemm(*operands, bias, alpha=alpha, transA=transA, transB=transB)
    return quantize(y, y_scale, y_zero or a.like(0)) if y_scale else y


@OPERATORS.of("com.microsoft.QLinearConcat")
def qlinear_concat(y_scale: Tensor, y_zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    triples = zip(inputs[::3], inputs[1::3], inputs[2::3], strict=True)
    return movement.concatenate([quantize(dequantize(*triple), y_scale, y_zero) for triple in triples], axis)


def _between_casts(function: Callable[..., Any], count: int = 1) -> Handler:
    """The inputs are a tensor, its scale and its zero point for each of `count` operands, then the result's two."""

    def handler(*inputs: Tensor | None, channels_last: int = 0, **attributes: Any) -> Tensor:
        given: list[Any] = [*inputs, None]
        operands = [dequantize(*given[start : start + 3]) for start in range(0, 3 * count, 3)]
        rank = operands[0].rank
        if channels_last:
            y = function(operands[0].transpose([0, rank - 1, *range(1, rank - 1)]), **attributes)
            y = y.transpose([0, *range(2, rank), 1])
        else:
            y = function(*operands, **attributes)
        return quantize(y, given[3 * count], given[3 * count + 1] or given[0].like(0))

    return handler


OPERATORS["com.microsoft.QLinearSoftmax"] = _between_casts(
    lambda x, *, opset, axis=-1: layers.OPERATORS["Softmax"](x, axis=axis, opset=opset)
)
for name, count in dict(Add=2, Mul=2, Sigmoid=1, LeakyRelu=1, AveragePool=1, GlobalAveragePool=1).items():
    OPERATORS[f"com.microsoft.QLinear{name}"] = _between_casts((arithmetic.OPERATORS | layers.OPERATORS)[name], count)
