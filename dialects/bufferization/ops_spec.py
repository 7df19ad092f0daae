from qfuse.tools.tblgen.ops import AnyMemRef, AnyTensor, Dialect, Op
from qfuse.tools.tblgen.source import Module

shaped, syntax = Module("qfuse.dialects.shaped_checks"), Module("qfuse.dialects.bufferization.syntax")

SPEC = Dialect(
    "bufferization",
    "The ways between tensors and buffers.",
    "qfuse.dialects.bufferization.ops_gen",
    [
        Op(
            "to_tensor",
            "What a buffer holds now. Later writes to the buffer do not change it.",
            operands=dict(buffer=AnyMemRef),
            results=dict(result=AnyTensor),
            syntax=(syntax.parse_to_tensor, syntax.print_to_tensor),
            verify=shaped.verify_compatible,
        ),
        Op(
            "materialize_in_destination",
            "Write a tensor to a buffer of its shape.",
            operands=dict(source=AnyTensor, dest=AnyMemRef),
            syntax=(syntax.parse_materialize, syntax.print_materialize),
            verify=shaped.verify_compatible,
        ),
    ],
)
