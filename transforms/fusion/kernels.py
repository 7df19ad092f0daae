"""`linalg.generic` ops on tensors in, `kernel.fused` ops out.

A reduction becomes one kernel with its initial value and its elementwise consumer, so its accumulators never
reach memory. A kernel's first loops are the dimensions of its output, in order.
"""

from qfuse import ir
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.structure import loop_bounds, shape_of
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty, size_of
from qfuse.transforms.fusion.body import BodyBuilder, inverse, is_elementwise, turns
from qfuse.transforms.fusion.copies import copied_from

MappedOperand = tuple[ir.Value, ir.AffineMap]


def form_kernels(function: ir.Operation) -> None:
    for op in reversed(list(function.walk())):
        if isinstance(op, linalg.GenericOp) and op.parent:
            if op.is_used or not op.results:
                op.replace_with([_form_kernel(op, result) for result in range(max(len(op.results), 1))])
            else:
                op.erase()
    ir.erase_dead_ops(function)


def output_axes(op: linalg.GenericOp) -> dict[int, int] | None:
    """The axis of the result that each parallel loop indexes, if the op writes every element of it exactly once."""
    map, shape = op.indexing_maps[-1], shape_of(op.outputs[-1])
    axes = {result.dimension: axis for axis, result in enumerate(map.results) if result.dimension is not None}
    parallel = {loop for loop, kind in enumerate(op.iterator_types) if kind == "parallel"}
    whole = all(axis in axes.values() or size == 1 for axis, size in enumerate(shape))
    return axes if whole and set(axes) == parallel and len(op.results) == len(op.outputs) == 1 else None


def _find_root(consumer: linalg.GenericOp, to_loops: ir.AffineMap, shape: tuple[int, ...]) -> MappedOperand | None:
    """A reduction whose result the consumer alone reads, each element once."""
    for operand, map in zip(consumer.inputs, consumer.indexing_maps, strict=False):
        root, map = operand.owner, map.compose(to_loops)
        if (
            not isinstance(root, linalg.GenericOp)
            or "reduction" not in root.iterator_types
            or output_axes(root) is None
        ):
            continue
        plain = all(
            result.dimension is not None or size == 1 for result, size in zip(map.results, operand.shape, strict=True)
        )
        once = all(size == 1 or axis in map.dimensions for axis, size in enumerate(shape))
        maps = {
            other for value, other in zip(consumer.operands, consumer.indexing_maps, strict=True) if value is operand
        }
        read_one_way = operand.users == [consumer] and len(maps) == 1 and operand not in consumer.outputs
        if plain and once and read_one_way and root.parent is consumer.parent and not turns(consumer, operand):
            return operand, map
    return None


def _form_kernel(op: linalg.GenericOp, position: int) -> ir.Value:
    if len(op.results) != len(op.outputs):
        raise op.error("cannot be compiled on buffers")
    result, builder = op.results[position], ir.Builder.before(op)
    rank, to_loops = len(result.shape), inverse(op.indexing_maps[len(op.inputs) + position])
    if to_loops is None and output_axes(op) is None:
        raise op.error("cannot be compiled: it must write each element of one result exactly once")
    root = _find_root(op, to_loops, result.shape) if to_loops else (result, ir.AffineMap.identity(rank))

    reduction, inputs, reduced_bounds = ir.Region(), list[MappedOperand](), list[int]()
    if root:
        reduction, inputs, reduced_bounds = _reduction(*root)
    loops = rank + len(reduced_bounds)
    output_map = ir.AffineMap.of(loops, ir.dims(rank))

    epilogue = BodyBuilder(op.location, kernel.IndexOp)
    accumulator = epilogue.block.add_argument(root[0].shaped.element) if root else None

    def element(operand: ir.Value, map: ir.AffineMap) -> ir.Value:
        return accumulator if root and accumulator and operand is root[0] else epilogue.element(operand, map)

    yielded = epilogue.inline(op, to_loops.compose(output_map), element)[position] if to_loops else accumulator
    assert yielded
    epilogue.builder.add(kernel.YieldOp(yielded))

    fused = kernel.FusedOp(
        [operand for operand, _ in inputs],
        [operand for operand, _ in epilogue.operands],
        _destination(builder, op.outputs[position]),
        [result.type],
        indexing_maps=(*(map for _, map in (*inputs, *epilogue.operands)), output_map),
        bounds=(*result.shape, *reduced_bounds),
        parallel_loops=rank,
        reduction=reduction,
        epilogue=ir.Region(epilogue.block),
    )
    if root and isinstance(root[0].owner, ir.Operation):
        fused.location = root[0].owner.location
    return builder.value(fused)


def _reduction(result: ir.Value, read_at: ir.AffineMap) -> tuple[ir.Region, list[MappedOperand], list[int]]:
    """The region, inputs and extra loops that compute `result` at the indices that `read_at` gives."""
    root = result.owner
    assert isinstance(root, linalg.GenericOp)
    axes = output_axes(root) or {}
    bounds = loop_bounds(root.indexing_maps, [shape_of(operand) for operand in root.operands])
    reduced = [loop for loop in range(len(bounds)) if loop not in axes]
    rank = read_at.dimension_count
    new_loops = ir.dims(rank + len(reduced))
    to_loops = ir.AffineMap.of(
        len(new_loops),
        [
            read_at.results[axes[loop]] if loop in axes else new_loops[rank + reduced.index(loop)]
            for loop in range(len(bounds))
        ],
    )
    body = BodyBuilder(root.location, kernel.IndexOp)
    # Arguments first, so that the accumulator is the last. Weights stay operands even if they are splats.
    for argument, operand, map in zip(root.body.block.arguments, root.inputs, root.indexing_maps, strict=False):
        if argument.uses and (key := (operand, map.compose(to_loops))) not in body.operands:
            body.operands[key] = body.block.add_argument(argument.type)
    accumulator = body.block.add_argument(result.shaped.element)
    (yielded,) = body.inline(root, to_loops, lambda operand, map: body.operands[operand, map], accumulator)
    body.builder.add(kernel.YieldOp(yielded))
    init = _before_broadcast(root.outputs[0], root.indexing_maps[-1].compose(to_loops))
    return ir.Region(body.block), [*body.operands, init], [bounds[loop] for loop in reduced]


def _before_broadcast(value: ir.Value, map: ir.AffineMap) -> MappedOperand:
    """Looks through a generic that only copies or fills."""
    if found := copied_from(value):
        return found[0], found[1].compose(map)
    op = value.owner
    if not isinstance(op, linalg.GenericOp) or not is_elementwise(op):
        return value, map
    (yielded,) = op.body.block.terminator.operands
    if yielded.constant is not None and isinstance(yielded.owner, ir.Operation):
        return ir.Builder.before(op).value(yielded.owner.clone()), ir.AffineMap.of(map.dimension_count, [])
    return value, map


def _destination(builder: ir.Builder, like: ir.Value) -> ir.Value:
    """A kernel never reads its output, so only the shape of a linalg op's matters, unless it says where to write."""
    while isinstance(like.owner, linalg.GenericOp):
        like = like.owner.outputs[like.index]
    if isinstance(like.owner, tensor.EmptyOp | tensor.ExtractSliceOp):
        return like
    return empty(builder, [size_of(builder, like, axis) for axis in range(len(like.shape))], like.shaped.element)
