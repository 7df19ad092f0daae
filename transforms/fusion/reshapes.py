"""Moves a reshape from between a reduction and its elementwise consumer to after both, so that they can fuse."""

from qfuse import ir
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty, reshape
from qfuse.transforms.fusion.body import is_elementwise


def sink_reshapes(function: ir.Operation) -> None:
    for op in list(function.walk()):
        if not isinstance(op, linalg.GenericOp) or not is_elementwise(op):
            continue
        if source := next(filter(None, map(_reshaped_reduction, op.inputs)), None):
            _compute_in_shape(op, source.shape)
    ir.erase_dead_ops(function)


def _before_reshapes(value: ir.Value) -> ir.Value:
    while isinstance(value.owner, tensor.CollapseShapeOp | tensor.ExpandShapeOp) and len(value.users) == 1:
        value = value.owner.source
    return value


def _reshaped_reduction(value: ir.Value) -> ir.Value | None:
    source = _before_reshapes(value)
    reduces = isinstance(source.owner, linalg.GenericOp) and "reduction" in source.owner.iterator_types
    return source if reduces and source is not value and len(source.uses) == 1 and source.shaped.is_static else None


def _compute_in_shape(op: linalg.GenericOp, shape: tuple[int, ...]) -> None:
    """Does nothing unless each operand already exists in that shape, or depends on at most a last axis that stays."""
    old, whole = op.results[0].shape, ir.AffineMap.identity(len(op.iterator_types))
    if op.indexing_maps[-1] != whole or op.body.block.arguments[-1].uses or ir.DYNAMIC in old:
        return
    if any(isinstance(inner, linalg.IndexOp) for inner in op.walk()):
        return
    loops, operands, maps = ir.dims(len(shape)), list[ir.Value](), list[ir.AffineMap]()
    channel = {len(old) - 1} if old and old[-1:] == shape[-1:] else set()
    to_old = ir.AffineMap.of(len(shape), [loops[-1] if loop in channel else 0 for loop in range(len(old))])
    for value, map in zip(op.inputs, op.indexing_maps, strict=False):
        if map == whole and (source := _before_reshapes(value)) is not value and source.shape == shape:
            operands.append(source)
            maps.append(ir.AffineMap.identity(len(shape)))
        elif set(map.dimensions) <= channel and not _reshaped_reduction(value):
            operands.append(value)
            maps.append(map.compose(to_old))
        else:
            return
    builder = ir.Builder.before(op)
    output = empty(builder, shape, op.results[0].shaped.element)
    moved = linalg.GenericOp(
        operands,
        [output],
        [output.type],
        indexing_maps=(*maps, ir.AffineMap.identity(len(shape))),
        iterator_types=tuple("parallel" for _ in shape),
        body=op.body.take(),
    )
    op.replace_with([reshape(builder, builder.value(moved), old)])
