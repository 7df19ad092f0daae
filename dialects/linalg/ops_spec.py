from qfuse.tools.tblgen.ops import (
    I64,
    AffineMaps,
    AnyTensor,
    AnyType,
    Dialect,
    EnumArray,
    Index,
    Op,
    Pure,
    TensorOrMemRef,
    Terminator,
    Variadic,
)
from qfuse.tools.tblgen.source import Module

checks, syntax = Module("qfuse.dialects.linalg.checks"), Module("qfuse.dialects.linalg.syntax")

SPEC = Dialect(
    "linalg",
    "Loop nests over tensors or buffers, described by an indexing map for each operand.",
    "qfuse.dialects.linalg.ops_gen",
    [
        Op(
            "generic",
            "At each point of a loop nest, compute the outputs' elements from the operands' elements.",
            operands=dict(inputs=Variadic(AnyType), outputs=Variadic(TensorOrMemRef)),
            results=dict(tensors=Variadic(AnyTensor)),
            attrs=dict(
                indexing_maps=AffineMaps,
                iterator_types=EnumArray("parallel", "reduction", spelling="#linalg.iterator_type<{}>"),
            ),
            regions=["body"],
            traits=[Pure],
            syntax=(syntax.parse_generic, syntax.print_generic),
            verify=checks.verify_generic,
        ),
        Op(
            "index",
            "The counter of one loop of the enclosing op.",
            attrs=dict(dim=I64),
            results=dict(result=Index),
            traits=[Pure],
            syntax="$dim attr-dict `:` type($result)",
        ),
        Op(
            "yield",
            "The outputs' elements.",
            operands=dict(values=Variadic(AnyType)),
            traits=[Terminator],
            syntax="($values^ `:` type($values))? attr-dict",
        ),
    ],
)
