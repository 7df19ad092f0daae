from qfuse.dialects.chlo.ops_spec import SPEC as chlo
from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.dialects.tf.ops_spec import SPEC as tf
from qfuse.tools.tblgen.rules import Const, Rule, Rules, _, variables
from qfuse.tools.tblgen.source import Module

ir, constants = Module("qfuse.ir"), Module("qfuse.dialects.tf.constants")
op, x, y, a, b = variables("op x y a b")
IF, WHILE, RETURN = (mhlo.ops[name] for name in ("if", "while", "return"))

SPEC = Rules(
    "The lowering of the tf ops, but for the uniformly quantized ones.",
    [
        Rule("constant", match=tf.Const()[op], to=mhlo.constant(value=constants.elements_of(op))),
        Rule("identity", match=tf.Identity(x, type=x.type), to=x),
        Rule("refinement", match=tf.Identity(x), to=mhlo.convert(x)),
        Rule("cast", match=tf.Cast(x), to=mhlo.convert(x)),
        Rule("relu", match=tf.Relu(x), to=chlo.broadcast_maximum(x, Const(0, ir.element_type(x.type)))),
        Rule("tanh", match=tf.Tanh(x), to=mhlo.tanh(x)),
        Rule("add", match=tf.AddV2(x, y), to=chlo.broadcast_add(x, y)),
        Rule("subtract", match=tf.Sub(x, y), to=chlo.broadcast_subtract(x, y)),
        Rule("multiply", match=tf.Mul(x, y), to=chlo.broadcast_multiply(x, y)),
        Rule("equal", match=tf.Equal(x, y), to=chlo.broadcast_compare(x, y, comparison_direction="EQ")),
        Rule("less", match=tf.Less(x, y), to=chlo.broadcast_compare(x, y, comparison_direction="LT")),
        Rule("concatenate", match=tf.ConcatV2(x, _)[op], to=mhlo.concatenate(x, dimension=constants.axis_of(op))),
        Rule("branch", match=tf.IfRegion(x, then_branch=a, else_branch=b), to=IF(x, true_branch=a, false_branch=b)),
        Rule("loop", match=tf.WhileRegion(x, cond=a, body=b), to=WHILE(x, cond=a, body=b)),
        Rule("terminator", match=tf.Yield(x), to=RETURN(x)),
    ],
    constant=mhlo.constant,
)
