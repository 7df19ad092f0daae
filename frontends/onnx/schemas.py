"""What the onnx package says of a standard operator: the nodes that are valid, and the function that defines it."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.frontends.onnx.scopes import domain_of
from qfuse.frontends.onnx.tensors import type_name, type_proto

Inputs = Sequence[Tensor | None]


def _is_standard(node: onnx.NodeProto) -> bool:
    return isinstance(node.op_type, str) and onnx.defs.has(node.op_type, domain_of(node))


def find(node: onnx.NodeProto, opsets: Mapping[str, int], location: ir.Location) -> onnx.defs.OpSchema | None:
    if not _is_standard(node):
        return None
    opset = opsets.get(domain_of(node), 0)
    try:
        return onnx.defs.get_schema(node.op_type, min(max(opset, 0), 2**31 - 1), domain_of(node))
    except onnx.defs.SchemaError:
        raise ir.Error(f"operator set {opset} has no such operator", location) from None


def check(node: onnx.NodeProto, schema: onnx.defs.OpSchema, inputs: Inputs, location: ir.Location) -> set[str]:
    """Gives the attributes that have their defaults."""
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise ir.Error(f"it cannot have {len(inputs)} inputs", location)
    formals = schema.inputs
    for position, input in enumerate(inputs):
        formal = formals[min(position, len(formals) - 1)]
        if input and type_name(input.element) not in formal.types:
            raise ir.Error(f"its input {formal.name!r} cannot have elements of type {input.element}", location)
    declared: dict[str, Any] = schema.attributes
    for each in node.attribute:
        if each.name not in declared or int(declared[each.name].type) != each.type:
            raise ir.Error(f"its attribute {each.name!r} is unknown, or of the wrong kind", location)
    value_of = onnx.helper.get_attribute_value
    return {each.name for each in node.attribute if value_of(each) == value_of(declared[each.name].default_value)}


def has_function(node: onnx.NodeProto) -> bool:
    schema: Any = _is_standard(node) and onnx.defs.get_schema(node.op_type, domain_of(node))
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


def function(node: onnx.NodeProto, schema: Any, inputs: Inputs, location: ir.Location) -> onnx.FunctionProto:
    """The body for these inputs, with the operator's default attributes."""
    for formal, input in zip(schema.inputs, inputs, strict=False):
        if not input and formal.option.name == "Single":
            raise ir.Error(f"its input {formal.name!r} is missing", location)
    if not schema.min_output <= len(node.output) <= schema.max_output:
        raise ir.Error(f"it cannot have {len(node.output)} outputs", location)
    if missing := {name for name, each in schema.attributes.items() if each.required} - {
        a.name for a in node.attribute
    }:
        raise ir.Error(f"its attribute {min(missing)!r} is missing", location)
    data, types = b"", [type_proto(each).SerializeToString() for each in inputs]
    try:
        if versions := schema.context_dependent_function_opset_versions:
            data = schema.get_context_dependent_function_with_opset_version(
                max(versions), node.SerializeToString(), types
            )
        elif versions := schema.function_opset_versions:
            data = schema.get_function_with_opset_version(max(versions))
    except (RuntimeError, ValueError, onnx.shape_inference.InferenceError) as error:
        raise ir.Error(f"unsupported inputs or attributes: {error}", location) from None
    body = onnx.FunctionProto.FromString(data)
    if not body.node:
        raise ir.Error("unsupported inputs, attributes or operator set", location)
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            body.attribute_proto.append(attribute.default_value)
            body.attribute_proto[-1].name = name
    return body
