"""Lets a reduction read through a copy that only transposes or broadcasts, so that the copy need not be made."""

from qfuse import ir
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.structure import loop_sources, shape_of
from qfuse.transforms.fusion.body import inverse, is_elementwise


def fold_copies(function: ir.Operation) -> None:
    for op in function.walk():
        if isinstance(op, linalg.GenericOp) and op.results and "reduction" in op.iterator_types:
            for position in range(len(op.inputs)):
                _fold(op, position)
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
    maps[position] = to_source.compose(maps[position])
    shapes = [shape_of(source if index == position else value) for index, value in enumerate(op.operands)]
    sized = len(loop_sources(maps, shapes)) == len(op.iterator_types)
    if sized and (keeps_rows or read_once or source.constant is not None):
        op.set_operand(position, source)
        op.indexing_maps = tuple(maps)
