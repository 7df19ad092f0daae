from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.dialects.quant.ops_spec import SPEC as quant
from qfuse.tools.tblgen.rules import Rule, Rules, variables
from qfuse.tools.tblgen.source import Module

marks = Module("qfuse.transforms.quantize.marks")
op, x = variables("op x")

SPEC = Rules(
    "The lowering of the casts that no op has taken in.",
    [
        Rule("quantize", match=quant.qcast()[op], to=marks.expand_qcast(op)),
        Rule("dequantize", match=quant.dcast(x), to=mhlo.uniform_dequantize(x)),
        Rule("storage", match=quant.scast(x), to=mhlo.bitcast_convert(x)),
    ],
)
