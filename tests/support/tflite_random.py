"""Seeded random .tflite models: `one_op("CONV_2D", seed)` and `graph(seed)` give a `Case`.

Channel counts lie around the edges of register tiles. Each output's scale is fitted to sample inputs, on the
interpreter, so that results neither saturate nor vanish. `tflite_recipes` has the operators that are not layers.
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


def patterns(rng, shape, dtype, limits=None):
    """Noise, a smooth wave, the least value and the greatest."""
    dtype = np.dtype(dtype)
    low, high = limits or ((np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-1, 1))
    phase = sum((rng.uniform(0.05, 0.5) * index for index in np.indices(shape, sparse=True)), rng.uniform(0, 6))
    fractions = rng.random(shape), np.sin(phase) / 2 + 0.5, np.zeros(shape), np.ones(shape)
    values = (low + fraction * (high - low) for fraction in fractions)
    return [np.asarray(value > 0 if dtype.kind == "b" else value).astype(dtype) for value in values]


def is_quantized(dtype):
    return np.dtype(dtype) in (np.int8, np.uint8, np.int16)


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

    def quantization(self, dtype):
        if not is_quantized(dtype):
            return {}
        limits = np.iinfo(dtype)
        zero_point = self.pick(limits.min, limits.max, limits.min + 128, self.size(limits.min, limits.max))
        scale = self.pick(2.0 ** -self.size(3, 7), *self.rng.uniform(0.005, 0.1, 3))
        return dict(scale=scale, zero_point=zero_point) if limits.bits == 8 else dict(scale=scale / 256)

    def input(self, shape, dtype=None, limits=None, like=None):
        """`limits` bounds the stored values."""
        dtype = np.dtype(like.dtype if like else dtype or self.dtype)
        fields = dict(scale=like.scale, zero_point=like.zero_point) if like else self.quantization(dtype)
        tensor = self.graph.input(Tensor(tuple(shape), dtype, **fields))
        usual = None if is_quantized(dtype) else (-4, 4) if dtype.kind in "fb" else (-100, 100)
        self.feeds.append(patterns(self.rng, shape, dtype, limits or usual))
        self.samples[tensor] = self.feeds[-1][0]
        return tensor

    def image(self):
        return self.input((self.pick(1, 1, 1, 2), self.size(1, 14), self.size(1, 14), self.pick(*CHANNELS)))

    def weights(self, input, shape, axis, hybrid=False):
        """A filter and its bias. Hybrid weights are int8, for a float input."""
        spread = math.sqrt(math.prod(shape) / shape[axis])
        values = self.pick(
            *[self.rng.integers(-127, 128, shape)] * 3,
            self.rng.normal(0, 20, shape).clip(-127, 127),
            self.rng.integers(-127, 128, shape) * (self.rng.random(shape) < 0.1),
            self.rng.choice([-128, 127], shape),
            np.full(shape, self.pick(-128, 127)),
        )
        scales = self.rng.uniform(0.002, 0.01, self.pick(1, shape[axis], shape[axis])) / spread
        bias = self.rng.normal(0, 2000 * spread, shape[axis])
        if self.dtype == np.float32:
            filter = constant(values.clip(-127, 127), np.int8, scale=scales, axis=axis)
            return filter if hybrid else constant(values / 200 / spread, np.float32), constant(
                bias / 2e3 / spread, np.float32
            )
        if self.dtype == np.uint8:
            filter = constant(values + 128, np.uint8, scale=scales[0], zero_point=self.pick(0, 255, self.size(90, 160)))
            return filter, constant(bias, np.int32, scale=np.float32(scales[0]) * np.float32(input.scale))
        if self.dtype == np.int8 and len(scales) > 2 and self.chance(0.3):
            # Trained models have dead channels: a multiplier below 2^-32 with a huge bias. Others exceed 1.
            scales[0], bias[0] = 10.0 ** -self.size(6, 12), self.pick(-1, 1) * 2**30
            scales[1], bias[1] = 2.0, 0
            np.moveaxis(values, axis, 0)[1] = (
                np.arange(values.size // shape[axis]).reshape(values.take(1, axis).shape) == 0
            )
        filter = constant(values, np.int8, scale=scales, axis=axis)
        bias, wide = (bias, np.int32) if self.dtype == np.int8 else (bias * 256, np.int64)
        return filter, constant(bias, wide, scale=np.float32(scales) * np.float32(input.scale))

    def activation(self):
        return dict(fused_activation_function=self.pick("NONE", "NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"))

    def window(self, image, dilated):
        """The size and the options."""
        size, stride = [self.pick(1, 1, 2, 3, 3, 5)] * 2, [self.pick(1, 1, 2)] * 2
        if self.chance(0.25):
            size, stride = [self.size(1, 6), self.size(1, 6)], [self.size(1, 3), self.size(1, 3)]
        dilation = [self.size(1, 3), self.size(1, 3)] if dilated and self.chance(0.2) else [1, 1]
        span, extent = (np.array(size) - 1) * dilation + 1, np.array(image.shape[1:3])
        padding = "VALID" if (span <= extent).all() and self.chance(0.4) else "SAME"
        options = dict(padding=padding, stride_h=stride[0], stride_w=stride[1], **self.activation())
        if dilated:
            options |= dict(dilation_h_factor=dilation[0], dilation_w_factor=dilation[1])
        return size, options

    def run(self, name, inputs, outputs, options):
        fed = list(dict.fromkeys(tensor for tensor in inputs if tensor in self.samples))
        probe = Graph(fed)
        probe.add(name, inputs, outputs, **options)
        results = qfuse.interpret(probe.serialize(outputs))(*map(self.samples.get, fed))
        return list(results) if len(outputs) > 1 else [results]

    def add(self, name, inputs, shape, like=None, **options):
        """`apply`, for a caller that knows what shape must result."""
        output = self.apply(name, inputs, like, **options)
        assert output.shape == tuple(shape)
        return output

    def apply(self, name, inputs, like=None, dtype=None, count=1, **options):
        """Adds an operator, and gives its last output. Outputs are of a type `like` a tensor's, or else fitted."""
        dtype = like.dtype if like else dtype or self.dtype
        outputs = [Tensor((), dtype, like and like.scale, like.zero_point if like else 0) for _ in range(count)]
        if is_quantized(dtype) and not like:
            self.fit(outputs[0], lambda: self.run(name, inputs, outputs, options)[0])
        for output, sample in zip(outputs, self.run(name, inputs, outputs, options), strict=True):
            output.shape, self.samples[output] = sample.shape, sample
        return self.graph.add(name, inputs, outputs, **options)[-1]

    def fit(self, output, run):
        limits = np.iinfo(output.dtype)
        unit = 2 ** (limits.bits - 8)
        output.scale, output.zero_point = 1 / unit, limits.min + 128 * unit
        for _ in range(6):
            low, high = (np.percentile(run(), [2, 98]) - output.zero_point) / unit
            reach = max(-low, high)
            if 16 <= reach < 127:
                break
            output.scale *= 7 if reach >= 127 else max(reach, 4) / 64
        low, high = (min(low, 0), max(high, 0)) if unit == 1 else (-reach, reach)
        stretch = max(high - low, 16) / self.rng.uniform(200, 280)
        output.scale = max(output.scale * stretch, 1e-3 / unit)
        if self.chance(0.15):
            output.scale = 2.0 ** round(math.log2(output.scale))
        if unit == 1:
            output.zero_point = int(np.clip(limits.min - low / stretch, limits.min, limits.max))

    def case(self, outputs=None):
        """By default the outputs are all the tensors that nothing reads."""
        operators = self.graph.operators
        read = {tensor for op in operators for tensor in op.inputs}
        outputs = outputs or [tensor for op in operators for tensor in op.outputs if tensor not in read]
        return Case(self.graph.serialize(outputs), [list(call) for call in zip(*self.feeds, strict=True)])


def conv_2d(sampler, x, groups=1, hybrid=False):
    size, options = sampler.window(x, dilated=True)
    channels = sampler.pick(*CHANNELS) if groups == 1 else groups * sampler.pick(1, 2, 5, 16)
    weights = sampler.weights(x, (channels, *size, x.shape[3] // groups), 0, hybrid)
    return sampler.apply("CONV_2D", [x, *weights], **options)


def depthwise_conv_2d(sampler, x, hybrid=False):
    size, options = sampler.window(x, dilated=True)
    multiplier = sampler.pick(1, 2, 3, 8) if x.shape[3] < 10 else 1
    filter, bias = sampler.weights(x, (1, *size, x.shape[3] * multiplier), 3, hybrid)
    if hybrid:
        filter.scale = np.resize(filter.scale, filter.shape[3])
    return sampler.apply("DEPTHWISE_CONV_2D", [x, filter, bias], depth_multiplier=multiplier, **options)


def fully_connected(sampler, x, hybrid=False):
    keep, units = sampler.chance(0.5), sampler.pick(*CHANNELS)
    depth = x.shape[-1] if keep or sampler.chance(0.3) else math.prod(x.shape[1:])
    # On longer float sums the reference's own rounding error passes the tolerance.
    depth = x.shape[-1] if x.dtype == np.float32 and depth > 500 else depth
    filter, bias = sampler.weights(x, (units, depth), 0, hybrid)
    options = dict(keep_num_dims=keep, asymmetric_quantize_inputs=hybrid and sampler.chance(0.5))
    return sampler.apply(
        "FULLY_CONNECTED", [x, filter, sampler.pick(bias, bias, None)], **options, **sampler.activation()
    )


def partner(sampler, x, **fields):
    """An earlier tensor of the same shape, or a new input that broadcasts to it."""
    earlier = [each for each in sampler.samples if (each.shape, each.dtype) == (x.shape, x.dtype) and each is not x]
    shape = sampler.pick(x.shape, x.shape, x.shape[-1:], [sampler.pick(1, size) for size in x.shape])
    return sampler.pick(*earlier) if earlier and not fields else sampler.input(shape, x.dtype, **fields)


def arithmetic(name):
    def build(sampler, x):
        other = partner(sampler, x)
        options = sampler.activation() | ({} if name == "MUL" else dict(pot_scale_int16=False))
        return sampler.apply(name, sampler.pick([x, other], [other, x]), **options)

    return build


def pool(name):
    def build(sampler, x):
        (height, width), options = sampler.window(x, dilated=False)
        return sampler.apply(name, [x], x, filter_height=height, filter_width=width, **options)

    return build


def reduction(name, requantizes=False):
    def build(sampler, x):
        axes = constant(sampler.pick((1, 2), (1, 2), (-1,), (1,), (0, 2)), np.int32)
        like = sampler.pick(x, None) if requantizes else x
        return sampler.apply(name, [x, axes], like, keep_dims=sampler.chance(0.5))

    return build


def reshape(sampler, x):
    return sampler.apply("RESHAPE", [x, constant(sampler.rng.permutation(x.shape), np.int32)], x)


def fraction(dtype, signed=False):
    """The type of a result between 0, or else -1, and 1."""
    if not is_quantized(dtype):
        return Tensor((), dtype)
    limits = np.iinfo(dtype)
    if limits.bits == 16:
        return Tensor((), dtype, 2**-15)
    return Tensor((), dtype, 1 / 128, limits.min + 128) if signed else Tensor((), dtype, 1 / 256, limits.min)


def softmax(sampler, x):
    return sampler.apply("SOFTMAX", [x], fraction(x.dtype), beta=sampler.pick(1.0, 1.0, 0.3))


add = arithmetic("ADD")
# Each adds one operator on a tensor of rank 4.
RECIPES = {
    "CONV_2D": conv_2d,
    "DEPTHWISE_CONV_2D": depthwise_conv_2d,
    "FULLY_CONNECTED": fully_connected,
    "ADD": add,
    "AVERAGE_POOL_2D": pool("AVERAGE_POOL_2D"),
    "MAX_POOL_2D": pool("MAX_POOL_2D"),
    "MEAN": reduction("MEAN", requantizes=True),
    "RESHAPE": reshape,
    "SOFTMAX": softmax,
}


def one_op(name, seed, dtype=np.int8, recipes=RECIPES):
    sampler = Sampler([seed, zlib.crc32(name.encode())], dtype)
    recipes[name](sampler, sampler.image())
    return sampler.case()


def graph(seed, dtype=np.int8, recipes=RECIPES):
    """A few operators, convolutions above all, with skip connections."""
    sampler = Sampler(seed, dtype)
    images = [sampler.image()]
    for _ in range(sampler.size(2, 6)):
        name = sampler.pick(*recipes, *["CONV_2D", "DEPTHWISE_CONV_2D", "ADD"] * (len(recipes) // 4))
        result = recipes[name](sampler, images[-1] if sampler.chance(0.8) else sampler.pick(*images))
        alike = result.dtype == sampler.dtype and bool(result.scale) == is_quantized(dtype)
        if alike and len(result.shape) == 4 and math.prod(result.shape) < 30_000:
            images.append(result)
    return sampler.case()
