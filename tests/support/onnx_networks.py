"""Seeded, ordinary convolutional networks in float, channels first, with the nodes that PyTorch's exporter writes."""

import math
import random
from typing import NamedTuple

import numpy as np
import onnx

from tests.support.onnx_builder import Graph

# The most elements in a layer's result, for one sample. It keeps a network quick to interpret.
_MOST_ELEMENTS = 200_000
_WIDTHS = (8, 12, 16, 20, 24, 32, 40, 48, 64, 72, 96, 128)


class Network(NamedTuple):
    model: onnx.ModelProto
    # Shapes that its input can have: one, or two if its sizes are symbolic.
    shapes: list[tuple[int, ...]]
    description: str

    def inputs(self, seed=0):
        """Standard normal noise of each shape."""
        return [np.random.default_rng(seed).standard_normal(shape, np.float32) for shape in self.shapes]


class Features(NamedTuple):
    name: str
    channels: int
    sizes: tuple[int, ...]


def float_network(seed, symbolic=False):
    """If `symbolic`, the batch and the sizes of the image are free, from those of the first shape upward."""
    writer = _Writer(seed, symbolic)
    choose, rank = writer.choose, writer.rank
    sizes = {1: range(24, 225), 2: (24, 28, 32, 45, 56, 64, 75, 96, 112, 128, 160, 224), 3: range(24, 33)}[rank]
    image = (choose(sizes),) * rank if choose([True, False]) else tuple(choose(sizes) for _ in range(rank))
    batch, channels = choose([1, 1, 1, 2, 3]), choose([1, 3, 3, 3, 4] if rank > 1 else [1, 13, 40, 80])
    shapes = [(batch, channels, *image)]
    names = ("batch", channels, *{1: ["length"], 2: ["height", "width"], 3: ["depth", "height", "width"]}[rank])
    if symbolic:
        shapes.append((batch % 3 + 1, channels, *(size + choose(range(1, 12)) for size in image)))

    x = writer.stem(Features(writer.graph.input(names if symbolic else shapes[0]), channels, image))
    blocks = [choose(_BLOCKS) for _ in range(choose([1, 2, 2, 3, 4]))]
    for block in blocks:
        x = block(writer, x)
        x = writer.downsample(x) if choose([True, False, False]) else x
    ending = choose([each for each in _ENDINGS if writer.can_end_with(each)])
    model = onnx.shape_inference.infer_shapes(writer.graph.model(*ending(writer, x)))
    parts = ", ".join(each.__name__ for each in (*blocks, ending))
    return Network(model, shapes, f"{'x'.join(map(str, shapes[0]))}{' symbolic' * symbolic}: {parts}")


class _Writer:
    def __init__(self, seed, symbolic):
        self.graph, self.symbolic = Graph(opset=20), symbolic
        self.choose, self._numbers = random.Random(seed).choice, np.random.default_rng(seed)
        self.rank = self.choose([1, 2, 2, 2, 2, 2, 2, 3])
        self._activation = self.choose(["Relu"] * 3 + ["SiLU"] * 2 + list(_ACTIVATIONS))

    def can_end_with(self, ending):
        return {_Writer.flatten_gemm: not self.symbolic, _Writer.depth_to_space: self.rank == 2}.get(ending, True)

    # Layers

    def weights(self, shape, terms):
        """They keep the activations near 1, and their channels differ in scale as after a batch norm is folded."""
        gains = self._numbers.uniform(0.5, 1.5, (shape[0], *[1] * (len(shape) - 1)))
        return (self._numbers.normal(0, math.sqrt(2 / terms), shape) * gains).astype(np.float32)

    def vector(self, size, low=-0.3, high=0.3):
        return self._numbers.uniform(low, high, size).astype(np.float32)

    def width(self, x):
        return self.choose([each for each in _WIDTHS if each * math.prod(x.sizes) <= _MOST_ELEMENTS] or _WIDTHS[:1])

    def conv(self, x, channels, size=1, stride=1, groups=1, dilation=1):
        kernel = [size] * self.rank if isinstance(size, int) else size
        terms = x.channels // groups * math.prod(kernel)
        operands = [x.name, self.weights((channels, x.channels // groups, *kernel), terms)]
        operands += [self.vector(channels)] * self.choose([1, 1, 1, 0])
        pads = [each // 2 * dilation for each in kernel] * 2
        steps = dict(strides=[stride] * self.rank, dilations=[dilation] * self.rank)
        name = self.graph.Conv(*operands, kernel_shape=kernel, pads=pads, group=groups, **steps)
        return Features(name, channels, tuple(-(-each // stride) for each in x.sizes))

    def layer(self, x, *arguments, **keywords):
        return self.activate(self.conv(x, *arguments, **keywords))

    def activate(self, x):
        return x._replace(name=_ACTIVATIONS[self._activation](self, x))

    def pool(self, x, kind, size, stride):
        pad = (size - 1) // 2
        window = dict(kernel_shape=[size] * self.rank, strides=[stride] * self.rank, pads=[pad] * 2 * self.rank)
        window |= dict(count_include_pad=self.choose([0, 1])) if kind == "AveragePool" else {}
        sizes = tuple((each + 2 * pad - size) // stride + 1 for each in x.sizes)
        return Features(getattr(self.graph, kind)(x.name, **window), x.channels, sizes)

    def mean(self, x):
        axes = list(range(2, self.rank + 2))
        name = self.graph.GlobalAveragePool(x.name) if self.choose([1, 1, 0]) else self.graph.ReduceMean(x.name, axes)
        return Features(name, x.channels, (1,) * self.rank)

    def dense(self, name, inputs, outputs):
        return self.graph.Gemm(name, self.weights((outputs, inputs), inputs), self.vector(outputs), transB=1)

    def add(self, x, y):
        return x._replace(name=self.graph.Add(x.name, y.name))

    def join(self, *parts):
        name = self.graph.Concat(*(part.name for part in parts), axis=1)
        return Features(name, sum(part.channels for part in parts), parts[0].sizes)

    def resize(self, x, factor):
        nearest = dict(mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        linear = dict(mode="linear", coordinate_transformation_mode=self.choose(["half_pixel", "align_corners"]))
        scales = np.float32([1, 1, *[factor] * self.rank])
        name = self.graph.Resize(x.name, "", scales, **self.choose([nearest, linear]))
        return Features(name, x.channels, tuple(each * factor for each in x.sizes))

    def transposed_conv(self, x, channels):
        size, pad, extra = self.choose([(2, 0, 0), (4, 1, 0), (3, 1, 1)])
        weights = self.weights((x.channels, channels, *[size] * self.rank), x.channels * (size / 2) ** self.rank)
        window = dict(strides=[2] * self.rank, pads=[pad] * 2 * self.rank, output_padding=[extra] * self.rank)
        name = self.graph.ConvTranspose(x.name, weights, self.vector(channels), **window)
        return Features(name, channels, tuple(2 * each for each in x.sizes))

    def crop(self, x, like):
        if x.sizes == like.sizes and not self.symbolic:
            return x
        ends = self.graph.Shape(like.name, start=2) if self.symbolic else list(like.sizes)
        name = self.graph.Slice(x.name, [0] * self.rank, ends, list(range(2, self.rank + 2)))
        return Features(name, x.channels, like.sizes)

    def stem(self, x):
        stride = 2 if math.prod(x.sizes) > 100 * 100 else self.choose([1, 2])
        width = self.width(x._replace(sizes=[each // stride for each in x.sizes]))
        return self.layer(x, width, self.choose([3, 3, 5, 7] if self.rank < 3 else [3]), stride)

    def downsample(self, x):
        if min(x.sizes) < 6:
            return x
        kind = self.choose(["MaxPool", "MaxPool", "AveragePool", "Conv"])
        return self.layer(x, self.width(x), 3, 2) if kind == "Conv" else self.pool(x, kind, self.choose([2, 3]), 2)

    # Blocks. Every width is a multiple of 4.

    def plain(self, x):
        size, dilation = self.choose([(1, 1), (3, 1), (3, 1), (3, 2), (5, 1)])
        return self.layer(x, self.width(x), size, dilation=dilation)

    def residual(self, x):
        stride, width = self.choose([(1, x.channels), (1, x.channels), (2, self.width(x))])
        y = self.conv(self.layer(x, width, 3, stride), width, 3)
        return self.activate(self.add(y, x if stride == 1 else self.conv(x, width, 1, stride)))

    def preactivated(self, x):
        statistics = [self.vector(x.channels, *ends) for ends in ((0.5, 1.5), (-0.3, 0.3), (-0.3, 0.3), (0.5, 1.5))]
        y = self.activate(x._replace(name=self.graph.BatchNormalization(x.name, *statistics)))
        return self.join(x, self.conv(y, self.choose([8, 12, 16]), 3))

    def separable(self, x):
        y = self.layer(x, x.channels, self.choose([3, 3, 5]), self.choose([1, 2]), groups=x.channels)
        return self.layer(y, self.width(y))

    def inverted_residual(self, x):
        y = self.layer(x, self.width(x))
        y = self.layer(y, y.channels, self.choose([3, 5]), groups=y.channels)
        return self.add(x, self.conv(self.squeeze_excite(y) if self.choose([0, 1]) else y, x.channels))

    def grouped(self, x):
        groups = self.choose([2, 4])
        y = self.layer(x, self.width(x), self.choose([1, 3]), groups=groups)
        if self.symbolic or self.choose([0, 1]):
            return y
        split = self.graph.Reshape(y.name, [0, groups, -1, *y.sizes])
        shuffled = self.graph.Transpose(split, perm=[0, 2, 1, *range(3, self.rank + 3)])
        return y._replace(name=self.graph.Reshape(shuffled, [0, -1, *y.sizes]))

    def squeeze_excite(self, x):
        gate = self.conv(self.layer(self.mean(x), max(4, x.channels // 4)), x.channels).name
        gate = self.graph.Sigmoid(gate) if self.choose([0, 1]) else self.graph.HardSigmoid(gate, alpha=1 / 6)
        return x._replace(name=self.graph.Mul(x.name, gate))

    def inception(self, x):
        first, second, third, fourth = (self.choose([4, 8, 12, 16, 24]) for _ in range(4))
        long = self.layer(x, third)
        for axis in range(self.rank):
            long = self.layer(long, third, [7 if each == axis else 1 for each in range(self.rank)])
        pooled = self.layer(self.pool(x, self.choose(["MaxPool", "AveragePool"]), 3, 1), fourth)
        return self.join(self.layer(x, first), self.layer(self.layer(x, second), second, 3), long, pooled)

    def u_net(self, x):
        low = self.layer(x, self.width(x), 3, 2)
        high = self.transposed_conv(low, self.width(x)) if self.choose([0, 1]) else self.resize(low, 2)
        return self.layer(self.join(x, self.crop(high, x)), self.width(x), 3)

    def cross_stage(self, x):
        """As in YOLO's backbone."""
        half = self.width(x)
        names = self.graph.Split(self.layer(x, 2 * half).name, [half, half], axis=1, count=2)
        kept, worked = (Features(name, half, x.sizes) for name in names)
        deeper = self.add(worked, self.layer(self.layer(worked, half, 3), half, 3))
        return self.layer(self.join(kept, worked, deeper), self.width(x))

    def pyramid_pooling(self, x):
        levels = [self.layer(x, self.choose([8, 16, 20]))]
        for _ in range(3):
            levels.append(self.pool(levels[-1], "MaxPool", 5, 1))
        return self.layer(self.join(*levels), self.width(x))

    # Endings. Each gives the outputs' names.

    def feature_map(self, x):
        return [x.name if self.choose([0, 1]) else self.conv(x, self.choose([1, 2, 3, 21, 32]), 3).name]

    def flatten_gemm(self, x):
        while x.channels * math.prod(x.sizes) > 20_000 and min(x.sizes) > 1:
            x = self.pool(x, self.choose(["MaxPool", "MaxPool", "AveragePool"]), 2, 2)
        features = x.channels * math.prod(x.sizes)
        flat = self.graph.Flatten(x.name) if self.choose([0, 1]) else self.graph.Reshape(x.name, [-1, features])
        return self._scores(self.dense(self.graph.Relu(self.dense(flat, features, 50)), 50, 10))

    def global_pool(self, x):
        pooled = self.mean(x).name if self.choose([1, 1, 0]) else self.graph.GlobalMaxPool(x.name)
        return self._scores(self.dense(self.graph.Flatten(pooled), x.channels, self.choose([10, 37, 1000])))

    def _scores(self, name):
        return [self.choose([lambda: name, lambda: self.graph.Softmax(name, axis=1)])()]

    def detector_heads(self, x):
        """Boxes and scores from two scales, with a row for each anchor."""
        levels, last, outputs = [x, self.layer(x, self.width(x), 3, 2)], [0, *range(2, self.rank + 2), 1], []
        for numbers in (4, self.choose([2, 5, 21])):
            heads = [self.graph.Transpose(self.conv(level, 2 * numbers, 3).name, perm=last) for level in levels]
            outputs.append(self.graph.Concat(*(self.graph.Reshape(each, [0, -1, numbers]) for each in heads), axis=1))
        return [outputs[0], self.graph.Softmax(outputs[1], axis=2)]

    def anchor_free_heads(self, x):
        """Boxes and scores from two scales, with a column for each pixel."""
        levels, classes = [x, self.layer(x, self.width(x), 3, 2)], self.choose([1, 6, 20])
        heads = [self.join(self.conv(level, 4, 3), self.conv(level, classes)) for level in levels]
        columns = self.graph.Concat(*(self.graph.Reshape(each.name, [0, 4 + classes, -1]) for each in heads), axis=2)
        boxes, scores = self.graph.Split(columns, [4, classes], axis=1, count=2)
        return [self.graph.Concat(boxes, self.graph.Sigmoid(scores), axis=1)]

    def sequence(self, x):
        """As for reading text or speech: scores for each position."""
        steps = self.graph.Transpose(self.graph.Reshape(x.name, [0, x.channels, -1]), perm=[0, 2, 1])
        scores = self.graph.Add(self.graph.MatMul(steps, self.weights((x.channels, 29), x.channels)), self.vector(29))
        return [self.graph.LogSoftmax(scores, axis=2) if self.choose([0, 1]) else scores]

    def depth_to_space(self, x):
        factor = self.choose([2, 3])
        y = self.conv(x, self.choose([1, 3]) * factor**2, 3)
        return [self.graph.DepthToSpace(y.name, blocksize=factor, mode=self.choose(["CRD", "CRD", "DCR"]))]

    def decoder(self, x):
        return [self.graph.Tanh(self.transposed_conv(x, self.choose([1, 3])).name)]

    def segmenter(self, x):
        scores = self.resize(self.conv(x, self.choose([2, 5, 21])), self.choose([2, 4] if self.rank < 3 else [2])).name
        last = self.choose([None, "Softmax", "ArgMax"])
        return [getattr(self.graph, last)(scores, axis=1) if last else scores]

    def top_class(self, x):
        return [self.graph.ArgMax(self.conv(x, self.choose([5, 19])).name, axis=1, keepdims=0)]


_ACTIVATIONS = {
    "Relu": lambda w, x: w.graph.Relu(x.name),
    "ReLU6": lambda w, x: w.graph.Clip(x.name, np.float32(0), np.float32(6)),
    "SiLU": lambda w, x: w.graph.Mul(x.name, w.graph.Sigmoid(x.name)),
    "HardSwish": lambda w, x: w.graph.HardSwish(x.name),
    "LeakyRelu": lambda w, x: w.graph.LeakyRelu(x.name, alpha=0.1),
    "PRelu": lambda w, x: w.graph.PRelu(x.name, w.vector((x.channels, *[1] * w.rank), 0, 0.3)),
    "Gelu": lambda w, x: w.graph.Gelu(x.name),
    "Elu": lambda w, x: w.graph.Elu(x.name),
    "Tanh": lambda w, x: w.graph.Tanh(x.name),
}
_BLOCKS = (
    *(_Writer.plain, _Writer.plain, _Writer.residual, _Writer.preactivated, _Writer.separable, _Writer.grouped),
    *(_Writer.inverted_residual, _Writer.squeeze_excite, _Writer.inception, _Writer.u_net, _Writer.cross_stage),
    _Writer.pyramid_pooling,
)
_ENDINGS = (
    *(_Writer.feature_map, _Writer.flatten_gemm, _Writer.global_pool, _Writer.detector_heads, _Writer.sequence),
    *(_Writer.anchor_free_heads, _Writer.depth_to_space, _Writer.decoder, _Writer.segmenter, _Writer.top_class),
)
