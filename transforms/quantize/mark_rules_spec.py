from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.dialects.quant.ops_spec import SPEC as quant
from qfuse.tools.tblgen.rules import Rule, Rules, variables
from qfuse.tools.tblgen.source import Module

marks = Module("qfuse.transforms.quantize.marks")
op, x = variables("op x")

SPEC = Rules(
    "Drops the casts that change nothing, and folds those of constants.",
    [
        Rule("same_storage", match=quant.scast(quant.scast(x))[op], when=marks.gives_type_of(op, x), to=x),
        Rule("same_scale", match=quant.qcast(quant.dcast(x))[op], when=marks.gives_type_of(op, x), to=x),
        Rule(
            "constant",
            match=quant.qcast(x)[op],
            when=marks.is_constant(x),
            to=mhlo.constant(value=marks.integers_for(x, op.result)),
        ),
    ],
)
