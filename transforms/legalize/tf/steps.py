"""The functions that the rules for tf ops call."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.tf import constants
from qfuse.dialects.tf import ops_gen as tf
from qfuse.dialects.tf.uniform import Equivalent


def keeps_type(op: ir.Operation) -> bool:
    return op.operands[0].type == op.results[0].type


def uniform(rewriter: ir.Rewriter, op: ir.Operation) -> ir.Value:
    return Equivalent(rewriter, op, rewriter.converted).build()


def constant(rewriter: ir.Rewriter, op: tf.ConstOp) -> ir.Value:
    elements = constants.elements_of(op)
    return rewriter.value(mhlo.ConstantOp(elements.type, value=elements))


def zero_like(rewriter: ir.Rewriter, x: ir.Value) -> ir.Value:
    return Tensor.of(rewriter, 0, ir.element_type(x.type)).value


def concatenate(rewriter: ir.Rewriter, op: tf.ConcatV2Op) -> ir.Value:
    if op.axis.constant is None or op.axis.constant.size != 1:
        raise op.error("needs a constant scalar for its axis")
    axis = Tensor(rewriter, op.output).axis(op.axis.constant.item())
    return rewriter.value(mhlo.ConcatenateOp(op.values, op.output.type, dimension=axis))


def with_regions(rewriter: ir.Rewriter, op: ir.Operation, name: str) -> Sequence[ir.Value]:
    """The mhlo op of this name, with the same operands, result types and regions."""
    regions = [region.take() for region in op.regions]
    return rewriter.add(mhlo.DIALECT.ops[name].create(op.operands, (x.type for x in op.results), {}, regions)).results


def drop_invariants(rewriter: ir.Rewriter, op: tf.WhileRegionOp) -> Sequence[ir.Value] | None:
    """A value that the body hands on unchanged need not be carried."""
    cond, body = op.cond.block, op.body.block
    columns = list(zip(op.inputs, cond.arguments, body.arguments, body.terminator.operands, op.outputs, strict=True))
    carried = [
        index
        for index, column in enumerate(columns)
        if _source(column[3]) is not column[2] or len({value.type for value in column}) > 1
    ]
    if len(carried) == len(columns):
        return None

    def merged(values: Sequence[ir.Value]) -> list[ir.Value]:
        given = dict(zip(carried, values, strict=True))
        return [given.get(index, initial) for index, initial in enumerate(op.inputs)]

    regions = []
    for block in (cond, body):
        builder = rewriter.inside(ir.Block(block.arguments[index].type for index in carried))
        yielded = builder.inline(block, merged(builder.block.arguments))
        builder.add(tf.YieldOp(yielded if block is cond else [yielded[index] for index in carried]))
        regions.append(ir.Region(builder.block))
    inputs, types = [op.inputs[index] for index in carried], [op.outputs[index].type for index in carried]
    return merged(rewriter.add(op.create(inputs, types, op.attributes, regions)).results)


def _source(value: ir.Value) -> ir.Value:
    while isinstance(value.owner, tf.IdentityOp):
        value = value.owner.x
    return value
