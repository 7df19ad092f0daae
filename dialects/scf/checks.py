"""The values that flow into, through and out of a region keep their types."""

from __future__ import annotations

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.scf import ops_gen as scf


def _block(op: ir.Operation, region: ir.Region, terminator: type[ir.Operation]) -> ir.Block:
    if len(region.blocks) != 1 or not isinstance(region.block.last, terminator):
        raise op.error(f"expects a region of one block that ends in '{terminator.DEFINITION.name}'")
    return region.block


def _check_same_types(op: ir.Operation, what: str, *groups: Sequence[ir.Value]) -> None:
    if len(set(map(ir.types_of, groups))) != 1:
        raise op.error(f"types mismatch between {what}")


def _check_counters(op: ir.Operation, counters: Sequence[ir.Value], count: int) -> None:
    if not count or [counter.type for counter in counters] != [ir.INDEX] * count:
        raise op.error("expects at least one loop, and an induction variable of type index for each")


def verify_for(op: scf.ForOp) -> None:
    if "unsignedCmp" in op.attributes:
        raise op.error("with unsigned bounds is not supported")
    body = _block(op, op.body, scf.YieldOp)
    _check_same_types(op, "the bounds and the induction variable", body.arguments[:1], [op.lower])
    what = "iter operands, region arguments, yielded values and results"
    _check_same_types(op, what, op.inits, body.arguments[1:], body.terminator.operands, op.results)


def verify_if(op: scf.IfOp) -> None:
    for region in op.regions if op.results or op.else_region.blocks else [op.then_region]:
        block = _block(op, region, scf.YieldOp)
        if block.arguments:
            raise op.error("expects regions that have no arguments")
        _check_same_types(op, "yielded values and results", block.terminator.operands, op.results)


def verify_while(op: scf.WhileOp) -> None:
    before, after = _block(op, op.before, scf.ConditionOp), _block(op, op.after, scf.YieldOp)
    what = "operands, arguments of the 'before' region and yielded values"
    _check_same_types(op, what, op.inits, before.arguments, after.terminator.operands)
    what = "the condition's values, arguments of the 'after' region and results"
    _check_same_types(op, what, before.terminator.operands[1:], after.arguments, op.results)


def verify_parallel(op: scf.ParallelOp) -> None:
    if op.inits:
        raise op.error("with reductions is not supported")
    if not len(op.lower) == len(op.upper) == len(op.step):
        raise op.error("expects as many lower bounds as upper bounds and steps")
    _check_counters(op, _block(op, op.body, scf.ReduceOp).arguments, len(op.step))


def verify_forall(op: scf.ForallOp) -> None:
    count, body = len(op.staticStep), _block(op, op.body, scf.InParallelOp)
    mixed.check_count(op, "lower bound", op.staticLowerBound, op.lower, count)
    mixed.check_count(op, "upper bound", op.staticUpperBound, op.upper, count)
    mixed.check_count(op, "step", op.staticStep, op.step, count)
    _check_counters(op, body.arguments[:count], count)
    _check_same_types(op, "outputs, region arguments and results", op.outputs, body.arguments[count:], op.results)


def verify_in_parallel(op: scf.InParallelOp) -> None:
    if not isinstance(op.parent_op, scf.ForallOp) or len(op.body.blocks) != 1:
        raise op.error("expects one block, and 'scf.forall' as its parent")
    for inner in op.body.block:
        if inner.name != "tensor.parallel_insert_slice" or inner.operands[1].owner is not op.parent:
            raise op.error("may only insert slices into the shared outputs")
