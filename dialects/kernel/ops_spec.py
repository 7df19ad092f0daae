from qfuse.tools.tblgen.ops import (
    I64,
    AffineMaps,
    AnyMemRef,
    AnyTensor,
    AnyType,
    Constant,
    Dialect,
    Dictionary,
    ElementOf,
    Elements,
    Elementwise,
    I64Array,
    Index,
    Op,
    Optional,
    Pure,
    SameAs,
    Scalar,
    TensorOrMemRef,
    Terminator,
    Variadic,
)
from qfuse.tools.tblgen.source import Module

checks = Module("qfuse.dialects.kernel.checks")

SPEC = Dialect(
    "kernel",
    "The units that the back end generates code for.",
    "qfuse.dialects.kernel.ops_gen",
    [
        Op(
            "fused",
            "A reduction and the elementwise work on its result, as one loop nest with a map for each operand. "
            "`reduction` folds `inputs`, the last of which is the initial value, over the loops after the first "
            "`parallel_loops`. `epilogue` turns its result and `extras` into the output's element. "
            "Without `inputs` there is only the epilogue.",
            operands=dict(inputs=Variadic(AnyType), extras=Variadic(AnyType), output=TensorOrMemRef),
            results=dict(tensors=Variadic(AnyTensor)),
            attrs=dict(indexing_maps=AffineMaps, bounds=I64Array, parallel_loops=I64, plan=Optional(Dictionary)),
            regions=["reduction", "epilogue"],
            traits=[Pure],
            verify=checks.verify_fused,
        ),
        Op("yield", "The element that a region gives.", operands=dict(value=AnyType), traits=[Terminator]),
        Op(
            "index",
            "The counter of one of the kernel's loops.",
            attrs=dict(dim=I64),
            results=dict(result=Index),
            traits=[Pure],
        ),
        Op(
            "float_scale",
            "floor(fma(x, high, fma(x, low, offset))), where x is `value` as a float, and every step rounds down.",
            operands=dict(value=Scalar("i32"), high=Scalar("f32"), low=Scalar("f32"), offset=Scalar("f32")),
            results=dict(result=SameAs("value")),
            traits=[Pure, Elementwise],
        ),
        Op(
            "bits_scale",
            "floor(fma(x, slope, offset)), where x is the float that has the bits of `value`, and the fma rounds down.",
            operands=dict(value=Scalar("i32"), slope=Scalar("f32"), offset=Scalar("f32")),
            results=dict(result=SameAs("value")),
            traits=[Pure, Elementwise],
        ),
        Op(
            "high_product",
            "The 64-bit product without its `dropped` low bits, which are 31 or 32. `multiplier` is not negative.",
            operands=dict(value=Scalar("i32"), multiplier=Scalar("i32")),
            attrs=dict(dropped=I64),
            results=dict(result=SameAs("value")),
            traits=[Pure, Elementwise],
        ),
        Op(
            "note_extremes",
            "Lower `least` and raise `greatest` to the float that an epilogue yields, as `arith.minimumf` and "
            "`maximumf` do. Both are buffers of one float, which threads may share.",
            operands=dict(value=Scalar("f32"), least=AnyMemRef, greatest=SameAs("least")),
            verify=checks.verify_note_extremes,
        ),
        Op(
            "share",
            "Of the work in the region, do part `index` of `count`. Which outputs a part has is up to the back end.",
            operands=dict(index=Index),
            attrs=dict(count=I64),
            regions=["body"],
        ),
        Op("worker", "Which thread runs this iteration of a parallel loop, from 0.", results=dict(result=Index)),
        Op(
            "constant",
            "A read-only buffer.",
            attrs=dict(value=Elements),
            results=dict(result=AnyMemRef),
            traits=[Pure, Constant],
        ),
        Op(
            "fill_halo",
            "Write a value to the first `low` and the last `high` indices of each dimension of a buffer.",
            operands=dict(buffer=AnyMemRef, value=ElementOf("buffer"), low=Variadic(Index), high=Variadic(Index)),
            attrs=dict(static_low=I64Array, static_high=I64Array),
            verify=checks.verify_fill_halo,
        ),
    ],
)
