"""What the builtin ops mean."""

from qfuse.dialects.builtin import ops_gen as builtin
from qfuse.dialects.semantics import Semantics

SEMANTICS = Semantics()
SEMANTICS.plain({builtin.UnrealizedConversionCastOp: lambda *inputs: list(inputs)})
