from qfuse.dialects.arith.ops_spec import SPEC as arith
from qfuse.tools.tblgen.rules import Rule, Rules, variables

(x,) = variables("x")

SPEC = Rules(
    "Algebraic identities.",
    [
        Rule("add_zero", match=arith.addi(x, 0), to=x),
        Rule("subtract_zero", match=arith.subi(x, 0), to=x),
        Rule("multiply_by_one", match=arith.muli(x, 1), to=x),
        Rule("shift_left_by_zero", match=arith.shli(x, 0), to=x),
        Rule("shift_right_by_zero", match=arith.shrsi(x, 0), to=x),
    ],
)
