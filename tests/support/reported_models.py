"""Small models with chosen names, for the tests of `qfuse inspect` and `qfuse verify`."""

import numpy as np

from tests.support.tflite_builder import Graph, Tensor, constant

NAMES = ("widen", "window", "narrow", "residual")
MARKUP = (
    "</pre></title><script>document.title='ran'</script>",
    "<img src=x onerror=\"document.title='ran'\">",
    "</svg><!-- &amp; \x1b[2J",
    "</td></table><h1>big",
)


def residual_block(names=NAMES, side=6, dtype=np.int8, scales=(0.04, 0.04, 0.04, 0.05), input_name="x"):
    """A 1x1 convolution to 24 channels, a depthwise one, one back to 5, and a sum. In float it has the same weights."""
    rng, graph, quantized = np.random.default_rng(0), Graph(), dtype == np.int8

    def tensor(channels, scale, name):
        return Tensor((1, side, side, channels), dtype, scale=scale if quantized else None, name=name)

    def layer(kind, x, filter_shape, channels, position):
        values, step = rng.integers(-127, 128, filter_shape), 0.012 / np.sqrt(np.prod(filter_shape) / channels)
        weights = constant(values, np.int8, scale=step) if quantized else constant(values * step, dtype)
        bias = (
            constant(np.zeros(channels), np.int32, scale=step * x.scale)
            if quantized
            else constant(np.zeros(channels), dtype)
        )
        options = dict(padding="SAME", stride_h=1, stride_w=1, dilation_h_factor=1, dilation_w_factor=1)
        return graph.add(kind, [x, weights, bias], tensor(channels, scales[position], names[position]), **options)

    x = graph.input(tensor(5, 0.02, input_name))
    wide = layer("DEPTHWISE_CONV_2D", layer("CONV_2D", x, (24, 1, 1, 5), 24, 0), (1, 3, 3, 24), 24, 1)
    narrow = layer("CONV_2D", wide, (5, 1, 1, 24), 5, 2)
    return graph.serialize([graph.add("ADD", [x, narrow], tensor(5, scales[3], names[3]))])


def samples(count, side=6):
    return np.random.default_rng(1).integers(-128, 128, (count, side, side, 5), np.int8)
