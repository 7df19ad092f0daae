from qfuse.tools.tblgen.passes import Pass, Passes
from qfuse.tools.tblgen.source import Module

SPEC = Passes(
    "Passes that lower the tfl dialect.",
    [
        Pass(
            "tfl-to-tosa",
            "Lower tfl ops to TOSA on plain integers, and to linalg where TOSA cannot round as LiteRT does.",
            Module("qfuse.transforms.legalize.tfl.conversion").lower_tfl,
            anchor="builtin.module",
        ),
    ],
)
