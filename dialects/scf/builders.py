"""Builds scf ops whose regions are Python functions of a builder and the region's arguments."""

from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith.trace import as_value
from qfuse.dialects.scf import ops_gen as scf

Body = Callable[..., Sequence[ir.Value]]


def _region(builder: ir.Builder, types: Sequence[ir.Type], body: Body) -> ir.Region:
    block = ir.Block(types)
    inner = builder.inside(block)
    inner.add(scf.YieldOp(body(inner, *block.arguments)))
    return ir.Region(block)


def for_loop(
    builder: ir.Builder, lower: mixed.Size, upper: mixed.Size, step: mixed.Size, inits: Sequence[ir.Value], body: Body
) -> Sequence[ir.Value]:
    """`body(builder, counter, *carried)` gives the next carried values."""
    start, stop, stride = (as_value(builder, size) for size in (lower, upper, step))
    region = _region(builder, ir.types_of([start, *inits]), body)
    return builder.add(scf.ForOp(start, stop, stride, inits, ir.types_of(inits), body=region)).results


def if_else(builder: ir.Builder, condition: ir.Value, then: Body, otherwise: Body | None = None) -> Sequence[ir.Value]:
    """`then(builder)` and `otherwise(builder)` give the results."""
    then_region, else_region = _region(builder, [], then), _region(builder, [], otherwise) if otherwise else None
    types = ir.types_of(then_region.block.terminator.operands)
    return builder.add(scf.IfOp(condition, types, then_region=then_region, else_region=else_region)).results


def while_loop(
    builder: ir.Builder, inits: Sequence[ir.Value], condition: Callable[..., ir.Value], body: Body
) -> Sequence[ir.Value]:
    """While `condition(builder, *carried)` gives true, `body(builder, *carried)` gives the next carried values."""
    types = ir.types_of(inits)
    before = ir.Block(types)
    inner = builder.inside(before)
    inner.add(scf.ConditionOp(condition(inner, *before.arguments), before.arguments))
    return builder.add(scf.WhileOp(inits, types, before=ir.Region(before), after=_region(builder, types, body))).results
