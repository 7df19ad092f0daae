"""A valid node of every ONNX operator that qfuse reads, on edge values where it takes them."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from tests.support.onnx_builder import Graph


class Example(NamedTuple):
    """The first operand is the model's input. The others are constants, and None is left out."""

    operator: str
    operands: tuple
    attributes: dict
    opset: int
    count: int

    def __str__(self):
        return f"{self.operator}-{self.opset}"

    def bytes(self, shape=None):
        graph, (x, *constants) = Graph(self.opset), self.operands
        first = "" if x is None else graph.input(shape or x.shape, x.dtype)
        domain, _, operator = self.operator.rpartition(".")
        add, rest = getattr(graph, operator), ["" if each is None else each for each in constants]
        outputs = add(first, *rest, count=self.count, domain=domain)
        for name, value in self.attributes.items():
            kind = onnx.AttributeProto.INTS if isinstance(value, list) and not value else None
            graph.nodes[0].attribute.append(helper.make_attribute(name, value, attr_type=kind))
        return graph.bytes(*([outputs] if self.count == 1 else outputs))


def example(operator, *operands, opset=21, count=1, **attributes):
    arrays = tuple(None if each is None else np.asarray(each) for each in operands)
    return Example(operator, arrays, attributes, opset, count)


def floats(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


def stored(dtype, *shape):
    return np.random.default_rng(len(shape)).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


F, I8, U8, I32 = np.float32, np.int8, np.uint8, np.int32
FINITE = F([-100, -2.5, -1.5, -1, -0.5, -0.0, 0, 0.5, 1, 1.5, 2.5, 100])
EDGES = F([*FINITE, np.inf, -np.inf, np.nan])
INTEGERS, TRUTHS = I32([-7, -2, -1, 1, 2, 7]), np.array([False, True])
IMAGE, MATRIX, BYTES = floats(1, 4, 5, 6), floats(3, 4), stored(U8, 1, 4, 5, 6)
ROW = np.arange(300, dtype=F).reshape(1, 1, 1, -1)
IN, WEIGHT, OUT = (F(0.02), U8(120)), (F(0.01), I8(2)), (F(0.3), U8(100))

_UNARY = """Identity Neg Abs Floor Ceil Round Reciprocal Sqrt Exp Log Sin Cos Tanh Erf Sigmoid IsNaN Relu LeakyRelu Elu
    Selu Softplus HardSigmoid HardSwish IsInf Asin Acos Atan Sinh Cosh Asinh Acosh Atanh"""
_BINARY = "Add Sub Mul Div Pow Equal Less LessOrEqual Greater GreaterOrEqual Max Min Sum Mean"
_REDUCTIONS = "Sum Mean Max Min Prod SumSquare L1 L2 LogSumExp"
_WINDOWS = [
    {},
    dict(pads=[1, 0, 0, 1], strides=[2, 3]),
    dict(auto_pad="SAME_UPPER", strides=[2, 2]),
    dict(auto_pad="SAME_LOWER", strides=[2, 1]),
    dict(auto_pad="VALID", strides=[2, 2]),
]
_POOLS = [dict(kernel_shape=[2, 3], ceil_mode=ceil_mode, **window) for window in _WINDOWS for ceil_mode in (0, 1)]
_AVERAGES = [dict(count_include_pad=counted, **pool) for pool in _POOLS for counted in (0, 1)]
_SOURCES = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")

EXAMPLES = [
    *(example(name, EDGES) for name in _UNARY.split()),
    *(example(name, FINITE) for name in ("Sign", "Tan", "Mish", "Gelu", "com.microsoft.Gelu")),
    *(example(name, EDGES, opset=29) for name in ("Log1p", "Expm1")),
    example("Swish", FINITE, alpha=0.5, opset=24),
    example("Gelu", FINITE, approximate="tanh"),
    *(example(name, EDGES[:, None], EDGES) for name in _BINARY.split()),
    *(example(name, INTEGERS[:, None], INTEGERS) for name in ("Div", "Mod", "Max")),
    *(example("Pow", EDGES, F(exponent)) for exponent in (0, 0.5, 1, 2, 3, -1)),
    example("Pow", INTEGERS, I32(2)),
    example("Mod", EDGES[:, None], EDGES, fmod=1),
    *(example(name, TRUTHS[:, None], TRUTHS) for name in ("And", "Or", "Xor")),
    example("Not", TRUTHS),
    example("Where", TRUTHS[:, None], EDGES, F(3)),
    example("PRelu", EDGES, F([-0.5])),
    example("Clip", FINITE, F(-2), F(0)),
    example("Clip", EDGES, F(-1), F(1)),
    example("Clip", EDGES, F(1), F(-1)),
    example("Clip", EDGES, min=0.0, opset=9),
    example("Cast", EDGES, to=onnx.TensorProto.BOOL),
    example("Cast", FINITE, to=onnx.TensorProto.INT8),
    example("Cast", INTEGERS * 100, to=onnx.TensorProto.UINT8),
    example("CastLike", FINITE, I32(0)),
    example("Dropout", MATRIX, F(0.5), False, seed=1, count=2),
    example("CumSum", MATRIX, -1, exclusive=1, reverse=1),
    *(example(f"Reduce{name}", MATRIX, [-1], keepdims=0) for name in _REDUCTIONS.split()),
    *(example(f"Reduce{name}", MATRIX, np.int64([]), noop_with_empty_axes=1) for name in _REDUCTIONS.split()),
    *(example(f"Reduce{name}", INTEGERS[:5], axes=[0], opset=11) for name in ("Sum", "Mean", "Max", "Prod", "L1")),
    *(
        example(name, F([[1, 3, 3, 1]]), axis=1, select_last_index=last)
        for name in ("ArgMax", "ArgMin")
        for last in (0, 1)
    ),
    *(example(name, IMAGE, axis=1, opset=opset) for name in ("Softmax", "LogSoftmax") for opset in (11, 13)),
    example("Softmax", F([[-np.inf, 1, 1e30], [-1e30, -np.inf, 0]])),
    example("Shape", IMAGE, start=-9, end=-1),
    example("Size", IMAGE),
    example("Transpose", IMAGE, perm=[0, 2, 3, 1]),
    example("Concat", MATRIX, MATRIX[:0], MATRIX, axis=-2),
    example("Squeeze", floats(1, 2, 1), [-1]),
    example("Squeeze", floats(1, 2, 1), axes=[], opset=11),
    example("Unsqueeze", MATRIX, [-1, 0]),
    example("Expand", MATRIX, [2, 1, 1]),
    example("Tile", MATRIX, [2, 0]),
    example("Gather", MATRIX, [[-4, 3]], axis=1),
    example("Reshape", IMAGE, [0, -1, 0]),
    example("Flatten", IMAGE, axis=-4),
    example("Slice", IMAGE, [9, -2], [-(2**63), 2**63 - 1], [3, 1], [-2, 1]),
    example("Slice", MATRIX, [-9, 0], [-9, 9], [0, 1], [-1, 1]),
    example("Slice", MATRIX, starts=[1], ends=[-1], axes=[1], opset=9),
    example("Split", IMAGE, [1, 4], axis=2, count=2, opset=13),
    example("Split", IMAGE, num_outputs=3, axis=2, count=3),
    *(example("Pad", MATRIX, [2, 1], F(7), [-1], mode=mode) for mode in ("constant", "reflect", "edge", "wrap")),
    *(example("Pad", MATRIX, [1, -1, 0, 1], mode=mode) for mode in ("constant", "reflect", "edge")),
    example("Pad", MATRIX, pads=[1, 0, 0, 2], value=2.0, opset=10),
    *(example("DepthToSpace", floats(1, 8, 2, 3), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    example("DepthToSpace", floats(0, 8, 2, 3), blocksize=2),
    *(example("SpaceToDepth", floats(batch, 2, 4, 6), blocksize=2) for batch in (1, 0)),
    example("SpaceToDepth", floats(1, 2, 4, 6), blocksize=2, mode="CRD", opset=28),
    example("Trilu", MATRIX, -1, upper=0),
    *(
        example("Resize", ROW, None, F([1, 1, 1, scale]), coordinate_transformation_mode=source, nearest_mode=nearest)
        for scale in (1 / 3, 0.9, 1.3, 1.001)
        for source in _SOURCES
        for nearest in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    ),
    *(
        example("Resize", IMAGE, None, *amounts, mode="linear", coordinate_transformation_mode=source)
        for amounts in ([F([1, 1, 0.3, 1.7])], [None, [1, 4, 7, 1]])
        for source in _SOURCES
    ),
    *(
        example("Resize", IMAGE, None, F([1, 1, 0.45, 1.7]), mode=mode, antialias=smooth, exclude_outside=smooth)
        for mode, smooth in [("cubic", 0), ("cubic", 1), ("linear", 1)]
    ),
    example("Resize", IMAGE, None, F([1, 1, 0.5, 1.7]), coordinate_transformation_mode="half_pixel_symmetric"),
    example("Resize", IMAGE, None, None, [9, 4], axes=[2, 3], keep_aspect_ratio_policy="not_smaller"),
    example(
        "Resize",
        IMAGE,
        F([0, 0, 0.1, -0.3, 1, 1, 0.8, 1.1]),
        None,
        [1, 4, 3, 7],
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
    ),
    example("Upsample", IMAGE, F([1, 1, 2, 1.5]), mode="linear", opset=9),
    example("Resize", IMAGE, None, None, [9, 4], axes=[3, 2], cubic_coeff_a=-0.5, extrapolation_value=1.0),
    *(example("Resize", IMAGE, F([1, 1, 0.7, 1.7]), mode=mode, opset=10) for mode in ("nearest", "linear")),
    *(
        example("MatMul", floats(*a), floats(*b))
        for a, b in [((4,), (2, 4, 3)), ((2, 1, 3, 4), (5, 4, 2)), ((4,), (4,))]
    ),
    example("Gemm", MATRIX, MATRIX, floats(4), alpha=0.5, beta=2.0, transA=1),
    example("Gemm", MATRIX, MATRIX, F([np.inf]), beta=0.0, transB=1),
    example("Gemm", I32([[3]]), I32([[3]]), I32([5]), alpha=0.5, beta=0.0),
    *(example("Conv", IMAGE, floats(6, 2, 2, 3), floats(6), group=2, **window) for window in _WINDOWS),
    *(
        example("ConvTranspose", IMAGE, floats(4, 3, 3, 3), floats(6), group=2, **window)
        for window in (
            *_WINDOWS,
            dict(strides=[2, 2], output_shape=[10, 14]),
            dict(strides=[2, 2], output_shape=[10, 10], auto_pad="SAME_UPPER"),
            dict(strides=[2, 2], output_padding=[1, 0], dilations=[1, 2], auto_pad="SAME_LOWER"),
        )
    ),
    *(example("MaxPool", IMAGE, **pool) for pool in _POOLS),
    *(example("AveragePool", IMAGE, **pool) for pool in _AVERAGES),
    *(example(name, IMAGE) for name in ("GlobalAveragePool", "GlobalMaxPool")),
    example("BatchNormalization", IMAGE, floats(4), floats(4), floats(4), F([0, 1, 2, 3]), epsilon=0.1),
    example("BatchNormalization", IMAGE, *(floats(4) for _ in range(4)), training_mode=1, momentum=0.8, count=3),
    example("InstanceNormalization", IMAGE, floats(4), floats(4)),
    example("LayerNormalization", IMAGE, floats(5, 6), floats(5, 6), axis=2, count=3),
    example("RMSNormalization", IMAGE, floats(6), opset=23),
    *(
        example(name, EDGES, F(scale), zero)
        for name in ("QuantizeLinear", "com.microsoft.QuantizeLinear")
        for scale in (1, -0.5)
        for zero in (U8(3), I8(-3), np.int16(3))
    ),
    example("QuantizeLinear", EDGES[None], np.linspace(1, 2, 15, dtype=F), stored(I8, 15), saturate=0),
    example("QuantizeLinear", MATRIX, abs(floats(3, 2)) / 9, stored(I8, 3, 2), block_size=2),
    example("QuantizeLinear", FINITE, F(1), precision=1, output_dtype=onnx.TensorProto.INT8, opset=23),
    *(
        example(name, BYTES, F([1, -2, 0, 3]), stored(U8, 4))
        for name in ("DequantizeLinear", "com.microsoft.DequantizeLinear")
    ),
    example("DequantizeLinear", BYTES, *IN, output_dtype=1, opset=23),
    *(example("DynamicQuantizeLinear", x, count=3) for x in (FINITE, F([0, 0]), F([1, 2]), F([-1, -2]))),
    example("MatMulInteger", BYTES, stored(U8, 6, 2), U8(3), U8([1, 2])),
    example("ConvInteger", BYTES, stored(U8, 2, 4, 2, 2), U8(3), U8(1), pads=[1, 0, 0, 1]),
    example("QLinearMatMul", BYTES, *IN, stored(U8, 6, 2), *IN, *OUT),
    example("QLinearConv", BYTES, *IN, stored(U8, 2, 4, 2, 2), *IN, *OUT, I32([900, -900]), auto_pad="SAME_UPPER"),
    *(example(f"com.microsoft.QLinear{name}", BYTES, *IN, stored(U8, 6), *IN, *OUT) for name in ("Add", "Mul")),
    example("com.microsoft.QLinearSigmoid", BYTES, *IN, F(0.004), U8(2)),
    example("com.microsoft.QLinearLeakyRelu", BYTES, *IN, *IN, alpha=0.3),
    *(
        example("com.microsoft.QLinearSoftmax", BYTES, *IN, F(1 / 256), U8(0))._replace(
            attributes=dict(axis=2, opset=opset)
        )
        for opset in (11, 13)
    ),
    example("com.microsoft.QLinearGlobalAveragePool", BYTES, *IN, *IN, channels_last=1),
    *(example("com.microsoft.QLinearAveragePool", BYTES, *IN, *IN, **pool) for pool in _AVERAGES),
    example("com.microsoft.QLinearAveragePool", BYTES, *IN, *IN, channels_last=1, **_AVERAGES[7]),
    example("com.microsoft.QLinearConcat", *OUT, BYTES, *IN, BYTES, *OUT, axis=1),
    example("com.microsoft.MatMulNBits", floats(2, 32), stored(U8, 3, 2, 8), floats(3, 2), K=32, N=3, block_size=16),
    example("com.microsoft.GatherBlockQuantized", stored(U8, 3, 16), [2, -3], floats(3, 2), block_size=16),
    example(
        "com.microsoft.QGemm",
        BYTES[0, 0],
        *IN,
        stored(I8, 2, 6) // 2,
        *WEIGHT,
        I32([900, -900]),
        *OUT,
        transB=1,
        alpha=0.5,
    ),
    example(
        "com.microsoft.MatMulIntegerToFloat",
        BYTES,
        stored(I8, 6, 2) // 2,
        IN[0],
        WEIGHT[0],
        IN[1],
        WEIGHT[1],
        floats(2),
    ),
    example("com.microsoft.DynamicQuantizeMatMul", IMAGE, stored(I8, 6, 2) // 2, *WEIGHT, floats(2)),
]


def drawn(*shapes):
    """Arrays that differ from each other. None stays."""
    random = np.random.default_rng(0)
    return [shape and random.normal(size=shape).astype(F) / 2 for shape in shapes]


def _recurrent(name, gates, sides=1, count=2, **attributes):
    x, w, r, b, *state = drawn(
        (5, 3, 4), (sides, gates * 6, 4), (sides, gates * 6, 6), (sides, gates * 12), *[(sides, 3, 6)] * (count - 1)
    )
    peepholes = drawn((sides, 18)) if name == "LSTM" else []
    return example(name, x, w, r, b, I32([5, 2, 0]), *state, *peepholes, hidden_size=6, count=count, **attributes)


def microsoft(name, *operands, **attributes):
    return example(f"com.microsoft.{name}", *operands, **attributes)


TIES = F([[3, 1, 3, -0.0, 0, -np.inf, 7, 1], [0, 0, 0, 0, 0, 0, 0, 0]])
_BOXES = np.random.default_rng(0).uniform(0, 4, (2, 30, 4)).astype(F)
_ROIS = F([[0, 0, 5, 4], [-3, 1.5, 2.5, 9], [2, 2, 2, 2]])
TOKENS, _IDS, _MASK = floats(2, 3, 32), I32([[1, 4, 0], [2, 2, 3]]), I32([[1, 1, 1], [1, 1, 0]])
_NORM, _ANGLES = drawn((32,), (32,)), drawn((9, 8), (9, 8))
_PROJECTIONS = drawn((2, 3, 32), (2, 3, 32), (96,))

EXAMPLES += [
    *(example(f"Bitwise{name}", INTEGERS[:, None], INTEGERS) for name in ("And", "Or", "Xor")),
    example("BitwiseNot", INTEGERS),
    example("BitShift", BYTES, U8([0, 1, 2, 3, 6, 7]), direction="RIGHT"),
    example("BitCast", EDGES, to=onnx.TensorProto.INT32, opset=28),
    example("IsInf", EDGES, detect_negative=0),
    *(example(name, F([1e-8, 80, 89, -89, 1e30])) for name in ("Sinh", "Cosh", "Asinh", "Acosh")),
    example("ReduceLogSumExp", F([[1000, 1000], [-1000, -1001]]), [1]),
    example("Pow", INTEGERS[3:], F(1.5)),
    example("CumProd", MATRIX, 0, opset=28),
    *(
        example("Einsum", floats(3, 3, 4), floats(4, 1, 3), equation=text)
        for text in ("iij,jkl", "...i,i...->...", "abc,cdb->ca")
    ),
    example("Einsum", MATRIX, MATRIX, MATRIX[:1], equation="ij, kj, kl -> li"),
    example("LpPool", IMAGE, p=3, **_POOLS[2]),
    example("GlobalLpPool", IMAGE, p=3),
    example("LpNormalization", TIES[:, :5], p=1),
    example("LRN", IMAGE, size=3, alpha=0.5),
    example("GatherElements", BYTES[0, 0], [[-5, 4, 0], [1, 1, 2]]),
    example("GatherND", IMAGE[0], [[[0], [-1]]] * 4, batch_dims=1),
    example("GatherND", IMAGE[0], [[3, -5], [0, 1]]),
    example("Scatter", MATRIX, [[1, -1]], F([[5, 6]]), axis=1, opset=10),
    *(
        each
        for reduction in ("none", "add", "mul", "max", "min")
        for each in (
            example("ScatterElements", MATRIX, [[1, -3], [1, 2]], F([[5, -6], [2, 3]]), reduction=reduction),
            example("ScatterND", IMAGE[0], [[1, -3], [1, 2], [0, 0]], floats(3, 6), reduction=reduction),
        )
    ),
    example("TensorScatter", IMAGE, floats(1, 4, 2, 6), [4], mode="circular", opset=24),
    example("OneHot", [[0, -1, 3, -4]], 3, F([2, 5]), axis=1),
    *(example("Hardmax", TIES.reshape(2, 2, 4), axis=1, opset=opset) for opset in (11, 13)),
    example("EyeLike", MATRIX, k=-1),
    example("ReverseSequence", MATRIX, [3, 1, 0, 2]),
    *(
        example("TopK", x, [k], largest=largest, count=2)
        for x, k in [(TIES, 5), (TIES.astype(float), 8), (INTEGERS.astype(np.int64) << 40, 1)]
        for largest in (0, 1)
    ),
    example("TopK", floats(200, 2), [20], axis=0, largest=1, count=2),
    example("TopK", floats(4, 2), [2], axis=0, largest=0, count=2),
    example("TopK", floats(4, 2), k=2, axis=0, count=2, opset=9),
    *(example("NonZero", x) for x in (TIES, TIES[1], F([0, np.nan]))),
    example("Compress", MATRIX, [True, False, True], axis=1),
    example("Compress", MATRIX, [False, True]),
    example("NonMaxSuppression", _BOXES, floats(2, 3, 30).round(1), [9], F([0.2]), F([0])),
    example("NonMaxSuppression", abs(floats(1, 90, 4)), floats(1, 1, 90), [90], F([0.2]), F([-9])),
    example("NonMaxSuppression", _BOXES[:1, :3], floats(1, 1, 3), [2], F([0.2]), F([-9])),
    example("NonMaxSuppression", _BOXES[:1, :4], floats(1, 1, 4), [2**63 - 1], F([0.1]), center_point_box=1),
    *(
        example("GridSample", IMAGE, floats(1, 3, 7, 2), mode=mode, padding_mode=padding, align_corners=index % 2)
        for mode in ("nearest", "linear", "cubic")
        for index, padding in enumerate(("zeros", "border", "reflection", "reflection"))
    ),
    microsoft("GridSample", IMAGE, floats(1, 3, 7, 2), mode="bilinear"),
    example("RoiAlign", IMAGE, _ROIS, [0, 0, 0], output_height=2, output_width=3, spatial_scale=0.9),
    example("RoiAlign", IMAGE, _ROIS, [0, 0, 0], sampling_ratio=2, mode="max", opset=10),
    _recurrent("RNN", 1, 2, direction="bidirectional", activations=["Relu", "LeakyRelu"], activation_alpha=[0.5, 0.5]),
    _recurrent("GRU", 3, direction="reverse", clip=0.7),
    _recurrent("GRU", 3, linear_before_reset=1),
    _recurrent("LSTM", 4, 2, count=3, direction="bidirectional"),
    _recurrent("LSTM", 4, count=3, input_forget=1, clip=0.7),
    microsoft(
        "DynamicQuantizeLSTM",
        floats(5, 1, 4),
        *(stored(I8, 1, depth, 24) // 2 for depth in (4, 6)),
        *drawn((1, 48), None, (1, 1, 6), (1, 1, 6), None),
        *(F([0.01]), I8([0])) * 2,
        hidden_size=6,
        count=3,
    ),
    example("SimplifiedLayerNormalization", TOKENS, _NORM[0]),
    microsoft("BiasGelu", TOKENS, _NORM[0]),
    microsoft("FastGelu", TOKENS, _NORM[0]),
    microsoft("QuickGelu", FINITE),
    microsoft(
        "FusedMatMul", floats(3, 2, 4), floats(5, 2, 3), alpha=0.5, transA=1, transB=1, transBatchA=1, transBatchB=1
    ),
    microsoft("SkipLayerNormalization", TOKENS, floats(3, 32), *_NORM, floats(32)),
    microsoft("SkipSimplifiedLayerNormalization", TOKENS, floats(3, 32), *_NORM),
    microsoft("EmbedLayerNormalization", _IDS, _MASK, *drawn((5, 32), (4, 32), (2, 32)), *_NORM, _MASK, count=3),
    microsoft(
        "QEmbedLayerNormalization",
        _IDS,
        _MASK,
        *(stored(U8, *shape) for shape in ((5, 32), (4, 32), (2, 32), (32,), (32,))),
        _MASK,
        *F([0.1, 0.2, 0.3, 0.01, 0.02]),
        *U8([120, 3, 99, 7, 130]),
        count=2,
    ),
    *(
        microsoft("Attention", TOKENS, *drawn((32, 96), (96,)), mask, num_heads=2)
        for mask in (_MASK, I32([3, 1]), I32([3, 2, 1, 0]), np.tril(np.ones((2, 3, 3), I32)))
    ),
    microsoft(
        "Attention", TOKENS, *drawn((32, 96), (96,), None, (2, 2, 2, 4, 16)), num_heads=2, unidirectional=1, count=2
    ),
    microsoft(
        "Attention",
        TOKENS,
        *drawn((32, 40), (40,), None, None, (1, 2, 3, 3)),
        num_heads=2,
        qkv_hidden_sizes=[16, 16, 8],
    ),
    microsoft(
        "QAttention",
        stored(U8, 2, 3, 8),
        stored(I8, 8, 24) // 2,
        floats(24),
        IN[0],
        WEIGHT[0],
        _MASK,
        IN[1],
        WEIGHT[1],
        num_heads=2,
    ),
    microsoft("MultiHeadAttention", TOKENS, *_PROJECTIONS, _MASK, floats(2, 1, 3, 3), num_heads=2, scale=0.1),
    microsoft("MultiHeadAttention", TOKENS, *drawn((2, 2, 5, 16), (2, 2, 5, 16), (96,)), num_heads=2),
    microsoft(
        "MultiHeadAttention",
        TOKENS,
        *_PROJECTIONS,
        *drawn(None, None, *[(2, 2, 4, 16)] * 2),
        num_heads=2,
        unidirectional=1,
        count=3,
    ),
    microsoft("RotaryEmbedding", TOKENS, _IDS.astype(np.int64), *_ANGLES),
    microsoft("RotaryEmbedding", TOKENS, [4], *_ANGLES, interleaved=1, num_heads=1, rotary_embedding_dim=16),
    *(
        microsoft(
            "GroupQueryAttention",
            *drawn((batch, length, 64), *[(batch, length, 32)] * 2, *[(batch, 2, past, 16)] * 2),
            I32(last),
            I32(past + length),
            *_ANGLES,
            num_heads=4,
            kv_num_heads=2,
            count=3,
            **attributes,
        )
        for batch, length, past, last, attributes in [
            (1, 3, 4, [6], dict(do_rotary=1, local_window_size=2, softcap=0.5)),
            (2, 1, 4, [4, 3], dict(do_rotary=1, rotary_interleaved=1, smooth_softmax=1)),
            (2, 3, 0, [2, 2], {}),
        ]
    ),
]

EXAMPLES += [
    example("DFT", floats(2, 7, 3, 1), 5, inverse=1, opset=17),
    example("DFT", floats(2, 5, 2), None, -2, inverse=1, onesided=1),
    example("DFT", floats(2, 12, 3, 2), 20, 1),
    example("STFT", floats(2, 50, 1), 7, floats(12), 12),
    example("STFT", floats(2, 50), 7, None, 16, onesided=0),
    example("Col2Im", floats(2, 12, 15), [6, 7], [3, 2], strides=[2, 1], dilations=[1, 3], pads=[1, 0, 1, 1]),
    example("Col2Im", floats(1, 8, 6), [2, 12, 2], [2, 2, 1], strides=[1, 5, 1]),
    *(example("MaxPool", IMAGE.round(), count=2, **pool) for pool in _POOLS[1:4]),
    example("MaxPool", IMAGE.round(), count=2, kernel_shape=[2, 2], dilations=[2, 3], pads=[1] * 4),
    example(
        "DeformConv",
        IMAGE,
        *drawn((6, 2, 2, 3), (1, 24, 3, 3), (6,), (1, 12, 3, 3)),
        group=2,
        offset_group=2,
        strides=[2, 1],
        dilations=[1, 2],
        pads=[1, 0, 0, 1],
    ),
    *(example("Unique", x, count=4) for x in (TIES, np.int64([5, 5]), np.int64([4, -(2**40), 4, 7]))),
    microsoft("FusedConv", IMAGE, *drawn((2, 4, 1, 1), (2,), (1, 2, 5, 6)), activation="Relu"),
    *(
        microsoft("FusedConv", IMAGE, floats(2, 4, 2, 2), activation=name, activation_params=[0.3, 0.6])
        for name in ("Clip", "HardSigmoid")
    ),
    microsoft("FusedGemm", MATRIX, *drawn((2, 4), (2,)), transB=1, activation="LeakyRelu", activation_alpha=0.3),
    microsoft("QLinearWhere", TRUTHS[:, None], stored(U8, 6), *IN, U8([7]), *OUT, *OUT),
]
