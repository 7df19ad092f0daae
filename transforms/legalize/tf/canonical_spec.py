from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.dialects.tf.ops_spec import SPEC as tf
from qfuse.tools.tblgen.rules import Rule, Rules, variables

(x,) = variables("x")

SPEC = Rules(
    "Simplifications of tf ops, and of what their casts become.",
    [
        Rule("identity", match=tf.Identity(x, type=x.type), to=x),
        Rule("cast", match=tf.Cast(x, type=x.type), to=x),
        Rule("convert", match=mhlo.convert(x, type=x.type), to=x),
    ],
)
