from qfuse.dialects.chlo.ops_spec import SPEC as chlo
from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.dialects.tf.ops_spec import SPEC as tf
from qfuse.tools.tblgen.rules import Rule, Rules, variables
from qfuse.tools.tblgen.source import Module

steps = Module("qfuse.transforms.legalize.tf.steps")
op, x, y = variables("op x y")

SPEC = Rules(
    "The lowering of the tf ops on plain types.",
    [
        Rule("constant", match=tf.Const()[op], to=steps.constant(op)),
        Rule("identity", match=tf.Identity(x)[op], when=steps.keeps_type(op), to=x),
        Rule("refinement", match=tf.Identity(x), to=mhlo.convert(x)),
        Rule("cast", match=tf.Cast(x), to=mhlo.convert(x)),
        Rule("relu", match=tf.Relu(x), to=chlo.broadcast_maximum(x, steps.zero_like(x))),
        Rule("tanh", match=tf.Tanh(x), to=mhlo.tanh(x)),
        Rule("add", match=tf.AddV2(x, y), to=chlo.broadcast_add(x, y)),
        Rule("subtract", match=tf.Sub(x, y), to=chlo.broadcast_subtract(x, y)),
        Rule("multiply", match=tf.Mul(x, y), to=chlo.broadcast_multiply(x, y)),
        Rule("equal", match=tf.Equal(x, y), to=chlo.broadcast_compare(x, y, comparison_direction="EQ")),
        Rule("less", match=tf.Less(x, y), to=chlo.broadcast_compare(x, y, comparison_direction="LT")),
        Rule("concatenate", match=tf.ConcatV2()[op], to=steps.concatenate(op)),
        Rule("conditional", match=tf.IfRegion()[op], to=steps.with_regions(op, "mhlo.if")),
        Rule("loop", match=tf.WhileRegion()[op], to=steps.with_regions(op, "mhlo.while")),
        Rule("terminator", match=tf.Yield()[op], to=steps.with_regions(op, "mhlo.return")),
    ],
)
