"""The passes that take a program out of the tfl dialect."""

from qfuse.transforms.legalize.tfl.passes_gen import TflFoldPadding, TflToTosa

PASSES = (TflFoldPadding(), TflToTosa())
