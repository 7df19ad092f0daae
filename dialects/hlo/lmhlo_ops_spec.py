"""The `lmhlo` ops, derived from those of `mhlo`."""

from collections.abc import Iterator

from qfuse.dialects.hlo.declarations import tensor_ops
from qfuse.tools.tblgen.ops import AnyMemRef, Dialect, Op, Terminator, Variadic


def buffer_ops() -> Iterator[Op]:
    """Each op writes to its last operands. Its attributes are those of the `mhlo` op, in a plain dictionary."""
    for op in tensor_ops("mhlo"):
        if op.mnemonic not in ("return", "tuple", "get_tuple_element"):
            yield Op(op.mnemonic, op.summary, operands=dict(buffers=Variadic(AnyMemRef)), regions=op.definition.regions)
    yield Op("terminator", "End a region.", traits=[Terminator])


SPEC = Dialect(
    "lmhlo",
    "`mhlo` on buffers: an op takes its operands, and then the buffers that it writes.",
    "qfuse.dialects.hlo.lmhlo_ops_gen",
    list(buffer_ops()),
)
