"""Simplifies tf loops."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.tf import ops_gen as tf

PATTERNS = ir.Patterns()


@PATTERNS.on(tf.WhileRegionOp)
def drop_invariants(op: tf.WhileRegionOp, rewriter: ir.Rewriter) -> ir.Replacement:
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
