"""The ops whose results are known to match TensorFlow Lite Micro's."""

from qfuse import ir
from qfuse.frontends.tflite.reader import Operator


def mismatch(cls: type[ir.Operation], kind: str, operator: Operator) -> str | None:
    """What it is about an operator that cannot be matched."""
    return None
