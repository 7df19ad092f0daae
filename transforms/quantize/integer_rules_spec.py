from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.dialects.quant.ops_spec import SPEC as quant
from qfuse.tools.tblgen.rules import Rule, Rules, _, variables
from qfuse.tools.tblgen.source import Module

marks, integer = (Module(f"qfuse.transforms.quantize.{name}") for name in ("marks", "integer"))
grid = Module("qfuse.dialects.quant.grid")
op, inner, x, y = variables("op inner x y")
MOVEMENTS = ("reshape", "transpose", "broadcast_in_dim", "reverse", "slice", "pad", "concatenate")
DYNAMIC_MOVEMENTS = ("dynamic_reshape", "dynamic_broadcast_in_dim")
REDUCTIONS = ("reduce_window", "reduce")
real_x, real_y = quant.dcast(x), quant.dcast(y)

SPEC = Rules(
    "Moves `quant.dcast` down and `quant.qcast` up, until they meet and the ops between them are on integers.",
    [
        Rule("fake_quant", match=quant.fake_quant()[op], to=marks.expand_fake_quant(op)),
        Rule(
            "fake_quant_call", match=mhlo.custom_call()[op], when=grid.is_fake_quant(op), to=marks.expand_fake_quant(op)
        ),
        Rule("same_storage", match=quant.scast(quant.scast(x))[op], when=marks.gives_type_of(op, x), to=x),
        Rule("same_scale", match=quant.qcast(real_x)[op], when=marks.gives_type_of(op, x), to=x),
        Rule("constant", match=quant.qcast(x)[op], when=marks.is_constant(x), to=marks.quantize_constant(op)),
        Rule("requantize", match=quant.qcast(real_x), when=integer.is_sum(x), to=mhlo.uniform_quantize(x)),
        *(
            Rule(name, match=mhlo.ops[name](real_x, real_y)[op], to=integer.multiply(op, x, y))
            for name in ("convolution", "dot", "dot_general")
        ),
        Rule("bias", match=mhlo.add(real_x, real_y), to=integer.add_bias(x, y)),
        Rule(
            "add",
            match=quant.qcast(mhlo.add(real_x, real_y))[op],
            when=integer.are_narrow(x, y, op.result),
            to=mhlo.add(x, y),
        ),
        Rule("clamp", match=quant.qcast(mhlo.clamp(_, x, _)[inner])[op], to=integer.limit(op, inner, x)),
        Rule("maximum", match=quant.qcast(mhlo.maximum(x, y)[inner])[op], to=integer.limit(op, inner, x)),
        Rule("minimum", match=quant.qcast(mhlo.minimum(x, y)[inner])[op], to=integer.limit(op, inner, x)),
        Rule("join", match=quant.qcast(mhlo.concatenate()[inner])[op], to=integer.join(op, inner)),
        *(
            Rule(name, match=mhlo.ops[name]()[op], when=integer.kept_spec(op), to=integer.move(op))
            for name in MOVEMENTS + DYNAMIC_MOVEMENTS + REDUCTIONS
        ),
        *(Rule(f"{name}_sum", match=mhlo.ops[name]()[op], to=integer.total(op)) for name in REDUCTIONS),
    ],
)
