"""ONNX's convolutions, matrix products, pools and normalizations. Images stay channels-first."""

import math
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, TypedDict, Unpack

from qfuse import ir
from qfuse.dialects.arrays import activations, geometry, movement, products, reductions
from qfuse.dialects.arrays.geometry import Window
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions
from qfuse.frontends.onnx.arithmetic import power
from qfuse.frontends.onnx.indexing import counting
from qfuse.frontends.onnx.shapes import flatten
from qfuse.frontends.traced import Handler, Operators

OPERATORS = Operators(
    MatMul=lambda a, b: products.matmul(a, b),
    GlobalAveragePool=lambda x: reductions.mean(x, range(2, x.of_rank(3).rank), True),
    GlobalMaxPool=lambda x: reductions.maximum(x, range(2, x.of_rank(3).rank), True),
)


class WindowAttributes(TypedDict, total=False):
    auto_pad: Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
    dilations: Sequence[int]
    kernel_shape: Sequence[int]
    pads: Sequence[int]
    strides: Sequence[int]


def _window(x: Tensor, attributes: WindowAttributes, w: Tensor | None = None) -> Window:
    """With the padding that `pads` gives."""
    size = attributes.get("kernel_shape") or (w.shape[2:] if w else ())
    if w and tuple(size) != w.shape[2:]:
        raise x.error(f"its kernel_shape {size} is not that of its weights, {list(w.shape)}")
    if not size or len(size) != x.rank - 2:
        raise x.error(f"a window of {list(size)} cannot move over a tensor of rank {x.rank}")
    pads = x.counted(attributes.get("pads") or [0, 0] * len(size), 2 * len(size), "pads")
    pairs = [amount for pair in zip(pads[: len(size)], pads[len(size) :], strict=True) for amount in pair]
    steps = attributes.get("strides", ()), attributes.get("dilations", ())
    return geometry.window(size, *steps, pairs, x.builder.location)


def padded_window(x: Tensor, attributes: WindowAttributes, w: Tensor | None = None) -> Window:
    """With the padding that `pads` or `auto_pad` gives."""
    window, auto_pad = _window(x, attributes, w), attributes.get("auto_pad", "NOTSET")
    if auto_pad == "NOTSET":
        return window
    padded: Window = [axis._replace(low=0, high=0) for axis in window]
    if auto_pad != "VALID":
        padded = geometry.padded_same(window, x.shape[2:], extra_first=auto_pad == "SAME_LOWER")
    if any(attributes.get("pads", ())) and padded != window:
        raise x.error(f"its pads contradict its auto_pad {auto_pad}")
    return padded


@OPERATORS.of("Conv")
def convolution(
    x: Tensor, w: Tensor, bias: Tensor | None = None, *, group: int = 1, **attributes: Unpack[WindowAttributes]
) -> Tensor:
    y = products.convolve(x, w, padded_window(x, attributes, w), ConvDimensions.channels_first(x.rank), group)
    return y + bias.along(1, y) if bias else y


@OPERATORS.of("ConvTranspose")
def transposed_convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **attributes: Unpack[WindowAttributes],
) -> Tensor:
    window, auto_pad = list(_window(x, attributes, w)), attributes.get("auto_pad", "NOTSET")
    extra = x.counted(output_padding or [0] * len(window), len(window), "output paddings")
    if not all(0 <= more < max(axis.stride, axis.dilation) for more, axis in zip(extra, window, strict=True)):
        raise x.error("its output_padding must be less than its stride or its dilation")
    if auto_pad != "NOTSET" and any(attributes.get("pads", ())):
        raise x.error(f"its pads contradict its auto_pad {auto_pad}")
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape or [size * axis.stride for size, axis in zip(x.shape[2:], window, strict=True)]
        x.typed(x.counted(wanted, len(window), "sizes in its output_shape"))
        for index, axis in enumerate(window):
            total = axis.stride * (x.shape[2 + index] - 1) + axis.span + extra[index] - wanted[index]
            if total < 0 and not output_shape:
                # ONNX Runtime and onnx.reference give different shapes.
                raise x.error(f"unsupported auto_pad {auto_pad} with a window that is smaller than its stride")
            low = max(0, total + (auto_pad != "SAME_UPPER")) // 2
            window[index] = axis._replace(low=low, high=total - low)
    if group != 1:
        grouped = w.reshape([group, -1, *w.shape[1:]]).transpose([1, 0, *range(2, w.rank + 1)])
        w = grouped.reshape([grouped.shape[0], -1, *w.shape[2:]])
    layout = ConvDimensions.channels_first(x.rank)._replace(kernel=(*range(2, x.rank), 0, 1))
    y = products.convolve_transposed(x, w, window, layout, group, extra)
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
    c = y.like(c) if c and beta else None
    if not y.is_float and (alpha != 1 or (c and beta != 1)):
        # The factors are floats even then, and the result is cut to an integer only at the end.
        y, c = y.to(ir.F64), c and c.to(ir.F64)
    y = y if alpha == 1 else y * alpha
    return (y + (c if beta == 1 else c * beta).broadcast_to(y.shape) if c else y).to(a.element)


@OPERATORS.of("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    """The axes that an ellipsis stands for are labelled -1, -2 and so on, from the last."""
    text, term = equation.replace(" ", "").replace("...", "*"), r"[a-zA-Z]*(?:\*[a-zA-Z]*)?"
    inputs, arrow, output = text.partition("->")
    if "*" in equation or not re.fullmatch(rf"{term}(,{term})*(->{term})?", text):
        raise operands[0].error(f"its equation {equation!r} is malformed")
    terms = operands[0].counted(inputs.split(","), len(operands), "terms in its equation")
    spans = [x.rank - len(term) + 1 if "*" in term else 0 for x, term in zip(operands, terms, strict=True)]
    output = output if arrow else "*" + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))

    def labels(term: str, span: int) -> list[Hashable]:
        return [label for letter in term for label in (range(-span, 0) if letter == "*" else [letter])]

    return products.einsum(operands, list(map(labels, terms, spans)), labels(output, max(spans)))


def _rounded_up(window: Window, image: Sequence[int]) -> Window:
    """With the padding that `ceil_mode` implies: one more window, if it starts before the padding at the end."""
    rounded = []
    for axis, size in zip(window, image, strict=True):
        last = -((axis.span - size - axis.low - axis.high) // axis.stride) * axis.stride - axis.low
        # A window that is at least as wide as its stride and its padding always starts in time.
        if axis.span < axis.stride + axis.high:
            last = ir.minimum(last, (size + axis.low - 1) // axis.stride * axis.stride - axis.low)
        rounded.append(axis._replace(high=ir.maximum(axis.high, last + axis.span - size)))
    return rounded


def pool_windows(x: Tensor, ceil_mode: int, attributes: WindowAttributes) -> tuple[Window, Window]:
    """Without and with the padding that `ceil_mode` adds."""
    window = padded_window(x, attributes)
    return window, _rounded_up(window, x.shape[2:]) if ceil_mode else window


def windows_along(x: Tensor, first: int, window: Window) -> Tensor:
    """Each axis from `first` on becomes two: the window's place, and its tap. Padding repeats a tap that is inside."""
    counts = geometry.output_sizes(window, x.shape[first:][: len(window)], x.builder.location)
    for at, (axis, count) in reversed(list(enumerate(zip(window, counts, strict=True), first))):
        starts, taps = counting(x, [count, 1], 0) * axis.stride - axis.low, counting(x, [axis.size], 0)
        if axis.low or axis.high:
            taps = taps.maximum((-starts + (axis.dilation - 1)) / axis.dilation)
            taps = taps.minimum((-starts + (x.shape[at] - 1)) / axis.dilation)
        x = movement.gather(x, starts + taps * axis.dilation, at)
    return x


@OPERATORS.of("MaxPool")
def max_pool(
    x: Tensor,
    *,
    ceil_mode: int = 0,
    storage_order: int = 0,
    output_count: int,
    **attributes: Unpack[WindowAttributes],
) -> Sequence[Tensor]:
    """The second output says where in all of `x` each window's first maximum lies. It is refused in column order."""
    most = reductions.max_pool(x, window := pool_windows(x, ceil_mode, attributes)[1], 2)
    if output_count == 1 or storage_order:
        return [most]
    cells, taps = windows_along(x, 2, window), range(3, 2 * x.rank - 2, 2)
    is_most = cells.compare("EQ", movement.unsqueeze(most, taps)).apply(mhlo.OrOp, cells.compare("NE", cells))
    places = windows_along(
        movement.iota(x, [plane := math.prod(x.shape[2:])], 0, ir.I32).reshape(x.shape[2:]), 0, window
    )
    planes = counting(x, [math.prod(x.shape[:2])], 0).reshape([*x.shape[:2], *[1] * len(window)])
    return most, planes * plane + reductions.minimum(is_most.select(places, plane), taps, False).to(ir.I64)


@OPERATORS.of("Col2Im")
def columns_to_image(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """Along one axis after another, each pixel sums a tap of each of the few windows that reach it."""
    image, block = x.integers(image_shape, "shape"), list(map(int, x.integers(block_shape, "block_shape")))
    attributes = WindowAttributes(kernel_shape=block, dilations=dilations, pads=pads, strides=strides)
    window = _window(x.like(0).broadcast_to([1, 1, *image]), attributes)
    counts = geometry.output_sizes(window, image, x.builder.location)
    x = x.reshape([*x.of_rank(3, 3).shape[:2], math.prod(counts)])
    x = movement.move_axis(x.reshape([x.shape[0], x.shape[1] // math.prod(block), *block, *counts]), 1, -1)
    for at, (axis, size, count) in enumerate(zip(window, image, counts, strict=True), 1):
        x, pixels = movement.move_axis(x, len(image) + 1, at + 1), counting(x, [size], 0) + axis.low
        x = x.reshape([*x.shape[:at], axis.size * count, *x.shape[at + 2 :]])
        places = pixels / axis.stride - counting(x, [-(-axis.span // axis.stride), 1], 0)
        offsets = pixels - places * axis.stride
        taps, nearest = (offsets / axis.dilation).minimum(axis.size - 1), places.clip(0, count - 1)
        reaches = offsets.compare("EQ", taps * axis.dilation).apply(mhlo.AndOp, places.compare("EQ", nearest))
        terms = movement.gather(x, taps * count + nearest, at)
        x = reductions.total(reaches.broadcast_to(terms.shape, [at, at + 1]).select(terms, 0), [at], False)
    return movement.move_axis(x, -1, 1)


@OPERATORS.of("AveragePool")
def average_pool(
    x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **attributes: Unpack[WindowAttributes]
) -> Tensor:
    window, whole = pool_windows(x, ceil_mode, attributes)
    if count_include_pad and whole != window and any(axis.dilation > 1 for axis in window):
        # ONNX Runtime and onnx.reference count different cells.
        raise x.error("unsupported attributes: dilations together with ceil_mode and count_include_pad")
    return reductions.average_pool(x, whole, 2, window if count_include_pad else None)


def _norm(x: Tensor, p: int, total: Callable[[Tensor], Tensor]) -> Tensor:
    if p < 1:
        raise x.error(f"a norm cannot have the order {p}")
    sums = total(power(x.apply(mhlo.AbsOp), x.like(p)))
    return sums.apply(mhlo.SqrtOp) if p == 2 else power(sums, x.like(1 / p))


@OPERATORS.of("LpPool")
def lp_pool(x: Tensor, *, p: int = 2, ceil_mode: int = 0, **attributes: Unpack[WindowAttributes]) -> Tensor:
    return _norm(x, p, lambda x: reductions.sum_pool(x, pool_windows(x, ceil_mode, attributes)[1], 2))


@OPERATORS.of("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return _norm(x, p, lambda x: reductions.total(x, range(2, x.of_rank(3).rank), True))


@OPERATORS.of("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    norm = _norm(x, p, lambda x: reductions.total(x, [axis], True))
    return norm.compare("NE", 0).select(x / norm, 0)


@OPERATORS.of("LRN")
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    window = geometry.window([size], (), (), [(size - 1) // 2, size // 2], x.builder.location)
    squares = (x * x).reshape([*x.of_rank(3).shape[:2], math.prod(x.shape[2:])])
    sums = reductions.sum_pool(squares, window, 1).reshape(x.shape)
    return x * (sums * (alpha / size) + bias).apply(mhlo.PowerOp, -beta)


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
) -> Sequence[Tensor]:
    """Exporters also use the training mode to standardize weights. Before operator set 14, more outputs imply it."""
    if not spatial:
        raise x.error("unsupported attributes: spatial")
    if not training_mode and output_count == 1:
        return [activations.batch_norm(x, scale, bias, mean, variance, epsilon, 1)]
    own_mean = reductions.mean(x, axes := [0, *range(2, x.of_rank(2).rank)], False)
    centred = x - own_mean.along(1, x)
    own_variance = reductions.mean(centred * centred, axes, False)
    running = (old * momentum + own * (1 - momentum) for old, own in ((mean, own_mean), (variance, own_variance)))
    return [activations.batch_norm(x, scale, bias, own_mean, own_variance, epsilon, 1), *running]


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
    return y * scale + bias if bias else y * scale, *(each.to(ir.F32) for each in statistics)


@OPERATORS.of("RMSNormalization")
def rms_normalization(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    return x / (reductions.mean(x * x, range(x.axis(axis), x.rank), True) + epsilon).apply(mhlo.SqrtOp) * scale


@OPERATORS.of("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return _standardized(x, range(2, x.rank), epsilon)[0] * scale.along(1, x) + bias.along(1, x)


def _softmax(function: Callable[[Tensor, int], Tensor]) -> Handler:
    def handler(x: Tensor, *, axis: int | None = None, operator_set: int) -> Tensor:
        axis = x.axis(axis if axis is not None else 1 if operator_set < 13 else -1)
        # Before operator set 13, all the axes from `axis` on count as one.
        if operator_set < 13 and axis != x.rank - 1:
            return function(flatten(x, axis=axis), 1).reshape(x.shape)
        return function(x, axis)

    return handler


OPERATORS.update(Softmax=_softmax(activations.softmax), LogSoftmax=_softmax(activations.log_softmax))
