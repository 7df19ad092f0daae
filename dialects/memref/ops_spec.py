from qfuse.dialects.shaped_ops import SLICE_ATTRS, SLICE_OPERANDS, shape_ops, slice_op
from qfuse.tools.tblgen.ops import I64, AnyMemRef, Dialect, ElementOf, Index, Op, Optional, Pure, Variadic
from qfuse.tools.tblgen.records import TypeSet
from qfuse.tools.tblgen.source import Module

verify_sizes, shaped = Module("qfuse.dialects.tensor.checks").verify_sizes, Module("qfuse.dialects.shaped_checks")


def allocation(mnemonic: str, summary: str) -> Op:
    return Op(
        mnemonic,
        summary,
        operands=dict(sizes=Variadic(Index), symbols=Variadic(Index)),
        results=dict(result=AnyMemRef),
        attrs=dict(alignment=Optional(I64)),
        syntax="`(` $sizes `)` (`[` $symbols^ `]`)? attr-dict `:` type($result)",
        verify=verify_sizes,
    )


SPEC = Dialect(
    "memref",
    "Buffers, and views of them.",
    "qfuse.dialects.memref.ops_gen",
    [
        allocation("alloc", "A new buffer, whose contents are undefined."),
        allocation("alloca", "A new buffer that lives until the function returns."),
        Op(
            "dealloc",
            "Free a buffer that `alloc` gave.",
            operands=dict(memref=AnyMemRef),
            syntax="$memref attr-dict `:` type($memref)",
        ),
        Op(
            "load",
            "Read one element.",
            operands=dict(memref=AnyMemRef, indices=Variadic(Index)),
            results=dict(result=ElementOf("memref")),
            syntax="$memref `[` $indices `]` attr-dict `:` type($memref)",
            verify=shaped.verify_indices,
        ),
        Op(
            "store",
            "Write one element.",
            operands=dict(value=ElementOf("memref"), memref=AnyMemRef, indices=Variadic(Index)),
            syntax="$value `,` $memref `[` $indices `]` attr-dict `:` type($memref)",
            verify=shaped.verify_indices,
        ),
        Op(
            "copy",
            "Copy the elements of a buffer to another of the same shape.",
            operands=dict(source=AnyMemRef, target=AnyMemRef),
            syntax="$source `,` $target attr-dict `:` type($source) `to` type($target)",
            verify=shaped.verify_compatible,
        ),
        Op(
            "reinterpret_cast",
            "The allocation that holds `source`, seen with another offset, sizes and strides, all in elements.",
            operands=dict(source=AnyMemRef, **SLICE_OPERANDS),
            results=dict(result=AnyMemRef),
            attrs=SLICE_ATTRS,
            traits=[Pure],
            syntax="$source `to` `offset` `` `:` mixed($offsets, $static_offsets) `,`"
            " `sizes` `` `:` mixed($sizes, $static_sizes) `,` `strides` `` `:` mixed($strides, $static_strides)"
            " attr-dict `:` type($source) `to` type($result)",
            verify=shaped.verify_reinterpretation,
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
