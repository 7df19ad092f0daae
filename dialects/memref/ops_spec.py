from qfuse.dialects.shaped_ops import shape_ops, slice_op
from qfuse.tools.tblgen.ops import I64, AnyMemRef, Dialect, Index, Op, Optional, Pure, Variadic
from qfuse.tools.tblgen.records import TypeSet
from qfuse.tools.tblgen.source import Module

verify_sizes = Module("qfuse.dialects.tensor.checks").verify_sizes

SPEC = Dialect(
    "memref",
    "Buffers, and views of them.",
    "qfuse.dialects.memref.ops_gen",
    [
        Op(
            "alloc",
            "A new buffer, whose contents are undefined.",
            operands=dict(sizes=Variadic(Index), symbols=Variadic(Index)),
            results=dict(result=AnyMemRef),
            attrs=dict(alignment=Optional(I64)),
            syntax="`(` $sizes `)` (`[` $symbols^ `]`)? attr-dict `:` type($result)",
            verify=verify_sizes,
        ),
        Op(
            "view",
            "Some bytes of a buffer as a contiguous buffer of another type.",
            operands=dict(source=TypeSet(("memref",), ("i8",), (1,)), byte_shift=Index, sizes=Variadic(Index)),
            results=dict(result=AnyMemRef),
            traits=[Pure],
            syntax="$source `[` $byte_shift `]` `[` $sizes `]` attr-dict `:` type($source) `to` type($result)",
            verify=verify_sizes,
        ),
        slice_op("subview", "A box within a buffer.", AnyMemRef),
        *shape_ops(AnyMemRef),
    ],
)
