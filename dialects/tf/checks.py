"""Checks the tf ops."""

from typing import Any

from qfuse import ir


def verify_cast(op: Any) -> None:
    source, target = ir.element_type(op.x.type), ir.element_type(op.output.type)
    if op.Truncate and isinstance(source, ir.FloatType) and isinstance(target, ir.FloatType) and source != target:
        raise op.error("does not support 'Truncate' between floats")


def verify_while(op: ir.Operation) -> None:
    if any(len(region.blocks) != 1 for region in op.regions):
        raise op.error("needs one block in each region")
    cond, body = (region.block for region in op.regions)
    carried = (op.operands, op.results, cond.arguments, body.arguments, body.terminator.operands)
    if len({tuple(ir.element_type(value.type) for value in values) for values in carried}) > 1:
        raise op.error("must carry the same element types through its operands, regions and results")
    if [value.type for value in cond.terminator.operands] != [ir.TensorType((), ir.I1)]:
        raise op.error("condition should yield a tensor<i1>")


def verify_if(op: ir.Operation) -> None:
    if any(len(region.blocks) != 1 or region.block.arguments for region in op.regions):
        raise op.error("needs one block without arguments in each region")
    sides = (op.results, *(region.block.terminator.operands for region in op.regions))
    if len({tuple(ir.element_type(value.type) for value in values) for values in sides}) > 1:
        raise op.error("must yield the element types of its results from both regions")
