""".tflite layers with 4-bit weights. Each function gives the model and its input."""

import numpy as np

from tests.support.tflite_builder import Graph, Tensor, constant, nibbles

WINDOW = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
# The shapes of the input, the weights and the output, the weights' axis of channels, and the options.
LAYERS = {
    "FULLY_CONNECTED": ((3, 34), (7, 34), (3, 7), 0, {"keep_num_dims": False}),
    "CONV_2D": ((1, 5, 4, 3), (7, 3, 3, 3), (1, 5, 4, 7), 0, WINDOW),
    "DEPTHWISE_CONV_2D": ((1, 5, 4, 7), (1, 3, 3, 7), (1, 5, 4, 7), 3, WINDOW | {"depth_multiplier": 1}),
}


def layer(name, dtype):
    (shape, filter, result, axis, options), random, graph = LAYERS[name], np.random.default_rng(0), Graph()
    reach = 1 if dtype == np.float32 else np.iinfo(dtype).max
    x_scale, y_scale = (None, None) if dtype == np.float32 else (1 / reach, 4 / reach)
    weights = nibbles(random.integers(-8, 8, filter), scale=random.uniform(0.05, 0.1, 7), axis=axis)
    x, bias = graph.input(Tensor(shape, dtype, x_scale)), np.zeros(7, {1: dtype, 127: np.int32}.get(reach, np.int64))
    y = graph.add(name, [x, weights, constant(bias)], Tensor(result, dtype, y_scale), **options)
    return graph.serialize([y]), random.uniform(-reach, reach, shape).astype(dtype)


def blocks(rows, depth, size, **changes):
    random = np.random.default_rng(depth)
    scales = constant(random.uniform(-0.1, 0.1, (rows, depth // size)), np.float16)
    return nibbles(random.integers(-8, 8, (rows, depth)), **{"blocks": (scales, size)} | changes)


def dense(weights, shape, activation="NONE", has_bias=True):
    random, graph, (units, _) = np.random.default_rng(1), Graph(), weights.shape
    x = graph.input(Tensor(shape, np.float32, signature=(-1, *shape[1:])))
    inputs = [x, weights, constant(random.normal(size=units), np.float32) if has_bias else None]
    y = Tensor((*shape[:-1], units), np.float32)
    graph.add("FULLY_CONNECTED", inputs, y, keep_num_dims=True, fused_activation_function=activation)
    return graph.serialize([y]), random.normal(0.5, 1, shape).astype(np.float32)


def lookup(weights, dtype=np.float32):
    graph = Graph()
    y = graph.add(
        "EMBEDDING_LOOKUP", [graph.input(Tensor((4,), np.int32)), weights], Tensor((4, weights.shape[1]), dtype)
    )
    return graph.serialize([y]), np.int32([3, 0, 8, 3])


def dequantized(weights):
    graph = Graph()
    real = graph.add("DEQUANTIZE", [weights], Tensor(weights.shape, np.float32))
    y = graph.add("ADD", [graph.input(Tensor((1,), np.float32)), real], Tensor(weights.shape, np.float32))
    return graph.serialize([y]), np.float32([1])


BY_ROW = nibbles(np.arange(90).reshape(9, 10) % 16 - 8, scale=np.arange(1, 10) / 8)
ODD = nibbles(np.arange(63).reshape(9, 7) % 16 - 8, scale=0.3)
CASES = {
    **{
        f"{name} on {dtype.__name__}": layer(name, dtype)
        for name in LAYERS
        for dtype in (np.int8, np.int16, np.float32)[: 1 if "DEPTHWISE" in name else 3]
    },
    "blocks of 32": dense(blocks(20, 96, 32), (2, 13, 96)),
    "blocks of 128, no bias": dense(blocks(33, 256, 128), (1, 256), has_bias=False),
    "blocks of 8": dense(blocks(5, 32, 8), (3, 32)),
    "blocks and RELU": dense(blocks(20, 64, 32), (3, 64), "RELU"),
    "lookup in blocks": lookup(blocks(9, 64, 32)),
    "lookup by row": lookup(BY_ROW),
    "dequantized by row": dequantized(BY_ROW),
    "dequantized": dequantized(ODD),
}
