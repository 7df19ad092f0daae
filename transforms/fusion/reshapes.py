"""Moves a reshape from between a reduction and its elementwise consumer to after both, so that they can fuse.

Reshapes that only add or drop axes of size 1, as around each layer of a 1-D convolutional network, move past pads too,
until they meet and cancel.
"""

from qfuse import ir
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty, pad, reshape
from qfuse.transforms.fusion.body import is_elementwise
from qfuse.transforms.fusion.elementwise import is_accumulator

_RESHAPES = (tensor.CollapseShapeOp, tensor.ExpandShapeOp)


def sink_reshapes(function: ir.Operation) -> None:
    for op in list(function.walk()):
        if isinstance(op, _RESHAPES):
            if op.result.shaped.is_static and (origin := _origin(op.result)).type == op.result.type:
                op.replace_with([origin])
        elif isinstance(op, tensor.PadOp):
            _pad_first(op)
        elif isinstance(op, linalg.GenericOp) and is_elementwise(op):
            _broadcast_origins(op)
            source = next(filter(None, map(_reshaped_reduction, op.inputs)), None)
            if source:
                _compute_in_shape(op, source.shape)
    ir.erase_dead_ops(function)


def _origin(value: ir.Value) -> ir.Value:
    while isinstance(value.owner, _RESHAPES):
        value = value.owner.source
    return value


def _sized_axes(shape: tuple[int, ...]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def _differ_in_ones(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    return [size for size in first if size != 1] == [size for size in second if size != 1]


def _reshaped_reduction(value: ir.Value) -> ir.Value | None:
    """The result of a reduction, or of its epilogue, that nothing else reads."""
    source = value
    while isinstance(source.owner, _RESHAPES) and len(source.users) == 1:
        source = source.owner.source
    if source is value or len(source.uses) != 1 or not source.shaped.is_static:
        return None
    is_epilogue = _differ_in_ones(source.shape, value.shape) and _follows_reduction(source)
    return source if is_epilogue or is_accumulator(source) else None


def _follows_reduction(value: ir.Value) -> bool:
    op = value.owner
    return isinstance(op, linalg.GenericOp) and is_elementwise(op) and any(map(is_accumulator, op.inputs))


def _broadcast_origins(op: linalg.GenericOp) -> None:
    """What is broadcast, such as the sum of each row, needs no axes of size 1 added first."""
    maps = list(op.indexing_maps)
    for position, value in enumerate(op.inputs):
        if isinstance(value.type, ir.TensorType) and len(maps[position].dimensions) < len(op.iterator_types):
            source, maps[position] = indices_before_reshapes(value, maps[position])
            op.set_operand(position, source)
    op.indexing_maps = tuple(maps)


def indices_before_reshapes(value: ir.Value, map: ir.AffineMap) -> tuple[ir.Value, ir.AffineMap]:
    """Where the element that `map` picks lay before any axes of size 1 were added or dropped."""
    if (source := _origin(value)) is value or not _differ_in_ones(source.shape, value.shape):
        return value, map
    indices = iter(map.results[axis] for axis in _sized_axes(value.shape))
    return source, ir.AffineMap.of(map.dimension_count, [0 if size == 1 else next(indices) for size in source.shape])


def _pad_first(op: tensor.PadOp) -> None:
    source, fill = _origin(op.source), op.body.block.terminator.operands[0].constant
    if source is op.source or fill is None or not op.result.shaped.is_static or op.low or op.high:
        return
    if _differ_in_ones(source.shape, op.source.shape) and _sized_axes(op.result.shape) == _sized_axes(op.source.shape):
        axes = dict(zip(_sized_axes(source.shape), _sized_axes(op.source.shape), strict=True))
        low, high = (
            [amounts[axes[axis]] if axis in axes else 0 for axis in range(len(source.shape))]
            for amounts in (op.static_low, op.static_high)
        )
        builder = ir.Builder.before(op)
        op.replace_with([reshape(builder, pad(builder, source, low, high, fill.item()), op.result.shape)])


def _compute_in_shape(op: linalg.GenericOp, shape: tuple[int, ...]) -> None:
    """Rebuilds an elementwise op in another shape, and reshapes its result back.

    It does nothing unless each operand is a reshape from that shape, differs from it only in axes of size 1, or depends
    on no more than a last axis that both shapes have.
    """
    old, whole = op.results[0].shape, ir.AffineMap.identity(len(op.iterator_types))
    if op.indexing_maps[-1] != whole or op.body.block.arguments[-1].uses or ir.DYNAMIC in old:
        return
    if any(isinstance(inner, linalg.IndexOp) for inner in op.walk()):
        return
    loops, operands, maps = ir.dims(len(shape)), list[ir.Value](), list[ir.AffineMap]()
    channel = {len(old) - 1} if old and old[-1:] == shape[-1:] else set()
    to_old = ir.AffineMap.of(len(shape), [loops[-1] if loop in channel else 0 for loop in range(len(old))])
    for value, map in zip(op.inputs, op.indexing_maps, strict=False):
        if map == whole and (source := _origin(value)) is not value and source.shape == shape:
            operands.append(source)
            maps.append(ir.AffineMap.identity(len(shape)))
        elif map == whole and _differ_in_ones(old, shape):
            operands.append(reshape(ir.Builder.before(op), value, shape))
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
