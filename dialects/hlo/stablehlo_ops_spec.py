"""The shared HLO declarations, spelled as `stablehlo`."""

from qfuse.dialects.hlo.declarations import tensor_ops
from qfuse.dialects.hlo.placeholders import UNSUPPORTED, unsupported_ops
from qfuse.tools.tblgen.ops import Dialect

SPEC = Dialect(
    "stablehlo",
    "The portable spelling of `mhlo`.",
    "qfuse.dialects.hlo.stablehlo_ops_gen",
    tensor_ops("stablehlo") + unsupported_ops(*UNSUPPORTED),
)
