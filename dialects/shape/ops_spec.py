from qfuse.tools.tblgen.ops import AnyTensor, Dialect, Index, Op, Pure
from qfuse.tools.tblgen.records import TypeSet

Extents = TypeSet(("tensor",), ("index",), (1,))

SPEC = Dialect(
    "shape",
    "Shapes as tensors of sizes, for programs whose ranks are unknown.",
    "qfuse.dialects.shape.ops_gen",
    [
        Op(
            "shape_of",
            "The size of each dimension.",
            operands=dict(source=AnyTensor),
            results=dict(result=Extents),
            traits=[Pure],
            syntax="$source attr-dict `:` type($source) `->` type($result)",
        ),
        Op(
            "num_elements",
            "The product of a shape's sizes.",
            operands=dict(shape=Extents),
            results=dict(result=Index),
            traits=[Pure],
            syntax="$shape attr-dict `:` type($shape) `->` type($result)",
        ),
    ],
)
