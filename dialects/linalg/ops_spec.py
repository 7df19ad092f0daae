from qfuse.dialects.linalg.named import ELEMENTWISE, KINDS, NAMED
from qfuse.tools.tblgen.ops import (
    I64,
    AffineMaps,
    AnyTensor,
    AnyType,
    Dialect,
    Elements,
    Enum,
    EnumArray,
    I64Array,
    Index,
    Maybe,
    Op,
    Optional,
    Pure,
    SameAs,
    TensorOrMemRef,
    Terminator,
    Variadic,
)
from qfuse.tools.tblgen.records import AttrKind, Slot, TypeSet
from qfuse.tools.tblgen.source import Module

checks, syntax = Module("qfuse.dialects.linalg.checks"), Module("qfuse.dialects.linalg.syntax")
CAST = Optional(Enum("cast_signed", "cast_unsigned", spelling="#linalg.type_fn<{}>"), "cast_signed")
INPUTS, OUTPUTS = Variadic(AnyType), Variadic(TensorOrMemRef)


def structured(
    mnemonic: str,
    summary: str,
    form: str = "named",
    inputs: Slot | TypeSet = INPUTS,
    outputs: Slot | TypeSet = OUTPUTS,
    **attrs: AttrKind,
) -> Op:
    return Op(
        mnemonic,
        summary,
        operands=dict(inputs=inputs, outputs=outputs),
        results=dict(tensors=Variadic(AnyTensor)),
        attrs=attrs,
        regions=["body"],
        traits=[Pure],
        syntax=(getattr(syntax, f"parse_{form}"), getattr(syntax, f"print_{form}")),
        verify=checks.verify_generic if form == "generic" else checks.verify_named,
    )


def named_attrs(mnemonic: str) -> dict[str, AttrKind]:
    if mnemonic in ("matmul", "batch_matmul"):
        return dict(indexing_maps=Optional(AffineMaps), cast=CAST)
    if mnemonic in NAMED and "+" in NAMED[mnemonic].formula and mnemonic not in ("conv_1d", "conv_2d"):
        return dict(strides=Optional(Elements), dilations=Optional(Elements))
    return dict(cast=CAST) if mnemonic == "copy" else {}


def named(mnemonic: str, summary: str) -> Op:
    return structured(mnemonic, summary, "named", INPUTS, OUTPUTS, **named_attrs(mnemonic))


def packing(mnemonic: str, summary: str, padding: str = "", **padding_value: Slot) -> Op:
    return Op(
        mnemonic,
        summary,
        operands=dict(source=AnyTensor, dest=AnyTensor, **padding_value, inner_tiles=Variadic(Index)),
        results=dict(result=SameAs("dest")),
        attrs=dict(outer_dims_perm=Optional(I64Array, ()), inner_dims_pos=I64Array, static_inner_tiles=I64Array),
        traits=[Pure],
        syntax=f"$source {padding} (`outer_dims_perm` `=` $outer_dims_perm^)? `inner_dims_pos` `=` $inner_dims_pos"
        " `inner_tiles` `=` mixed($inner_tiles, $static_inner_tiles) `into` $dest attr-dict"
        " `:` type($source) `->` type($dest)",
        verify=Module("qfuse.dialects.linalg.packing").verify,
    )


SPEC = Dialect(
    "linalg",
    "Loop nests over tensors or buffers, described by an indexing map for each operand.",
    "qfuse.dialects.linalg.ops_gen",
    [
        structured(
            "generic",
            "At each point of a loop nest, compute the outputs' elements from the operands' elements.",
            "generic",
            indexing_maps=AffineMaps,
            iterator_types=EnumArray("parallel", "reduction", spelling="#linalg.iterator_type<{}>"),
        ),
        *(
            named(mnemonic, f"Fold the {op.body.replace('_', ' ')} of `{op.formula}`.")
            for mnemonic, op in NAMED.items()
        ),
        *(named(mnemonic, f"Apply `{mnemonic}` element by element.") for mnemonic in ELEMENTWISE),
        structured(
            "elementwise",
            "Apply the function `kind` element by element, to operands that may be transposed or broadcast.",
            kind=Enum(*KINDS, spelling="#linalg.elementwise_kind<{}>"),
            indexing_maps=AffineMaps,
        ),
        structured("map", "Apply the region element by element.", "compact", outputs=TensorOrMemRef),
        structured("reduce", "Fold the region over some dimensions.", "compact", dimensions=I64Array),
        structured("transpose", "Reorder dimensions.", "compact", TensorOrMemRef, TensorOrMemRef, permutation=I64Array),
        structured("broadcast", "Add dimensions.", "compact", TensorOrMemRef, TensorOrMemRef, dimensions=I64Array),
        packing(
            "pack",
            "Cut some dimensions into tiles, which become the last dimensions. The last tiles are padded.",
            "(`padding_value` `(` $padding_value^ `:` type($padding_value) `)`)?",
            padding_value=Maybe(AnyType),
        ),
        packing("unpack", "Undo a `pack`, and drop its padding."),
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
