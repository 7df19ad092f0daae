"""Moves the op that writes a buffer into the loops that take views of it, where that provably keeps every value.

- Nothing on the way, or in the loops, may change what the producer reads, or touch the buffer but through that view.
- A producer that accumulates, or whose result the loops change, must compute each element once: views must not
  overlap, and a loop that does not move the view runs the producer in its first iteration only.
- If the buffer outlives the loops, all of it must still be computed.
"""

import functools
import operator
from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.interface import generalize, is_structured
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.scf.builders import if_else
from qfuse.dialects.scf.structure import ranges_of
from qfuse.transforms.bufferize.aliases import is_allocation
from qfuse.transforms.tiling.dependences import accesses, conflict, following, last_writer, may_overlap
from qfuse.transforms.tiling.emitter import Emitter
from qfuse.transforms.tiling.fusion import Fusion
from qfuse.transforms.tiling.indices import ZERO, Box, Dimension, Expr, Indices, Span
from qfuse.transforms.tiling.nest import Nest


class _Counter(NamedTuple):
    lower: Expr
    upper: Expr
    step: Expr
    in_order: bool


class _Plan(NamedTuple):
    """How the producer runs inside the loops.

    An iteration computes `box`, but only if each counter in `guards` is at its first value. No iteration reaches the
    boxes in `rest`, so they are computed before the loops.
    """

    box: Box
    guards: dict[ir.Value, Expr]
    rest: list[Box]


def enclosing_loops(op: ir.Operation) -> list[ir.Operation]:
    """From the inside out, up to the first op that is not a counted loop."""
    parent = op.parent_op
    return [parent, *enclosing_loops(parent)] if parent and ranges_of(parent) else []


def fuse_into_view(view: memref.SubviewOp) -> bool:
    loops, indices = enclosing_loops(view), Indices()
    depth, producer = next(
        ((depth, nest) for depth, loop in enumerate(loops) if (nest := last_writer(view.source, loop))), (0, None)
    )
    box = indices.box_of(view)
    if not producer or box is None or not _writes_boxes(producer, view.source):
        return False
    loops = loops[: depth + 1]
    between = [op for op in following(producer.op, loops[-1]) if conflict(op, producer.op)]
    if not all(isinstance(op, memref.DeallocOp) for op in between) or not _is_isolated(
        indices, producer, view, loops[-1]
    ):
        return False
    if not (plan := _plan(indices, producer, view.source, box, loops)):
        return False

    def compute(builder: ir.Builder, box: Box) -> ir.Operation:
        return Fusion(Emitter(builder, indices), []).compute(
            producer, producer.tile_for(indices, producer.outputs[0], box)
        )

    for part in plan.rest:
        builder = ir.Builder.before(loops[-1])
        copy = compute(builder, part)
        generalize(builder, copy)
        copy.erase()
    builder = ir.Builder.after(view)
    if plan.guards:
        emitter = Emitter(builder, indices)
        firsts = [Scalar(builder, counter).equals(emitter.value(lower)) for counter, lower in plan.guards.items()]
        if_else(builder, functools.reduce(operator.and_, firsts).value, lambda inner: compute(inner, plan.box).results)
    else:
        compute(builder, plan.box)
    producer.op.erase()
    for dealloc in reversed(between):
        ir.Builder.after(loops[-1]).add(dealloc.detach())
    return True


def _writes_boxes(producer: Nest, buffer: ir.Value) -> bool:
    """Whether the op can compute any box of the buffer, with no effect on the rest of it or on other buffers."""
    if not is_structured(producer.op) or len(producer.outputs) != 1:
        return False
    loops = [result.dimension for result in producer.maps[-1].results]
    plain = len(set(loops)) == len(loops) and all(
        loop is not None and producer.partitions(loop) and producer.granule(loop) == 1 for loop in loops
    )
    return plain and not any(may_overlap(each.buffer, buffer) for each in accesses(producer.op) if not each.writes)


def _is_isolated(indices: Indices, producer: Nest, view: memref.SubviewOp, outermost: ir.Operation) -> bool:
    """Whether the loops leave the producer's inputs alone, and reach its output only by `view` and later twins."""
    inputs = [access.buffer for access in accesses(producer.op) if not access.writes]
    twins = [
        op.result
        for op in (view, *following(view))
        if isinstance(op, memref.SubviewOp) and op.source is view.source and indices.box_of(op) == indices.box_of(view)
    ]
    return view.is_used and not any(
        (may_overlap(buffer, view.source) and buffer not in twins)
        or (writes and any(may_overlap(buffer, each) for each in inputs))
        for _, buffer, writes in accesses(outermost)
    )


def _plan(indices: Indices, producer: Nest, buffer: ir.Value, box: Box, loops: Sequence[ir.Operation]) -> _Plan | None:
    outermost = loops[-1]
    counters = {
        counter: _Counter(indices.of(lower), indices.of(upper), indices.of(step), isinstance(loop, scf.ForOp))
        for loop in loops
        for counter, (lower, upper, step) in zip(loop.regions[0].block.arguments, ranges_of(loop), strict=False)
    }
    inner = {value for op in outermost.walk() for value in op.defined_values}

    def varying(*expressions: Expr) -> AbstractSet[object]:
        return {leaf.value if isinstance(leaf, Dimension) else leaf for leaf in indices.leaves(*expressions)} & inner

    if any(varying(*counter[:3]) for counter in counters.values()):
        return None
    changed = any(writes and may_overlap(each, buffer) for _, each, writes in accesses(outermost))
    repeatable = not changed and not producer.op.regions[0].block.arguments[-1].uses
    outlives = _outlives(buffer, outermost)
    spans, rest, whole = list(box), [], indices.whole(buffer)
    for axis, (span, (_, extent)) in enumerate(zip(box, whole, strict=True)):
        if not varying(*span):
            if outlives and not indices.covers(span, whole[axis]):
                return None
            continue
        value = indices.atom_of(span.start)
        if not isinstance(value, ir.Value) or value not in counters or varying(*span) != {value}:
            return None
        lower, upper, step, in_order = counters.pop(value)
        if not indices.at_most(span.size, step) and not (repeatable and in_order):
            return None
        if outlives:
            # Each iteration computes at least up to the start of the next.
            spans[axis] = Span(span.start, indices.maximum(span.size, indices.minimum(step, extent - span.start)))
            if lower != ZERO or not (repeatable or indices.at_most(extent, upper)):
                return None
            if not indices.at_most(extent, upper):
                start = indices.minimum(indices.maximum(upper, 0), extent)
                rest.append((*whole[:axis], Span(start, extent - start), *whole[axis + 1 :]))
    for lower, upper, _, in_order in counters.values():
        if not in_order or (outlives and not indices.at_most(lower + 1, upper)):
            return None
    if not any(varying(*span) for span in box):
        return None
    return _Plan(tuple(spans), {value: counter.lower for value, counter in counters.items()}, rest)


def _outlives(buffer: ir.Value, loop: ir.Operation) -> bool:
    """Whether anything may read the buffer after the loop."""
    region = loop.parent.parent if loop.parent else None
    if not (
        is_allocation(buffer)
        and buffer.owner
        and buffer.owner.parent is loop.parent
        and region
        and len(region.blocks) == 1
    ):
        return True
    later = (access for op in following(loop) for access in accesses(op))
    return any(may_overlap(each, buffer) and not isinstance(op, memref.DeallocOp) for op, each, _ in later)
