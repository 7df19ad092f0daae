"""`from qfuse.litert import Interpreter` stands in for the same import from LiteRT."""

from qfuse.api.litert import Interpreter, OpResolverType, SignatureRunner

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner"]
