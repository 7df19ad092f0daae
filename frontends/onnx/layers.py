"""ONNX's convolutions, matrix products, pools and normalizations. Images stay channels-first."""

from collections.abc import Callable, Sequence
from typing import Any

from qfuse.dialects.arrays import activations, geometry, products, reductions
from qfuse.dialects.arrays.geometry import Window
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions
from qfuse.frontends.onnx.shapes import flatten
from qfuse.frontends.traced import Handler, Operators

OPERATORS = Operators(
    MatMul=lambda a, b: products.matmul(a, b),
    GlobalAveragePool=lambda x: reductions.mean(x, range(2, x.rank), True),
    GlobalMaxPool=lambda x: reductions.maximum(x, range(2, x.rank), True),
)


def _window(
    x: Tensor,
    size: Sequence[int],
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Window:
    pairs = [amount for pair in zip(pads[: len(size)], pads[len(size) :], strict=True) for amount in pair]
    window = geometry.window(size, strides, dilations, pairs, x.builder.location)
    if auto_pad in ("NOTSET", "VALID"):
        return window
    return geometry.padded_same(window, x.shape[2:], extra_first={"SAME_UPPER": False, "SAME_LOWER": True}[auto_pad])


def convolve(
    x: Tensor,
    w: Tensor,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise x.error(f"its kernel_shape {kernel_shape} is not that of its weights, {list(w.shape)}")
    window = _window(x, w.shape[2:], auto_pad, dilations, pads, strides)
    return products.convolve(x, w, window, ConvDimensions.channels_first(x.rank), group)


@OPERATORS.of("Conv")
def convolution(x: Tensor, w: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    y = convolve(x, w, **attributes)
    return y + bias.along(1, y) if bias else y


@OPERATORS.of("ConvTranspose")
def transposed_convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    if auto_pad not in ("NOTSET", "VALID"):
        raise x.error(f"unsupported auto_pad {auto_pad}")
    window = _window(x, w.shape[2:], auto_pad, dilations, pads, strides)
    if group != 1:
        grouped = w.reshape([group, -1, *w.shape[1:]]).transpose([1, 0, *range(2, w.rank + 1)])
        w = grouped.reshape([grouped.shape[0], -1, *w.shape[2:]])
    layout = ConvDimensions.channels_first(x.rank)._replace(kernel=(*range(2, x.rank), 0, 1))
    y = products.convolve_transposed(x, w, window, layout, group, output_padding or [0] * (x.rank - 2))
    return y + bias.along(1, y) if bias else y


@OPERATORS.of("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if (a.rank, b.rank) != (2, 2):
        raise a.error(f"unsupported operands: it needs two matrices, not {list(a.shape)} and {list(b.shape)}")
    y = products.matmul(a, b, bool(transA), bool(transB))
    y = y if alpha == 1 else y * alpha
    return y + (c if beta == 1 else c * beta).broadcast_to(y.shape) if c else y


def _rounded_up(window: Window, image: Sequence[int]) -> Window:
    """With the padding that `ceil_mode` implies: one more window, if it starts before the padding at the end."""
    rounded = []
    for axis, size in zip(window, image, strict=True):
        last = -((axis.span - size - axis.low - axis.high) // axis.stride) * axis.stride - axis.low
        rounded.append(axis._replace(high=max(axis.high, last + axis.span - size)) if last < size else axis)
    return rounded


@OPERATORS.of("MaxPool")
def max_pool(
    x: Tensor, *, kernel_shape: Sequence[int], ceil_mode: int = 0, storage_order: int = 0, **attributes: Any
) -> Tensor:
    window = _window(x, kernel_shape, **attributes)
    return reductions.max_pool(x, _rounded_up(window, x.shape[2:]) if ceil_mode else window, 2)


@OPERATORS.of("AveragePool")
def average_pool(
    x: Tensor, *, kernel_shape: Sequence[int], ceil_mode: int = 0, count_include_pad: int = 0, **attributes: Any
) -> Tensor:
    window = _window(x, kernel_shape, **attributes)
    whole = _rounded_up(window, x.shape[2:]) if ceil_mode else window
    if count_include_pad and whole != window and any(axis.dilation > 1 for axis in window):
        # ONNX Runtime and onnx.reference count different cells.
        raise x.error("unsupported attributes: dilations together with ceil_mode and count_include_pad")
    return reductions.average_pool(x, whole, 2, window if count_include_pad else None)


@OPERATORS.of("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    output_count: int,
) -> Tensor:
    if training_mode or output_count > 1 or not spatial:
        raise x.error("unsupported training mode")
    return activations.batch_norm(x, scale, bias, mean, variance, epsilon, 1)


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """Also gives the mean, and the reciprocal of the standard deviation."""
    centred = x - (mean := reductions.mean(x, axes, True))
    factor = x.like(1) / (reductions.mean(centred * centred, axes, True) + epsilon).apply(mhlo.SqrtOp)
    return centred * factor, mean, factor


@OPERATORS.of("LayerNormalization")
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Sequence[Tensor]:
    y, *statistics = _standardized(x, range(x.axis(axis), x.rank), epsilon)
    return y * scale + bias if bias else y * scale, *statistics


@OPERATORS.of("RMSNormalization")
def rms_normalization(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    return x / (reductions.mean(x * x, range(x.axis(axis), x.rank), True) + epsilon).apply(mhlo.SqrtOp) * scale


@OPERATORS.of("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return _standardized(x, range(2, x.rank), epsilon)[0] * scale.along(1, x) + bias.along(1, x)


def _softmax(function: Callable[[Tensor, int], Tensor]) -> Handler:
    def handler(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        axis = x.axis(axis if axis is not None else 1 if opset < 13 else -1)
        # Before operator set 13, all the axes from `axis` on count as one.
        if opset < 13 and axis != x.rank - 1:
            return function(flatten(x, axis=axis), 1).reshape(x.shape)
        return function(x, axis)

    return handler


OPERATORS.update(Softmax=_softmax(activations.softmax), LogSoftmax=_softmax(activations.log_softmax))
