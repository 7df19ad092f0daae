from qfuse.dialects.hlo.declarations import BINARY, FUNCTIONAL, Reals, comparison, operator
from qfuse.dialects.hlo.placeholders import unsupported_ops
from qfuse.tools.tblgen.ops import I64, AnyTensor, Dialect, I64Array, Optional, Tensor

ALIGNED = dict(broadcast_dimensions=Optional(I64Array))
UNARY = dict(erf="The error function.", erfc="One less the error function.", square="The operand times itself.")
UNARY |= {name: f"The function {name}." for name in ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh")}

SPEC = Dialect(
    "chlo",
    "Shorthand for `mhlo`. Binary ops broadcast as NumPy does, or place the operand of lower rank as they are told.",
    "qfuse.dialects.chlo.ops_gen",
    [
        *(
            operator(f"broadcast_{name}", summary, dict(lhs=types, rhs=types), ALIGNED, f"operands {FUNCTIONAL}")
            for name, (summary, types) in BINARY.items()
        ),
        operator(
            "broadcast_compare",
            "Compare.",
            dict(lhs=AnyTensor, rhs=AnyTensor),
            ALIGNED | comparison("chlo"),
            f"operands {FUNCTIONAL}",
        ),
        *(
            operator(name, summary, dict(operand=types), {}, "$operand attr-dict `:` type($operand) `->` type($result)")
            for name, summary in UNARY.items()
            for types in [AnyTensor if name == "square" else Reals]
        ),
        operator(
            "top_k",
            "The k greatest elements along the last dimension, and where they are.",
            dict(operand=AnyTensor),
            dict(k=I64),
            "`` `(` $operand `,` `k` `=` $k `)` attr-dict `:` type($operand) "
            "`->` `(` type($values) `,` type($indices) `)`",
            results=dict(values=AnyTensor, indices=Tensor("i32")),
        ),
        *unsupported_ops(
            "bessel_i1e conj digamma erf_inv lgamma mulhi next_after polygamma ragged_dot zeta",
            "scan",
        ),
    ],
)
