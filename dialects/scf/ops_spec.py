from qfuse.tools.tblgen.ops import AnyType, Dialect, Op, Pure, SameAs, Scalar, Terminator, Variadic
from qfuse.tools.tblgen.source import Module

checks, syntax = Module("qfuse.dialects.scf.checks"), Module("qfuse.dialects.scf.syntax")

SPEC = Dialect(
    "scf",
    "Structured control flow.",
    "qfuse.dialects.scf.ops_gen",
    [
        Op(
            "for",
            "A counted loop. The body gets the counter and the carried values, and yields their next ones.",
            operands=dict(
                lower=Scalar("index", "signless"), upper=SameAs("lower"), step=SameAs("lower"), inits=Variadic(AnyType)
            ),
            results=dict(values=Variadic(AnyType)),
            regions=["body"],
            traits=[Pure],
            syntax=(syntax.parse_for, syntax.print_for),
            verify=checks.verify_for,
        ),
        Op(
            "yield",
            "The values that a region gives.",
            operands=dict(values=Variadic(AnyType)),
            traits=[Terminator],
            syntax="attr-dict ($values^ `:` type($values))?",
        ),
    ],
)
