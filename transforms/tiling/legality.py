"""Chooses the producers and the loops for which tiling and fusion keep every value and repeat no work."""

from collections.abc import Iterable, Sequence

from qfuse import ir
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.linalg.structure import Reduction
from qfuse.transforms.bufferize.buffers import is_buffer
from qfuse.transforms.tiling.dependences import conflict, following, last_writer, may_overlap
from qfuse.transforms.tiling.nest import Nest


def producer_of(consumer: Nest, position: int) -> Nest | None:
    """The op in the same block that gives an operand its contents."""
    operand = consumer.op.operands[position]
    nest = last_writer(operand, consumer.op) if is_buffer(operand) else Nest.of(operand.owner)
    return nest if nest and nest.op.parent is consumer.op.parent else None


def in_program_order(nests: Iterable[Nest], block: ir.Block | None) -> list[Nest]:
    by_op = {nest.op: nest for nest in nests}
    return [by_op[op] for op in block or () if op in by_op]


def can_move(producers: Sequence[Nest], root: Nest) -> bool:
    """Whether the producers can run as late as `root`."""
    moved = [nest.op for nest in producers]
    return not any(conflict(op, other) for op in moved for other in following(op, root.op) if other not in moved)


def is_fusable(root: Nest, loop: int, producers: Sequence[Nest] = ()) -> bool:
    """Whether `loop` cuts everything that the ops write along one axis, and each tile touches only its own part.

    Tiles are then independent, and together do each op's work exactly once.
    """
    group = [*producers, root]
    written = [value for nest in group for value in _written(nest)]
    buffers = [value for value in written if is_buffer(value)]
    axes: dict[ir.Value, int] = {}
    for nest in reversed(group):
        own = loop if nest is root else _loop_along(nest, axes)
        if own is None or not nest.partitions(own) or ((producers or buffers) and nest.granule(own) != 1):
            return False
        for position, operand in enumerate(nest.op.operands):
            if is_buffer(operand) and any(other is not operand and may_overlap(other, operand) for other in buffers):
                return False
            if operand in written:
                axis = nest.axis_of(position, own)
                if axis is None or axes.setdefault(operand, axis) != axis:
                    return False
    return True


def _written(nest: Nest) -> Sequence[ir.Value]:
    return nest.op.results or nest.op.operands[nest.outputs.start :]


def _loop_along(producer: Nest, axes: dict[ir.Value, int]) -> int | None:
    """The loop that runs along the axes on which later ops cut the producer's outputs."""
    loops = {
        producer.maps[position].results[axes[value]].dimension
        for position, value in zip(producer.outputs, _written(producer), strict=True)
        if value in axes
    }
    return loops.pop() if len(loops) == 1 else None


def can_cut_reduction(nest: Nest, loop: int) -> bool:
    """Cutting any reduction loop but the outermost reorders the terms. A kernel's epilogue needs all of them."""
    op = nest.op
    if isinstance(op, kernel.FusedOp) or nest.granule(loop) is None:
        return False
    if any(loop in nest.maps[position].dimensions for position in nest.outputs):
        return False
    buffers = [(position, operand) for position, operand in enumerate(op.operands) if is_buffer(operand)]
    for position, output in buffers:
        if position in nest.outputs and any(at != position and may_overlap(other, output) for at, other in buffers):
            return False
    outermost = all(other in nest.parallel for other in range(loop))
    return outermost or Reduction.of(op.regions[0].block) is not None
