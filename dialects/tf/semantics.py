"""What the tf ops mean. Qints are held as their storage integers."""

import numpy as np

from qfuse import ir
from qfuse.dialects.semantics import Frame, Semantics
from qfuse.dialects.tf import constants, types, uniform
from qfuse.dialects.tf import ops_gen as tf

SEMANTICS = Semantics()
SEMANTICS.of(tf.ConstOp)(lambda op: constants.elements_of(op).array)
SEMANTICS.plain(
    {
        tf.IdentityOp: lambda x: x,
        tf.ReluOp: lambda x: np.maximum(x, 0),
        tf.TanhOp: np.tanh,
        tf.AddV2Op: np.add,
        tf.SubOp: np.subtract,
        tf.MulOp: np.multiply,
        tf.EqualOp: np.equal,
        tf.LessOp: np.less,
        tf.ConcatV2Op: lambda *operands: np.concatenate(operands[:-1], operands[-1].item()),
    }
)


@SEMANTICS.of(tf.CastOp)
def cast(op: tf.CastOp, x: ir.Array) -> ir.Array:
    """TensorFlow leaves open what integer a float out of range becomes. Here it saturates, and NaN becomes 0."""
    element = ir.element_type(types.storage_type(op.output.type))
    if x.dtype.kind != "f" or not isinstance(element, ir.IntegerType) or element == ir.I1:
        return x.astype(element.dtype)
    low, high = element.limits
    return np.where(x >= high, high, np.where(x <= low, low, np.nan_to_num(x).astype(element.dtype)))


@SEMANTICS.with_frame(*uniform.OPS)
def quantized(frame: Frame, op: ir.Operation, *operands: ir.Array) -> list[ir.Array]:
    block = ir.Block(types.storage_type(value.type) for value in op.operands)
    builder = ir.Builder(block, location=op.location)
    stored = dict(zip(op.operands, block.arguments, strict=True))
    builder.add(tf.YieldOp([uniform.Equivalent(builder, op, stored.__getitem__).build()]))
    for built in block:
        ir.verify(built)
    return frame.run(block, operands)


@SEMANTICS.with_frame(tf.IfRegionOp)
def if_region(frame: Frame, op: tf.IfRegionOp, cond: ir.Array) -> list[ir.Array]:
    return frame.run((op.then_branch if cond else op.else_branch).block, [])


@SEMANTICS.with_frame(tf.WhileRegionOp)
def while_region(frame: Frame, op: tf.WhileRegionOp, *inputs: ir.Array) -> list[ir.Array]:
    carried = list(inputs)
    while frame.run(op.cond.block, carried)[0]:
        carried = frame.run(op.body.block, carried)
    return carried
