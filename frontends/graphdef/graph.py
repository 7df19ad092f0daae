"""Checks a GraphDef, and builds the nodes between its feeds and its fetches."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.tf import protos, types
from qfuse.frontends import handlers
from qfuse.frontends.files import Contents
from qfuse.frontends.graphdef import arithmetic, layers, ports, quantized, shapes
from qfuse.frontends.graphdef.ports import Port, node_name, tensor_name
from qfuse.frontends.options import ImportOptions
from qfuse.frontends.sizes import import_function
from qfuse.frontends.traced import Handler, TracedFunction, dependency_order

FAMILIES = {
    "Arithmetic": arithmetic.OPERATORS,
    "Shapes": shapes.OPERATORS,
    "Layers": layers.OPERATORS,
    "Quantized": quantized.OPERATORS,
}
OPERATORS: dict[str, Handler] = {name: handler for family in FAMILIES.values() for name, handler in family.items()}
# The attributes that may give the type of a node's output, the most specific first.
_OUTPUT_TYPES = ("dtype", "Tout", "DstT", "out_type", "output_type", "T")
# Attributes that change no value: the types and counts of inputs, and hints for training and for devices.
_NEEDLESS = re.compile(
    r"_.*|T(?!runcate)\w*|U|SrcT|Index|dtype|index_type|shape|N|num|num_split|incompatible_shape_error"
    r"|use_cudnn_on_gpu|grad_[abxy]|exponential_avg_factor"
)


def read_graph(data: Contents, file: str, options: ImportOptions) -> ir.Operation:
    if options.entry not in (None, "main"):
        raise ir.Error(f"a GraphDef has no entry {options.entry!r}", ir.Location(file))
    graph = ports.read_message("GraphDef", data, file, skip_unknown=True)
    return import_function(
        options, file, lambda sizes: _Reader(graph, data, TracedFunction(file, sizes)).module(options)
    )


def _honoured(op: str) -> Collection[str]:
    """The attributes that an op's handler takes."""
    return handlers.interface_of(OPERATORS[op]).attributes.keys()


def _unsupported(node: Any) -> list[str]:
    if node.op not in OPERATORS:
        return [node.op]
    names = {each.key for each in node.attr}.difference(_honoured(node.op))
    return [f"{node.op} with the attribute {name!r}" for name in names if not _NEEDLESS.fullmatch(name)]


class _Reader:
    def __init__(self, graph: Any, data: Contents, function: TracedFunction) -> None:
        self._function, self._data = function, memoryview(data)
        self._tensors: dict[str, Tensor] = {}
        self._nodes: dict[str, Any] = {}
        for node in graph.node:
            if self._nodes.setdefault(node.name, node) is not node:
                raise self._error(f"two nodes are named {node.name!r}")

    def module(self, options: ImportOptions) -> ir.Operation:
        function = self._function
        config = options.config
        feeds, fetches = ports.implied(self._nodes) if config is None else ports.configured(config, options.config_name)
        if options.outputs is not None:
            fetches = list(map(Port.of, options.outputs))
        function.sizes.check_count(len(feeds), function.location)
        for feed in feeds:
            with function.at(f"feed {feed.name!r}"):
                self._add_feed(feed, function.sizes.given())
        wanted = self._producers([fetch.tensor for fetch in fetches])
        order = dependency_order(wanted, lambda name: self._producers(self._inputs(name)), function.location.file)
        nodes = [self._nodes[name] for name in order]
        if unfed := [node.name for node in nodes if node.op == "Placeholder"]:
            raise self._error(f"the config does not feed the placeholders {', '.join(map(repr, unfed))}")
        if unsupported := sorted({cause for node in nodes for cause in _unsupported(node)}):
            raise self._error(f"unsupported operators: {', '.join(unsupported)}")
        for node in nodes:
            with function.at(f"{node.op} node {node.name!r}"):
                self._build(node)
        return function.module([(fetch.name, self._fetched(fetch)) for fetch in fetches])

    def _error(self, message: str) -> ir.Error:
        return ir.Error(message, self._function.location)

    def _node(self, name: str) -> Any:
        if name not in self._nodes:
            raise self._error(f"the graph has no node named {name!r}")
        return self._nodes[name]

    def _inputs(self, name: str) -> list[str]:
        """Control inputs are left out: no supported op has an effect that they could order."""
        return [tensor_name(each) for each in self._node(name).input if not each.startswith("^")]

    def _producers(self, tensors: Sequence[str]) -> list[str]:
        return [node_name(name) for name in tensors if name not in self._tensors]

    def _tensor(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise self._error(f"the output {name!r} does not exist, or is unsupported")
        return self._tensors[name]

    def _element(self, data_type: int) -> ir.Type:
        return types.storage_type(protos.element_type(data_type, self._function.location))

    def _add_feed(self, feed: Port, given: Sequence[int] | None) -> None:
        attributes = {each.key: each.value for each in self._node(node_name(feed.tensor)).attr}
        data_type = feed.type or next((attributes[key].type for key in _OUTPUT_TYPES if key in attributes), 0)
        shape = feed.shape
        if shape is None and "shape" in attributes and not attributes["shape"].shape.unknown_rank:
            shape = protos.sizes(attributes["shape"].shape)
        if not data_type or (shape is None and given is None):
            raise self._error(f"its {'shape' if data_type else 'type'} is unknown; give it in a config")
        if feed.tensor in self._tensors:
            raise self._error("it is fed twice")
        declared = [-1] * len(given or ()) if shape is None else [max(size, -1) for size in shape]
        self._tensors[feed.tensor] = self._function.add_input(feed.name, declared, self._element(data_type))

    def _fetched(self, fetch: Port) -> Tensor:
        tensor = self._tensor(fetch.tensor)
        if fetch.type and self._element(fetch.type) != tensor.element:
            raise self._error(f"the fetch {fetch.name!r} has elements of {tensor.element}, unlike in the config")
        return tensor

    def _build(self, node: Any) -> None:
        attributes = {each.key: self._attribute(each.value) for each in node.attr if each.key in _honoured(node.op)}
        inputs = list(map(self._tensor, self._inputs(node.name)))
        for index, tensor in enumerate(handlers.call(OPERATORS[node.op], inputs, attributes, self._function.location)):
            self._tensors.setdefault(f"{node.name}:{index}", tensor)

    def _attribute(self, value: Any) -> Any:
        match value.WhichOneof("value"):
            case "tensor":
                elements = protos.contents(value.tensor, self._function.location, self._data)
                return Tensor.of(self._function, elements.array, elements.type.element)
            case "type":
                return self._element(value.type)
            case "s":
                return value.s.decode("utf-8", "surrogateescape")
            case "list":
                return list(value.list.i)
            case None:
                raise self._error("an attribute has no value, or one of an unsupported kind")
            case kind:
                return getattr(value, kind)
