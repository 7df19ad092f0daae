from qfuse.tools.tblgen.ops import (
    AnyTensor,
    AnyType,
    Dialect,
    I64Array,
    Index,
    NoTerminator,
    Op,
    Pure,
    SameAs,
    Scalar,
    Terminator,
    Variadic,
)
from qfuse.tools.tblgen.source import Module

checks, syntax = Module("qfuse.dialects.scf.checks"), Module("qfuse.dialects.scf.syntax")
VALUES_SYNTAX = "attr-dict ($values^ `:` type($values))?"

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
            "if",
            "Run one of two regions. Without results, `else_region` may be empty.",
            operands=dict(condition=Scalar("i1")),
            results=dict(values=Variadic(AnyType)),
            regions=["then_region", "else_region"],
            traits=[Pure],
            syntax=(syntax.parse_if, syntax.print_if),
            verify=checks.verify_if,
        ),
        Op(
            "while",
            "Run `before`; while its condition holds, run `after` on its values and start again with what that yields.",
            operands=dict(inits=Variadic(AnyType)),
            results=dict(values=Variadic(AnyType)),
            regions=["before", "after"],
            traits=[Pure],
            syntax=(syntax.parse_while, syntax.print_while),
            verify=checks.verify_while,
        ),
        Op(
            "condition",
            "Whether a `while` goes on, and the values that go to its second region or else become its results.",
            operands=dict(condition=Scalar("i1"), values=Variadic(AnyType)),
            traits=[Terminator],
            syntax=f"`(` $condition `)` {VALUES_SYNTAX}",
        ),
        Op(
            "parallel",
            "A nest of counted loops whose iterations may run in any order. `inits` must be empty.",
            operands=dict(lower=Variadic(Index), upper=Variadic(Index), step=Variadic(Index), inits=Variadic(AnyType)),
            regions=["body"],
            traits=[Pure],
            syntax=(syntax.parse_parallel, syntax.print_parallel),
            verify=checks.verify_parallel,
        ),
        Op(
            "reduce",
            "End an iteration of `parallel`.",
            traits=[Terminator],
            syntax="attr-dict",
        ),
        Op(
            "forall",
            "A nest of counted loops whose iterations may run at once, each writing its own slices of `outputs`.",
            operands=dict(
                lower=Variadic(Index), upper=Variadic(Index), step=Variadic(Index), outputs=Variadic(AnyTensor)
            ),
            results=dict(values=Variadic(AnyTensor)),
            attrs=dict(staticLowerBound=I64Array, staticUpperBound=I64Array, staticStep=I64Array),
            regions=["body"],
            traits=[Pure],
            syntax=(syntax.parse_forall, syntax.print_forall),
            verify=checks.verify_forall,
        ),
        Op(
            "forall.in_parallel",
            "End an iteration of `forall` with the insertions of its slices.",
            regions=["body"],
            traits=[Terminator, NoTerminator],
            syntax=(syntax.parse_in_parallel, syntax.print_in_parallel),
            verify=checks.verify_in_parallel,
            class_name="InParallelOp",
        ),
        Op(
            "yield",
            "The values that a region gives.",
            operands=dict(values=Variadic(AnyType)),
            traits=[Terminator],
            syntax=VALUES_SYNTAX,
        ),
    ],
)
