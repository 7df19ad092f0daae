from qfuse.dialects.arith.ops_spec import FAST_MATH, FAST_MATH_SYNTAX, Fixed, Float, binary, float_unary
from qfuse.tools.tblgen.ops import Dialect, Elementwise, Op, Pure, SameAs


def integer_unary(mnemonic: str, summary: str) -> Op:
    return Op(
        mnemonic,
        summary,
        operands=dict(operand=Fixed),
        results=dict(result=SameAs("operand")),
        traits=[Pure, Elementwise],
        syntax="$operand attr-dict `:` type($operand)",
    )


SPEC = Dialect(
    "math",
    "Functions of scalars, and element by element of vectors and tensors.",
    "qfuse.dialects.math.ops_gen",
    [
        integer_unary("absi", "The absolute value."),
        integer_unary("ctlz", "The number of leading zero bits."),
        integer_unary("cttz", "The number of trailing zero bits."),
        integer_unary("ctpop", "The number of bits that are set."),
        float_unary("absf", "The absolute value."),
        float_unary("round", "The nearest integer; ties go away from zero."),
        float_unary("roundeven", "The nearest integer; ties go to the even one."),
        float_unary("floor", "Round down to an integer."),
        float_unary("ceil", "Round up to an integer."),
        float_unary("trunc", "Round toward zero to an integer."),
        float_unary("sqrt", "The square root."),
        float_unary("rsqrt", "The reciprocal of the square root."),
        float_unary("cbrt", "The cube root."),
        float_unary("exp", "e^x."),
        float_unary("exp2", "2^x."),
        float_unary("expm1", "e^x - 1, accurate near zero."),
        float_unary("log", "The natural logarithm."),
        float_unary("log2", "The logarithm to base 2."),
        float_unary("log10", "The logarithm to base 10."),
        float_unary("log1p", "log(1 + x), accurate near zero."),
        float_unary("tanh", "The hyperbolic tangent."),
        float_unary("erf", "The error function."),
        float_unary("sin", "The sine."),
        float_unary("cos", "The cosine."),
        float_unary("tan", "The tangent."),
        float_unary("atan", "The arc tangent."),
        binary("atan2", "The angle of the point (rhs, lhs).", Float),
        binary("powf", "Raise to a power.", Float),
        binary("copysign", "The magnitude of `lhs` with the sign of `rhs`.", Float),
        Op(
            "fma",
            "a * b + c, without rounding the product.",
            operands=dict(a=Float, b=SameAs("a"), c=SameAs("a")),
            results=dict(result=SameAs("a")),
            attrs=FAST_MATH,
            traits=[Pure, Elementwise],
            syntax=f"$a `,` $b `,` $c {FAST_MATH_SYNTAX} attr-dict `:` type($a)",
        ),
    ],
)
