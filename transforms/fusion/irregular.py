"""Rewrites each `linalg.generic` on tensors that cannot be a kernel: into several that can, or else into loops."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.affine import ops_gen as affine
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.structure import loop_sources, shape_of
from qfuse.dialects.scf.builders import for_loop
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import size_of
from qfuse.transforms.fusion.body import inverse
from qfuse.transforms.fusion.kernels import output_axes


def lower_irregular_ops(function: ir.Operation) -> None:
    for op in list(function.walk()):
        if isinstance(op, linalg.GenericOp) and op.parent and op.results and not _can_be_kernel(op):
            for part in _split(op) or [op]:
                if not _can_be_kernel(part):
                    part.replace_with(_loops(ir.Builder.before(part), part))


def _can_be_kernel(op: linalg.GenericOp) -> bool:
    """Vector code has no branches, and writes each element once."""
    once = all(map(inverse, op.indexing_maps[len(op.inputs) :])) or output_axes(op) is not None
    return once and not any(inner.regions for inner in op.body.block)


def _split(op: linalg.GenericOp) -> list[linalg.GenericOp]:
    """Replaces the op by one for each result, unless some result depends on another."""
    if len(op.results) == 1:
        return []
    count, parts = len(op.inputs), list[linalg.GenericOp]()
    for index, output in enumerate(op.outputs):
        body = op.body.clone({})
        body.block.end_with(linalg.YieldOp([body.block.terminator.operands[index]]))
        part = linalg.GenericOp(
            op.inputs,
            [output],
            [output.type],
            indexing_maps=(*op.indexing_maps[:count], op.indexing_maps[count + index]),
            iterator_types=op.iterator_types,
            body=body,
        )
        ir.erase_dead_ops(part)
        parts.append(ir.Builder.before(op).add(part))
    others = [part.body.block.arguments[count:] for part in parts]
    coupled = any(value.uses for index, each in enumerate(others) for value in each if value is not each[index])
    if coupled or not all(map(_has_loop_sizes, parts)):
        for part in parts:
            part.erase()
        return []
    for index, part in enumerate(parts):
        part.body.block.keep_arguments([*part.body.block.arguments[:count], others[index][index]])
    op.replace_with([part.results[0] for part in parts])
    return parts


def _has_loop_sizes(op: linalg.GenericOp) -> bool:
    return len(loop_sources(op.indexing_maps, list(map(shape_of, op.operands)))) == len(op.iterator_types)


def _loops(builder: ir.Builder, op: linalg.GenericOp) -> Sequence[ir.Value]:
    sources = loop_sources(op.indexing_maps, list(map(shape_of, op.operands))).values()
    sizes = [size_of(builder, op.operands[position], axis) for position, axis in sources]

    def nest(outer: ir.Builder, counters: list[ir.Value], outputs: Sequence[ir.Value]) -> Sequence[ir.Value]:
        if len(counters) == len(sizes):
            return _point(outer, op, counters, outputs)
        size = sizes[len(counters)]
        return for_loop(outer, 0, size, 1, outputs, lambda inner, at, *carried: nest(inner, [*counters, at], carried))

    return nest(builder, [], op.outputs)


def _point(
    builder: ir.Builder, op: linalg.GenericOp, counters: list[ir.Value], outputs: Sequence[ir.Value]
) -> list[ir.Value]:
    indices = [
        [builder.value(affine.ApplyOp(counters, map=ir.AffineMap.of(len(counters), [each]))) for each in map.results]
        for map in op.indexing_maps
    ]
    elements = [
        builder.value(tensor.ExtractOp(value, at)) if isinstance(value.type, ir.TensorType) else value
        for value, at in zip((*op.inputs, *outputs), indices, strict=True)
    ]
    for inner in [inner for inner in op.walk() if isinstance(inner, linalg.IndexOp)]:
        inner.replace_with([counters[inner.dim]])
    written = zip(builder.inline(op.body.block, elements), outputs, indices[len(op.inputs) :], strict=True)
    return [builder.value(tensor.InsertOp(element, output, at)) for element, output, at in written]
