"""Checks the tf ops."""

import itertools
from typing import Any

from qfuse import ir


def verify_plain(op: ir.Operation) -> None:
    data = op.operands[:-1] if op.name == "tf.ConcatV2" else op.operands
    elements, result = {ir.element_type(value.type) for value in data}, ir.element_type(op.results[0].type)
    if len(elements) != 1 or {result} != ({ir.I1} if op.name in ("tf.Equal", "tf.Less") else elements):
        raise op.error("expects one element type for its operands and, unless it compares, for its result")
    if op.name == "tf.Sub" and result == ir.I1:
        raise op.error("cannot subtract booleans")
    _verify_types(op)


def _verify_types(op: ir.Operation) -> None:
    types = [value.type for value in (*op.operands, *op.results)]
    if any(isinstance(ir.element_type(type), ir.QuantizedType) for type in types):
        raise op.error("expects TensorFlow's element types, which have no scales")
    if op.name != "tf.ConcatV2" and all(isinstance(type, ir.ShapedType) and type.is_fixed for type in types):
        columns = itertools.zip_longest(*(value.shape[::-1] for value in op.operands), fillvalue=1)
        if [{*sizes} - {1} or {1} for sizes in columns] != [{size} for size in op.results[0].shape[::-1]]:
            raise op.error("expects operands that broadcast to the shape of its result")


def verify_cast(op: Any) -> None:
    _verify_types(op)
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
