"""Whether some ops can become a `quant.region`, and its specs, which come from the marks around it."""

from collections.abc import Sequence
from dataclasses import replace

from qfuse import ir
from qfuse.dialects.arith.intervals import Range
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.quant import ops_gen as quant
from qfuse.dialects.quant.grid import Grid, is_fake_quant
from qfuse.dialects.quant.semantics import spec_of
from qfuse.ir.matching import inputs_of
from qfuse.transforms.quantize.picking import Spec, data_operands, splat


def is_marked(op: ir.Operation) -> bool:
    """Whether its result has a mark, or an operand has one before ops that only move or pick values."""
    for value in op.operands:
        while sources := [each for each in data_operands(value.owner) if splat(each) is None]:
            value = sources[0]
        if isinstance(_spec_before(value), Spec):
            return True
    return any(isinstance(_spec_after(value), Spec) for value in op.results)


def can_fuse(ops: Sequence[ir.Operation]) -> bool:
    """Only the last op's results may be needed elsewhere. Constants and broadcasts are cheap, and are copied."""
    computed = [op for op in ops[:-1] if not isinstance(op, mhlo.ConstantOp | mhlo.BroadcastInDimOp)]
    values = [value for op in ops for value in (*(data_operands(op) or op.operands), *op.results)]
    return (
        all(len(op.results[0].uses) == 1 for op in computed)
        and all(isinstance(ir.element_type(value.type), ir.FloatType) for value in values)
        and not any(map(_captures, ops))
    )


def _captures(op: ir.Operation) -> bool:
    inside = list(op.walk())[1:]
    owners = {*inside, *(each.parent for each in inside)}
    return any(value.owner not in owners for each in inside for value in each.operands)


def input_specs(ops: Sequence[ir.Operation]) -> ir.ArrayAttr:
    """One for each use of a value, as a weight and a bias have different specs even if they are one value."""
    return ir.ArrayAttr(tuple(map(_spec_before, inputs_of(ops))))


def output_specs(op: ir.Operation) -> ir.ArrayAttr:
    return ir.ArrayAttr(tuple(map(_spec_after, op.results)))


def _spec_before(value: ir.Value) -> ir.Type:
    """The levels that a value is known to lie on."""
    if isinstance(value.owner, quant.DcastOp):
        return _before_widening(spec_of(value.owner.input), value.owner.input.owner)
    if isinstance(value.owner, ir.Operation) and is_fake_quant(value.owner):
        return Grid.of(value.owner).spec(len(value.shape))
    return ir.element_type(value.type)


def _before_widening(spec: Spec, cast: object) -> Spec:
    """Bytes that were cast to wider integers still lie on the levels of bytes."""
    source = cast.input.owner if isinstance(cast, quant.ScastOp) else None
    byte = ir.element_type(source.operand.type) if isinstance(source, mhlo.ConvertOp) else None
    if not (isinstance(byte, ir.IntegerType) and byte.width == 8 and Range(*byte.limits).within(spec.limits)):
        return spec
    fits = not spec.narrowed and Range(min(spec.zero_points), max(spec.zero_points)).within(byte.limits)
    return replace(spec, storage=byte) if fits else spec


def _spec_after(value: ir.Value) -> ir.Type:
    """The levels that all users round a value to."""
    specs = {_rounding(user) for user in value.users}
    return (specs.pop() if len(specs) == 1 else None) or ir.element_type(value.type)


def _rounding(op: ir.Operation) -> ir.Type | None:
    if isinstance(op, quant.QcastOp):
        return spec_of(op.result)
    return Grid.of(op).spec(len(op.results[0].shape)) if is_fake_quant(op) else None
