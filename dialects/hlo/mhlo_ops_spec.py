"""The shared HLO declarations, spelled as `mhlo`."""

from qfuse.dialects.hlo.declarations import tensor_ops
from qfuse.dialects.hlo.placeholders import UNSUPPORTED, unsupported_ops
from qfuse.tools.tblgen.ops import Dialect

SPEC = Dialect(
    "mhlo",
    "The operations of XLA on tensors. Every HLO program is renamed to this dialect before it is lowered.",
    "qfuse.dialects.hlo.mhlo_ops_gen",
    tensor_ops("mhlo") + unsupported_ops(*UNSUPPORTED),
)
