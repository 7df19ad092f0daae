from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.dialects.quant.ops_spec import SPEC as quant
from qfuse.tools.tblgen.rules import Rule, Rules, variables
from qfuse.tools.tblgen.source import Module

integer = Module("qfuse.transforms.quantize.integer")
op, x, y = variables("op x y")
real_x, real_y, narrow = quant.dcast(x), quant.dcast(y), integer.are_narrow(x, y, op.result)
SUMS = op(lhs=x, rhs=integer.weights(op, x, y), type=integer.type_of_sums(op, x, y))

SPEC = Rules(
    "In a region, moves `quant.dcast` down and `quant.qcast` up, until the ops between them are on integers.",
    [
        Rule("requantize", match=quant.qcast(real_x), when=integer.is_sum(x), to=mhlo.uniform_quantize(x)),
        *(
            Rule(
                name,
                match=mhlo.ops[name](real_x, real_y)[op],
                when=integer.can_sum(op, x, y),
                to=quant.dcast(SUMS),
            )
            for name in ("convolution", "dot", "dot_general")
        ),
        Rule(
            "bias",
            match=mhlo.add(real_x, real_y),
            when=integer.has_room_for_bias(x, y),
            to=quant.dcast(mhlo.add(x, y, type=x.type)),
        ),
        Rule("add", match=quant.qcast(mhlo.add(real_x, real_y))[op], when=narrow, to=mhlo.add(x, y)),
        Rule("subtract", match=quant.qcast(mhlo.subtract(real_x, real_y))[op], when=narrow, to=mhlo.subtract(x, y)),
        Rule(
            "scale",
            match=quant.qcast(mhlo.multiply(real_x, real_y))[op],
            when=[narrow, integer.can_multiply(x, y)],
            to=quant.qcast(integer.real_product(x, y)),
        ),
    ],
)
