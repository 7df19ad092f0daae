"""Counts of sizes and indices, and the shape of a padded tensor."""

from __future__ import annotations

from qfuse import ir
from qfuse.dialects import mixed, shaped_checks
from qfuse.dialects.tensor import ops_gen as tensor


def verify_sizes(op: ir.Operation) -> None:
    shape = op.results[0].shape
    mixed.check_count(op, "size", shape, op.group("sizes"), len(shape))


def verify_from_elements(op: tensor.FromElementsOp) -> None:
    if not op.result.shaped.is_fixed or len(op.elements) != op.result.shaped.size:
        raise op.error("expected a static shape, and an operand for each element")


def verify_generate(op: tensor.GenerateOp) -> None:
    verify_sizes(op)
    _verify_body(op)


def verify_parallel_insert_slice(op: tensor.ParallelInsertSliceOp) -> None:
    if not op.parent_op or op.parent_op.name != "scf.forall.in_parallel":
        raise op.error("expects 'scf.forall.in_parallel' as its parent")
    shaped_checks.verify_slice(op)


def padded_shape(shape: tuple[int, ...], low: tuple[int, ...], high: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(ir.DYNAMIC if ir.DYNAMIC in parts else sum(parts) for parts in zip(shape, low, high, strict=True))


def verify_pad(op: tensor.PadOp) -> None:
    source, result = op.source.shaped, op.result.shaped
    mixed.check_count(op, "low", op.static_low, op.low, source.rank)
    mixed.check_count(op, "high", op.static_high, op.high, source.rank)
    expected = padded_shape(source.shape, op.static_low, op.static_high)
    if result.rank != source.rank or any(
        size != ir.DYNAMIC and not ir.agree(size, actual) for size, actual in zip(expected, result.shape, strict=True)
    ):
        raise op.error(f"specified type '{result}' does not match the padded shape")
    if any(amount != ir.DYNAMIC and not ir.at_most(0, amount) for amount in op.static_low + op.static_high):
        raise op.error("expects padding that is not negative")
    if source.element != result.element:
        raise op.error("expected the result to have the source's element type")
    _verify_body(op)


def _verify_body(op: tensor.PadOp | tensor.GenerateOp) -> None:
    type = op.result.shaped
    if len(op.body.blocks) != 1 or [value.type for value in op.body.block.arguments] != [ir.INDEX] * type.rank:
        raise op.error(f"expected one block with {type.rank} index arguments")
    if [value.type for value in op.body.block.terminator.operands] != [type.element]:
        raise op.error("expected yield type to match shape element type")
