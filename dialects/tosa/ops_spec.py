from qfuse.tools.tblgen.ops import (
    I32,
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
    String,
    Tensor,
    Terminator,
    TypeAttr,
    Variadic,
)
from qfuse.tools.tblgen.records import AttrKind, Slot, Trait, TypeSet
from qfuse.tools.tblgen.source import Function, Module

checks, syntax = Module("qfuse.dialects.tosa.checks"), Module("qfuse.dialects.tosa.syntax")
control = Module("qfuse.dialects.tosa.control_checks")
Shape, Vector, Batch, Image = Scalar("!tosa.shape"), Tensor(rank=1), Tensor(rank=3), Tensor(rank=4)
SIGNED = "i8", "i16", "i32", "i48", "i64", "quantized"
Value, Number, Integer = Tensor("integer", "float", "quantized"), Tensor(*SIGNED, "float"), Tensor(*SIGNED)
Float, Boolean, Bits = Tensor("float"), Tensor("i1"), Tensor("i1", *SIGNED)
Indices = Tensor("i32", "i64", rank=2)
RoundingMode = Enum("SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND", spelling="#tosa.rounding_mode<{}>")
NAN_MODE = dict(nan_mode=Optional(Enum("PROPAGATE", "IGNORE", spelling="#tosa.nan_mode<{}>"), "PROPAGATE"))
ACCUMULATOR = dict(acc_type=TypeAttr, local_bound=Optional(Bool, False))
WINDOW = dict(pad=I64Array, stride=I64Array, dilation=I64Array)
POOL = dict(kernel=I64Array, stride=I64Array, pad=I64Array)
AXIS = dict(axis=I32)


def operator(
    mnemonic: str,
    summary: str,
    operands: dict[str, TypeSet | Slot],
    attrs: dict[str, AttrKind] | None = None,
    *traits: Trait,
    output: TypeSet = Value,
    verify: Function = checks.verify_uniform,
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


def convolution(mnemonic: str, summary: str, geometry: dict[str, AttrKind] = WINDOW, image: TypeSet = Image) -> Op:
    operands = dict(input=image, weight=image, bias=Vector, input_zp=Vector, weight_zp=Vector)
    return operator(
        mnemonic,
        summary,
        {**operands},
        geometry | ACCUMULATOR,
        output=Number._replace(ranks=image.ranks),
        verify=checks.verify_products,
    )


def unary(mnemonic: str, summary: str, types: TypeSet, operand: str = "input1") -> Op:
    return operator(mnemonic, summary, {operand: types}, verify=checks.verify_elementwise)


def binary(mnemonic: str, summary: str, types: TypeSet, *traits: Trait, **attrs: AttrKind) -> Op:
    return operator(
        mnemonic, summary, dict(input1=types, input2=types), attrs, *traits, verify=checks.verify_elementwise
    )


def comparison(mnemonic: str, summary: str, types: TypeSet = Number) -> Op:
    return operator(
        mnemonic, summary, dict(input1=types, input2=types), output=Boolean, verify=checks.verify_comparison
    )


def reduction(mnemonic: str, summary: str, types: TypeSet, **attrs: AttrKind) -> Op:
    return operator(mnemonic, summary, dict(input=types), AXIS | attrs)


def on_shapes(mnemonic: str, summary: str, **operands: TypeSet | Slot) -> Op:
    operands = operands or dict(input1=Shape, input2=Shape)
    return operator(mnemonic, summary, operands, output=Shape, verify=checks.verify_shape_arithmetic)


SPEC = Dialect(
    "tosa",
    "The Tensor Operator Set Architecture: whole-tensor operators with exact integer arithmetic."
    " Elementwise operators broadcast sizes of 1 between operands of equal rank.",
    "qfuse.dialects.tosa.ops_gen",
    [
        Op(
            "const",
            "A constant tensor.",
            attrs=dict(values=Elements),
            results=dict(output=AnyTensor),
            traits=[Pure, Constant],
            verify=checks.verify_constant,
        ),
        unary("identity", "The operand.", Value),
        # Scaling and conversion.
        Op(
            "rescale",
            "Subtract the input zero point, scale by multiplier / 2^shift, add the output zero point, clamp.",
            operands=dict(input=Value, multiplier=AnyTensor, shift=AnyTensor, input_zp=Vector, output_zp=Vector),
            results=dict(output=Value),
            attrs=dict(
                scale32=Bool, rounding_mode=RoundingMode, per_channel=Bool, input_unsigned=Bool, output_unsigned=Bool
            ),
            traits=[Pure],
            syntax=(syntax.parse_rescale, syntax.print_rescale),
            verify=Module("qfuse.dialects.tosa.rescale_checks").verify_rescale,
        ),
        operator(
            "apply_scale",
            "(value * multiplier + rounding) >> shift, computed in 64 bits.",
            dict(value=Like("signless"), multiplier=Like("signless"), shift=Like("i8")),
            dict(rounding_mode=RoundingMode),
            Elementwise,
            output=Like("signless"),
            verify=checks.verify_apply_scale,
        ),
        operator(
            "cast",
            "Convert. Floats round to the nearest even integer, and saturate.",
            dict(input=Value),
            verify=checks.verify_shape,
        ),
        operator(
            "table",
            "Look up 8-bit values, or interpolate between 513 entries for 16-bit ones.",
            dict(input1=Integer, table=Vector),
            verify=checks.verify_table,
        ),
        # Sums of products, and windows.
        convolution("conv2d", "Convolve NHWC images with [out_c, kernel_h, kernel_w, in_c] weights, and add a bias."),
        convolution("conv3d", "Convolve NDHWC volumes, and add a bias.", image=Tensor(rank=5)),
        convolution("depthwise_conv2d", "Convolve each channel with its [kernel_h, kernel_w, c, multiplier] weights."),
        convolution(
            "transpose_conv2d",
            "Spread each pixel over a window, and add a bias.",
            dict(out_pad=I64Array, stride=I64Array),
        ),
        operator(
            "matmul",
            "Multiply [n, h, c] by [n, c, w].",
            dict(a=Batch, b=Batch, a_zp=Vector, b_zp=Vector),
            output=Number._replace(ranks=(3,)),
            verify=checks.verify_products,
        ),
        operator("max_pool2d", "The maximum of each window.", dict(input=Image), POOL | NAN_MODE),
        operator(
            "avg_pool2d",
            "The mean of the cells of each window that lie inside the image.",
            dict(input=Image, input_zp=Vector, output_zp=Vector),
            POOL | dict(acc_type=TypeAttr),
            verify=checks.verify_average,
        ),
        operator(
            "resize",
            "Sample images on another grid. Bilinear integer results are scaled by both numerators of `scale`.",
            dict(input=Image, scale=Shape, offset=Shape, border=Shape),
            dict(mode=Enum("NEAREST_NEIGHBOR", "BILINEAR", spelling="#tosa.resize_mode<{}>")),
            verify=checks.verify_resize,
        ),
        # Elementwise.
        binary("add", "Add.", Number, Commutative),
        binary("sub", "Subtract.", Number),
        operator(
            "mul",
            "Multiply, and shift an i32 product right with rounding.",
            dict(input1=Number, input2=Number, shift=Tensor("i8", rank=1)),
            output=Number,
            verify=checks.verify_mul,
        ),
        binary("intdiv", "Divide toward zero.", Integer),
        binary("pow", "Raise to a power.", Float),
        binary("maximum", "The maximum.", Value, Commutative, **NAN_MODE),
        binary("minimum", "The minimum.", Value, Commutative, **NAN_MODE),
        binary("bitwise_and", "Bitwise and.", Bits, Commutative),
        binary("bitwise_or", "Bitwise or.", Bits, Commutative),
        binary("bitwise_xor", "Bitwise exclusive or.", Bits, Commutative),
        binary("logical_and", "Both.", Boolean, Commutative),
        binary("logical_or", "Either.", Boolean, Commutative),
        binary("logical_xor", "Exactly one.", Boolean, Commutative),
        binary("logical_left_shift", "Shift left.", Integer),
        binary("logical_right_shift", "Shift right, filling with zeros.", Integer),
        binary("arithmetic_right_shift", "Shift right, keeping the sign. Rounding sends ties up.", Integer, round=Bool),
        comparison("equal", "==", Tensor("i1", *SIGNED, "float")),
        comparison("greater", ">"),
        comparison("greater_equal", ">="),
        operator(
            "select",
            "The second operand where the first holds, and else the third.",
            dict(input1=Boolean, input2=Value, input3=Value),
            verify=checks.verify_select,
        ),
        operator(
            "clamp",
            "Limit each element to a range.",
            dict(input=Value),
            dict(min_val=AnyAttr, max_val=AnyAttr) | NAN_MODE,
            verify=checks.verify_clamp,
        ),
        operator(
            "negate",
            "Flip the sign about the zero points, and saturate.",
            dict(input1=Value, input1_zp=Vector, output_zp=Vector),
            verify=checks.verify_with_zero_points,
        ),
        unary("abs", "The absolute value.", Number),
        unary("bitwise_not", "Flip every bit.", Bits),
        unary("logical_not", "The opposite.", Boolean),
        unary("clz", "The number of leading zero bits.", Integer),
        unary("ceil", "Round up to an integer.", Float),
        unary("floor", "Round down to an integer.", Float),
        unary("exp", "e^x.", Float),
        unary("log", "The natural logarithm.", Float),
        unary("reciprocal", "1 / x.", Float),
        unary("rsqrt", "The reciprocal of the square root.", Float),
        unary("sin", "The sine.", Float),
        unary("cos", "The cosine.", Float),
        unary("erf", "The error function.", Float, "input"),
        unary("sigmoid", "1 / (1 + e^-x).", Float, "input"),
        unary("tanh", "The hyperbolic tangent.", Float, "input"),
        # Reductions. All but argmax leave a size of 1 in the place of the axis.
        reduction("reduce_all", "Whether all along an axis hold.", Boolean),
        reduction("reduce_any", "Whether any along an axis holds.", Boolean),
        reduction("reduce_max", "The maximum along an axis.", Value, **NAN_MODE),
        reduction("reduce_min", "The minimum along an axis.", Value, **NAN_MODE),
        reduction("reduce_sum", "The sum along an axis.", Number),
        reduction("reduce_product", "The product along an axis.", Number),
        operator(
            "argmax",
            "The index of the first maximum along an axis.",
            dict(input=Value),
            AXIS | NAN_MODE,
            output=Tensor("i32", "i64"),
            verify=checks.verify_shape,
        ),
        # Data movement.
        operator("concat", "Join along an axis.", dict(input1=Variadic(Value)), AXIS),
        operator("pad", "Surround with a value.", dict(input1=Value, padding=Shape, pad_const=Vector)),
        operator("reshape", "The same elements in another shape. One size may be -1.", dict(input1=Value, shape=Shape)),
        operator("reverse", "Mirror along an axis.", dict(input1=Value), AXIS),
        operator("slice", "A box. A size of -1 reaches to the end.", dict(input1=Value, start=Shape, size=Shape)),
        operator("tile", "Repeat along each axis.", dict(input1=Value, multiples=Shape)),
        operator("transpose", "Permute the axes.", dict(input1=Value), dict(perms=I64Array._replace(detail="i32"))),
        operator(
            "gather",
            "output[n, w] = values[n, indices[n, w]].",
            dict(values=Batch, indices=Indices),
            verify=checks.verify_indexed,
        ),
        operator(
            "scatter",
            "`values_in`, with output[n, indices[n, w]] = input[n, w].",
            dict(values_in=Batch, indices=Indices, input=Batch),
            verify=checks.verify_indexed,
        ),
        # Control flow and state. Import turns these into scf, and into arguments and results.
        Op(
            "cond_if",
            "Run one of two regions on the inputs.",
            operands=dict(condition=Boolean, input_list=Variadic(Value)),
            results=dict(output_list=Variadic(Value)),
            regions=["then_graph", "else_graph"],
            syntax=(syntax.parse_if, syntax.print_if),
            verify=control.verify_if,
        ),
        Op(
            "while_loop",
            "While the first region gives true, the second gives the next values.",
            operands=dict(input_list=Variadic(Value)),
            results=dict(output_list=Variadic(Value)),
            regions=["cond_graph", "body_graph"],
            syntax=(syntax.parse_while, syntax.print_while),
            verify=control.verify_while,
        ),
        Op(
            "yield",
            "The values that a region gives.",
            operands=dict(inputs=Variadic(Value)),
            traits=[Terminator],
            syntax=(syntax.parse_yield, syntax.print_yield),
            verify=control.verify_yield,
        ),
        Op(
            "variable",
            "A tensor that lasts from one call to the next. Without an initial value, it starts as zeros.",
            attrs=dict(sym_name=String, var_shape=Elements, type=TypeAttr, initial_value=Optional(Elements)),
            syntax=(syntax.parse_variable, syntax.print_variable),
            verify=control.verify_variable,
        ),
        Op(
            "variable_read",
            "The value of the variable that the attribute `name` names.",
            results=dict(output1=Value),
            syntax=(syntax.parse_access, syntax.print_access),
            verify=control.verify_access,
        ),
        Op(
            "variable_write",
            "Set the variable that the attribute `name` names.",
            operands=dict(input1=Value),
            syntax=(syntax.parse_access, syntax.print_access),
            verify=control.verify_access,
        ),
        # Shapes as values.
        operator(
            "const_shape",
            "A constant shape.",
            {},
            dict(values=Elements),
            Constant,
            output=Shape,
            verify=checks.verify_constant_shape,
        ),
        operator("dim", "One size of a tensor.", dict(input1=Value), AXIS, output=Shape, verify=checks.verify_dim),
        on_shapes("concat_shape", "Join shapes.", input=Variadic(Shape)),
        on_shapes("add_shape", "Add sizes."),
        on_shapes("sub_shape", "Subtract sizes."),
        on_shapes("mul_shape", "Multiply sizes."),
        on_shapes("div_floor_shape", "Divide sizes, rounding down."),
        on_shapes("div_ceil_shape", "Divide sizes, rounding up."),
        on_shapes("mod_shape", "The remainders of `div_floor_shape`."),
        on_shapes("max_shape", "The larger sizes."),
        on_shapes("min_shape", "The smaller sizes."),
    ],
)
