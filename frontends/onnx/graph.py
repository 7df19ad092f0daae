"""Checks an ONNX graph, and builds the nodes that its outputs need."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.frontends import handlers
from qfuse.frontends.files import Contents
from qfuse.frontends.onnx import arithmetic, blocks, layers, quantized, resize, schemas, shapes, tensors, wire
from qfuse.frontends.options import ImportOptions
from qfuse.frontends.sizes import import_function
from qfuse.frontends.traced import Handler, TracedFunction, dependency_order

OPERATORS: dict[str, Handler] = {
    **arithmetic.OPERATORS,
    **shapes.OPERATORS,
    **resize.OPERATORS,
    **layers.OPERATORS,
    **quantized.OPERATORS,
    **blocks.OPERATORS,
}
# Before this version, broadcasting had other rules.
_OLDEST_OPSET = 7


def parse(data: Contents, file: str) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(wire.without_large_tensors(data))
    except DecodeError:
        raise ir.Error("the ONNX file is damaged or cut short", ir.Location(file)) from None


def read_graph(data: Contents, file: str, options: ImportOptions, external: Mapping[str, Contents]) -> ir.Operation:
    model, external = parse(data, file), {**external, wire.OWN_FILE: data}
    if options.entry not in (None, "main", model.graph.name):
        raise ir.Error(f"an ONNX model has one graph, and no entry {options.entry!r}", ir.Location(file))
    return import_function(
        options, file, lambda sizes: _Reader(model, external, TracedFunction(file, sizes)).module(options)
    )


def _operator_name(node: onnx.NodeProto) -> str:
    return f"{node.op_type}" if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


class _Reader:
    def __init__(self, model: onnx.ModelProto, external: Mapping[str, Contents], function: TracedFunction) -> None:
        self._graph, self._external, self._function = model.graph, external, function
        self._opset = max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)
        self._initializers = {tensor.name: tensor for tensor in model.graph.initializer}
        self._tensors: dict[str, Tensor] = {}
        self._producers: dict[str, onnx.NodeProto] = {}

    def module(self, options: ImportOptions) -> ir.Operation:
        function, graph = self._function, self._graph
        inputs = [info for info in graph.input if info.name not in self._initializers]
        self._find_producers([info.name for info in inputs])
        wanted = [info.name for info in graph.output] if options.outputs is None else options.outputs
        order = dependency_order(wanted, self._inputs_of, function.location.file)
        self._check_operators([self._producers[name] for name in order if name in self._producers])
        function.sizes.check_count(len(inputs), function.location)
        for info in inputs:
            with function.at(f"input {info.name!r}"):
                self._add_input(info)
        for name in order:
            if name not in self._tensors:
                self._build(name)
        declared = {info.name: tensors.declared_shape(info) for info in graph.output}
        is_free = any(-1 in tensors.declared_shape(info) for info in inputs)
        return function.module(
            [(f"{name}", self._tensors[name]) for name in wanted],
            [declared.get(name, ()) for name in wanted if is_free],
        )

    def _error(self, message: str) -> ir.Error:
        return ir.Error(message, self._function.location)

    def _find_producers(self, inputs: Sequence[str]) -> None:
        outputs = [(name, node) for node in self._graph.node for name in node.output if name]
        self._producers.update(outputs)
        writes = collections.Counter([*self._initializers, *inputs, *(name for name, _ in outputs)])
        if repeated := [name for name, count in writes.items() if count > 1]:
            raise self._error(f"the tensor {repeated[0]!r} is written twice")

    def _inputs_of(self, name: str) -> list[str]:
        return [each for each in self._producers[name].input if each] if name in self._producers else []

    def _check_operators(self, nodes: Sequence[onnx.NodeProto]) -> None:
        if unsupported := sorted(set(map(_operator_name, nodes)) - {*OPERATORS, "Constant"}):
            raise self._error(f"unsupported operators: {', '.join(unsupported)}")
        if not self._opset and not self._graph.node:
            raise self._error("the ONNX file is damaged or cut short")
        newest = onnx.defs.onnx_opset_version()
        if not _OLDEST_OPSET <= self._opset <= newest:
            raise self._error(f"unsupported operator set {self._opset}; those from {_OLDEST_OPSET} to {newest} work")

    def _add_input(
        self,
        info: onnx.ValueInfoProto,
    ) -> None:
        type, shape = info.type.tensor_type, self._function.sizes.given()
        if not info.type.HasField("tensor_type"):
            raise self._error(f"unsupported kind of input: {info.type.WhichOneof('value')}")
        if not type.HasField("shape") and shape is None:
            raise self._error("its rank is unknown; give input shapes")
        declared = tensors.declared_shape(info) if type.HasField("shape") else [-1] * len(shape or ())
        element = tensors.element_type(type.elem_type, self._function.location)
        names = [f"{dim.dim_param}" for dim in type.shape.dim]
        self._tensors[info.name] = self._function.add_input(f"{info.name}", declared, element, names)

    def _build(self, name: str) -> None:
        if name in self._initializers:
            with self._function.at(f"initializer {name!r}"):
                self._tensors[name] = self._constant(self._initializers[name])
            return
        if name not in self._producers:
            raise self._error(f"the model has no tensor named {name!r}")
        node = self._producers[name]
        with self._function.at(f"{_operator_name(node)} node {node.name or name!r}"):
            self._tensors.update(zip(node.output, self._apply(node), strict=False))
            if name not in self._tensors:
                raise self._error(f"unsupported output {list(node.output).index(name)} ({name!r})")

    def _apply(self, node: onnx.NodeProto) -> Sequence[Tensor]:
        location, name = self._function.location, _operator_name(node)
        inputs = [self._tensors[each] if each else None for each in node.input]
        is_standard = node.domain in ("", "ai.onnx")
        at_default = schemas.check(node, inputs, self._opset, location) if is_standard else set()
        attributes = {f"{attribute.name}": self._attribute(attribute) for attribute in node.attribute}
        if len(attributes) < len(node.attribute):
            raise self._error("it has an attribute twice")
        if name == "Constant":
            return [self._constant_node(attributes)]
        # A handler names the attributes that it takes any value of. The others must have their defaults.
        named = handlers.interface_of(OPERATORS[name]).attributes
        attributes = {key: value for key, value in attributes.items() if key in named or key not in at_default}
        context = {"operator_set": self._opset, "output_count": len(node.output)}
        attributes |= {key: value for key, value in context.items() if key in named}
        return handlers.call(OPERATORS[name], inputs, attributes, location)

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        if attribute.ref_attr_name or not attribute.type:
            raise self._error(f"its attribute {attribute.name!r} has no value")
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return self._constant(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _constant(self, tensor: onnx.TensorProto) -> Tensor:
        elements = tensors.contents(tensor, self._external, self._function.location)
        return Tensor.of(self._function, elements.array, elements.type.element)

    def _constant_node(self, attributes: dict[str, Any]) -> Tensor:
        if len(attributes) != 1:
            raise self._error("it needs exactly one value")
        ((name, value),) = attributes.items()
        if isinstance(value, Tensor):
            return value
        if name not in ("value_int", "value_ints", "value_float", "value_floats"):
            raise self._error(f"unsupported attributes: {name}")
        return Tensor.of(self._function, value, ir.I64 if "int" in name else ir.F32)
