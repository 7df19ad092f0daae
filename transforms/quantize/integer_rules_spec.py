from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.dialects.quant.ops_spec import SPEC as quant
from qfuse.tools.tblgen.rules import Rule, Rules, variables
from qfuse.tools.tblgen.source import Module

integer = Module("qfuse.transforms.quantize.integer")
op, inner, x, y = variables("op inner x y")
MOVEMENTS = ("reshape", "transpose", "broadcast_in_dim", "reverse", "slice", "pad", "concatenate", "gather")
REDUCTIONS = ("reduce_window", "reduce")
real_x, real_y, narrow = quant.dcast(x), quant.dcast(y), integer.are_narrow(x, y, op.result)

SPEC = Rules(
    "In a region, moves `quant.dcast` down and `quant.qcast` up, until the ops between them are on integers.",
    [
        Rule("requantize", match=quant.qcast(real_x), when=integer.is_sum(x), to=mhlo.uniform_quantize(x)),
        *(
            Rule(name, match=mhlo.ops[name](real_x, real_y)[op], to=integer.contract(op, x, y))
            for name in ("convolution", "dot", "dot_general")
        ),
        Rule("bias", match=mhlo.add(real_x, real_y), to=integer.add_bias(x, y)),
        Rule("add", match=quant.qcast(mhlo.add(real_x, real_y))[op], when=narrow, to=mhlo.add(x, y)),
        Rule("subtract", match=quant.qcast(mhlo.subtract(real_x, real_y))[op], when=narrow, to=mhlo.subtract(x, y)),
        Rule("scale", match=quant.qcast(mhlo.multiply(real_x, real_y))[op], when=narrow, to=integer.multiply(op, x, y)),
        *(
            Rule(f"round_{name}", match=quant.qcast(mhlo.ops[name]()[inner])[op], to=integer.round_first(op, inner))
            for name in ("clamp", "maximum", "minimum", "concatenate")
        ),
        *(Rule(name, match=mhlo.ops[name]()[op], to=integer.move(op)) for name in MOVEMENTS),
        *(Rule(name, match=mhlo.ops[name]()[op], to=integer.reduce(op)) for name in REDUCTIONS),
    ],
)
