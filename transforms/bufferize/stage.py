"""The passes that take a program out of `lmhlo`. The HLO stage lowers what they make."""

from qfuse.transforms.bufferize.passes_gen import LmhloToTensors

PASSES = (LmhloToTensors(),)
