"""Counts of sizes and indices, and the shape of a padded tensor."""

from __future__ import annotations

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.tensor import ops_gen as tensor


def verify_sizes(op: ir.Operation) -> None:
    shape = op.results[0].shape
    mixed.check_count(op, "size", shape, op.group("sizes"), len(shape))


def verify_extract(op: tensor.ExtractOp) -> None:
    if len(op.indices) != op.tensor.shaped.rank:
        raise op.error("incorrect number of indices for extract_element")


def padded_shape(shape: tuple[int, ...], low: tuple[int, ...], high: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(ir.DYNAMIC if ir.DYNAMIC in parts else sum(parts) for parts in zip(shape, low, high, strict=True))


def verify_pad(op: tensor.PadOp) -> None:
    source, result = op.source.shaped, op.result.shaped
    mixed.check_count(op, "low", op.static_low, op.low, source.rank)
    mixed.check_count(op, "high", op.static_high, op.high, source.rank)
    expected = padded_shape(source.shape, op.static_low, op.static_high)
    if result.rank != source.rank or any(
        size not in (ir.DYNAMIC, actual) for size, actual in zip(expected, result.shape, strict=True)
    ):
        raise op.error(f"specified type '{result}' does not match the padded shape")
    if any(ir.DYNAMIC < amount < 0 for amount in op.static_low + op.static_high):
        raise op.error("expects padding that is not negative")
    if len(op.body.blocks) != 1 or [value.type for value in op.body.block.arguments] != [ir.INDEX] * source.rank:
        raise op.error(f"expected one block with {source.rank} index arguments")
    if [value.type for value in op.body.block.terminator.operands] != [
        source.element
    ] or source.element != result.element:
        raise op.error("expected yield type to match shape element type")
