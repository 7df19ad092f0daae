"""Checks an ONNX graph, and builds the nodes that its outputs need."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx

from qfuse import ir
from qfuse.dialects.arrays.tensor import NotConstant, Tensor
from qfuse.dialects.func import interface
from qfuse.frontends import handlers
from qfuse.frontends.files import Contents
from qfuse.frontends.onnx import (
    arithmetic,
    blocks,
    control,
    detection,
    indexing,
    layers,
    quantized,
    recurrent,
    resize,
    sampling,
    schemas,
    scopes,
    shapes,
    spectra,
    tensors,
    transformers,
    wire,
)
from qfuse.frontends.onnx.halves import Halves
from qfuse.frontends.onnx.scopes import Scope, Setting, operator_name
from qfuse.frontends.onnx.stages import Stages
from qfuse.frontends.options import ImportOptions
from qfuse.frontends.sizes import import_function
from qfuse.frontends.traced import Handler, TracedFunction
from qfuse.ir import limits

FAMILIES = {
    "Arithmetic": arithmetic.OPERATORS,
    "Shapes": shapes.OPERATORS,
    "Indices": indexing.OPERATORS,
    "Layers": layers.OPERATORS | recurrent.OPERATORS,
    "Images": resize.OPERATORS | sampling.OPERATORS | detection.OPERATORS,
    "Signals": spectra.OPERATORS,
    "Quantized": quantized.OPERATORS | blocks.OPERATORS,
    "Fused": transformers.OPERATORS,
    "Control": control.OPERATORS,
}
OPERATORS: dict[str, Handler] = {name: handler for family in FAMILIES.values() for name, handler in family.items()}
# Before this version, broadcasting had other rules.
_OLDEST_OPSET = 7


def read_graph(data: Contents, file: str, options: ImportOptions, external: Mapping[str, Contents]) -> ir.Operation:
    model, external = wire.parse(data, file), {**external, wire.OWN_FILE: data}
    if options.entry not in (None, "main", model.graph.name):
        raise ir.Error(f"an ONNX model has one graph, and no entry {options.entry!r}", ir.Location(file))
    return import_function(
        options, file, lambda sizes: _Reader(model, external, TracedFunction(file, sizes), options).module()
    )


def _key(item: onnx.NodeProto | onnx.FunctionProto) -> tuple[str, ...]:
    """What a node and the function that it calls have in common."""
    return scopes.domain_of(item), item.op_type if isinstance(item, onnx.NodeProto) else item.name, item.overload


class _Reader:
    def __init__(
        self, model: onnx.ModelProto, external: Mapping[str, Contents], function: TracedFunction, options: ImportOptions
    ) -> None:
        self._model, self._external, self._function, self._options = model, external, function, options
        self._functions = {_key(each): each for each in model.functions}
        self._stages, self._halves = Stages(function, options), Halves()
        # The graph, and the subgraphs and calls in it that are being built.
        self._scopes: list[Scope] = []
        self._node_count = 0

    def module(self) -> ir.Operation:
        function, graph, options = self._function, self._model.graph, self._options
        constants, setting = scopes.initializers_of(graph), Setting(scopes.opsets_of(self._model.opset_import))
        inputs = [info for info in graph.input if info.name not in constants]
        wanted = [info.name for info in graph.output] if options.outputs is None else options.outputs
        scope = Scope(graph, [info.name for info in inputs], wanted, setting, "", function.location)
        self._check_operators(scope.producers[name] for name in scope.order if name in scope.producers)
        self._check_opset(setting.opsets.get("", 0))
        if not options.given:
            function.sizes.check_count(len(inputs), function.location)
        added = []
        for info in inputs:
            with function.at(f"input {info.name!r}"):
                added.append(self._add_input(info))
        # What earlier stages give comes after the model's own inputs.
        for info, x in zip(inputs, added, strict=True):
            self._bind(scope, info.name, x)
        try:
            results = self._build_all(scope)
        except NotConstant as need:
            if not self._stages.fits_in_numbers(need.tensor):
                raise
            return self._stages.module(need, (x for each in self._scopes for x in each.live()), self._declared(wanted))
        declared = {info.name: tensors.declared_shape(info) for info in graph.output}
        is_free = any(-1 in tensors.declared_shape(info) for info in inputs)
        return function.module(
            [(f"{name}", result) for name, result in zip(wanted, results, strict=True)],
            [declared.get(name, ()) for name in wanted if is_free],
        )

    def _error(self, message: str) -> ir.Error:
        return ir.Error(message, self._function.location)

    def _check_operators(self, nodes: Iterable[onnx.NodeProto]) -> None:
        pending, called, unsupported = list(scopes.nodes_within(nodes)), set(), set()
        for node in pending:
            if (key := _key(node)) in self._functions and operator_name(node) not in OPERATORS:
                pending += scopes.nodes_within(() if key in called else self._functions[key].node)
                called.add(key)
            elif (
                (name := operator_name(node)) not in OPERATORS and name != "Constant" and not schemas.has_function(node)
            ):
                unsupported.add(name)
        if unsupported:
            raise self._error(f"unsupported operators: {', '.join(sorted(unsupported))}")

    def _check_opset(self, opset: int) -> None:
        if not opset and not self._model.graph.node:
            raise self._error("the ONNX file is damaged or cut short")
        # A model of nothing but calls, or of another domain's operators, needs no standard one.
        is_needed = opset or not all(map(scopes.domain_of, self._model.graph.node))
        newest = onnx.defs.onnx_opset_version()
        if is_needed and not _OLDEST_OPSET <= opset <= newest:
            raise self._error(f"unsupported operator set {opset}; those from {_OLDEST_OPSET} to {newest} work")

    def _add_input(self, info: onnx.ValueInfoProto) -> Tensor:
        type, shape = info.type.tensor_type, self._function.sizes.given()
        if not info.type.HasField("tensor_type"):
            raise self._error(f"unsupported kind of input: {info.type.WhichOneof('value')}")
        if not type.HasField("shape") and shape is None:
            raise self._error("its rank is unknown; give input shapes")
        declared = tensors.declared_shape(info) if type.HasField("shape") else [-1] * len(shape or ())
        element = tensors.element_type(type.elem_type, self._function.location)
        names = [f"{dim.dim_param}" for dim in type.shape.dim]
        return self._function.add_input(f"{info.name}", declared, element, names)

    def _declared(self, wanted: Sequence[str]) -> list[ir.Dictionary]:
        """What the file says of the outputs, or else what the onnx package can work out."""
        infos = {info.name: info for info in self._model.graph.output if info.type.tensor_type.elem_type}
        if not infos.keys() >= set(wanted):
            infos = tensors.inferred(self._model) | infos
        if unknown := [name for name in wanted if name not in infos]:
            raise self._error(f"unsupported output {unknown[0]!r}: its shape depends on data, so it must have a type")
        location = self._function.location
        return [interface.typed_port(f"{name}", tensors.declared_type(infos[name], location)) for name in wanted]

    def _build_all(self, scope: Scope) -> list[Tensor]:
        self._scopes.append(scope)
        if (depth := len(self._scopes)) > limits.NESTING:
            raise self._error(f"subgraphs and calls nest deeper than the limit of {limits.NESTING}")
        limits.allow_recursion(depth)
        place = self._stages.place
        for name in scope.order:
            if name not in scope.tensors:
                self._build(scope, name)
        if missing := [name for name in scope.wanted if not scope.tensors[name]]:
            raise self._error(f"its input {missing[0]!r} is missing")
        del self._scopes[depth - 1 :]
        self._stages.place = place
        return list(filter(None, map(scope.tensors.get, scope.wanted)))

    def _bind(self, scope: Scope, name: str, x: Tensor) -> None:
        sources = filter(None, map(scope.tensors.get, scope.reads.get(name, ())))
        scope.tensors[name] = self._stages.name(f"{scope.path}{name}", x, sources)

    def _build(self, scope: Scope, name: str) -> None:
        if name in scope.initializers:
            with self._function.at(f"initializer {name!r}"):
                scope.tensors[name] = self._constant(scope.initializers[name])
            return
        if name not in scope.producers:
            raise self._error(f"the model has no tensor named {name!r}")
        self._node_count += 1
        if self._node_count > limits.INLINED_OPS:
            raise self._error(f"its calls come to more nodes than the limit of {limits.INLINED_OPS}")
        node, outer = scope.producers[name], self._function.location.name
        # The user knows the nodes of the file, and not those in the definition of a standard operator.
        with self._function.at(
            outer if scope.setting.is_standard else f"{operator_name(node)} node {node.name or name!r}"
        ):
            for output, result in zip(node.output, self._apply(scope, self._resolved(scope, node)), strict=False):
                if output and result:
                    self._bind(scope, output, result)
            if name not in scope.tensors:
                raise self._error(f"unsupported output {list(node.output).index(name)} ({name!r})")

    def _resolved(self, scope: Scope, node: onnx.NodeProto) -> onnx.NodeProto:
        """With the values of the attributes that refer to those of a call. One that the call lacks is left out."""
        if len({each.name for each in node.attribute}) < len(node.attribute):
            raise self._error("it has an attribute twice")
        if not any(each.ref_attr_name for each in node.attribute):
            return node
        copy = onnx.NodeProto.FromString(node.SerializeToString())
        del copy.attribute[:]
        for each in node.attribute:
            if given := scope.setting.attributes.get(each.ref_attr_name) if each.ref_attr_name else each:
                copy.attribute.append(given)
                copy.attribute[-1].name = f"{each.name}"
        return copy

    def _apply(self, scope: Scope, node: onnx.NodeProto) -> Sequence[Tensor | None]:
        location, name, opsets = self._function.location, operator_name(node), scope.setting.opsets
        inputs = [scope.tensors[each] if each else None for each in node.input]
        self._stages.place = path = f"{scope.path}{next(filter(None, node.output))}"
        if name not in OPERATORS and (body := self._functions.get(_key(node))):
            return self._call(node, body, inputs, Setting(opsets), path)
        schema = schemas.find(node, opsets, location)
        at_default = schemas.check(node, schema, inputs, location) if schema else set()
        if schema and name not in OPERATORS and name != "Constant":
            body = schemas.function(node, schema, inputs, location)
            self._check_operators(body.node)
            return self._call(node, body, inputs, Setting(opsets, is_standard=True), path)
        attributes = {f"{each.name}": self._attribute(scope, each, path) for each in node.attribute}
        if name == "Constant":
            return [self._constant_node(attributes)]
        # A handler names the attributes that it takes any value of. The others must have their defaults.
        named = handlers.interface_of(OPERATORS[name]).attributes
        attributes = {key: value for key, value in attributes.items() if key in named or key not in at_default}
        context = {"operator_set": opsets.get("", 0), "output_count": len(node.output), "stages": self._stages}
        attributes |= {key: value for key, value in context.items() if key in named}
        build = functools.partial(handlers.call, OPERATORS[name], attributes=attributes, location=location)
        return self._halves.call(node, schema, inputs, build)

    def _call(
        self, node: onnx.NodeProto, body: onnx.FunctionProto, inputs: schemas.Inputs, outer: Setting, path: str
    ) -> Sequence[Tensor | None]:
        if len(inputs) > len(body.input) and not outer.is_standard:
            raise self._error(f"it cannot have {len(inputs)} inputs")
        attributes = {each.name: each for each in (*body.attribute_proto, *node.attribute)}
        setting = Setting({**outer.opsets, **scopes.opsets_of(body.opset_import)}, attributes, outer.is_standard)
        wanted = [inner for inner, output in zip(body.output, node.output, strict=False) if output]
        scope = Scope(body, body.input, wanted, setting, f"{path} > ", self._function.location)
        scope.tensors = dict.fromkeys(body.input) | dict(zip(body.input, inputs, strict=False))
        self._build_all(scope)
        return list(map(scope.tensors.get, body.output))

    def _subgraph(self, outer: Scope, graph: onnx.GraphProto, path: str) -> control.Subgraph:
        names, wanted = ([info.name for info in infos] for infos in (graph.input, graph.output))

        def build(*inputs: Tensor, trip: int = 0) -> list[Tensor]:
            if len(inputs) != len(names) or not wanted:
                raise self._error(f"its subgraph must have outputs, and {len(inputs)} inputs")
            scope = Scope(graph, names, wanted, outer.setting, f"{path} {trip} > ", self._function.location)
            scope.tensors = {name: outer.tensors[name] for name in scopes.captured_by(graph) if name in outer.tensors}
            scope.tensors.update(zip(names, inputs, strict=True))
            return self._build_all(scope)

        copies = {name: node.input for node in graph.node if node.op_type == "Identity" for name in node.output}
        goes_on = bool(wanted) and names[1:2] in (wanted[:1], list(copies.get(wanted[0], [""])))
        return control.Subgraph(build, len(wanted), goes_on)

    def _attribute(self, scope: Scope, attribute: onnx.AttributeProto, path: str) -> Any:
        if not attribute.type:
            raise self._error(f"its attribute {attribute.name!r} has no value")
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            return self._subgraph(scope, value, f"{path} > {attribute.name}")
        if isinstance(value, scopes.Initializer):
            return self._constant(value)
        if attribute.type == onnx.AttributeProto.STRINGS:
            return [each.decode(errors="replace") for each in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _constant(self, tensor: scopes.Initializer) -> Tensor:
        if isinstance(tensor, onnx.SparseTensorProto):
            return tensors.densified(self._constant(tensor.values), self._constant(tensor.indices), list(tensor.dims))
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
