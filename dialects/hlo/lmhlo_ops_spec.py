from qfuse.dialects.hlo.declarations import buffer_ops
from qfuse.tools.tblgen.ops import Dialect

SPEC = Dialect(
    "lmhlo",
    "`mhlo` on buffers: an op takes its operands, and then the buffers that it writes.",
    "qfuse.dialects.hlo.lmhlo_ops_gen",
    list(buffer_ops()),
)
