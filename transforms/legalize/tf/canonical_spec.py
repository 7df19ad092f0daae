from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.dialects.tf.ops_spec import SPEC as tf
from qfuse.tools.tblgen.rules import Rule, Rules, variables
from qfuse.tools.tblgen.source import Module

steps = Module("qfuse.transforms.legalize.tf.steps")
op, x = variables("op x")

SPEC = Rules(
    "Simplifications of tf ops, and of what their casts become.",
    [
        Rule("identity", match=tf.Identity(x)[op], when=steps.keeps_type(op), to=x),
        Rule("cast", match=tf.Cast(x)[op], when=steps.keeps_type(op), to=x),
        Rule("convert", match=mhlo.convert(x)[op], when=steps.keeps_type(op), to=x),
        Rule("loop_invariants", match=tf.WhileRegion()[op], to=steps.drop_invariants(op)),
    ],
)
