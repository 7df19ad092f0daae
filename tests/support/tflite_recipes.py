"""How to add each supported operator to a random model.

`VARIANTS` lists (name, dtype) for every operator and type. A name may end in a variant, as in "CONV_2D/grouped".
"""

import functools

import numpy as np
from flatbuffers import flexbuffers

from qfuse.dialects.tfl.definitions import DEFINITIONS
from qfuse.frontends.tflite.operators import OPS
from tests.support import tflite_random as layers
from tests.support.tflite_builder import Operator, Tensor, constant
from tests.support.tflite_random import fraction, is_quantized, partner

RECIPES = dict(layers.RECIPES)
# The types of the recipes that serve fewer than their operator takes.
_ONLY = {}


def recipe(names, only=None):
    """Registers `function(operator name, sampler, x)`."""

    def register(function):
        for name in names.split():
            RECIPES[name] = functools.partial(function, name.partition("/")[0])
            _ONLY[name] = only
        return function

    return register


def ints(values):
    return constant(values, np.int32)


def positive(sampler, x):
    """An input of numbers above 0, which some reference kernels insist on."""
    if not is_quantized(x.dtype):
        return sampler.input(x.shape, limits=(1, 9))
    like = Tensor((), x.dtype, x.scale, -100 if x.dtype == np.int8 else 0)
    return sampler.input(x.shape, limits=(like.zero_point, np.iinfo(x.dtype).max), like=like)


RECIPES |= {name: layers.arithmetic(name) for name in ("SUB", "MUL")}
RECIPES |= {name: layers.reduction(name) for name in ("REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL")}
RECIPES |= {"SUM": layers.reduction("SUM", requantizes=True), "L2_POOL_2D": layers.pool("L2_POOL_2D")}


@recipe("CONV_2D/hybrid DEPTHWISE_CONV_2D/hybrid FULLY_CONNECTED/hybrid", only=["float32"])
def hybrid(name, sampler, x):
    return RECIPES[name](sampler, x, hybrid=True)


@recipe("CONV_2D/grouped")
def grouped(_name, sampler, x):
    return layers.conv_2d(sampler, x, sampler.pick(*(n for n in range(1, 66) if x.shape[3] % n == 0)))


@recipe("CONV_2D/padded DEPTHWISE_CONV_2D/padded")
def padded(name, sampler, x):
    amounts = [[0, 0], *sampler.rng.integers(0, 4, (2, 2)), [0, sampler.pick(0, 0, 0, 1)]]
    return RECIPES[name](sampler, sampler.apply("PAD", [x, ints(amounts)], x))


@recipe("CONV_2D/narrow_bias FULLY_CONNECTED/narrow_bias", only=["int16"])
def narrow_bias(name, sampler, x):
    is_dense = name == "FULLY_CONNECTED"
    filter, bias = sampler.weights(x, (5, *[1, 1] * (not is_dense), x.shape[3]), 0)
    options = dict(keep_num_dims=True) if is_dense else dict(padding="SAME", stride_h=1, stride_w=1)
    inputs = [x, filter, constant(bias.data, np.int32, scale=bias.scale)]
    return sampler.apply(name, inputs, quantized_bias_type="INT32", **options)


@recipe("SOFTMAX/widening", only=["int8"])
def widening_softmax(name, sampler, x):
    return sampler.apply(name, [x], Tensor((), np.int16, 2**-16, -(2**15)), beta=1.0)


@recipe("BATCH_MATMUL/hybrid", only=["float32"])
def hybrid_matmul(name, sampler, x):
    x = x if x.shape[0] == 1 else sampler.input((1, *x.shape[1:]))
    weights = constant(sampler.rng.integers(-127, 128, (x.shape[3], sampler.size(1, 20))), np.int8, scale=0.01)
    return sampler.apply(name, [x, weights], asymmetric_quantize_inputs=sampler.chance(0.5))


@recipe("TRANSPOSE_CONV/hybrid", only=["float32"])
def hybrid_transpose_conv(name, sampler, x):
    filter, bias = sampler.weights(x, (4, 3, 3, x.shape[3]), 0, hybrid=True)
    filter.scale = np.resize(filter.scale, 4)
    inputs = [ints([x.shape[0], 2 * x.shape[1], 2 * x.shape[2], 4]), filter, x, bias]
    return sampler.apply(name, inputs, padding="SAME", stride_h=2, stride_w=2)


@recipe("TRANSPOSE_CONV")
def transpose_conv(name, sampler, x):
    size, stride, same = sampler.rng.integers(1, 5, 2), sampler.rng.integers(1, 4, 2), sampler.chance(0.5)
    pixels = (np.array(x.shape[1:3]) - 1) * stride + (1 if same else size) + sampler.rng.integers(0, stride)
    channels = sampler.pick(1, 3, 8, 17)
    filter, bias = sampler.weights(x, (channels, *size, x.shape[3]), 0)
    inputs = [ints([x.shape[0], *pixels, channels]), filter, x, *[bias] * sampler.chance(0.7)]
    options = dict(padding="SAME" if same else "VALID", stride_h=stride[0], stride_w=stride[1])
    return sampler.apply(name, inputs, **options, **sampler.activation())


@recipe("BATCH_MATMUL")
def batch_matmul(name, sampler, x):
    adj_x, adj_y = sampler.chance(0.3), sampler.chance(0.5)
    matrix = [x.shape[2 if adj_x else 3], sampler.pick(*layers.CHANNELS)][:: -1 if adj_y else 1]
    other = sampler.input([*sampler.pick(x.shape[:2], (1, x.shape[1]), ()), *matrix])
    return sampler.apply(name, [x, other], adj_x=adj_x, adj_y=adj_y)


@recipe("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(name, sampler, _x, extent=None):
    (batch, steps), depth, units = extent or sampler.rng.integers(1, 5, 2), sampler.size(1, 20), sampler.size(1, 20)
    time_major, quantized = sampler.chance(0.3), sampler.dtype == np.int8
    x = sampler.input((steps, batch, depth) if time_major else (batch, steps, depth))
    weights, biases = [], []
    for columns in [depth] * 4 + [units] * 4:
        values, scale = sampler.rng.integers(-127, 128, (units, columns)), sampler.rng.uniform(0.002, 0.01)
        weights.append(constant(values, np.int8, scale=scale) if quantized else constant(values * scale, np.float32))
    for weight in weights[:4]:
        values, scale = sampler.rng.normal(0, 1, units), quantized and np.float32(weight.scale) * np.float32(x.scale)
        biases.append(constant(values / scale, np.int32, scale=scale) if quantized else constant(values, np.float32))
    hidden = dict(scale=sampler.rng.uniform(0.005, 0.008), zero_point=sampler.size(-9, 9)) if quantized else {}
    cell = dict(dtype=np.int16, scale=2.0 ** -sampler.size(9, 15)) if quantized else dict(dtype=np.float32)
    states = [Tensor((batch, units), x.dtype, variable=True, **hidden), Tensor((batch, units), variable=True, **cell)]
    output = Tensor((*x.shape[:2], units), x.dtype, **hidden)
    options = dict(fused_activation_function="TANH", cell_clip=sampler.pick(0.0, 0.7, 10.0), time_major=time_major)
    inputs = [x, *weights, *[None] * 3, *biases, None, None, *states, *[None] * 4]
    inner = [Tensor((0,), np.float32) for _ in range(4)] + [Tensor((0,), x.dtype, **hidden)]
    sampler.graph.operators.append(Operator(name, inputs, [output], options, inner))
    return output


@recipe("TFLite_Detection_PostProcess")
def detection(name, sampler, _x):
    """So many boxes survive that all outputs are filled: the reference leaves the rest undefined."""
    boxes, classes, quantized = sampler.size(100, 200), sampler.size(1, 5), sampler.dtype == np.uint8
    anchors = np.hstack([sampler.rng.integers(0, 256, (boxes, 2)), sampler.rng.integers(20, 90, (boxes, 2))])
    codes = sampler.input((1, boxes, 4), like=Tensor((), np.uint8, 0.03, 120) if quantized else None)
    scores = sampler.input((1, boxes, classes + sampler.chance(0.5)), like=fraction(sampler.dtype))
    anchors = constant(anchors, np.uint8, scale=1 / 256) if quantized else constant(anchors / 256, np.float32)
    options = dict(max_detections=sampler.size(1, 6), max_classes_per_detection=1, num_classes=classes)
    options |= dict(nms_score_threshold=-99.0, nms_iou_threshold=sampler.pick(0.1, 0.5))
    options |= dict(y_scale=10.0, x_scale=9.0, h_scale=5.0, w_scale=6.0)
    outputs = [Tensor((), np.float32) for _ in range(4)]
    data = bytes(flexbuffers.Dumps(options))
    sampler.graph.operators.append(Operator(name, [codes, scores, anchors], outputs, custom_options=data))
    return outputs[-1]


@recipe("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 ABS ELU EXP SIN COS SQUARE NEG SIGN FLOOR CEIL ROUND LOGICAL_NOT")
@recipe("ZEROS_LIKE")
def unary(name, sampler, x):
    return sampler.apply(name, [x], sampler.pick(x, None, None))


@recipe("HARD_SWISH")
def hard_swish(name, sampler, x):
    scale = x.scale and x.scale * sampler.rng.uniform(0.3, 1.2)
    return sampler.apply(name, [x], Tensor((), x.dtype, **sampler.quantization(x.dtype) | dict(scale=scale)))


@recipe("LOG SQRT RSQRT")
def of_positive(name, sampler, x):
    return sampler.apply(name, [positive(sampler, x)])


@recipe("LOGISTIC TANH")
def s_curve(name, sampler, x):
    return sampler.apply(name, [x], fraction(x.dtype, signed=name == "TANH"))


@recipe("L2_NORMALIZATION")
def l2_normalization(name, sampler, x):
    return sampler.apply(name, [x], fraction(x.dtype, signed=True), fused_activation_function="NONE")


@recipe("LOG_SOFTMAX")
def log_softmax(name, sampler, x):
    return sampler.apply(name, [x], Tensor((), np.int8, 1 / 16, 127) if x.scale else x)


@recipe("GELU")
def gelu(name, sampler, x):
    return sampler.apply(name, [x], approximate=sampler.chance(0.5))


@recipe("LEAKY_RELU")
def leaky_relu(name, sampler, x):
    return sampler.apply(name, [x], alpha=sampler.pick(0.1, 0.2, 1.5, -0.5))


@recipe("SQUARED_DIFFERENCE LOGICAL_AND LOGICAL_OR")
def binary(name, sampler, x):
    return sampler.apply(name, [x, partner(sampler, x)])


@recipe("PRELU")
def prelu(name, sampler, x):
    return sampler.apply(
        name, [x, sampler.input(x.shape[-sampler.size(1, 4) :], np.int8 if x.dtype == np.int16 else None)]
    )


@recipe("ATAN2")
def atan2(name, sampler, x):
    return sampler.apply(name, [x, sampler.input(x.shape)])


@recipe("MAXIMUM MINIMUM")
def extreme(name, sampler, x):
    return sampler.apply(name, [x, partner(sampler, x, like=x)], x)


@recipe("DIV FLOOR_DIV FLOOR_MOD")
def division(name, sampler, x):
    divisor = partner(sampler, x, limits=sampler.pick((1, 9), (-9, -1)))
    return sampler.apply(name, [x, divisor], **sampler.activation() if name == "DIV" else {})


@recipe("POW")
def power(name, sampler, x):
    return sampler.apply(name, [positive(sampler, x), x])


@recipe("ADD_N")
def add_n(name, sampler, x):
    return sampler.apply(name, [x, sampler.input(x.shape), x])


@recipe("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL")
def comparison(name, sampler, x):
    return sampler.apply(name, [x, sampler.pick(x, *[partner(sampler, x)] * 3)], dtype=bool)


@recipe("SELECT SELECT_V2")
def select(name, sampler, x):
    condition = sampler.input(sampler.pick(x.shape, x.shape[:1] if name == "SELECT" else x.shape[2:]), bool)
    return sampler.apply(name, [condition, x, sampler.input(x.shape, like=x)], x)


@recipe("QUANTIZE")
def quantize(name, sampler, x):
    targets = {"float32": (np.int8, np.uint8, np.int16), "int16": (np.int8, np.int16)}
    return sampler.apply(name, [x], dtype=sampler.pick(*targets.get(x.dtype.name, (np.int8, np.uint8))))


@recipe("DEQUANTIZE")
def dequantize(name, sampler, x):
    return sampler.apply(name, [x], dtype=np.float32)


@recipe("CAST")
def cast(name, sampler, x):
    narrow = [] if x.dtype == np.float32 else [np.uint8, np.int16]
    return sampler.apply(name, [x], Tensor((), sampler.pick(np.float32, np.int32, np.int64, bool, *narrow)))


@recipe("REDUCE_PROD")
def product(name, sampler, _x):
    x = sampler.input((3, 4, 5), limits=(-3, 3))
    return sampler.apply(name, [x, ints([sampler.size(-3, 2)])], keep_dims=sampler.chance(0.5))


@recipe("ARG_MAX ARG_MIN", only=["float32", "int8", "uint8", "int32", "bool"])
def position(name, sampler, x):
    wide = sampler.pick("INT32", "INT64")
    return sampler.apply(name, [x, ints(sampler.size(-4, 3))], dtype=np.dtype(wide.lower()), output_type=wide)


@recipe("SQUEEZE")
def squeeze(name, sampler, x):
    ones = tuple(axis - 4 * sampler.chance(0.5) for axis, size in enumerate(x.shape) if size == 1)
    return sampler.apply(name, [x], x, squeeze_dims=ones[: sampler.size(0, 1)])


@recipe("EXPAND_DIMS")
def expand_dims(name, sampler, x):
    return sampler.apply(name, [x, ints(sampler.size(-5, 4))], x)


@recipe("TRANSPOSE")
def transpose(name, sampler, x):
    return sampler.apply(name, [x, ints(sampler.rng.permutation(4))], x)


@recipe("REVERSE_V2")
def reverse(name, sampler, x):
    return sampler.apply(name, [x, ints([sampler.size(0, 3)])], x)


@recipe("BROADCAST_TO")
def broadcast_to(name, sampler, x):
    return sampler.apply(name, [x, ints([2, *(3 if size == 1 else size for size in x.shape)])], x)


@recipe("TILE")
def tile(name, sampler, x):
    return sampler.apply(name, [x, ints(sampler.rng.integers(1, 3, 4))], x)


@recipe("PAD PADV2", only=["float32", "int8", "uint8", "int16", "int32", "int64"])
def pad(name, sampler, x):
    fill = [constant(sampler.size(0, 99), x.dtype, scale=x.scale, zero_point=x.zero_point)] * (name == "PADV2")
    return sampler.apply(name, [x, ints(sampler.rng.integers(0, 3, (4, 2))), *fill], x)


@recipe("MIRROR_PAD", only=["float32", "int8", "uint8", "int16", "int32", "int64"])
def mirror_pad(name, sampler, x):
    symmetric = sampler.chance(0.5)
    amounts = [sampler.rng.integers(0, min(size + symmetric, 4), 2) for size in x.shape]
    return sampler.apply(name, [x, ints(amounts)], x, mode="SYMMETRIC" if symmetric else "REFLECT")


@recipe("SLICE")
def slice_(name, sampler, x):
    begin = sampler.rng.integers(0, x.shape)
    sizes = [sampler.pick(-1, sampler.size(1, rest)) for rest in x.shape - begin]
    return sampler.apply(name, [x, ints(begin), ints(sizes)], x)


@recipe("STRIDED_SLICE")
def strided_slice(name, sampler, x):
    count = sampler.size(1, 4)
    shape, masks = np.array(x.shape[:count]), dict(begin_mask=sampler.size(0, 15), end_mask=sampler.size(0, 15))
    steps, begin = sampler.rng.choice([1, 1, 2, 3, -1, -2], count), sampler.rng.integers(0, shape)
    end = begin + steps * sampler.rng.integers(1, 9, count)
    end = np.where(end < 0, -shape - 1, end)
    kind = sampler.pick("shrink_axis_mask", "new_axis_mask", "ellipsis_mask", None)
    if kind == "shrink_axis_mask":
        masks[kind] = sum(1 << axis for axis in range(count) if steps[axis] == 1)
    elif kind:
        masks[kind] = 1 << (count - 1)
    return sampler.apply(name, [x, ints(begin - shape * sampler.chance(0.3)), ints(end), ints(steps)], x, **masks)


@recipe("SPLIT", only=["float32", "int8", "uint8", "int16", "int32", "int64"])
def split(name, sampler, x):
    axis = sampler.size(-4, 3)
    count = next((count for count in (4, 3, 2) if x.shape[axis] % count == 0), 1)
    return sampler.apply(name, [ints(axis), x], x, count=count, num_splits=count)


@recipe("SPLIT_V", only=["float32", "int8", "uint8", "int16", "int32", "int64"])
def split_v(name, sampler, x):
    axis = sampler.size(-4, 3)
    sizes = [sampler.size(1, x.shape[axis] - 1), -1] if x.shape[axis] > 1 else [1]
    return sampler.apply(name, [x, ints(sizes), ints(axis)], x, count=len(sizes), num_splits=len(sizes))


@recipe("UNPACK", only=["float32", "int8", "uint8", "int16", "int32", "bool"])
def unpack(name, sampler, x):
    axis = int(np.argmin(x.shape[1:])) - 3
    return sampler.apply(name, [x], x, count=x.shape[axis], num=x.shape[axis], axis=axis)


@recipe("PACK", only=["float32", "int8", "uint8", "int16", "int32", "int64"])
def pack(name, sampler, x):
    return sampler.apply(name, [x, sampler.input(x.shape, like=x)], x, values_count=2, axis=sampler.size(-5, 4))


@recipe("CONCATENATION")
def concatenation(name, sampler, x):
    axis, shape = sampler.pick(-1, 3, 2, 1, 0), list(x.shape)
    shape[axis] = sampler.size(1, 9)
    other = sampler.input(shape, like=None if x.dtype == np.uint8 else x)
    return sampler.apply(name, [x, other, *[x] * sampler.chance(0.3)], x, axis=axis)


@recipe("SPACE_TO_DEPTH DEPTH_TO_SPACE", only=["float32", "int8", "uint8", "int32", "int64"])
def regroup_depth(name, sampler, _x):
    block = sampler.size(1, 3)
    x = sampler.input((2, 2 * block, 3 * block, block**2 * sampler.size(1, 3)))
    return sampler.apply(name, [x], x, block_size=block)


@recipe("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", only=["float32", "int8", "uint8", "int16", "int32", "int64"])
def regroup_batch(name, sampler, _x):
    axes = sampler.size(1, 2)
    block, amounts = sampler.rng.integers(1, 4, axes), sampler.rng.integers(0, 2, (axes, 2))
    x = sampler.input((2 * block.prod(), *(4 * block - amounts.sum(1)), sampler.size(1, 5)))
    return sampler.apply(name, [x, ints(block), ints(amounts if name.startswith("SPACE") else amounts // [1, 2])], x)


@recipe("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def resize(name, sampler, x):
    size = sampler.pick(np.multiply(x.shape[1:3], 2), sampler.rng.integers(1, 20, 2))
    mode = sampler.pick(dict(align_corners=True), dict(half_pixel_centers=True), dict(align_corners=False))
    return sampler.apply(name, [x, ints(size)], x, **mode)


@recipe("GATHER")
def gather(name, sampler, x):
    axis = sampler.size(0, 3)
    shared = sampler.size(0, min(axis, 1))
    shape = (*x.shape[:shared], *sampler.pick((), (3,), (2, 2)))
    indices = sampler.input(shape, sampler.pick(np.int32, np.int64), limits=(0, x.shape[axis] - 1))
    return sampler.apply(name, [x, indices], x, axis=axis, batch_dims=shared)


@recipe("GATHER_ND")
def gather_nd(name, sampler, _x):
    x = sampler.input((3, 4, 5))
    return sampler.apply(name, [x, sampler.input((2, 3, sampler.size(1, 3)), np.int32, limits=(0, 2))], x)


@recipe("EMBEDDING_LOOKUP", only=["float32", "int8"])
def embedding_lookup(name, sampler, x):
    values = sampler.rng.integers(-127, 128, (9, sampler.size(1, 20)))
    scales = sampler.rng.uniform(0.01, 0.1, sampler.pick(1, 9))
    table = constant(values, np.int8, scale=scales) if x.scale else constant(values, np.float32)
    return sampler.apply(name, [sampler.input((5,), np.int32, limits=(0, 8)), table], dtype=np.float32)


@recipe("ONE_HOT", only=["float32", "int32", "int64", "bool"])
def one_hot(name, sampler, x):
    indices = sampler.input((3, 4), np.int32, limits=(-1, 5))
    return sampler.apply(name, [indices, ints(5), constant(7, x.dtype), constant(0, x.dtype)], axis=sampler.size(-1, 2))


@recipe("DYNAMIC_UPDATE_SLICE", only=["float32", "int8", "int32", "int64", "bool"])
def dynamic_update_slice(name, sampler, x):
    update = sampler.input(sampler.rng.integers(1, np.add(x.shape, 1)), like=x)
    return sampler.apply(name, [x, update, sampler.input((4,), np.int32, limits=(-2, 9))], x)


@recipe("SHAPE")
def shape_of(name, sampler, x):
    return sampler.apply(name, [x], dtype=np.int32, out_type="INT32")


@recipe("RANK")
def rank_of(name, sampler, x):
    return sampler.apply(name, [x], dtype=np.int32)


@recipe("BROADCAST_ARGS")
def broadcast_args(name, sampler, x):
    return sampler.apply(name, [constant([3, 1, sampler.size(1, 9)], x.dtype), constant([4, 1], x.dtype)])


@recipe("FILL", only=["float32", "int8", "int16", "int32", "int64", "bool"])
def fill(name, sampler, x):
    return sampler.apply(name, [ints(x.shape), sampler.input((), like=x)], x)


@recipe("RANGE")
def range_(name, sampler, x):
    bounds = sampler.pick((0, 10, 1), (3.5, 17, 2.25), (9, -4, -3))
    return sampler.apply(name, [constant(bound, x.dtype) for bound in bounds])


def _types(name):
    declared = DEFINITIONS[OPS[name.partition("/")[0]]].types
    return _ONLY.get(name) or [kind for kind in declared if not kind.startswith(("plain", "float16"))]


VARIANTS = [(name, dtype) for name in RECIPES for dtype in _types(name)]
# These make inputs of their own, and give results that other recipes cannot build on.
_ALONE = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "TFLite_Detection_PostProcess")


def one_op(name, dtype, seed):
    return layers.one_op(name, seed, dtype, RECIPES)


def graph(dtype, seed):
    usable = {name: RECIPES[name] for name, kind in VARIANTS if kind == dtype and name not in _ALONE}
    return layers.graph(seed, dtype, usable)
