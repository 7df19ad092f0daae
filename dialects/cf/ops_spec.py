from qfuse.tools.tblgen.ops import Dialect, Op, Scalar, String

SPEC = Dialect(
    "cf",
    "Control flow that has no regions.",
    "qfuse.dialects.cf.ops_gen",
    [
        Op(
            "assert",
            "Stop with a message unless a condition holds.",
            operands=dict(condition=Scalar("i1")),
            attrs=dict(msg=String),
            syntax="$condition `,` $msg attr-dict",
        ),
    ],
)
