from qfuse.dialects.shaped_ops import SLICE_ATTRS, SLICE_OPERANDS, SLICE_SYNTAX, shape_ops, slice_op
from qfuse.tools.tblgen.ops import (
    AnyTensor,
    AnyType,
    Dialect,
    ElementOf,
    I64Array,
    Index,
    Op,
    Pure,
    SameAs,
    Terminator,
    Variadic,
)
from qfuse.tools.tblgen.source import Module

checks = Module("qfuse.dialects.tensor.checks")

SPEC = Dialect(
    "tensor",
    "Making, cutting and reshaping tensors.",
    "qfuse.dialects.tensor.ops_gen",
    [
        Op(
            "empty",
            "A tensor that has a shape and no contents.",
            operands=dict(sizes=Variadic(Index)),
            results=dict(result=AnyTensor),
            traits=[Pure],
            syntax="`(` $sizes `)` attr-dict `:` type($result)",
            verify=checks.verify_sizes,
        ),
        Op(
            "extract",
            "One element.",
            operands=dict(tensor=AnyTensor, indices=Variadic(Index)),
            results=dict(result=ElementOf("tensor")),
            traits=[Pure],
            syntax="$tensor `[` $indices `]` attr-dict `:` type($tensor)",
            verify=checks.verify_extract,
        ),
        slice_op("extract_slice", "A box of elements.", AnyTensor),
        Op(
            "insert_slice",
            "`dest`, with a box of it replaced by `source`.",
            operands=dict(source=AnyTensor, dest=AnyTensor, **SLICE_OPERANDS),
            results=dict(result=SameAs("dest")),
            attrs=SLICE_ATTRS,
            traits=[Pure],
            syntax=f"$source `into` $dest {SLICE_SYNTAX} attr-dict `:` type($source) `into` type($dest)",
            verify=Module("qfuse.dialects.shaped").verify_slice,
        ),
        Op(
            "pad",
            "Surround a tensor with the value that the region yields for each index.",
            operands=dict(source=AnyTensor, low=Variadic(Index), high=Variadic(Index)),
            results=dict(result=AnyTensor),
            attrs=dict(static_low=I64Array, static_high=I64Array),
            regions=["body"],
            traits=[Pure],
            syntax="$source `low` `` mixed($low, $static_low) `high` `` mixed($high, $static_high) $body attr-dict"
            " `:` type($source) `to` type($result)",
            verify=checks.verify_pad,
        ),
        Op(
            "yield",
            "The element that a region gives.",
            operands=dict(value=AnyType),
            traits=[Terminator],
            syntax="$value attr-dict `:` type($value)",
        ),
        *shape_ops(AnyTensor),
    ],
)
