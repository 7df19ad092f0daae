from qfuse.tools.tblgen.passes import Pass, Passes
from qfuse.tools.tblgen.source import Module

conversion = Module("qfuse.transforms.legalize.tfl.conversion")

SPEC = Passes(
    "Passes that lower the tfl dialect.",
    [
        Pass(
            "tfl-fold-padding",
            "Merge each tfl.pad of an image's height and width into the convolutions that read it.",
            conversion.fold_padding,
            anchor="builtin.module",
        ),
        Pass(
            "tfl-to-tosa",
            "Lower tfl ops to TOSA on plain integers, and to linalg where TOSA cannot round as LiteRT does.",
            conversion.lower_tfl,
            anchor="builtin.module",
        ),
    ],
)
