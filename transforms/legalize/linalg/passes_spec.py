from qfuse.tools.tblgen.passes import Pass, Passes
from qfuse.tools.tblgen.source import Module

SPEC = Passes(
    "Passes that lead back from linalg, for formats that have no loop nests.",
    [
        Pass(
            "linalg-raise-to-hlo",
            "Raise linalg.generic, and tensor, scf, arith and math ops, to mhlo. Lookups then clamp their indices, "
            "and no maximum or minimum passes over NaN.",
            Module("qfuse.transforms.legalize.linalg.conversion").raise_to_hlo,
        ),
    ],
)
