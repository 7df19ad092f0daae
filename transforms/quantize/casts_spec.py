from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.dialects.quant.ops_spec import SPEC as quant
from qfuse.tools.tblgen.rules import Rule, Rules, variables

(x,) = variables("x")

SPEC = Rules(
    "The lowering of the casts that no op has taken in.",
    [
        Rule("dequantize", match=quant.dcast(x), to=mhlo.uniform_dequantize(x)),
        Rule("storage", match=quant.scast(x), to=mhlo.bitcast_convert(x)),
    ],
)
