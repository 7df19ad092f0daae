from qfuse.tools.tblgen.passes import Option, Pass, Passes
from qfuse.tools.tblgen.source import Module

SPEC = Passes(
    "Passes on the epilogues of kernels.",
    [
        Pass(
            "simplify-epilogues",
            "Replace each step that ends in 8 bits with the cheapest arithmetic that always gives the same bits.",
            Module("qfuse.transforms.rescale.epilogue.simplify").simplify_epilogues,
            options={
                "float-scale": Option(True, "Allow the float forms, which need a fused multiply-add."),
                "integer-scale": Option(
                    0, "Otherwise use an integer product without its low 31 or 32 bits. 0 for none."
                ),
                "float64": Option(True, "Whether a rounding in float64 may stay, where no cheaper form fits."),
            },
        ),
    ],
)
