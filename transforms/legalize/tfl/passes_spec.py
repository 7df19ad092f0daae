from qfuse.tools.tblgen.passes import Pass, Passes
from qfuse.tools.tblgen.source import Module

conversion = Module("qfuse.transforms.legalize.tfl.conversion")

SPEC = Passes(
    "Passes that lower the tfl dialect.",
    [
        Pass(
            "tfl-fold-padding",
            "Merge into each convolution a tfl.pad of its image, and the moves to and from the batch that dilate it.",
            conversion.fold_padding,
            anchor="builtin.module",
        ),
        Pass(
            "tfl-to-tosa",
            "Lower tfl ops to TOSA on plain integers, to linalg where TOSA rounds otherwise, and a few to mhlo.",
            conversion.lower_tfl,
            anchor="builtin.module",
        ),
    ],
)
