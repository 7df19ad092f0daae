from qfuse.tools.tblgen.ops import (
    AnyAttr,
    AnyTensor,
    Bool,
    Commutative,
    Constant,
    Dialect,
    Elements,
    Elementwise,
    Enum,
    I64Array,
    Like,
    Op,
    Optional,
    Pure,
    Scalar,
    Tensor,
    TypeAttr,
)
from qfuse.tools.tblgen.records import AttrKind, Trait, TypeSet
from qfuse.tools.tblgen.source import Function

Shape, Image, Vector = Scalar("!tosa.shape"), Tensor(rank=4), Tensor(rank=1)
RoundingMode = Enum("SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND", spelling="#tosa.rounding_mode<{}>")
NanMode = Optional(Enum("PROPAGATE", "IGNORE", spelling="#tosa.nan_mode<{}>"), "PROPAGATE")


def operator(
    mnemonic: str,
    summary: str,
    operands: dict[str, TypeSet],
    attrs: dict[str, AttrKind] | None = None,
    *traits: Trait,
    output: TypeSet = AnyTensor,
    verify: Function | None = None,
) -> Op:
    return Op(
        mnemonic,
        summary,
        operands=operands,
        results=dict(output=output),
        attrs=attrs or {},
        traits=[Pure, *traits],
        syntax=("operands " if operands else "") + "enum-attr-dict `:` functional-type(operands, results)",
        verify=verify,
    )


def convolution(mnemonic: str, summary: str) -> Op:
    return operator(
        mnemonic,
        summary,
        dict(input=Image, weight=Image, bias=Vector, input_zp=Vector, weight_zp=Vector),
        dict(pad=I64Array, stride=I64Array, dilation=I64Array, acc_type=TypeAttr, local_bound=Optional(Bool, False)),
        output=Image,
    )


SPEC = Dialect(
    "tosa",
    "The Tensor Operator Set Architecture: whole-tensor operators with exact integer arithmetic.",
    "qfuse.dialects.tosa.ops_gen",
    [
        Op(
            "const",
            "A constant tensor.",
            attrs=dict(values=Elements),
            results=dict(output=AnyTensor),
            traits=[Pure, Constant],
        ),
        operator("const_shape", "A constant shape.", {}, dict(values=Elements), Constant, output=Shape),
        operator(
            "rescale",
            "Subtract the input zero point, scale by multiplier / 2^shift, add the output zero point, clamp.",
            dict(
                input=AnyTensor,
                multiplier=Tensor("i16", "i32", rank=1),
                shift=Tensor("i8", rank=1),
                input_zp=Vector,
                output_zp=Vector,
            ),
            dict(scale32=Bool, rounding_mode=RoundingMode, per_channel=Bool, input_unsigned=Bool, output_unsigned=Bool),
        ),
        operator(
            "apply_scale",
            "(value * multiplier + rounding) >> shift, computed in 64 bits.",
            dict(value=Like("signless"), multiplier=Like("signless"), shift=Like("i8")),
            dict(rounding_mode=RoundingMode),
            Elementwise,
            output=Like("signless"),
        ),
        convolution("conv2d", "Convolve NHWC images with [out_c, kernel_h, kernel_w, in_c] weights, and add a bias."),
        convolution("depthwise_conv2d", "Convolve each channel with its [kernel_h, kernel_w, c, multiplier] weights."),
        operator(
            "max_pool2d",
            "The maximum of each window.",
            dict(input=Image),
            dict(kernel=I64Array, stride=I64Array, pad=I64Array, nan_mode=NanMode),
            output=Image,
        ),
        operator("add", "Add, with broadcasting.", dict(input1=AnyTensor, input2=AnyTensor), {}, Commutative),
        operator("logical_left_shift", "Shift left, with broadcasting.", dict(input1=AnyTensor, input2=AnyTensor)),
        operator(
            "clamp",
            "Limit each element to a range.",
            dict(input=AnyTensor),
            dict(min_val=AnyAttr, max_val=AnyAttr, nan_mode=NanMode),
        ),
        operator("slice", "A box of elements.", dict(input1=AnyTensor, start=Shape, size=Shape)),
        operator("reshape", "The same elements in another shape.", dict(input1=AnyTensor, shape=Shape)),
    ],
)
