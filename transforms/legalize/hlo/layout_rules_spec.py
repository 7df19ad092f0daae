import itertools

from qfuse.dialects.hlo.declarations import ELEMENTWISE
from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.dialects.tosa.ops_spec import SPEC as tosa
from qfuse.tools.tblgen.rules import Rule, Rules, _, variables
from qfuse.tools.tblgen.source import Module

layouts, folding = (Module(f"qfuse.transforms.legalize.hlo.{name}") for name in ("layouts", "folding"))
op, inner, x = variables("op inner x")
MOVES = ("transpose", "broadcast_in_dim", "reshape", "reverse", "slice", "pad", "concatenate")
FOLDED = [tosa.rescale, *(mhlo.ops[name] for name in (*ELEMENTWISE, *MOVES, "gather"))]
PERMUTED = (*ELEMENTWISE, "reverse", "slice", "pad", "concatenate", "reduce", "reduce_window")
PLACEMENTS = (mhlo.transpose, mhlo.broadcast_in_dim)

SPEC = Rules(
    "Constants fold. Transposes that keep the last axis move toward the outputs, and those that meet cancel.",
    [
        *(
            Rule(f"fold_{each.mnemonic}", match=each()[op], when=folding.can_fold(op), to=folding.fold(op))
            for each in FOLDED
        ),
        *(
            Rule(
                f"{first.mnemonic}_then_{second.mnemonic}",
                match=second(first()[inner], _)[op],
                when=folding.are_offsets(inner, op),
                to=folding.merge_offsets(inner, op),
            )
            for first, second in itertools.product((mhlo.add, mhlo.subtract), repeat=2)
        ),
        Rule(
            "weights_last",
            match=mhlo.dot_general()[op],
            when=layouts.has_weights_first(op),
            to=layouts.weights_last(op),
        ),
        Rule("identity", match=mhlo.transpose(x, type=x.type)[op], when=layouts.is_identity(op), to=x),
        Rule("compose", match=mhlo.transpose(mhlo.transpose(_)[inner])[op], to=layouts.compose(inner, op)),
        *(
            Rule(
                f"{first.mnemonic}_then_{second.mnemonic}",
                match=second(first()[inner])[op],
                to=layouts.rebroadcast(inner, op),
            )
            for first, second in itertools.product(PLACEMENTS, repeat=2)
            if not (first is second is mhlo.transpose)
        ),
        *(
            Rule(f"sink_{each.mnemonic}", match=each()[op], when=layouts.can_sink(op), to=layouts.sink(op))
            for each in (tosa.rescale, *(mhlo.ops[name] for name in PERMUTED))
        ),
    ],
)
