"""TensorFlow's convolutions, matrix products, pools and normalizations."""

from collections.abc import Callable, Sequence
from typing import Literal, Required, TypedDict, Unpack

from qfuse.dialects.arrays import activations, geometry, products, reductions
from qfuse.dialects.arrays.geometry import Window
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo.attributes import ConvDimensions
from qfuse.frontends.traced import Handler, Operators

# For each data format, the axes of the batch, the height, the width and the channels.
_FORMATS = {"NHWC": (0, 1, 2, 3), "NCHW": (0, 2, 3, 1)}
_CHANNELS = {"NHWC": -1, "NCHW": 1}
DataFormat = Literal["NHWC", "NCHW"]

OPERATORS = Operators(
    MatMul=lambda a, b, *, transpose_a=False, transpose_b=False: products.matmul(a, b, transpose_a, transpose_b),
    **dict.fromkeys(
        ("BatchMatMul", "BatchMatMulV2"), lambda a, b, *, adj_x=False, adj_y=False: products.matmul(a, b, adj_x, adj_y)
    ),
)


class WindowAttributes(TypedDict, total=False):
    strides: Required[Sequence[int]]
    padding: Required[Literal["SAME", "VALID", "EXPLICIT"]]
    explicit_paddings: Sequence[int]
    dilations: Sequence[int]
    data_format: DataFormat


@OPERATORS.of("BiasAdd")
def add_bias(x: Tensor, bias: Tensor, *, data_format: DataFormat = "NHWC") -> Tensor:
    return x + bias.along(_CHANNELS[data_format], x)


def _spatial(x: Tensor, values: Sequence[int], data_format: str, neutral: int = 1) -> list[int]:
    """The entries for the height and the width, of a list that has the same number for each of four axes."""
    count = len(values) // 4
    batch, height, width, channels = (values[axis * count : (axis + 1) * count] for axis in _FORMATS[data_format])
    if len(values) % 4 or any(value != neutral for value in (*batch, *channels)):
        raise x.error(f"unsupported window {list(values)}: it may move only along the height and the width")
    return [*height, *width]


def _window(
    x: Tensor,
    image: Sequence[int],
    sizes: Sequence[int],
    *,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    dilations: Sequence[int] = (),
    data_format: str = "NHWC",
) -> Window:
    x.counted(image, 4, "axes")
    x.counted(sizes, 2, "sizes of a window")
    pads = {"SAME": (), "VALID": (), "EXPLICIT": explicit_paddings}[padding]
    steps = _spatial(x, strides, data_format), _spatial(x, dilations, data_format), _spatial(x, pads, data_format, 0)
    window = geometry.window(sizes, *steps, x.builder.location)
    return (
        geometry.padded_same(window, [image[axis] for axis in _FORMATS[data_format][1:3]])
        if padding == "SAME"
        else window
    )


def _layout(attributes: WindowAttributes, kernel: tuple[int, ...] = (0, 1, 2, 3)) -> ConvDimensions:
    image = _FORMATS[attributes.get("data_format", "NHWC")]
    return ConvDimensions(image, kernel, image)


@OPERATORS.of("Conv2D")
def convolution(x: Tensor, w: Tensor, **attributes: Unpack[WindowAttributes]) -> Tensor:
    layout = _layout(attributes)
    groups = max(1, x.of_rank(4, 4).shape[layout.input[-1]] // max(1, w.of_rank(4, 4).shape[2]))
    return products.convolve(x, w, _window(x, x.shape, w.shape[:2], **attributes), layout, groups)


@OPERATORS.of("DepthwiseConv2dNative")
def depthwise_convolution(x: Tensor, w: Tensor, **attributes: Unpack[WindowAttributes]) -> Tensor:
    height, width, channels, _ = w.of_rank(4, 4).shape
    window = _window(x, x.shape, (height, width), **attributes)
    return products.convolve(x, w.reshape([height, width, 1, -1]), window, _layout(attributes), channels)


@OPERATORS.of("Conv2DBackpropInput")
def transposed_convolution(input_sizes: Tensor, w: Tensor, x: Tensor, **attributes: Unpack[WindowAttributes]) -> Tensor:
    shape, layout = x.integers(input_sizes, "input_sizes"), _layout(attributes, kernel=(0, 1, 3, 2))
    window = _window(x, shape, w.shape[:2], **attributes)
    # The cells at the end that no window of the forward convolution reaches.
    sizes = (shape[axis] for axis in layout.input[1:3])
    extra = [(axis.low + size + axis.high - axis.span) % axis.stride for axis, size in zip(window, sizes, strict=True)]
    y = products.convolve_transposed(x, w, window, layout, 1, extra)
    if list(y.shape) != shape:
        raise x.error(f"its input_sizes are {shape}, but its operands give {list(y.shape)}")
    return y


def _pool(pool: Callable[[Tensor, Window, int], Tensor]) -> Handler:
    def handler(x: Tensor, *, ksize: Sequence[int], **attributes: Unpack[WindowAttributes]) -> Tensor:
        data_format = attributes.get("data_format", "NHWC")
        window = _window(x, x.shape, _spatial(x, ksize, data_format), **attributes)
        return pool(x, window, _FORMATS[data_format][1])

    return handler


OPERATORS.update(MaxPool=_pool(reductions.max_pool), AvgPool=_pool(reductions.average_pool))


@OPERATORS.of("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-4,
    data_format: DataFormat = "NHWC",
    is_training: bool = True,
) -> Tensor:
    if is_training:
        raise x.error("unsupported training mode; export the graph for inference")
    return activations.batch_norm(x, scale, offset, mean, variance, epsilon, _CHANNELS[data_format])
