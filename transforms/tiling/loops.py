"""Builds the loops over the tiles of an op, with its producers fused into them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.transforms.tiling.emitter import Emitter
from qfuse.transforms.tiling.fusion import Fusion, Piece
from qfuse.transforms.tiling.indices import ZERO, Box, Expr, Indices, Span
from qfuse.transforms.tiling.nest import Nest

LoopKind = Literal["for", "parallel", "forall"]


def tile_and_fuse(
    root: Nest, sizes: Mapping[int, int], kind: LoopKind, producers: Sequence[ir.Operation] = ()
) -> dict[ir.Operation, ir.Operation]:
    """Cuts some loops of `root`, which `legality` has chosen, and gives the tiled copy of each op.

    The loops go before `root` and take over its uses; erasing the originals is left to the caller. A size is rounded
    up to its loop's granule. `scf.parallel` cannot give tensors, so on them that kind is `scf.for`.
    """
    op, indices = root.op, Indices()
    steps = {loop: size + -size % (root.granule(loop) or 1) for loop, size in sizes.items()}
    extents = [root.extent(indices, loop) for loop in steps]
    # An output that a fused producer initializes is carried from that producer's own output.
    targets = [_first_writer(op, position, producers) for position in root.outputs if op.results]
    inits = [writer.operands[position] for writer, position in targets]

    outer = Emitter(ir.Builder.before(op), indices)
    build = _forall if kind == "forall" else _parallel if kind == "parallel" and not inits else _for
    loops = build(outer, extents, list(steps.values()), inits)
    blocks = [loop.regions[0].block for loop in loops]
    counters = [counter for block in blocks for counter in block.arguments[: len(block.arguments) - len(inits)]]
    carried = blocks[-1].arguments[len(blocks[-1].arguments) - len(inits) :]
    for argument, init in zip(carried, inits, strict=True):
        indices.assume_same_shape(argument, init)

    tile = {
        # A step of 1 leaves no remainder, which limits cannot show of a free extent.
        loop: Span(indices.of(counter), indices.minimum(step, extent - indices.of(counter) if step > 1 else 1))
        for (loop, step), extent, counter in zip(steps.items(), extents, counters, strict=True)
    }
    boxes = [root.box(indices, position, tile) for position in root.outputs if op.results]
    inner = Emitter(outer.builder.inside(blocks[-1]), indices)
    fusion = Fusion(inner, producers)
    results = fusion.compute(root, tile, dict(zip(targets, map(Piece, carried, boxes), strict=True))).results
    _finish(inner, loops[-1], list(map(Piece, results, boxes)), carried)
    for old, new in zip(op.results, loops[0].results, strict=True):
        old.replace_uses(new)
    return fusion.tiles


def _first_writer(op: ir.Operation, position: int, producers: Sequence[ir.Operation]) -> tuple[ir.Operation, int]:
    value = op.operands[position]
    if value.owner in producers and (nest := Nest.of(value.owner)):
        return _first_writer(nest.op, nest.outputs[value.index], producers)
    return op, position


def _body(count: int, inits: Sequence[ir.Value]) -> ir.Region:
    return ir.Region(ir.Block([*[ir.INDEX] * count, *(init.type for init in inits)]))


def _for(
    outer: Emitter, extents: Sequence[Expr], steps: Sequence[int], inits: Sequence[ir.Value]
) -> list[ir.Operation]:
    bounds = [[outer.value(Expr.of(part)) for part in (0, *pair)] for pair in zip(extents, steps, strict=True)]
    builder, loops = outer.builder, list[ir.Operation]()
    for lower, upper, step in bounds:
        loop = builder.add(scf.ForOp(lower, upper, step, inits, [init.type for init in inits], body=_body(1, inits)))
        if loops:
            builder.add(scf.YieldOp(loop.results))
        loops.append(loop)
        builder, inits = builder.inside(loop.body.block), loop.body.block.arguments[1:]
    return loops


def _parallel(
    outer: Emitter, extents: Sequence[Expr], steps: Sequence[int], _: Sequence[ir.Value]
) -> list[ir.Operation]:
    lower, upper = [outer.value(ZERO)] * len(steps), [outer.value(extent) for extent in extents]
    step = [outer.value(Expr.of(step)) for step in steps]
    return [outer.builder.add(scf.ParallelOp(lower, upper, step, [], body=_body(len(steps), [])))]


def _forall(
    outer: Emitter, extents: Sequence[Expr], steps: Sequence[int], inits: Sequence[ir.Value]
) -> list[ir.Operation]:
    upper, static_upper = mixed.split(map(outer.offset, extents))
    loop = scf.ForallOp(
        [],
        upper,
        [],
        inits,
        [init.type for init in inits],
        staticLowerBound=(0,) * len(steps),
        staticUpperBound=static_upper,
        staticStep=tuple(steps),
        body=_body(len(steps), inits),
    )
    return [outer.builder.add(loop)]


def _finish(inner: Emitter, loop: ir.Operation, pieces: Sequence[Piece], carried: Sequence[ir.Value]) -> None:
    """Ends the innermost block by putting each tile in its place."""
    builder = inner.builder
    if isinstance(loop, scf.ParallelOp):
        builder.add(scf.ReduceOp())
    elif isinstance(loop, scf.ForallOp):
        block = ir.Block()
        for (value, box), whole in zip(pieces, carried, strict=True):
            source, arguments = _insertion(inner, value, box)
            builder.inside(block).add(tensor.ParallelInsertSliceOp(source, whole, **arguments))
        builder.add(scf.InParallelOp(body=ir.Region(block)))
    else:
        updated = []
        for (value, box), whole in zip(pieces, carried, strict=True):
            if inner.is_whole(whole, box):
                updated.append(inner.cast(value, whole.type))
            else:
                source, arguments = _insertion(inner, value, box)
                updated.append(builder.value(tensor.InsertSliceOp(source, whole, **arguments)))
        builder.add(scf.YieldOp(updated))


def _insertion(inner: Emitter, value: ir.Value, box: Box) -> tuple[ir.Value, dict[str, Any]]:
    part = inner.slice(box)
    return inner.cast(value, ir.TensorType(mixed.static(part.sizes), value.shaped.element)), part.arguments()
