from qfuse.tools.tblgen.ops import AnyType, Dialect, Op, Scalar, String, Terminator, Variadic
from qfuse.tools.tblgen.source import Module

branches = Module("qfuse.dialects.cf.branches")

SPEC = Dialect(
    "cf",
    "Control flow that has no regions.",
    "qfuse.dialects.cf.ops_gen",
    [
        Op(
            "br",
            "Go to a block, with these values as its arguments.",
            operands=dict(values=Variadic(AnyType)),
            traits=[Terminator],
            syntax=(branches.parse_branch, branches.print_branch),
            verify=branches.verify_branch,
        ),
        Op(
            "cond_br",
            "Go to the first block if the condition holds, and else to the second.",
            operands=dict(condition=Scalar("i1"), true_values=Variadic(AnyType), false_values=Variadic(AnyType)),
            traits=[Terminator],
            syntax=(branches.parse_branch, branches.print_branch),
            verify=branches.verify_branch,
        ),
        Op(
            "assert",
            "Stop with a message unless a condition holds.",
            operands=dict(condition=Scalar("i1")),
            attrs=dict(msg=String),
            syntax="$condition `,` $msg attr-dict",
        ),
    ],
)
