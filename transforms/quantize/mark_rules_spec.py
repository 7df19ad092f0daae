from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.dialects.quant.ops_spec import SPEC as quant
from qfuse.tools.tblgen.rules import Rule, Rules, variables
from qfuse.tools.tblgen.source import Module

marks, grid = Module("qfuse.transforms.quantize.marks"), Module("qfuse.dialects.quant.grid")
op, x = variables("op x")

SPEC = Rules(
    "Writes each mark as casts, and drops those that change nothing.",
    [
        Rule("fake_quant", match=quant.fake_quant()[op], to=marks.expand_fake_quant(op)),
        Rule("call", match=mhlo.custom_call()[op], when=grid.is_fake_quant(op), to=marks.expand_fake_quant(op)),
        Rule("same_storage", match=quant.scast(quant.scast(x))[op], when=marks.gives_type_of(op, x), to=x),
        Rule("same_scale", match=quant.qcast(quant.dcast(x))[op], when=marks.gives_type_of(op, x), to=x),
        Rule("constant", match=quant.qcast(x)[op], when=marks.is_constant(x), to=marks.quantize_constant(x, op.result)),
    ],
)
