"""What the scf ops mean.

In the body of a structured op a scalar is an array, with an element for each point of the loop nest. Where points
disagree about a condition or a bound, a region runs on just those that reach it.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.scf.structure import ranges_of
from qfuse.dialects.semantics import Frame, Semantics
from qfuse.dialects.shaped_semantics import slice_view

SEMANTICS = Semantics()


def _closed(block: ir.Block, yielded: Sequence[ir.Value]) -> tuple[ir.Block, list[ir.Value]]:
    """A copy that yields these values, and the values from outside that it takes as further arguments."""
    ops = [inner for op in block for inner in op.walk()]
    inside = {*ops, block, *(each for op in ops for each in op.blocks)}
    captured = list(dict.fromkeys(value for op in ops for value in op.operands if value.owner not in inside))
    copy = ir.Block(value.type for value in (*block.arguments, *captured))
    # Calls find their callees through the parent.
    copy.parent = block.parent
    mapping = dict(zip((*block.arguments, *captured), copy.arguments, strict=True))
    for op in block:
        copy.insert(scf.YieldOp([mapping[value] for value in yielded]) if op is block.last else op.clone(mapping))
    return copy, captured


def _run_where(
    frame: Frame, mask: ir.Array, block: ir.Block, arguments: Sequence[ir.Array], others: Sequence[ir.Array]
) -> list[ir.Array]:
    """What the block yields at the points of the mask, and `others` elsewhere."""
    if mask.all() or not mask.any():
        return frame.run(block, arguments) if mask.any() else list(others)
    copy, captured = _closed(block, block.terminator.operands)
    arrays, counters = [*arguments, *(frame.evaluate(value, {}) for value in captured)], frame.loop_indices
    is_scalar = [value.type == ir.element_type(value.type) for value in copy.arguments]
    shapes = (array.shape for array in (mask, *counters, *others, *itertools.compress(arrays, is_scalar)))
    mask = np.broadcast_to(mask, np.broadcast_shapes(*shapes))

    def chosen(array: ir.Array) -> ir.Array:
        return np.asarray(np.broadcast_to(array, mask.shape)[mask])

    frame.loop_indices = [chosen(counter) for counter in counters]
    yielded = frame.run(
        copy, [chosen(array) if scalar else array for array, scalar in zip(arrays, is_scalar, strict=True)]
    )
    frame.loop_indices = counters
    results = [np.broadcast_to(other, mask.shape).copy() for other in others]
    for result, values in zip(results, yielded, strict=True):
        result[mask] = values
    return results


def _check_step(op: ir.Operation, step: ir.Array | int) -> None:
    if np.min(step) <= 0:
        raise op.error(f"needs a positive step, not {np.min(step)}")


@SEMANTICS.with_frame(scf.ForOp)
def loop(
    frame: Frame, op: scf.ForOp, lower: ir.Array, upper: ir.Array, step: ir.Array, *inits: ir.Array
) -> list[ir.Array]:
    _check_step(op, step)
    carried, counter = list(inits), lower.astype(np.int64)
    while (running := counter < upper).any():
        carried = _run_where(
            frame, running, op.body.block, [np.asarray(counter).astype(lower.dtype), *carried], carried
        )
        counter = counter + step
    return carried


@SEMANTICS.with_frame(scf.ParallelOp, scf.ForallOp)
def parallel(frame: Frame, op: scf.ParallelOp | scf.ForallOp, *operands: ir.Array) -> list[ir.Array]:
    """Each iteration sees the outputs as they were before the loop."""
    known, ranges, body = dict(zip(op.operands, operands, strict=True)), ranges_of(op), op.body.block
    if any(known[size].size != 1 for sizes in ranges for size in sizes if isinstance(size, ir.Value)):
        raise op.error("cannot be interpreted with bounds that differ from element to element")
    bounds = [[known[size].item() if isinstance(size, ir.Value) else size for size in sizes] for sizes in ranges]
    _check_step(op, min(step for _, _, step in bounds))

    inits = operands[len(operands) - len(op.results) :]
    results = dict(zip(body.arguments[len(ranges) :], map(np.array, inits), strict=True))
    insertions = [inner for region in body.terminator.regions for inner in region.block]
    copy, captured = _closed(body, [value for inner in insertions for value in inner.operands])
    fixed = [*inits, *(frame.evaluate(value, {}) for value in captured)]
    for point in itertools.product(*itertools.starmap(range, bounds)):
        values = iter(frame.run(copy, [*(np.array(counter, np.int64) for counter in point), *fixed]))
        for inner in insertions:
            source, _, *dynamic = itertools.islice(values, len(inner.operands))
            slice_view(inner, results[inner.operands[1]], inner.operands[0].shape, dynamic)[...] = source
    return list(results.values())


@SEMANTICS.with_frame(scf.IfOp)
def branch(frame: Frame, op: scf.IfOp, condition: ir.Array) -> list[ir.Array]:
    unset = [np.zeros((), result.type.dtype) for result in op.results]
    results = _run_where(frame, condition, op.then_region.block, [], unset)
    return _run_where(frame, ~condition, op.else_region.block, [], results) if op.else_region.blocks else results


@SEMANTICS.with_frame(scf.WhileOp)
def repeat(frame: Frame, op: scf.WhileOp, *inits: ir.Array) -> list[ir.Array]:
    carried = list(inits)
    outcome = frame.run(op.before.block, carried)
    while (running := outcome[0]).any():
        carried = _run_where(frame, running, op.after.block, outcome[1:], carried)
        outcome = _run_where(frame, running, op.before.block, carried, outcome)
    return outcome[1:]
