"""The passes that take a program out of the tosa dialect."""

from qfuse.transforms.legalize.tosa.passes_gen import (
    TosaMergeReductions,
    TosaSimplify,
    TosaToLinalg,
    TosaToStorageTypes,
)

PASSES = (TosaToStorageTypes(), TosaSimplify(), TosaMergeReductions(), TosaToLinalg())
