"""Lets a reduction read through a copy that transposes, broadcasts or maps floats, so that it need not be made."""

from qfuse import ir
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.structure import loop_sources, shape_of
from qfuse.transforms.fusion.body import inverse, is_elementwise
from qfuse.transforms.fusion.elementwise import is_accumulator


def fold_copies(function: ir.Operation) -> None:
    for op in list(function.walk()):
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
    """A function of one tensor, such as the squares under a norm, is computed as the reduction reads each element.

    It may also read what stays the same through each reduction, such as a mean.
    """
    (value,), block, (read, written) = op.inputs, op.body.block, op.indexing_maps[:2]
    producer = value.owner
    if not (isinstance(producer, linalg.GenericOp) and is_elementwise(producer) and inverse(read)):
        return
    (*arguments, output), (*steps, end) = producer.body.block.arguments, producer.body.block
    to_loops = inverse(producer.indexing_maps[-1])
    assert to_loops
    maps = (map.compose(to_loops.compose(read)) for map in producer.indexing_maps)
    inputs = list(zip(producer.inputs, maps, strict=False))
    varying = [each for each in dict.fromkeys(inputs) if not each[1].dimensions <= written.dimensions]
    if len(varying) != 1 or varying[0][1] != read or len(value.uses) != 1 or output.uses or len(op.outputs) != 1:
        return
    source = varying[0][0]
    is_plain = source.type == value.type and not any(isinstance(step, linalg.IndexOp) for step in steps)
    if not is_plain or value.shaped.element != ir.F32 or producer.parent is not op.parent or is_accumulator(source):
        return
    merged = ir.Block()
    own = {each: merged.add_argument(ir.element_type(each[0].type)) for each in dict.fromkeys([*varying, *inputs])}
    mapping = dict(zip(arguments, (own[each] for each in inputs), strict=True))
    builder = ir.Builder.before(op)
    for step in steps:
        builder.inside(merged).add(step.clone(mapping))
    term, total = block.arguments
    mapping |= {term: mapping.get(end.operands[0], end.operands[0]), total: merged.add_argument(total.type)}
    for step in block:
        builder.inside(merged).add(step.clone(mapping))
    folded = linalg.GenericOp(
        [operand for operand, _ in own],
        op.outputs,
        [op.results[0].type],
        indexing_maps=(*(map for _, map in own), written),
        iterator_types=op.iterator_types,
        body=ir.Region(merged),
    )
    op.replace_with(builder.add(folded).results)
