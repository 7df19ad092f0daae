"""Reads the value of a `tf.Const`, and the constant operands of other ops."""

import re

from qfuse import ir
from qfuse.dialects.tf import protos, types
from qfuse.ir import limits

# The text form of a TensorProto after a prefix, in hexadecimal.
_TENSOR_PROTO = re.compile(r'#tf_type<\s*tensor_proto\s*:\s*"0x((?:[0-9A-Fa-f]{2})*+)"\s*>')
_PREFIX = "tftensor$"


def result_name(op: ir.Operation) -> str:
    return "cst"


def axis_of(op: ir.Operation) -> int:
    """That of a concatenation, counted from the start."""
    axis, rank = op.operands[-1].constant, op.results[0].shaped.rank
    if axis is None or axis.size != 1:
        raise op.error("needs a constant scalar for its axis")
    if not -rank <= axis.item() < rank:
        raise op.error(f"gives a tensor of rank {rank}, which has no axis {axis.item()}")
    return int(axis.item()) % rank


def elements_of(op: ir.Operation) -> ir.DenseElements:
    """Qints come as their storage integers. A scalar stands for a splat."""
    value, type = op.attributes["value"], types.storage_type(op.results[0].type)
    if found := isinstance(value, ir.OpaqueAttr) and _TENSOR_PROTO.fullmatch(value.text):
        text = bytes.fromhex(found[1]).decode(errors="replace")
        if text.startswith(_PREFIX):
            value = protos.contents(protos.parse("Tensor", text.removeprefix(_PREFIX), op.location), op.location)
    if isinstance(value, ir.DenseElements) and isinstance(type, ir.TensorType) and type.is_static:
        fits = value.type.shape == type.shape or (value.type.size == 1 and type.size <= limits.ELEMENTS)
        if fits and value.type.element == type.element:
            return value if value.type == type else ir.DenseElements(type, value.array.flat[0])
    raise op.error(f"failed to get DenseElementAttr: its value is not a tensor of type '{op.results[0].type}'")
