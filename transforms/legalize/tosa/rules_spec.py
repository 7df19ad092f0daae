from qfuse.dialects.arith.ops_spec import SPEC as arith
from qfuse.dialects.tosa.ops_spec import SPEC as tosa
from qfuse.tools.tblgen.rules import Rule, Rules, variables

(x,) = variables("x")

SPEC = Rules(
    "TOSA operators that have a direct counterpart.",
    [
        Rule("constant", match=tosa.const(values=x), to=arith.constant(value=x)),
        Rule("identity", match=tosa.identity(x), to=x),
    ],
)
