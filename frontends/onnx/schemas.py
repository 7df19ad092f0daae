"""Checks a node of a standard operator against the onnx package's schema for it."""

from collections.abc import Sequence
from typing import Any

import onnx

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.frontends.onnx.tensors import type_name


def check(node: onnx.NodeProto, inputs: Sequence[Tensor | None], opset: int, location: ir.Location) -> set[str]:
    """Gives the attributes that have their defaults."""
    try:
        schema = onnx.defs.get_schema(node.op_type, opset)
    except onnx.defs.SchemaError:
        raise ir.Error(f"operator set {opset} has no such operator", location) from None
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise ir.Error(f"it cannot have {len(inputs)} inputs", location)
    formals = schema.inputs
    for position, input in enumerate(inputs):
        formal = formals[min(position, len(formals) - 1)]
        if input and type_name(input.element) not in formal.types:
            raise ir.Error(f"its input {formal.name!r} cannot have elements of type {input.element}", location)
    declared: dict[str, Any] = schema.attributes
    for each in node.attribute:
        if each.name not in declared or int(declared[each.name].type) != each.type or each.ref_attr_name:
            raise ir.Error(f"its attribute {each.name!r} is unknown, or of the wrong kind", location)
    value_of = onnx.helper.get_attribute_value
    return {each.name for each in node.attribute if value_of(each) == value_of(declared[each.name].default_value)}
