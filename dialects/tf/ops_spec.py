"""Ops, operands and attributes have TensorFlow's names."""

from qfuse.tools.tblgen.ops import (
    I64,
    AnyAttr,
    AnyTensor,
    Bool,
    Constant,
    Dialect,
    Enum,
    Op,
    Optional,
    Pure,
    String,
    Tensor,
    Terminator,
    Variadic,
)
from qfuse.tools.tblgen.records import AttrKind, Slot, TypeSet
from qfuse.tools.tblgen.source import Module

checks, constants = Module("qfuse.dialects.tf.checks"), Module("qfuse.dialects.tf.constants")
Floats, Tensors = Tensor("f32"), Variadic(AnyTensor)
Qints = Tensor(*(f"!tf_type.{name}" for name in ("qint8", "qint16", "qint32", "quint8", "quint16")))
WINDOW = dict(
    padding=Enum("SAME", "VALID", "EXPLICIT"),
    **dict.fromkeys(("window_strides", "explicit_padding", "lhs_dilation", "rhs_dilation"), Optional(AnyAttr)),
    batch_group_count=Optional(I64, 1),
    feature_group_count=Optional(I64, 1),
    dimension_numbers=Optional(String, ""),
)


def plain(name: str, summary: str, operands: dict[str, TypeSet | Slot]) -> Op:
    return Op(
        name, summary, operands=operands, results=dict(output=AnyTensor), traits=[Pure], verify=checks.verify_plain
    )


def uniform(
    name: str, summary: str, data: dict[str, TypeSet], output: TypeSet, prefixes: list[str], **attrs: AttrKind
) -> Op:
    """For each prefix, two operands and three attributes say how one of the tensors is quantized."""
    operands = dict(data)
    for prefix in prefixes:
        operands |= {f"{prefix}scales": Floats, f"{prefix}zero_points": Tensor("i32")}
        attrs |= {f"{prefix}quantization_axis": Optional(I64, -1)}
        attrs |= {f"{prefix}quantization_min_val": I64, f"{prefix}quantization_max_val": I64}
    return Op(f"Uniform{name}", summary, operands=operands, results=dict(output=output), attrs=attrs, traits=[Pure])


def product(name: str, summary: str, **attrs: AttrKind) -> list[Op]:
    return [
        uniform(name, summary, dict(lhs=Qints, rhs=Qints), Qints, ["lhs_", "rhs_", "output_"], **attrs),
        uniform(
            f"{name}Hybrid",
            "The same, of floats with quantized weights.",
            dict(lhs=Floats, rhs=Qints),
            Floats,
            ["rhs_"],
            **attrs,
        ),
    ]


ONE, TWO = dict[str, TypeSet | Slot](x=AnyTensor), dict[str, TypeSet | Slot](x=AnyTensor, y=AnyTensor)

SPEC = Dialect(
    "tf",
    "TensorFlow's uniformly quantized ops, and the plain ops and control flow around them.",
    "qfuse.dialects.tf.ops_gen",
    [
        Op(
            "Const",
            "A constant tensor. One of qints is a `#tf_type<tensor_proto : ...>`.",
            attrs=dict(value=AnyAttr),
            results=dict(output=AnyTensor),
            traits=[Pure, Constant],
            result_name=constants.result_name,
        ),
        plain("Identity", "The operand.", ONE),
        Op(
            "Cast",
            "The same number in another element type.",
            operands=ONE,
            results=dict(output=AnyTensor),
            attrs=dict(Truncate=Optional(Bool)),
            traits=[Pure],
            verify=checks.verify_cast,
        ),
        plain("Relu", "The maximum with zero.", ONE),
        plain("Tanh", "The hyperbolic tangent.", dict(x=Tensor("float"))),
        plain("AddV2", "Add, with broadcasting.", TWO),
        plain("Sub", "Subtract, with broadcasting.", TWO),
        plain("Mul", "Multiply, with broadcasting.", TWO),
        plain("Equal", "Whether x = y, with broadcasting.", TWO),
        plain("Less", "Whether x < y, with broadcasting.", TWO),
        plain("ConcatV2", "Join along an axis.", dict(values=Tensors, axis=Tensor("i32", "i64"))),
        uniform("Quantize", "Floats to qints.", dict(input=Floats), Qints, [""]),
        uniform("Dequantize", "Qints to floats.", dict(input=Qints), Floats, [""]),
        uniform("Requantize", "The same numbers at other scales.", dict(input=Qints), Qints, ["input_", "output_"]),
        *product("QuantizedDot", "The product of two matrices."),
        *product("QuantizedConvolution", "A convolution in any layout, by default channels first.", **WINDOW),
        uniform(
            "QuantizedAdd", "Add, with broadcasting.", dict(lhs=Qints, rhs=Qints), Qints, ["lhs_", "rhs_", "output_"]
        ),
        uniform("QuantizedClipByValue", "Limit to a range.", dict(operand=Qints, min=Qints, max=Qints), Qints, [""]),
        Op(
            "IfRegion",
            "Run one of two regions.",
            operands=dict(cond=Tensor("i1", rank=0)),
            results=dict(outputs=Tensors),
            attrs=dict(is_stateless=Bool),
            regions=["then_branch", "else_branch"],
            verify=checks.verify_if,
        ),
        Op(
            "WhileRegion",
            "Run the body for as long as the condition holds.",
            operands=dict(inputs=Tensors),
            results=dict(outputs=Tensors),
            attrs=dict(is_stateless=Bool),
            regions=["cond", "body"],
            verify=checks.verify_while,
        ),
        Op("Yield", "End a region.", operands=dict(values=Tensors), traits=[Pure, Terminator]),
    ],
)
