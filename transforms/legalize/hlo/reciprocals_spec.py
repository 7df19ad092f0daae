from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.tools.tblgen.rules import Rule, Rules, variables
from qfuse.tools.tblgen.source import Module

reciprocals = Module("qfuse.transforms.legalize.hlo.reciprocals")
op, x, divisor = variables("op x divisor")

PRODUCT = mhlo.multiply(x, reciprocals.reciprocal(divisor))

SPEC = Rules(
    "A slow division by a constant becomes a product, in two places where results are approximate anyway.",
    [
        Rule(
            "divided_scores",
            match=mhlo.divide(x, divisor)[op],
            when=[reciprocals.has_reciprocal(divisor), reciprocals.scales_attention(op)],
            to=PRODUCT,
        ),
        Rule(
            "erf_of_quotient",
            match=mhlo.erf(mhlo.divide(x, divisor))[op],
            when=reciprocals.has_reciprocal(divisor),
            to=op(operand=PRODUCT),
        ),
    ],
)
