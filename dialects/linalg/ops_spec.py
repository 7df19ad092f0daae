from qfuse.dialects.linalg.named import ELEMENTWISE, NAMED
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
    Op,
    Optional,
    Pure,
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
        structured("map", "Apply the region element by element.", "compact", outputs=TensorOrMemRef),
        structured("reduce", "Fold the region over some dimensions.", "compact", dimensions=I64Array),
        structured("transpose", "Reorder dimensions.", "compact", TensorOrMemRef, TensorOrMemRef, permutation=I64Array),
        structured("broadcast", "Add dimensions.", "compact", TensorOrMemRef, TensorOrMemRef, dimensions=I64Array),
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
