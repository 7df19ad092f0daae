"""Declarations of the ops that the specs of `tensor` and `memref` share."""

from qfuse.tools.tblgen.ops import I64Array, Index, IndexGroups, Op, Pure, Variadic
from qfuse.tools.tblgen.records import TypeSet
from qfuse.tools.tblgen.source import Module

checks = Module("qfuse.dialects.shaped_checks")

SLICE_OPERANDS = dict(offsets=Variadic(Index), sizes=Variadic(Index), strides=Variadic(Index))
SLICE_ATTRS = dict(static_offsets=I64Array, static_sizes=I64Array, static_strides=I64Array)
SLICE_SYNTAX = "`` mixed($offsets, $static_offsets) mixed($sizes, $static_sizes) mixed($strides, $static_strides)"


def slice_op(mnemonic: str, summary: str, types: TypeSet) -> Op:
    return Op(
        mnemonic,
        summary,
        operands=dict(source=types, **SLICE_OPERANDS),
        results=dict(result=types),
        attrs=SLICE_ATTRS,
        traits=[Pure],
        syntax=f"$source {SLICE_SYNTAX} attr-dict `:` type($source) `to` type($result)",
        verify=checks.verify_slice,
    )


def shape_ops(types: TypeSet) -> list[Op]:
    return [
        Op(
            "dim",
            "The size of one dimension.",
            operands=dict(source=types, index=Index),
            results=dict(result=Index),
            traits=[Pure],
            syntax="attr-dict $source `,` $index `:` type($source)",
        ),
        Op(
            "cast",
            "The same elements under a type that knows more, or less, of their shape.",
            operands=dict(source=types),
            results=dict(result=types),
            traits=[Pure],
            syntax="$source attr-dict `:` type($source) `to` type($result)",
            verify=checks.verify_compatible,
        ),
        Op(
            "rank",
            "The number of dimensions.",
            operands=dict(source=types),
            results=dict(result=Index),
            traits=[Pure],
            syntax="$source attr-dict `:` type($source)",
        ),
        Op(
            "reshape",
            "The same elements, in row-major order, in the shape that the second operand holds.",
            operands=dict(source=types, shape=TypeSet(types.containers, ("signless", "index"), (1,))),
            results=dict(result=types),
            # What a buffer holds depends on when it is read.
            traits=[Pure] if types.containers == ("tensor",) else [],
            syntax="$source `(` $shape `)` attr-dict `:` functional-type(operands, results)",
            verify=checks.verify_reshape,
        ),
        Op(
            "collapse_shape",
            "Merge each group of neighbouring dimensions into one.",
            operands=dict(source=types),
            results=dict(result=types),
            attrs=dict(reassociation=IndexGroups),
            traits=[Pure],
            syntax="$source $reassociation attr-dict `:` type($source) `into` type($result)",
            verify=checks.verify_regrouping,
        ),
        Op(
            "expand_shape",
            "Split each dimension into a group of them.",
            operands=dict(source=types, output_shape=Variadic(Index)),
            results=dict(result=types),
            attrs=dict(reassociation=IndexGroups, static_output_shape=I64Array),
            traits=[Pure],
            syntax="$source $reassociation `output_shape` mixed($output_shape, $static_output_shape) attr-dict"
            " `:` type($source) `into` type($result)",
            verify=checks.verify_regrouping,
        ),
    ]
