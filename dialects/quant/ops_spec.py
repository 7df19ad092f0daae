from qfuse.tools.tblgen.ops import (
    I64,
    AnyTensor,
    AnyType,
    Bool,
    Dialect,
    Elements,
    Enum,
    Isolated,
    Op,
    Optional,
    Pure,
    SameAs,
    Tensor,
    Terminator,
    Variadic,
)
from qfuse.tools.tblgen.records import TypeSet
from qfuse.tools.tblgen.source import Module

checks = Module("qfuse.dialects.quant.checks")
VARIANT = Enum("VARS", "ARGS", "SIGNED", "UNSIGNED")


def cast(mnemonic: str, summary: str, input: TypeSet, result: TypeSet) -> Op:
    return Op(
        mnemonic,
        summary,
        operands=dict(input=input),
        results=dict(result=result),
        traits=[Pure],
        syntax="$input attr-dict `:` type($input) `to` type($result)",
        verify=checks.verify_cast,
    )


SPEC = Dialect(
    "quant",
    "Casts to and from quantized types, and float kernels that are marked for quantization.",
    "qfuse.dialects.quant.ops_gen",
    [
        cast(
            "qcast",
            "Divide by the scale, round with ties to even, add the zero point, and clamp. NaN gives the least value.",
            Tensor("float"),
            Tensor("quantized"),
        ),
        cast("dcast", "Subtract the zero point, and multiply by the scale.", Tensor("quantized"), Tensor("float")),
        cast("scast", "The stored integers of a quantized tensor, or the reverse.", AnyTensor, AnyTensor),
        Op(
            "fake_quant",
            "Round floats to the 2^num_bits levels from min to max, shifted so that zero is one of them, as "
            "TensorFlow's FakeQuantWithMinMaxVars and Args do, or its QuantizeAndDequantize on signed or unsigned "
            "levels. Limits broadcast against the input, and vary along their first axis at most.",
            operands=dict(input=Tensor("f32")),
            results=dict(result=SameAs("input")),
            attrs=dict(min=Elements, max=Elements, num_bits=I64, narrow_range=Bool, variant=Optional(VARIANT, "VARS")),
            traits=[Pure],
            syntax="$input attr-dict `:` type($input)",
            verify=checks.verify_fake_quant,
        ),
        Op(
            "region",
            "One kernel, named by `logical_kernel`. `input_specs` and `output_specs` give a quantized type for each "
            "operand and result that may be held in it, and the element type for the others.",
            operands=dict(inputs=Variadic(AnyType)),
            results=dict(outputs=Variadic(AnyType)),
            regions=["body"],
            traits=[Pure, Isolated],
            verify=checks.verify_region,
        ),
        Op("return", "End a region.", operands=dict(values=Variadic(AnyType)), traits=[Pure, Terminator]),
    ],
)
