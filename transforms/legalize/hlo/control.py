"""Lowers `while`, `if` and `case` to scf."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.tensor.builders import only_element


def _yielding(region: ir.Region) -> ir.Region:
    region.block.end_with(scf.YieldOp(region.block.terminator.operands))
    return region.take()


def loop(builder: ir.Builder, op: mhlo.WhileOp) -> Sequence[ir.Value]:
    # JAX passes weights and other fixed tensors through its loops. Read from outside, they need no copy.
    test, step = op.cond.block, op.body.block
    changing = [at for at, value in enumerate(step.terminator.operands) if value is not step.arguments[at]]
    step.end_with(scf.YieldOp([step.terminator.operands[at] for at in changing]))
    for block in (test, step):
        for at in set(range(len(op.inputs))).difference(changing):
            block.arguments[at].replace_uses(op.inputs[at])
        block.keep_arguments(block.arguments[at] for at in changing)
    holds = only_element(ir.Builder.before(test.terminator), test.terminator.operands[0])
    test.end_with(scf.ConditionOp(holds.value, test.arguments))
    inits = [op.inputs[at] for at in changing]
    new = builder.add(scf.WhileOp(inits, ir.types_of(inits), before=op.cond.take(), after=op.body.take()))
    results = dict(zip(changing, new.results, strict=True))
    return [results.get(at, init) for at, init in enumerate(op.inputs)]


def branch(builder: ir.Builder, op: mhlo.IfOp) -> Sequence[ir.Value]:
    chosen, other = map(_yielding, op.regions)
    condition = only_element(builder, op.pred).value
    return builder.add(scf.IfOp(condition, ir.types_of(op.results), then_region=chosen, else_region=other)).results


def switch(builder: ir.Builder, op: mhlo.CaseOp) -> Sequence[ir.Value]:
    """A search by halves, so that the nesting stays shallow."""
    index, last = only_element(builder, op.index), len(op.regions) - 1
    index = (index < 0).select(last, index)

    def choose(builder: ir.Builder, first: int, end: int) -> Sequence[ir.Value]:
        if end - first == 1:
            return builder.inline(op.regions[first].block, [])
        middle, blocks = (first + end) // 2, (ir.Block(), ir.Block())
        condition = Scalar(builder, index.value) < middle
        for block, bounds in zip(blocks, ((first, middle), (middle, end)), strict=True):
            inner = builder.inside(block)
            inner.add(scf.YieldOp(choose(inner, *bounds)))
        chosen, other = map(ir.Region, blocks)
        return builder.add(
            scf.IfOp(condition.value, ir.types_of(op.results), then_region=chosen, else_region=other)
        ).results

    return choose(builder, 0, last + 1)


PATTERNS = ir.Patterns.of({mhlo.WhileOp: loop, mhlo.IfOp: branch, mhlo.CaseOp: switch})
