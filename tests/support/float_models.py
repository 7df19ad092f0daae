"""Small float ONNX models for the quantizer. Each function gives a model, and a function that draws a sample."""

import numpy as np
import onnx
from onnx import helper

from tests.support.onnx_builder import Graph


class FloatGraph(Graph):
    def __init__(self, opset=18, dtype=np.float32):
        super().__init__(opset)
        self.rng, self.dtype = np.random.default_rng(0), dtype

    def weights(self, *shape, terms=1):
        return (self.rng.normal(size=shape) / np.sqrt(terms)).astype(self.dtype)

    def uneven(self, count, spread=1):
        """Factors that differ widely."""
        return np.exp(spread * self.weights(count)).astype(self.dtype)

    def conv(self, x, inputs, outputs, size=3, group=1, **attributes):
        weights = self.weights(outputs, inputs // group, size, size, terms=inputs // group * size**2)
        weights *= self.uneven(outputs, 0.5).reshape(-1, 1, 1, 1)
        return self.Conv(x, weights, self.weights(outputs), pads=[size // 2] * 4, group=group, **attributes)

    def dense(self, x, inputs, outputs):
        return self.Add(self.MatMul(x, self.weights(inputs, outputs, terms=inputs)), self.weights(outputs))

    def finish(self, **shapes):
        """With a name for each node, and typed outputs of these names and shapes, from the last nodes' results."""
        type = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        for position, node in enumerate(self.nodes):
            node.name = f"{node.op_type}{position}"
        model = self.model()
        del model.opset_import[1:]
        model.graph.output.extend(helper.make_tensor_value_info(name, type, shape) for name, shape in shapes.items())
        return model


def residual(dtype=np.float32):
    """A stream of sums, ReLUs and a pool, which a mean and an output read too."""
    g = FloatGraph(dtype=dtype)
    x = g.MaxPool(g.Relu(g.conv(g.input(["batch", 3, 8, 8], dtype), 3, 16)), kernel_shape=[2, 2], strides=[2, 2])
    x = middle = g.Relu(g.Add(g.conv(g.Relu(g.conv(x, 16, 8, 1)), 8, 16), g.Identity(x)))
    x = g.Relu(g.Add(x, g.conv(x, 16, 16)))
    y = g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.weights(5, 16), g.weights(5), transB=1, alpha=0.5, beta=2.0)
    model = g.finish(**{y: ["batch", 5], middle: ["batch", 16, 4, 4]})
    return model, lambda rng: {"x0": rng.normal(size=(1, 3, 8, 8)).astype(dtype)}


def mobile():
    """An old operator set, a batch norm, groups, a gate and a transposed convolution."""
    g = FloatGraph(opset=11)
    x = g.Conv(g.input([1, 4, 6, 6]), g.weights(12, 4, 1, 1))
    x = g.BatchNormalization(x, g.uneven(12), g.weights(12), g.weights(12), g.uneven(12))
    x = g.conv(g.Clip(x, np.float32(0), np.float32(6)), 12, 24, group=12, strides=[2, 2])
    x = g.Relu(g.conv(g.Mul(x, g.Sigmoid(x)), 24, 8, group=2))
    y = g.ConvTranspose(x, g.weights(8, 3, 2, 2), g.weights(3), strides=[2, 2])
    return g.finish(**{y: [1, 3, 6, 6]}), lambda rng: {"x0": rng.normal(size=(1, 4, 6, 6)).astype(np.float32)}


def encoder(opset=18, dtype=np.float32):
    """A table, attention and a gated layer, on texts of any length. Some channels are far larger than the others."""
    g = FloatGraph(opset, dtype)
    x = g.Gather(g.weights(100, 64), g.input([1, "length"], np.int64))
    normal = g.Add(g.Mul(x, sizes := g.uneven(64)), g.weights(64) * sizes)
    queries, keys = (g.MatMul(normal, g.weights(64, 8, terms=64) / sizes[:, None]) for _ in range(2))
    x = g.Add(x, g.MatMul(g.Softmax(g.MatMul(queries, g.Transpose(keys, perm=[0, 2, 1])), axis=2), x))
    hidden = g.dense(x, 64, 96)
    y = g.Add(x, g.Mul(g.dense(g.Mul(hidden, g.Sigmoid(hidden)), 96, 64), g.uneven(64, 0.2)))
    return g.finish(**{y: [1, "length", 64]}), lambda rng: {"x0": rng.integers(100, size=(1, rng.integers(4, 24)))}


def unrolled():
    """Two sets of weights, each of which serves four steps. One is in a stream."""
    g = FloatGraph()
    x, first, second = g.input(["batch", 64]), g.weights(64, 64, terms=64), g.weights(64, 64, terms=64)
    x, first, second = g.Mul(x, g.uneven(64)), g.Identity(first), g.Identity(second)
    for _ in range(4):
        x = g.Add(x, g.Tanh(g.MatMul(g.Relu(g.MatMul(x, first)), second)))
    return g.finish(**{x: ["batch", 64]}), lambda rng: {"x0": rng.normal(size=(1, 64)).astype(np.float32)}


MODELS = {
    "unrolled": unrolled,
    "residual": residual,
    "mobile": mobile,
    "encoder": encoder,
    "old_encoder": lambda: encoder(opset=11),
    "half_residual": lambda: residual(np.float16),
    "half_encoder": lambda: encoder(dtype=np.float16),
}


def drawn(draw, count=32, seed=0):
    rng = np.random.default_rng(seed)
    return [draw(rng) for _ in range(count)]


def distance(run, wanted, samples):
    """The relative error of the worst output. Both functions give a list of outputs."""
    results, expected = (
        [np.concatenate(each, None, dtype=float) for each in zip(*map(f, samples), strict=True)] for f in (run, wanted)
    )
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(results, expected, strict=True))


def outputs_of(model):
    """For a model of qfuse's."""
    return lambda sample: [model(**sample)] if len(model.outputs) == 1 else model(**sample)


def operators(content):
    return [node.op_type for node in onnx.load_from_string(content).graph.node]
