from qfuse.tools.tblgen.ops import AnyTensor, Dialect, Op, Pure, SameAs

SPEC = Dialect(
    "toy",
    "A dialect of one op.",
    "toy.ops_gen",
    [
        Op(
            "flip",
            "Reverse the order of the elements.",
            operands=dict(input=AnyTensor),
            results=dict(output=SameAs("input")),
            traits=[Pure],
            syntax="$input attr-dict `:` type($input)",
        ),
    ],
)
