"""Lets a reduction read through a copy that transposes, broadcasts or maps floats, so that it need not be made."""

from qfuse import ir
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.structure import loop_sources, shape_of
from qfuse.transforms.fusion.body import inverse, is_elementwise
from qfuse.transforms.fusion.elementwise import is_accumulator


def fold_copies(function: ir.Operation) -> None:
    for op in function.walk():
        if isinstance(op, linalg.GenericOp) and op.results and "reduction" in op.iterator_types:
            for position in range(len(op.inputs)):
                _fold(op, position)
            if len(op.inputs) == 1:
                _fold_function(op)
    ir.erase_dead_ops(function)


def copied_from(value: ir.Value) -> tuple[ir.Value, ir.AffineMap] | None:
    """If a generic only copies: its source, and the map from the copy's indices to the source's."""
    op = value.owner
    if not isinstance(op, linalg.GenericOp) or not is_elementwise(op):
        return None
    (yielded,), to_loops = op.body.block.terminator.operands, inverse(op.indexing_maps[-1])
    if yielded.owner is not op.body.block or to_loops is None:
        return None
    return op.operands[yielded.index], op.indexing_maps[yielded.index].compose(to_loops)


def _fold(op: linalg.GenericOp, position: int) -> None:
    copy, maps = op.operands[position], list(op.indexing_maps)
    if not (found := copied_from(copy)):
        return
    source, to_source = found
    axes = [result.dimension for result in to_source.results]
    if not axes or None in axes or not (source.shaped.is_static and copy.shaped.is_static):
        return
    # A tensor that is read many times is worth having in the order in which it is read. Constants are packed anyway.
    keeps_rows = axes[-1] == len(copy.shape) - 1
    read_once = inverse(maps[position]) and len(copy.uses) == 1 and all(each.constant is None for each in op.inputs)
    # A matrix product of two variables gets from the back end the copy that suits its generator.
    variables = [ir.element_type(each.type) for each in op.inputs if each.constant is None]
    is_product = position == 1 and len(op.inputs) == 2 and variables == [ir.F32] * 2
    channel = op.indexing_maps[-1].results[-1:]
    is_right_factor = is_product and maps[1].results[-1:] == channel and not {*channel} & {*maps[0].results}
    maps[position] = to_source.compose(maps[position])
    shapes = [shape_of(source if index == position else value) for index, value in enumerate(op.operands)]
    sized = len(loop_sources(maps, shapes)) == len(op.iterator_types)
    if sized and (keeps_rows or read_once or is_right_factor or source.constant is not None):
        op.set_operand(position, source)
        op.indexing_maps = tuple(maps)


def _fold_function(op: linalg.GenericOp) -> None:
    """A function of one tensor, such as the squares under a norm, is computed as the reduction reads each element."""
    (value,), block = op.inputs, op.body.block
    producer = value.owner
    if not (isinstance(producer, linalg.GenericOp) and is_elementwise(producer) and inverse(op.indexing_maps[0])):
        return
    *arguments, output = producer.body.block.arguments
    if len(set(producer.inputs)) != 1 or len(set(producer.indexing_maps)) != 1 or len(value.uses) != 1 or output.uses:
        return
    source, (*steps, end) = producer.inputs[0], producer.body.block
    is_plain = source.type == value.type and not any(isinstance(step, linalg.IndexOp) for step in steps)
    if is_plain and value.shaped.element == ir.F32 and producer.parent is op.parent and not is_accumulator(source):
        builder, uses = ir.Builder(block, block.first), list(block.arguments[0].uses)
        mapping = dict.fromkeys(arguments, block.arguments[0])
        for step in steps:
            builder.add(step.clone(mapping))
        block.arguments[0].replace_uses(mapping.get(end.operands[0], end.operands[0]), uses)
        op.set_operand(0, source)
