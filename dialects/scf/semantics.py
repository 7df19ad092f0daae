"""What the scf ops mean. In the body of a structured op a condition is an array, with an element for each point."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from qfuse import ir
from qfuse.dialects import mixed, shaped
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.scf.structure import ranges_of
from qfuse.dialects.semantics import Frame, Semantics

SEMANTICS = Semantics()


def _points(op: ir.Operation, operands: Sequence[ir.Array]) -> Iterator[list[ir.Array]]:
    """The counters in each iteration."""
    known = dict(zip(op.operands, operands, strict=True))

    def number(size: mixed.Size) -> int:
        if isinstance(size, ir.Value) and known[size].size != 1:
            raise op.error("cannot be interpreted with bounds that differ from element to element")
        return int(known[size].item()) if isinstance(size, ir.Value) else size

    bounds = [list(map(number, parts)) for parts in ranges_of(op)]
    if (step := min(step for _, _, step in bounds)) <= 0:
        raise op.error(f"needs a positive step, not {step}")
    dtype = op.regions[0].block.arguments[0].type.dtype
    for point in itertools.product(*itertools.starmap(range, bounds)):
        yield [np.array(counter, dtype) for counter in point]


def _choose(condition: ir.Array, chosen: Sequence[ir.Array], others: Sequence[ir.Array]) -> list[ir.Array]:
    return [np.where(condition, *pair) for pair in zip(chosen, others, strict=True)]


@SEMANTICS.with_frame(scf.ForOp, scf.ParallelOp)
def loop(frame: Frame, op: scf.ForOp | scf.ParallelOp, *operands: ir.Array) -> list[ir.Array]:
    carried = list(operands[len(operands) - len(op.inits) :])
    for counters in _points(op, operands):
        carried = frame.run(op.body.block, [*counters, *carried])
    return carried


@SEMANTICS.with_frame(scf.ForallOp)
def forall(frame: Frame, op: scf.ForallOp, *operands: ir.Array) -> list[ir.Array]:
    """Each iteration sees the outputs as they were before the loop."""
    body, inits = op.body.block, operands[len(operands) - len(op.outputs) :]
    results = dict(zip(body.arguments[len(op.staticStep) :], map(np.array, inits), strict=True))
    insertions = list(body.terminator.regions[0].block)
    # The frame gives a terminator's operands, so a copy of the body yields those of the insertions.
    mapping: dict[ir.Value, ir.Value] = {}
    copy = op.clone(mapping)
    try:
        block = copy.body.block
        block.terminator.erase()
        block.insert(scf.YieldOp([mapping.get(value, value) for inner in insertions for value in inner.operands]))
        for counters in _points(op, operands):
            values = iter(frame.run(block, [*counters, *inits]))
            for inner in insertions:
                source, _, *dynamic = itertools.islice(values, len(inner.operands))
                shaped.slice_view(inner, results[inner.operands[1]], inner.operands[0].shape, dynamic)[...] = source
    finally:
        copy.erase()
    return list(results.values())


@SEMANTICS.with_frame(scf.IfOp)
def branch(frame: Frame, op: scf.IfOp, condition: ir.Array) -> list[ir.Array]:
    if condition.all():
        return frame.run(op.then_region.block, [])
    others = frame.run(op.else_region.block, []) if op.else_region.blocks else []
    return _choose(condition, frame.run(op.then_region.block, []), others) if condition.any() else others


@SEMANTICS.with_frame(scf.WhileOp)
def repeat(frame: Frame, op: scf.WhileOp, *inits: ir.Array) -> list[ir.Array]:
    carried = list(inits)
    while True:
        condition, *values = frame.run(op.before.block, carried)
        if not condition.any():
            return values
        following = frame.run(op.after.block, values)
        carried = following if condition.all() else _choose(condition, following, carried)
