from qfuse.dialects.arith.ops_spec import SPEC as arith
from qfuse.tools.tblgen.rules import Rule, Rules, variables
from qfuse.tools.tblgen.source import Module

constants = Module("qfuse.transforms.common.constants")
x, y = variables("x y")

SPEC = Rules(
    "Algebraic identities.",
    [
        Rule("add_zero", match=arith.addi(x, y), when=constants.equals(y, 0), to=x),
        Rule("subtract_zero", match=arith.subi(x, y), when=constants.equals(y, 0), to=x),
        Rule("multiply_by_one", match=arith.muli(x, y), when=constants.equals(y, 1), to=x),
        Rule("shift_left_by_zero", match=arith.shli(x, y), when=constants.equals(y, 0), to=x),
        Rule("shift_right_by_zero", match=arith.shrsi(x, y), when=constants.equals(y, 0), to=x),
    ],
)
