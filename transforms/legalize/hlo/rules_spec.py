from qfuse.dialects.arith.ops_spec import SPEC as arith
from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.tools.tblgen.rules import Rule, Rules, variables

(x,) = variables("x")

SPEC = Rules(
    "The mhlo ops that have a direct counterpart.",
    [Rule("constant", match=mhlo.constant(value=x, type=x.type), to=arith.constant(value=x))],
)
