from qfuse.dialects.tosa.ops_spec import SPEC as tosa
from qfuse.tools.tblgen.rules import Rule, Rules, _, variables
from qfuse.tools.tblgen.source import Module

steps = Module("qfuse.transforms.legalize.tosa.simplify_steps")
op, inner, x, shape = variables("op inner x shape")

SPEC = Rules(
    "Rewrites of TOSA that keep its results, and leave fewer and narrower tensors in memory.",
    [
        Rule("identity", match=tosa.identity(x)[op], when=steps.keeps_type(op), to=x),
        Rule("reshape_to_itself", match=tosa.reshape(x, _)[op], when=steps.keeps_static_type(op), to=x),
        Rule("reshape_twice", match=tosa.reshape(tosa.reshape(x, _), shape), to=tosa.reshape(x, shape)),
        Rule("clamp_to_all", match=tosa.clamp(x)[op], when=[steps.keeps_type(op), steps.allows_all(op)], to=x),
        Rule("inexact_rounding", match=tosa.rescale(rounding_mode="INEXACT_ROUND")[op], to=steps.round_once(op)),
        Rule(
            "maximum_before_widening",
            match=tosa.reduce_max(tosa.rescale()[inner])[op],
            when=steps.only_widens(inner),
            to=steps.widen_after(op, inner),
        ),
    ],
)
