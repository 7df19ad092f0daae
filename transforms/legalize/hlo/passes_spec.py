from qfuse.tools.tblgen.passes import Pass, Passes
from qfuse.tools.tblgen.source import Module

conversion, refinement = (Module(f"qfuse.transforms.legalize.hlo.{name}") for name in ("conversion", "refinement"))

SPEC = Passes(
    "Passes that lower the HLO dialects, in the order in which they run.",
    [
        Pass(
            "stablehlo-legalize-to-hlo",
            "Refuse all that is unsupported, rename stablehlo ops to mhlo, and turn composites into calls.",
            conversion.rename,
            anchor="builtin.module",
        ),
        Pass(
            "hlo-refine-shapes",
            "Carry the sizes of a function's arguments through its ops, and resolve tuples and barriers.",
            refinement.refine_shapes,
        ),
        Pass(
            "hlo-legalize-quant-to-int",
            "Expand chlo and other shorthand, and spell quantized ops in integers, floats and tosa.rescale.",
            conversion.expand,
        ),
        Pass(
            "hlo-propagate-layouts",
            "Put the channels of convolutions last, place the transposes where they cost least, and fold constants.",
            conversion.propagate_layouts,
        ),
        Pass("hlo-legalize-to-linalg", "Lower mhlo to linalg, tensor, scf and arith ops.", conversion.lower),
    ],
)
