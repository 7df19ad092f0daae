from qfuse.dialects.arith.ops_spec import SPEC as arith
from qfuse.dialects.tosa.ops_spec import SPEC as tosa
from qfuse.tools.tblgen.ops import Tensor
from qfuse.tools.tblgen.rules import Rule, Rules, Typed, variables
from qfuse.tools.tblgen.source import Module

ir, (op, x) = Module("qfuse.ir"), variables("op x")
PLAIN = Tensor("integer", "index", "float")

SPEC = Rules(
    "TOSA operators that have a direct counterpart.",
    [
        Rule(
            "constant",
            match=tosa.const(values=x, type=PLAIN)[op],
            to=arith.constant(value=ir.DenseElements(op.output.shaped, x.array)),
        ),
        Rule("identity", match=tosa.identity(Typed(x, PLAIN), type=PLAIN), to=x),
    ],
)
