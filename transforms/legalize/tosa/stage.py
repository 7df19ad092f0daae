"""The passes that take a program out of the tosa dialect."""

from qfuse.transforms.legalize.tosa.passes_gen import (
    TosaMergeReductions,
    TosaSimplify,
    TosaToLinalg,
    TosaToStorageTypes,
)
from qfuse.transforms.math.passes_gen import MathExpand

PASSES = (TosaToStorageTypes(), TosaSimplify(), TosaMergeReductions(), TosaToLinalg(), MathExpand())
