from qfuse.dialects.arith.ops_spec import SPEC as arith
from qfuse.dialects.tosa.ops_spec import SPEC as tosa
from qfuse.tools.tblgen.rules import Rule, Rules, _, variables
from qfuse.tools.tblgen.source import Module

tensors = Module("qfuse.dialects.tensor.builders")
op, x = variables("op x")

SPEC = Rules(
    "TOSA operators that have a direct counterpart.",
    [
        Rule("constant", match=tosa.const(values=x), to=arith.constant(value=x)),
        Rule("reshape", match=tosa.reshape(x, _)[op], to=tensors.reshape(x, op.output.shape)),
    ],
)
