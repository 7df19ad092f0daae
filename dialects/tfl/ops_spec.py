"""An op's name is its builtin operator's, in lower case. An attribute's is that of its field in the options table.

A summary also gives the op's rounding on quantized tensors. "Rescale" is the fixed-point product that rounds twice.
"""

from qfuse.tools.tblgen.ops import (
    F32,
    I32,
    AnyTensor,
    Bool,
    Constant,
    Dialect,
    Elements,
    Enum,
    I64Array,
    Maybe,
    Op,
    Optional,
    Pure,
    Variadic,
)
from qfuse.tools.tblgen.records import AttrKind, Slot, TypeSet
from qfuse.tools.tblgen.source import Module

checks = Module("qfuse.dialects.tfl.checks")
Off, Zero, One = Optional(Bool, False), Optional(I32, 0), Optional(I32, 1)

ACTIVATION = dict(fused_activation_function=Optional(Enum("NONE", "RELU", "RELU_N1_TO_1", "RELU6"), "NONE"))
WINDOW = dict(padding=Enum("SAME", "VALID"), stride_h=I32, stride_w=I32, **ACTIVATION)
POOL = dict(filter_height=I32, filter_width=I32, **WINDOW)
# `explicit_padding` is top, bottom, left, right. No file has it: it comes from a PAD before the convolution.
CONVOLUTION = dict(dilation_h_factor=One, dilation_w_factor=One, explicit_padding=Optional(I64Array), **WINDOW)
VOLUME = dict(stride_d=I32, dilation_d_factor=One, dilation_h_factor=One, dilation_w_factor=One, **WINDOW)
BIAS_TYPE = dict(quantized_bias_type=Optional(Enum("FLOAT32", "INT32", "INT64"), "FLOAT32"))
RESIZE = dict(align_corners=Off, half_pixel_centers=Off)
# For weights that are plain bytes: the scale of each block of each row. A file has them with the weights.
BLOCKS = dict(block_scales=Optional(Elements))
# Round as TensorFlow Lite Micro does, where that differs from LiteRT.
MICRO = dict(micro=Off)


def _slots(names: str) -> dict[str, TypeSet | Slot]:
    """`name?` is optional and `name*` is variadic."""
    marked = {"?": Maybe(AnyTensor), "*": Variadic(AnyTensor)}
    return {name.rstrip("?*"): marked.get(name[-1], AnyTensor) for name in names.split()}


def operator(mnemonic: str, operands: str, summary: str, results: str = "output", /, **attrs: AttrKind) -> Op:
    return Op(
        mnemonic,
        summary,
        operands=_slots(operands),
        results=_slots(results),
        attrs=attrs,
        traits=[Pure],
        verify=checks.verify_operator,
    )


def unary(mnemonic: str, summary: str, **attrs: AttrKind) -> Op:
    return operator(mnemonic, "input", summary, **attrs)


def binary(mnemonic: str, summary: str, **attrs: AttrKind) -> Op:
    return operator(mnemonic, "lhs rhs", summary, **attrs)


def comparison(mnemonic: str, relation: str) -> Op:
    return binary(mnemonic, f"Whether lhs {relation} rhs. Both are rescaled to 256ths, but int16 is ordered as stored.")


def reduction(mnemonic: str, summary: str) -> Op:
    return operator(mnemonic, "input axes", summary, keep_dims=Off)


LAYERS = [
    operator(
        "conv_2d",
        "input filter bias?",
        "Convolve, in groups too. Rescale; 64-bit sums round once, with a 16-bit multiplier.",
        **CONVOLUTION,
        **BIAS_TYPE,
    ),
    operator("depthwise_conv_2d", "input filter bias?", "Convolve each channel. Rounds as CONV_2D.", **CONVOLUTION),
    operator(
        "transpose_conv",
        "output_shape filter input bias?",
        "The transpose of a convolution. Rounds as CONV_2D.",
        **WINDOW,
        **BIAS_TYPE,
    ),
    operator("conv_3d", "input filter bias?", "Convolve a volume.", **VOLUME),
    operator(
        "conv_3d_transpose", "output_shape filter input bias?", "The transpose of CONV_3D, without dilation.", **VOLUME
    ),
    operator(
        "transpose_conv_bias",
        "input filter bias",
        "MediaPipe's transpose of a convolution.",
        **WINDOW | dict(fused_activation_function=Optional(Enum("NONE"), "NONE")),
    ),
    operator(
        "fully_connected",
        "input filter bias?",
        "Multiply rows by weights. Rounds once, in float64, with ties away from zero.",
        keep_num_dims=Off,
        weights_format=Optional(Enum("DEFAULT"), "DEFAULT"),
        **BLOCKS,
        asymmetric_quantize_inputs=Off,
        **ACTIVATION,
        **BIAS_TYPE,
        **MICRO,
    ),
    binary(
        "batch_matmul", "Multiply matrices. Rounds as CONV_2D.", adj_x=Off, adj_y=Off, asymmetric_quantize_inputs=Off
    ),
    unary("average_pool_2d", "The mean of each window's stored values, with ties away from zero.", **POOL),
    unary("max_pool_2d", "The maximum of each window.", **POOL),
    unary("l2_pool_2d", "The root mean square of each window.", **POOL),
    operator(
        "unidirectional_sequence_lstm",
        "input parameters* output_state cell_state",
        "A four-gate LSTM with tanh. Gates are rescaled to Q3.12, and their curves are in 16-bit fixed point.",
        "output next_output_state next_cell_state",
        fused_activation_function=Enum("TANH"),
        cell_clip=Optional(F32, 0.0),
        time_major=Off,
        hidden_scale=Optional(F32, 0.0),
        hidden_zero_point=Zero,
        **MICRO,
    ),
    operator(
        "svdf",
        "input feature_weights time_weights state bias?",
        "Filter each feature over the last calls. Both sums are rescaled; LiteRT divides their scales in float32.",
        "output next_state",
        rank=I32,
        asymmetric_quantize_inputs=Off,
        **ACTIVATION,
        **MICRO,
    ),
    operator(
        "detection_postprocess",
        "box_encodings class_scores anchors",
        "Decode SSD boxes and suppress those that overlap, by their best class or within each class.",
        "boxes classes scores count",
        **dict.fromkeys(("max_detections", "max_classes_per_detection", "num_classes"), I32),
        **dict.fromkeys(("nms_score_threshold", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale"), F32),
        use_regular_nms=Off,
        detections_per_class=Optional(I32, 100),
    ),
    operator(
        "non_max_suppression_v4",
        "boxes scores most iou_threshold score_threshold",
        "The best of the boxes that overlap, and then zeros. Of equal scores, the first wins; the reference picks any.",
        "indices count",
    ),
    operator(
        "non_max_suppression_v5",
        "boxes scores most iou_threshold score_threshold sigma",
        "As NON_MAX_SUPPRESSION_V4, with the scores. With a sigma above 0, a smaller overlap lowers a score.",
        "indices kept_scores count",
    ),
    operator("rfft2d", "input lengths", "The Fourier transform along the last two axes, as complex64."),
]

ARITHMETIC = [
    binary(
        "add",
        "Rescale both to one scale with 20 extra bits (int16: 15), add, rescale.",
        pot_scale_int16=Off,
        **ACTIVATION,
    ),
    binary("sub", "Subtract. Rounds as ADD.", pot_scale_int16=Off, **ACTIVATION),
    binary("mul", "Multiply and rescale.", **ACTIVATION),
    binary("div", "Divide. Integers round toward zero.", **ACTIVATION),
    binary("floor_div", "Divide and round down."),
    binary("floor_mod", "The remainder that has the divisor's sign."),
    binary("squared_difference", "Rescale both to one scale with 7 extra bits, subtract, square, rescale."),
    binary("maximum", "The greater stored value."),
    binary("minimum", "The lesser stored value."),
    binary("pow", "Raise to a power."),
    binary("atan2", "The angle of the point (rhs, lhs)."),
    operator("add_n", "terms*", "The sum of the operands."),
    comparison("equal", "equals"),
    comparison("not_equal", "differs from"),
    comparison("less", "is less than"),
    comparison("less_equal", "is at most"),
    comparison("greater", "is greater than"),
    comparison("greater_equal", "is at least"),
    binary("logical_and", "Whether both hold."),
    binary("logical_or", "Whether either holds."),
    unary("logical_not", "The opposite."),
    operator("select", "condition lhs rhs", "Choose by a condition, which may be one for each row."),
    operator("select_v2", "condition lhs rhs", "Choose by a condition, with broadcasting."),
]

ACTIVATIONS = [
    unary("relu", "Rescale, and clamp at 0."),
    unary("relu6", "Rescale, and clamp to [0, 6]."),
    unary("relu_n1_to_1", "Rescale, and clamp to [-1, 1]."),
    unary("relu_0_to_1", "Rescale, and clamp to [0, 1]."),
    unary("leaky_relu", "Rescale, with the factor alpha below zero.", alpha=F32),
    operator("prelu", "input alpha", "Rescale, with a tensor of factors below zero."),
    unary("abs", "The absolute value, rescaled."),
    unary("elu", "exp(x) - 1 below zero. A table from float32."),
    unary("gelu", "x times the normal distribution function. A table from float32.", approximate=Off),
    unary("hard_swish", "x * relu6(x + 3) / 6. A table from 16-bit fixed point.", **MICRO),
    unary("logistic", "1 / (1 + exp(-x)). A table from float32; int16 interpolates 256 fixed points.", **MICRO),
    unary("tanh", "The hyperbolic tangent. Rounds as LOGISTIC.", **MICRO),
    unary("exp", "The exponential. A table from float32."),
    unary("log", "The natural logarithm. A table from float32."),
    unary("sqrt", "The square root. A table from float32, rounded toward zero."),
    unary("rsqrt", "One over the square root. A table from five Newton steps in fixed point; int16 from float32."),
    unary("sin", "The sine."),
    unary("cos", "The cosine."),
    unary("square", "The square."),
    unary("neg", "The negation."),
    unary("sign", "-1, 0 or 1."),
    unary("floor", "Round down."),
    unary("ceil", "Round up."),
    unary("round", "The nearest integer; ties go to the even one."),
    unary("softmax", "Softmax along the last axis, in fixed point.", beta=F32, **MICRO),
    unary("log_softmax", "The logarithm of softmax, in fixed point."),
    unary(
        "l2_normalization",
        "Divide by the norm along the last axis, in fixed point.",
        fused_activation_function=Optional(Enum("NONE"), "NONE"),
    ),
    unary(
        "quantize",
        "From floats: divide in float32, with ties away from zero. From integers: rescale, to an int32 output too.",
    ),
    unary("dequantize", "The real numbers, in float32."),
    unary("real", "The real part of a complex64, whose bits an int64 holds."),
    unary("imag", "The imaginary part of a complex64, whose bits an int64 holds."),
    unary("complex_abs", "The magnitude of a complex64, whose bits an int64 holds."),
    unary("cast", "Convert the stored numbers. Floats round toward zero."),
]

REDUCTIONS = [
    reduction("mean", "The mean along axes. The division is folded into the multiplier of the rescale."),
    reduction("sum", "The sum along axes, rescaled."),
    reduction("reduce_prod", "The product along axes."),
    reduction("reduce_max", "The maximum along axes."),
    reduction("reduce_min", "The minimum along axes."),
    reduction("reduce_any", "Whether any holds along axes."),
    reduction("reduce_all", "Whether all hold along axes."),
    operator("cumsum", "input axis", "The running sum along an axis.", exclusive=Off, reverse=Off),
    operator(
        "topk_v2", "input k", "The k greatest along the last axis. Equal ones keep their order.", "values indices"
    ),
    operator("arg_max", "input axis", "The position of the first maximum."),
    operator("arg_min", "input axis", "The position of the first minimum."),
]

MOVEMENT = [
    operator("reshape", "input shape?", "The same elements in another shape.", new_shape=Optional(I64Array)),
    unary("squeeze", "Drop axes of size 1.", squeeze_dims=Optional(I64Array)),
    operator("expand_dims", "input axis", "Insert an axis of size 1."),
    operator("transpose", "input permutation", "Permute the axes."),
    operator("reverse_v2", "input axes", "Reverse along axes."),
    operator("broadcast_to", "input shape", "Repeat along axes of size 1."),
    operator("tile", "input multiples", "Repeat the whole tensor."),
    operator("pad", "input paddings fill?", "Pad with the zero point."),
    operator("padv2", "input paddings fill?", "Pad with a constant."),
    operator("mirror_pad", "input paddings", "Pad with a reflection.", mode=Enum("REFLECT", "SYMMETRIC")),
    operator("slice", "input begin size", "A box of elements."),
    operator(
        "strided_slice",
        "input begin end strides",
        "Index as NumPy does.",
        **{f"{name}_mask": Zero for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")},
        offset=Off,
    ),
    operator("split", "axis input", "Cut into equal parts.", "outputs*"),
    operator("split_v", "input sizes axis", "Cut into parts of given sizes.", "outputs*"),
    operator("unpack", "input", "Each slice along an axis.", "outputs*", axis=Zero),
    operator("pack", "parts*", "Stack along a new axis.", axis=Zero),
    operator(
        "concatenation", "parts*", "Join along an axis. uint8 is requantized in float32.", axis=Zero, **ACTIVATION
    ),
    unary("space_to_depth", "Move blocks of pixels into channels.", block_size=I32),
    unary("depth_to_space", "Move channels into blocks of pixels.", block_size=I32),
    operator("space_to_batch_nd", "input block_shape paddings", "Pad, and move blocks of pixels into the batch."),
    operator("batch_to_space_nd", "input block_shape crops", "Move the batch into blocks of pixels, and crop."),
    operator("resize_nearest_neighbor", "input size", "Resample by the nearest pixel.", **RESIZE),
    operator("resize_bilinear", "input size", "Interpolate: uint8 in float32, int8 and int16 in 1024ths.", **RESIZE),
    operator("gather", "input indices", "The slices at indices along an axis.", axis=Zero, batch_dims=Zero),
    operator("gather_nd", "input indices", "The slices at indices into the leading axes."),
    operator("scatter_nd", "indices updates shape", "Add stored values into zeros, at indices into the leading axes."),
    operator("embedding_lookup", "indices table", "Rows of a table, dequantized if the result is float.", **BLOCKS),
    operator("one_hot", "indices depth on off", "`on` at each index along a new axis.", axis=Zero),
    operator("dynamic_update_slice", "input update starts", "Overwrite a box, which is moved to fit."),
    unary("shape", "The sizes."),
    unary("rank", "The number of axes."),
    binary("broadcast_args", "The shape to which two shapes broadcast."),
    operator("fill", "shape value", "One value throughout."),
    unary("zeros_like", "Zeros in the same shape."),
    operator("range", "start limit step", "Evenly spaced numbers."),
]

SPEC = Dialect(
    "tfl",
    "The builtin operators of .tflite files, with the arithmetic of LiteRT's reference kernels.",
    "qfuse.dialects.tfl.ops_gen",
    [
        Op(
            "pseudo_const",
            "A constant tensor. For a quantized type, the attribute holds the stored integers.",
            attrs=dict(value=Elements),
            results=dict(output=AnyTensor),
            traits=[Pure, Constant],
            verify=checks.verify_constant,
        ),
        *LAYERS,
        *ARITHMETIC,
        *ACTIVATIONS,
        *REDUCTIONS,
        *MOVEMENT,
    ],
)
