from qfuse.dialects.arith.ops_spec import Fixed, float_unary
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
        float_unary("absf", "The absolute value."),
        float_unary("round", "The nearest integer; ties go away from zero."),
        float_unary("roundeven", "The nearest integer; ties go to the even one."),
        float_unary("floor", "Round down to an integer."),
        float_unary("ceil", "Round up to an integer."),
        float_unary("sqrt", "The square root."),
    ],
)
