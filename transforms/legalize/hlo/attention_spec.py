from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.tools.tblgen.rules import Rule, Rules, _, variables
from qfuse.tools.tblgen.source import Module

attention = Module("qfuse.transforms.legalize.hlo.attention")
op, queries, keys, values, factor = variables("op queries keys values factor")
heads, powers, weights = variables("heads powers weights")

SOFTMAX = mhlo.divide(mhlo.exponential()[powers], _)[weights]
# PyTorch gives zeros for a query that may see no key.
GUARDED = mhlo.select(mhlo.compare(comparison_direction="NE"), _, SOFTMAX)

SPEC = Rules(
    "Attention, as exporters write it, does its elementwise work on its smallest tensors.",
    [
        Rule(
            "scale_queries",
            match=mhlo.dot_general(queries, mhlo.multiply(keys, factor))[op],
            when=attention.may_move_factor(op, factor),
            to=op(lhs=attention.times(queries, factor), rhs=keys),
        ),
        Rule(
            "scale_before_heads",
            match=mhlo.multiply(mhlo.reshape(queries)[heads], factor),
            when=attention.may_scale_first(heads, factor),
            to=mhlo.reshape(attention.times(queries, factor)),
        ),
        *(
            Rule(
                f"divide_last_{name}",
                match=mhlo.dot_general(form, values)[op],
                when=attention.weighs_by_softmax(op, weights),
                to=attention.divide_last(op, weights),
            )
            for name, form in (("plain", SOFTMAX), ("guarded", GUARDED))
        ),
    ],
)
