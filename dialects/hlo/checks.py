"""Checks the attributes and types of HLO ops."""

from qfuse import ir
from qfuse.dialects.hlo.attributes import ConvDimensions, DotDimensions, GatherDimensions, mnemonic

_DIMENSION_NUMBERS = {"convolution": ConvDimensions.of, "dot_general": DotDimensions.of, "gather": GatherDimensions.of}


def verify(op: ir.Operation) -> None:
    if read := _DIMENSION_NUMBERS.get(mnemonic(op)):
        read(op)
