from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.tools.tblgen.rules import Rule, Rules, variables
from qfuse.tools.tblgen.source import Module

contractions, reductions, layouts, loops = (
    Module(f"qfuse.transforms.legalize.hlo.{name}") for name in ("contractions", "reductions", "layouts", "loops")
)
(op,) = variables("op")
SUMS = (mhlo.convolution, mhlo.dot_general, mhlo.reduce, mhlo.reduce_window)

SPEC = Rules(
    "The lowering of the mhlo ops that combine many elements into one.",
    [
        *(
            Rule(f"empty_{each.mnemonic}", match=each()[op], when=loops.is_empty(op), to=loops.nothing(op))
            for each in SUMS
        ),
        Rule("channels_last", match=mhlo.convolution()[op], when=layouts.is_unusual(op), to=layouts.channels_last(op)),
        Rule("convolution", match=mhlo.convolution()[op], to=contractions.convolution(op)),
        Rule("dot_general", match=mhlo.dot_general()[op], to=contractions.dot_general(op)),
        Rule("reduce", match=mhlo.reduce()[op], to=reductions.reduce(op)),
        Rule("reduce_window", match=mhlo.reduce_window()[op], to=reductions.reduce_window(op)),
    ],
)
