from qfuse.tools.tblgen.passes import Pass, Passes
from qfuse.tools.tblgen.source import Module

SPEC = Passes(
    "Passes that check and lower the TOSA dialect.",
    [
        Pass(
            "tosa-to-linalg",
            "Lower TOSA operators to linalg.generic, tensor and arith ops.",
            Module("qfuse.transforms.legalize.tosa.conversion").lower_tosa,
        ),
    ],
)
