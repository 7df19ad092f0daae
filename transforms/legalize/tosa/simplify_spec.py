from qfuse.dialects.tosa.ops_spec import SPEC as tosa
from qfuse.tools.tblgen.rules import Rule, Rules, _, variables
from qfuse.tools.tblgen.source import Module

ir, steps = Module("qfuse.ir"), Module("qfuse.transforms.legalize.tosa.simplify_steps")
op, inner, x, shape = variables("op inner x shape")

SPEC = Rules(
    "Rewrites of TOSA that keep its results, and leave fewer and narrower tensors in memory.",
    [
        Rule("identity", match=tosa.identity(x, type=x.type), to=x),
        Rule("reshape_to_itself", match=tosa.reshape(x, _, type=x.type)[op], when=steps.is_static(op), to=x),
        Rule("reshape_twice", match=tosa.reshape(tosa.reshape(x, _), shape), to=tosa.reshape(x, shape)),
        Rule("clamp_to_all", match=tosa.clamp(x, type=x.type)[op], when=steps.allows_all(op), to=x),
        # Single rounding is one of the answers that inexact rounding allows.
        Rule("round_once", match=tosa.rescale(rounding_mode="INEXACT_ROUND")[op], to=op(rounding_mode="SINGLE_ROUND")),
        Rule(
            "maximum_before_widening",
            match=tosa.reduce_max(tosa.rescale(input=x)[inner])[op],
            when=steps.only_widens(inner),
            to=inner(input=op(input=x, type=ir.with_element(op.output.type, x.shaped.element))),
        ),
    ],
)
