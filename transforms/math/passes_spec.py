from qfuse.tools.tblgen.passes import Option, Pass, Passes
from qfuse.tools.tblgen.source import Module

SPEC = Passes(
    "Passes on scalar mathematics.",
    [
        Pass(
            "math-expand",
            "Expand the math and arith ops that CPUs have no instruction for into branch-free arithmetic.",
            Module("qfuse.transforms.math.expand").expand_math,
            options={"fma": Option(False, "Use fused multiply-adds on what follows from a sum of float32 numbers.")},
        ),
    ],
)
