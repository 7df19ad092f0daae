"""The passes that take a program out of the tosa dialect."""

from qfuse.transforms.legalize.tosa.passes_gen import TosaToLinalg

PASSES = (TosaToLinalg(),)
