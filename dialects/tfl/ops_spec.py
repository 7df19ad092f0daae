"""An op's name is its builtin operator's, in lower case. An attribute's is that of its field in the options table."""

from qfuse.tools.tblgen.ops import (
    F32,
    I32,
    AnyTensor,
    Bool,
    Constant,
    Dialect,
    Elements,
    Enum,
    Maybe,
    Op,
    Optional,
    Pure,
    Tensor,
)
from qfuse.tools.tblgen.records import AttrKind, Slot, TypeSet
from qfuse.tools.tblgen.source import Function, Module

checks = Module("qfuse.dialects.tfl.checks")
Quantized, Image, Indices = Tensor("quantized"), Tensor("quantized", rank=4), Tensor("i32")
ACTIVATION = dict(fused_activation_function=Optional(Enum("NONE", "RELU", "RELU_N1_TO_1", "RELU6"), "NONE"))
WINDOW = dict(padding=Enum("SAME", "VALID"), stride_h=I32, stride_w=I32, **ACTIVATION)
DILATION = dict(dilation_h_factor=I32, dilation_w_factor=I32)


def operator(
    mnemonic: str, summary: str, operands: dict[str, TypeSet | Slot], attrs: dict[str, AttrKind], verify: Function
) -> Op:
    return Op(
        mnemonic, summary, operands=operands, results=dict(output=AnyTensor), attrs=attrs, traits=[Pure], verify=verify
    )


def convolution(mnemonic: str, summary: str) -> Op:
    operands: dict[str, TypeSet | Slot] = dict(input=Image, filter=Image, bias=Maybe(AnyTensor))
    return operator(mnemonic, summary, operands, WINDOW | DILATION, checks.verify_convolution)


def pool(mnemonic: str, summary: str) -> Op:
    return operator(
        mnemonic, summary, dict(input=Image), dict(filter_height=I32, filter_width=I32, **WINDOW), checks.verify_pool
    )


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
        convolution("conv_2d", "Convolve with [out_c, h, w, in_c] weights. Rounds twice, in fixed point."),
        convolution(
            "depthwise_conv_2d", "Convolve each channel with [1, h, w, out_c] weights. Rounds twice, in fixed point."
        ),
        operator(
            "fully_connected",
            "Multiply rows by [out_c, in_c] weights. Rounds once, in float64, with ties away from zero.",
            dict(input=Quantized, filter=Tensor("quantized", rank=2), bias=Maybe(AnyTensor)),
            dict(
                keep_num_dims=Optional(Bool, False), weights_format=Optional(Enum("DEFAULT"), "DEFAULT"), **ACTIVATION
            ),
            checks.verify_fully_connected,
        ),
        operator(
            "add",
            "Add at a common scale, with 20 extra bits.",
            dict(lhs=Quantized, rhs=Quantized),
            ACTIVATION,
            checks.verify_binary,
        ),
        pool("average_pool_2d", "The mean of each window's stored values, with ties away from zero."),
        pool("max_pool_2d", "The maximum of each window."),
        operator(
            "mean",
            "The mean along axes. The division is folded into the fixed-point multiplier.",
            dict(input=Quantized, axis=Indices),
            dict(keep_dims=Optional(Bool, False)),
            checks.verify_reduction,
        ),
        operator(
            "reshape",
            "The same elements in the result's shape.",
            dict(input=AnyTensor, shape=Maybe(Indices)),
            {},
            checks.verify_reshape,
        ),
        operator(
            "softmax",
            "Softmax along the last axis, in fixed point.",
            dict(input=Quantized),
            dict(beta=F32),
            checks.verify_softmax,
        ),
    ],
)
