"""Each `chlo` op means the `mhlo` ops that it expands to."""

from qfuse.dialects.chlo import ops_gen as chlo
from qfuse.dialects.hlo.semantics import run
from qfuse.dialects.semantics import Semantics

SEMANTICS = Semantics()
SEMANTICS.with_frame(*chlo.DIALECT.ops.values())(run)
