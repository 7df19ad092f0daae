from qfuse.tools.tblgen.passes import Pass, Passes
from qfuse.tools.tblgen.source import Module

SPEC = Passes(
    "Passes for every level of the IR.",
    [
        Pass(
            "canonicalize",
            "Fold constants, apply algebraic identities, and erase dead ops.",
            Module("qfuse.transforms.common.canonicalize").canonicalize,
            anchor="builtin.module",
        ),
    ],
)
