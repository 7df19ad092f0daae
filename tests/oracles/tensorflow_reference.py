"""Runs under TensorFlow's interpreter: `python tensorflow_reference.py programs.pickle answers.pickle`.

It evaluates the given programs of tf ops, and builds and runs the graphs below. Arrays travel as .npy bytes, since the
two interpreters may have different versions of NumPy.
"""

import inspect
import io
import pickle
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

raw, v1, random = tf.raw_ops, tf.compat.v1, np.random.default_rng(5)


def packed(array):
    stream = io.BytesIO()
    np.save(stream, array.view(array.dtype[0]) if array.dtype.names else array)
    return stream.getvalue()


def tensor(data, type):
    array, type = np.load(io.BytesIO(data)), tf.as_dtype(type)
    return tf.bitcast(array, type) if type.is_quantized else tf.constant(array)


def evaluate(block, values):
    """A block is its arguments, then a list of (name, operands, results, result types, attributes, blocks)."""
    for name, operands, results, types, attributes, blocks in block:
        inputs = [values[operand] for operand in operands]
        if name in ("return", "Yield"):
            return inputs
        if name == "Const":
            outputs = [tensor(attributes["value"], types[0])]
        elif name == "Cast":
            outputs = [tf.bitcast(inputs[0], types[0])]
        elif name == "WhileRegion":
            outputs, ((cond_arguments, cond), (body_arguments, body)) = inputs, blocks
            while evaluate(cond, values | dict(zip(cond_arguments, outputs, strict=True)))[0]:
                outputs = evaluate(body, values | dict(zip(body_arguments, outputs, strict=True)))
        else:
            function = getattr(raw, name)
            keywords = list(inspect.signature(function).parameters)
            given = dict(zip(keywords, inputs, strict=False)) | attributes
            outputs = [function(**given, **({"Tout": types[0]} if "Tout" in keywords else {}))]
        values.update(zip(results, outputs, strict=True))


def answer(program):
    (arguments, block), inputs = program
    try:
        outputs = evaluate(block, {name: tensor(*input) for name, input in zip(arguments, inputs, strict=True)})
    except (tf.errors.OpError, TypeError) as error:
        return str(error)
    return [packed(output.numpy()) for output in outputs]


def weights(*shape, spread=0.3):
    return (random.normal(size=shape) * spread).astype(np.float32)


def fake(x, low=-3.0, high=3.1, **options):
    return raw.FakeQuantWithMinMaxVars(inputs=x, min=low, max=high, **options)


def per_channel(w, **options):
    reach = tf.reduce_max(tf.abs(w), range(len(w.shape) - 1))
    return raw.FakeQuantWithMinMaxVarsPerChannel(inputs=w, min=-reach, max=reach, narrow_range=True, **options)


def batch_norm(x, count):
    statistics = weights(count) + 1, weights(count), weights(count), weights(count) ** 2 + 0.5
    return v1.nn.fused_batch_norm(x, *statistics, is_training=False)[0]


def conv(x, w, stride=1, padding="SAME", **options):
    return tf.nn.conv2d(x, w, stride, padding, **options)


def limits(bits, *prefixes):
    ends = dict(min=-(2 ** (bits - 1)), max=2 ** (bits - 1) - 1)
    return {f"{prefix}quantization_{end}_val": bound for prefix in prefixes for end, bound in ends.items()}


SCALES, ZEROS = np.float32([0.004, 0.003, 0.005, 0.002]), np.zeros(4, np.int32)


def uniform_conv(x):
    w = raw.UniformQuantize(
        input=weights(4, 2, 2, 3), scales=SCALES, zero_points=ZEROS, Tout=tf.qint8, quantization_axis=0, **limits(8, "")
    )
    x = tf.transpose(x, [0, 3, 1, 2])
    sums = raw.UniformQuantizedConvolution(
        lhs=raw.UniformQuantize(input=x, scales=0.03, zero_points=-7, Tout=tf.qint8, **limits(8, "")),
        rhs=w,
        **dict(lhs_scales=0.03, lhs_zero_points=-7, rhs_scales=SCALES, rhs_zero_points=ZEROS, rhs_quantization_axis=0),
        **dict(output_scales=0.05, output_zero_points=3, Tout=tf.qint32, padding="SAME", feature_group_count=2),
        **dict(window_strides=[2, 1], lhs_dilation=[1, 2], rhs_dilation=[2, 1]),
        **limits(8, "lhs_", "rhs_") | limits(32, "output_"),
    )
    return raw.UniformDequantize(input=sums, scales=0.05, zero_points=3, Tout=tf.float32, **limits(32, ""))


def uniform_clip(x):
    per_axis = dict(scales=SCALES, zero_points=ZEROS + 9, quantization_axis=3, **limits(32, ""))
    low, high = (
        tf.constant(np.int32(ends).view(tf.qint32.as_numpy_dtype)) for ends in ([-100, 0, 50, -300], [200, 90, 60, 0])
    )
    stored = raw.UniformQuantize(input=x, Tout=tf.qint32, **per_axis)
    clipped = raw.UniformQuantizedClipByValue(operand=stored, min=low, max=high, **per_axis)
    return raw.UniformDequantize(input=clipped, Tout=tf.float32, **per_axis)


def symmetric(x, low, high, **options):
    return raw.QuantizeAndDequantizeV4(input=x, input_min=low, input_max=high, range_given=True, **options)


STEP = 6.1 / 255
# Each maps an input of [2, 6, 7, 4] to the output, and has the size of the output's step, or 0 for floats.
GRAPHS = {
    "conv_per_channel": (
        lambda x: fake(tf.nn.relu6(conv(fake(x), per_channel(weights(3, 3, 4, 5)), 2) + weights(5))),
        STEP,
    ),
    "bias_first": (lambda x: fake(weights(5) + conv(fake(x), fake(weights(1, 1, 4, 5), -0.7, 1.0))), STEP),
    "folded_batch_norm": (
        lambda x: fake(
            conv(fake(x), per_channel(weights(3, 3, 4, 5) * tf.math.rsqrt(weights(5) ** 2 + 1))) - weights(5)
        ),
        STEP,
    ),
    "separate_batch_norm": (
        lambda x: fake(tf.nn.relu(batch_norm(conv(fake(x), per_channel(weights(3, 2, 4, 5))), 5))),
        STEP,
    ),
    "depthwise": (
        lambda x: fake(tf.nn.depthwise_conv2d(fake(x), per_channel(weights(3, 3, 4, 2)), [1, 2, 2, 1], "VALID")),
        STEP,
    ),
    "dead_channel": (lambda x: fake(conv(fake(x), per_channel(weights(1, 1, 4, 3) * np.float32([1, 0, 1])))), STEP),
    "four_bits": (lambda x: fake(conv(fake(x, num_bits=4), per_channel(weights(3, 3, 4, 5), num_bits=4))), STEP),
    "sixteen_bits": (lambda x: fake(conv(fake(x, num_bits=16), per_channel(weights(3, 3, 4, 5)))), STEP),
    "pool_before_mark": (
        lambda x: fake(tf.nn.max_pool2d(conv(fake(x), fake(weights(1, 1, 4, 5))), 3, 2, "SAME")),
        STEP,
    ),
    "dense": (lambda x: fake(tf.matmul(tf.reshape(fake(x), [-1, 28]), fake(weights(9, 28)), transpose_b=True)), STEP),
    "residual": (lambda x: fake(tf.nn.relu(fake(x, -2.0, 1.7) + fake(x * x, 0.0, 3.3))), STEP),
    "joined": (lambda x: fake(tf.concat([fake(x, -1.0, 1.0), tf.pad(fake(x), [[0, 0]] * 3 + [[1, 2]])], 3)), STEP),
    "average": (lambda x: fake(tf.nn.avg_pool2d(fake(x), 3, 2, "SAME")), STEP),
    "dilated": (lambda x: fake(tf.nn.atrous_conv2d(fake(x), per_channel(weights(3, 3, 4, 5)), 2, "SAME")), STEP),
    "uniform_conv": (uniform_conv, 0.05),
    "uniform_clip": (uniform_clip, 0.002),
    "symmetric": (
        lambda x: conv(
            symmetric(x, -2.5, 2.0),
            symmetric(weights(3, 3, 4, 2), -1.0, 0.5, narrow_range=True),
        ),
        0,
    ),
    "unsigned": (lambda x: symmetric(x, 0.0, 1.3, signed_input=False, num_bits=5), 0),
    "mark_alone": (lambda x: raw.FakeQuantWithMinMaxArgs(inputs=x, min=-0.3, max=1.5, narrow_range=True), 0),
    "marks_per_channel": (
        lambda x: raw.FakeQuantWithMinMaxVarsPerChannel(inputs=x, min=[-1.0, 0, 0.5, -2], max=[1.0, 0, 2, -0.5]),
        0,
    ),
    "float_logits": (lambda x: conv(fake(x), per_channel(weights(3, 3, 4, 5))) + weights(5), 0),
    "float_weights": (lambda x: conv(fake(x), weights(3, 3, 2, 6), 1, [[0, 0], [1, 2], [0, 1], [0, 0]]), 0),
    "transposed": (lambda x: tf.nn.conv2d_transpose(x, weights(3, 2, 5, 4), [tf.shape(x)[0], 12, 13, 5], 2, "SAME"), 0),
    "transposed_valid": (
        lambda x: tf.nn.conv2d_transpose(x, weights(3, 3, 5, 4), [tf.shape(x)[0], 14, 15, 5], 2, "VALID"),
        0,
    ),
    "activations": (
        lambda x: tf.stack(
            [f(x) for f in (tf.nn.elu, tf.nn.selu, tf.nn.softplus, tf.nn.leaky_relu, tf.nn.gelu, tf.sigmoid, tf.tanh)]
        ),
        0,
    ),
    "softmaxes": (lambda x: tf.nn.softmax(x) + tf.nn.log_softmax(x) * tf.reduce_mean(x, [1, 2], keepdims=True), 0),
    "slices": (lambda x: x[-1, None, 5:0:-2, ..., 1:] + tf.slice(x, [0, 1, 0, 1], [1, 3, -1, 3]), 0),
    "shape_arithmetic": (lambda x: tf.reshape(x, [tf.shape(x)[0], -1, tf.reduce_prod(tf.shape(x)[2:])]), 0),
    "splits": (
        lambda x: tf.add_n(tf.split(x, 2, -1)) * tf.split(x, [2, -1], 3)[1] + tf.unstack(x, axis=3)[2][..., None],
        0,
    ),
    "mirrors": (
        lambda x: sum(tf.pad(x, [[0, 0], [2, 1], [1, 3], [0, 0]], mode) for mode in ("REFLECT", "SYMMETRIC")),
        0,
    ),
    "picks": (lambda x: tf.gather(tf.tile(x, [1, 2, 1, 1]), tf.argmax(x[0, :, :, 0], 1), axis=1), 0),
    "resizes": (
        lambda x: tf.stack(
            [
                resize(x, [9, 4], align_corners=corners, half_pixel_centers=centres)
                for resize in (v1.image.resize_bilinear, v1.image.resize_nearest_neighbor)
                for corners, centres in [(False, False), (True, False), (False, True)]
            ]
        ),
        0,
    ),
}


def graph_case(build, step):
    x = random.normal(size=(2, 6, 7, 4)).astype(np.float32)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        input = v1.placeholder(tf.float32, [None, 6, 7, 4], "input")
        y = session.run(tf.identity(build(input), "output"), {input: x})
    return graph.as_graph_def().SerializeToString(), packed(x), packed(y), step


def near_ties(mark):
    """Inputs at and around each edge between the mark's levels, for three channels."""
    levels = mark(np.linspace(-7, 7, 2**15, dtype=np.float32)[:, None, None].repeat(3, 1).repeat(3, 2)).numpy()
    edges = [np.convolve(np.unique(levels[:, channel, channel]), [0.5, 0.5], "valid") for channel in range(3)]
    ties = np.stack([np.resize(each, 256) for each in edges], 1).astype(np.float32)
    x = (ties.view(np.int32)[:, None, :, None] + np.arange(-3, 4, dtype=np.int32)[:, None, None]).view(np.float32)
    # Each channel's edges lie on the diagonal, for marks along either of the last two axes.
    x = np.concatenate([x.reshape(-1, 3, 1), np.full((2, 3, 1), [[[-9]], [[9]]], np.float32)]).repeat(3, 2)
    with tf.Graph().as_default() as graph:
        tf.identity(mark(v1.placeholder(tf.float32, x.shape, "input")), "output")
    return graph.as_graph_def().SerializeToString(), packed(x), packed(mark(x).numpy())


def symmetric_along(x, axis):
    """TensorFlow 2.22 builds this op, but its kernel then asks for scalar limits. So each channel runs alone."""
    if not tf.executing_eagerly():
        return symmetric(x, LOWS, HIGHS, axis=axis)
    return tf.stack(list(map(symmetric, tf.unstack(x, axis=axis), LOWS, HIGHS)), axis)


LOWS, HIGHS = [-6.0, -0.37, -2.9], [6.0, 1.9, 0.7]
MARKS = {
    "args": lambda x: raw.FakeQuantWithMinMaxArgs(inputs=x),
    "args_narrow": lambda x: raw.FakeQuantWithMinMaxArgs(inputs=x, min=-0.37, max=1.9, narrow_range=True, num_bits=7),
    "vars": lambda x: fake(x, -6.0, 6.0),
    "vars_narrow": lambda x: fake(x, -0.37, 1.9, narrow_range=True),
    "channels": lambda x: raw.FakeQuantWithMinMaxVarsPerChannel(inputs=x, min=LOWS, max=HIGHS),
    "signed": lambda x: symmetric(x, -2.9, 0.7),
    "signed_narrow": lambda x: symmetric(x, -0.37, 1.9, narrow_range=True, num_bits=7),
    "unsigned": lambda x: symmetric(x, 0.0, 1.9, signed_input=False, narrow_range=True),
    "signed_last_axis": lambda x: symmetric_along(x, axis=2),
    "signed_inner_axis": lambda x: symmetric_along(x, axis=1),
}


if __name__ == "__main__":
    programs = pickle.loads(Path(sys.argv[1]).read_bytes())
    answers = {name: answer(program) for name, program in programs.items()}
    graphs = {name: graph_case(*case) for name, case in GRAPHS.items()}
    ties = {name: near_ties(mark) for name, mark in MARKS.items()}
    Path(sys.argv[2]).write_bytes(pickle.dumps((answers, graphs, ties)))
