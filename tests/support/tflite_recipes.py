"""How to add each supported operator to a random model.

`VARIANTS` lists (name, dtype) for every operator and type. A name may end in a variant, as in "CONV_2D/grouped".
"""

import numpy as np
from flatbuffers import flexbuffers

from qfuse.dialects.tfl.definitions import DEFINITIONS
from qfuse.frontends.tflite.operators import OPS
from tests.support import tflite_movement_recipes  # noqa: F401
from tests.support import tflite_random as layers
from tests.support.tflite_builder import Operator, Tensor, constant
from tests.support.tflite_random import fraction, is_quantized, partner
from tests.support.tflite_recipe_table import ONLY, RECIPES, ints, recipe


def positive(sampler, x):
    """An input of numbers above 0, which some reference kernels insist on."""
    if not is_quantized(x.dtype):
        return sampler.input(x.shape, limits=(1, 9))
    like = Tensor((), x.dtype, x.scale, -100 if x.dtype == np.int8 else 0)
    return sampler.input(x.shape, limits=(like.zero_point, np.iinfo(x.dtype).max), like=like)


RECIPES |= {name: layers.arithmetic(name) for name in ("SUB", "MUL")}
RECIPES |= {name: layers.reduction(name) for name in ("REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL")}
RECIPES |= {"SUM": layers.reduction("SUM", requantizes=True), "L2_POOL_2D": layers.pool("L2_POOL_2D")}


@recipe("CONV_2D/hybrid DEPTHWISE_CONV_2D/hybrid FULLY_CONNECTED/hybrid SVDF/hybrid", only=["float32"])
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


@recipe("CONV_3D CONV_3D_TRANSPOSE")
def volume(name, sampler, _x):
    size, stride, same = sampler.rng.integers(1, 4, 3), sampler.rng.integers(1, 3, 3), sampler.chance(0.5)
    x, channels = sampler.input((sampler.size(1, 2), 5, 6, 7, sampler.size(1, 9))), sampler.pick(1, 3, 8, 17)
    options = dict(zip(("stride_d", "stride_h", "stride_w"), stride, strict=True), padding="SAME" if same else "VALID")
    if name == "CONV_3D":
        options |= {f"dilation_{axis}_factor": sampler.size(1, 2) for axis in "dhw"}
        inputs = [x, *sampler.weights(x, (*size, x.shape[4], channels), 4)]
    else:
        pixels = (np.array(x.shape[1:4]) - 1) * stride + (1 if same else size) + sampler.rng.integers(0, stride)
        filter, bias = sampler.weights(x, (*size, channels, x.shape[4]), 3)
        inputs = [ints([x.shape[0], *pixels, channels]), filter, x, bias]
    return sampler.apply(name, inputs, **options, **sampler.activation())


@recipe("Convolution2DTransposeBias")
def transpose_conv_bias(name, sampler, x):
    size, stride, same = sampler.rng.integers(1, 5, 2), sampler.rng.integers(1, 4, 2), sampler.chance(0.5)
    inputs, output = [x, *sampler.weights(x, (sampler.pick(1, 3, 17), *size, x.shape[3]), 0)], Tensor((), np.float32)
    data = np.int32([1 if same else 2, *stride[::-1]]).tobytes()
    sampler.graph.operators.append(Operator(name, inputs, [output], custom_options=data))
    return output


@recipe("SVDF")
def svdf(name, sampler, _x, kept=np.int16, hybrid=False):
    batch, units, rank, memory = sampler.size(1, 2), sampler.size(1, 20), sampler.size(1, 2), sampler.size(1, 9)
    x, peak = sampler.input((batch, sampler.size(1, 40))), np.iinfo(kept).max
    features, times = (
        sampler.rng.uniform(-1, 1, (units * rank, x.shape[1])),
        sampler.rng.uniform(-1, 1, (units * rank, memory)),
    )
    bias, state = sampler.rng.normal(0, 1, units), Tensor((batch, times.size), np.float32, variable=True)
    output, options = Tensor((batch, units), x.dtype), sampler.activation()
    if x.scale:
        reach = 150 * x.scale * x.shape[1] ** 0.5
        state.dtype, state.scale, state.zero_point = kept, reach / peak, 9 * (kept == np.int8)
        output.scale, output.zero_point = reach * (rank * memory) ** 0.5 / 200, sampler.size(-20, 20)
        scale, options = state.scale / 4096 * (32 if kept == np.int8 else 1), dict(fused_activation_function="RELU")
        weights = [constant(features * 127, np.int8, scale=1 / 127), constant(times * state.scale / scale * 0.99, kept)]
        weights[1].scale = scale / state.scale
        weights.append(constant(bias / scale, np.int32, scale=scale))
    else:
        weights = [constant(each, np.float32) for each in (features, times, bias)]
    if hybrid:
        weights[:2] = (constant(each * 127, np.int8, scale=1 / 127) for each in (features, times))
        options["asymmetric_quantize_inputs"] = sampler.chance(0.5)
    return sampler.graph.add(name, [x, *weights, state], output, rank=rank, **options)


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


@recipe("TFLite_Detection_PostProcess/regular", only=["uint8"])
def regular_detection(name, sampler, x):
    return detection(name, sampler, x, boxes=6, use_regular_nms=True, detections_per_class=sampler.pick(1, 2, 100))


@recipe("TFLite_Detection_PostProcess")
def detection(name, sampler, _x, boxes=None, **more):
    """So many boxes survive that all outputs are filled: the reference leaves the rest undefined."""
    boxes, classes, quantized = boxes or sampler.size(100, 200), sampler.size(1, 5), sampler.dtype == np.uint8
    anchors = np.hstack([sampler.rng.integers(0, 256, (boxes, 2)), sampler.rng.integers(20, 90, (boxes, 2))])
    codes = sampler.input((1, boxes, 4), like=Tensor((), np.uint8, 0.03, 120) if quantized else None)
    like = sampler.pick(fraction(sampler.dtype), None)
    scores = sampler.input((1, boxes, classes + sampler.chance(0.5)), like=like)
    anchors = constant(anchors, np.uint8, scale=1 / 256) if quantized else constant(anchors / 256, np.float32)
    options = dict(max_detections=sampler.size(1, 6), max_classes_per_detection=1, num_classes=classes)
    options |= dict(nms_score_threshold=-99.0, nms_iou_threshold=sampler.pick(0.1, 0.5))
    options |= dict(y_scale=10.0, x_scale=9.0, h_scale=5.0, w_scale=6.0, **more)
    outputs = [Tensor((), np.float32) for _ in range(4)]
    data = bytes(flexbuffers.Dumps(options))
    sampler.graph.operators.append(Operator(name, [codes, scores, anchors], outputs, custom_options=data))
    return outputs[-1]


@recipe("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def suppression(name, sampler, _x):
    """The scores are distinct, since the reference orders equal ones by chance."""
    count, is_soft = sampler.size(4, 12), name.endswith("5")
    scores, numbers = (
        constant(sampler.rng.permutation(count) / count, np.float32),
        [sampler.pick(0.1, 0.5), 0.3, sampler.pick(0, 0.4)],
    )
    inputs = [sampler.input((count, 4)), scores, ints(sampler.size(1, 9))]
    inputs += [constant(number, np.float32) for number in numbers[: 2 + is_soft]]
    outputs = [Tensor((), np.int32), *[Tensor((), np.float32)] * is_soft, Tensor((), np.int32)]
    return sampler.graph.add(name, inputs, outputs)[0]


@recipe("TOPK_V2")
def top_k(name, sampler, _x):
    """Small, as are the next: the interpreter takes their loops an element at a time."""
    x = sampler.input((2, sampler.size(1, 9)), limits=(1, 5))
    outputs = [Tensor((), x.dtype, x.scale, x.zero_point), Tensor((), np.int32)]
    return sampler.graph.add(name, [x, ints(sampler.size(1, x.shape[-1]))], outputs)[0]


@recipe("CUMSUM")
def running_total(name, sampler, x):
    options = dict(exclusive=sampler.chance(0.5), reverse=sampler.chance(0.5))
    return sampler.apply(name, [x, ints(sampler.size(-4, 3))], **options)


@recipe("SCATTER_ND", only=["float32", "int8", "uint8", "int32", "int64", "bool"])
def scatter(name, sampler, _x):
    x, rank, depth = sampler.input((2, 1, 3, 2)), sampler.size(1, 4), sampler.size(1, 2)
    indices = sampler.input((*x.shape[:rank], depth), np.int32, limits=(0, 2))
    return sampler.apply(name, [indices, x, ints([*[3] * depth, *x.shape[rank:]])], x)


@recipe("RFFT2D REAL IMAG COMPLEX_ABS", only=["float32"])
def spectrum(name, sampler, x):
    # A flat input would have no imaginary parts, and so nothing for the tolerance to go by.
    x = sampler.apply("MUL", [x, constant(sampler.rng.random(x.shape), np.float32)])
    lengths = [sampler.pick(1, 2, 8), sampler.pick(4, 32, 512)]
    spectrum = sampler.graph.add("RFFT2D", [x, ints(lengths)], Tensor((), np.complex64))
    return sampler.graph.add(name.replace("RFFT2D", "COMPLEX_ABS"), [spectrum], Tensor((), np.float32))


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


def _types(name):
    declared = DEFINITIONS[OPS[name.partition("/")[0]]].types
    return ONLY.get(name) or [kind for kind in declared if not kind.startswith(("plain", "float16"))]


VARIANTS = [(name, dtype) for name in RECIPES for dtype in _types(name)]
# These make inputs of their own, and give results that other recipes cannot build on.
_ALONE = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "TFLite_Detection_PostProcess", "SVDF", "Convolution2DTransposeBias")
_ALONE += ("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "TOPK_V2", "RFFT2D", "REAL", "IMAG", "COMPLEX_ABS")


def one_op(name, dtype, seed):
    return layers.one_op(name, seed, dtype, RECIPES)


def graph(dtype, seed):
    usable = {name: RECIPES[name] for name, kind in VARIANTS if kind == dtype and name.partition("/")[0] not in _ALONE}
    return layers.graph(seed, dtype, usable)
