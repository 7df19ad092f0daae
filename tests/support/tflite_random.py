"""Seeded random .tflite models: `one_op("CONV_2D", seed)` and `graph(seed)` give a `Case`.

Channel counts lie around the edges of register tiles. Each output's scale is fitted to sample inputs, on the
interpreter, so that results neither saturate nor vanish.
"""

import math
import zlib
from typing import NamedTuple

import numpy as np

import qfuse
from tests.support.tflite_builder import Graph, Tensor, constant

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 47, 48, 49, 63, 64, 65)


class Case(NamedTuple):
    """`calls` holds lists of inputs: noise, smooth, all-minimum and all-maximum."""

    model: bytes
    calls: list[list[np.ndarray]]


def patterns(rng, shape, dtype):
    """Noise, a smooth wave, the least value and the greatest."""
    dtype = np.dtype(dtype)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-1, 1)
    phase = sum((rng.uniform(0.05, 0.5) * index for index in np.indices(shape, sparse=True)), rng.uniform(0, 6))
    fractions = rng.random(shape), np.sin(phase) / 2 + 0.5, np.zeros(shape), np.ones(shape)
    return [np.asarray(low + fraction * (high - low)).astype(dtype) for fraction in fractions]


class Sampler:
    """A graph under construction, with the value of each tensor on the first call."""

    def __init__(self, seed, dtype):
        self.rng, self.dtype = np.random.default_rng(seed), np.dtype(dtype)
        self.graph, self.samples, self.feeds = Graph(), {}, []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def quantization(self):
        limits = np.iinfo(self.dtype)
        zero_point = self.pick(limits.min, limits.max, limits.min + 128, self.size(limits.min, limits.max))
        return dict(scale=self.pick(2.0 ** -self.size(3, 7), *self.rng.uniform(0.005, 0.1, 3)), zero_point=zero_point)

    def input(self, shape):
        tensor = self.graph.input(Tensor(tuple(shape), self.dtype, **self.quantization()))
        self.feeds.append(patterns(self.rng, shape, self.dtype))
        self.samples[tensor] = self.feeds[-1][0]
        return tensor

    def image(self):
        return self.input((self.pick(1, 1, 1, 2), self.size(1, 14), self.size(1, 14), self.pick(*CHANNELS)))

    def weights(self, input, shape, axis):
        """A filter and its bias."""
        values = self.pick(
            *[self.rng.integers(-127, 128, shape)] * 3,
            self.rng.normal(0, 20, shape).clip(-127, 127),
            self.rng.integers(-127, 128, shape) * (self.rng.random(shape) < 0.1),
            self.rng.choice([-128, 127], shape),
            np.full(shape, self.pick(-128, 127)),
        )
        scales = self.rng.uniform(0.002, 0.01, self.pick(1, shape[axis], shape[axis]))
        bias = self.rng.normal(0, 2000 * math.sqrt(values.size / shape[axis]), shape[axis])
        if len(scales) > 2 and self.chance(0.3):
            # Trained models have dead channels: a multiplier below 2^-32 with a huge bias. Others exceed 1.
            scales[0], bias[0] = 10.0 ** -self.size(6, 12), self.pick(-1, 1) * 2**30
            scales[1], bias[1] = 10.0, 0
            np.moveaxis(values, axis, 0)[1] = (
                np.arange(values.size // shape[axis]).reshape(values.take(1, axis).shape) == 0
            )
        filter = constant(values, np.int8, scale=scales, axis=axis)
        return filter, constant(bias, np.int32, scale=np.float32(scales) * np.float32(input.scale))

    def activation(self):
        return dict(fused_activation_function=self.pick("NONE", "NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"))

    def window(self, image, dilated):
        """The size, the options, and the output's height and width."""
        size, stride = [self.pick(1, 1, 2, 3, 3, 5)] * 2, [self.pick(1, 1, 2)] * 2
        if self.chance(0.25):
            size, stride = [self.size(1, 6), self.size(1, 6)], [self.size(1, 3), self.size(1, 3)]
        dilation = [self.size(1, 3), self.size(1, 3)] if dilated and self.chance(0.2) else [1, 1]
        span, extent = (np.array(size) - 1) * dilation + 1, np.array(image.shape[1:3])
        padding = "VALID" if (span <= extent).all() and self.chance(0.4) else "SAME"
        options = dict(padding=padding, stride_h=stride[0], stride_w=stride[1], **self.activation())
        if dilated:
            options |= dict(dilation_h_factor=dilation[0], dilation_w_factor=dilation[1])
        return size, options, ((extent - (span if padding == "VALID" else 1)) // stride + 1).tolist()

    def run(self, name, inputs, output, options):
        fed = list(dict.fromkeys(tensor for tensor in inputs if tensor in self.samples))
        probe = Graph(fed)
        probe.add(name, inputs, output, **options)
        return qfuse.interpret(probe.serialize([output]))(*map(self.samples.get, fed))

    def add(self, name, inputs, shape, like=None, **options):
        """Adds an operator. Its output is quantized `like` a tensor, or else fitted."""
        output = Tensor(tuple(shape), self.dtype, 1.0)
        if like:
            output.scale, output.zero_point = like.scale, like.zero_point
        else:
            self.fit(output, lambda: self.run(name, inputs, output, options))
        self.samples[output] = self.run(name, inputs, output, options)
        return self.graph.add(name, inputs, output, **options)

    def fit(self, output, run):
        for _ in range(6):
            low, high = np.percentile(run(), [2, 98])
            reach = max(-low, high)
            if 16 <= reach < 127:
                break
            output.scale *= 7 if reach >= 127 else max(reach, 4) / 64
        low, high = min(low, 0), max(high, 0)
        stretch = max(high - low, 16) / self.rng.uniform(200, 280)
        output.scale = max(output.scale * stretch, 1e-5)
        if self.chance(0.15):
            output.scale = 2.0 ** round(math.log2(output.scale))
        output.zero_point = int(np.clip(-128 - low / stretch, -128, 127))

    def case(self, outputs):
        return Case(self.graph.serialize(outputs), [list(call) for call in zip(*self.feeds, strict=True)])


def conv_2d(sampler, x):
    size, options, pixels = sampler.window(x, dilated=True)
    channels = sampler.pick(*CHANNELS)
    weights = sampler.weights(x, (channels, *size, x.shape[3]), 0)
    return sampler.add("CONV_2D", [x, *weights], (x.shape[0], *pixels, channels), **options)


def depthwise_conv_2d(sampler, x):
    size, options, pixels = sampler.window(x, dilated=True)
    multiplier = sampler.pick(1, 2, 3, 8) if x.shape[3] < 10 else 1
    weights = sampler.weights(x, (1, *size, x.shape[3] * multiplier), 3)
    shape = (x.shape[0], *pixels, x.shape[3] * multiplier)
    return sampler.add("DEPTHWISE_CONV_2D", [x, *weights], shape, depth_multiplier=multiplier, **options)


def fully_connected(sampler, x):
    keep, units = sampler.chance(0.5), sampler.pick(*CHANNELS)
    depth = x.shape[-1] if keep or sampler.chance(0.3) else math.prod(x.shape[1:])
    rows = x.shape[:-1] if keep else (math.prod(x.shape) // depth,)
    filter, bias = sampler.weights(x, (units, depth), 0)
    inputs = [x, filter, sampler.pick(bias, bias, None)]
    return sampler.add("FULLY_CONNECTED", inputs, (*rows, units), keep_num_dims=keep, **sampler.activation())


def add(sampler, x):
    earlier = [tensor for tensor in sampler.samples if tensor.shape == x.shape and tensor is not x]
    shape = sampler.pick(x.shape, x.shape, x.shape[-1:], [sampler.pick(1, size) for size in x.shape])
    other = sampler.pick(*earlier) if earlier else sampler.input(shape)
    return sampler.add("ADD", sampler.pick([x, other], [other, x]), x.shape, **sampler.activation())


def pool(name):
    def build(sampler, x):
        (height, width), options, pixels = sampler.window(x, dilated=False)
        shape = (x.shape[0], *pixels, x.shape[3])
        return sampler.add(name, [x], shape, x, filter_height=height, filter_width=width, **options)

    return build


def mean(sampler, x):
    axes, keep = sampler.pick((1, 2), (1, 2), (-1,), (1,), (0, 2)), sampler.chance(0.5)
    shape = np.empty(x.shape, bool).any(axes, keepdims=keep).shape
    return sampler.add("MEAN", [x, constant(axes, np.int32)], shape, sampler.pick(x, None), keep_dims=keep)


def reshape(sampler, x):
    shape = sampler.rng.permutation(x.shape).tolist()
    return sampler.add("RESHAPE", [x, constant(shape, np.int32)], shape, x)


def softmax(sampler, x):
    return sampler.add("SOFTMAX", [x], x.shape, Tensor((), np.int8, 1 / 256, -128), beta=sampler.pick(1.0, 1.0, 0.3))


# Each adds one operator on a tensor of rank 4.
RECIPES = {
    "CONV_2D": conv_2d,
    "DEPTHWISE_CONV_2D": depthwise_conv_2d,
    "FULLY_CONNECTED": fully_connected,
    "ADD": add,
    "AVERAGE_POOL_2D": pool("AVERAGE_POOL_2D"),
    "MAX_POOL_2D": pool("MAX_POOL_2D"),
    "MEAN": mean,
    "RESHAPE": reshape,
    "SOFTMAX": softmax,
}


def one_op(name, seed, dtype=np.int8):
    sampler = Sampler([seed, zlib.crc32(name.encode())], dtype)
    return sampler.case([RECIPES[name](sampler, sampler.image())])


def graph(seed, dtype=np.int8):
    """A few operators, convolutions above all, with skip connections. Every tensor that nothing reads is an output."""
    sampler = Sampler(seed, dtype)
    images = [sampler.image()]
    for _ in range(sampler.size(2, 6)):
        name = sampler.pick(*RECIPES, *["CONV_2D", "DEPTHWISE_CONV_2D", "ADD"] * (len(RECIPES) // 4))
        result = RECIPES[name](sampler, images[-1] if sampler.chance(0.8) else sampler.pick(*images))
        if len(result.shape) == 4:
            images.append(result)
    operators = sampler.graph.operators
    read = {tensor for op in operators for tensor in op.inputs}
    return sampler.case([tensor for op in operators for tensor in op.outputs if tensor not in read])
