from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.dialects.tf.ops_spec import SPEC as tf
from qfuse.tools.tblgen.rules import Rule, Rules, variables
from qfuse.tools.tblgen.source import Module

steps = Module("qfuse.transforms.legalize.tf.steps")
op, x = variables("op x")

SPEC = Rules(
    "The lowering of the tf ops that take or give qints.",
    [
        *(Rule(name, match=tf.ops[name]()[op], to=steps.uniform(op)) for name in tf.ops if name.startswith("Uniform")),
        Rule("constant", match=tf.Const()[op], to=steps.constant(op)),
        Rule("cast", match=tf.Cast(x), to=mhlo.convert(x)),
    ],
)
