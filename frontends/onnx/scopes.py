"""The names in an ONNX graph or in the body of a function, and the nodes that compute them."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import onnx

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.frontends.traced import dependency_order

Initializer = onnx.TensorProto | onnx.SparseTensorProto


class Setting(NamedTuple):
    """What a subgraph shares with the graph around it."""

    # The version of each domain.
    opsets: Mapping[str, int]
    # Those of the call, in a function.
    attributes: Mapping[str, onnx.AttributeProto] = {}
    # Whether that function is the definition of a standard operator.
    is_standard: bool = False


def domain_of(item: onnx.NodeProto | onnx.FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if item.domain == "ai.onnx" else f"{item.domain}"


def operator_name(node: onnx.NodeProto) -> str:
    return f"{domain_of(node)}.{node.op_type}" if domain_of(node) else f"{node.op_type}"


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return dict(sorted((domain_of(each), each.version) for each in imports))


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]


def nodes_within(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nodes_within(graph.node)


def initializers_of(graph: onnx.GraphProto) -> dict[str, Initializer]:
    sparse = {each.values.name: each for each in graph.sparse_initializer}
    return {**{each.name: each for each in graph.initializer}, **sparse}


def captured_by(graph: onnx.GraphProto) -> list[str]:
    """The names that a subgraph takes from the graphs around it."""
    own = {*initializers_of(graph), *(info.name for info in graph.input), *(o for n in graph.node for o in n.output)}
    read = (*(name for node in graph.node for name in read_by(node)), *(info.name for info in graph.output))
    return [name for name in dict.fromkeys(read) if name not in own]


def read_by(node: onnx.NodeProto) -> list[str]:
    return [*filter(None, node.input), *(name for graph in subgraphs(node) for name in captured_by(graph))]


class Scope:
    """`path` sets its names apart from those of other scopes. An input that a call leaves out is None."""

    def __init__(
        self,
        body: onnx.GraphProto | onnx.FunctionProto,
        inputs: Sequence[str],
        wanted: Sequence[str],
        setting: Setting,
        path: str,
        location: ir.Location,
    ) -> None:
        self.setting, self.path, self.wanted = setting, path, wanted
        self.tensors: dict[str, Tensor | None] = {}
        self.initializers = initializers_of(body) if isinstance(body, onnx.GraphProto) else {}
        outputs = [(name, node) for node in body.node for name in node.output if name]
        writes = collections.Counter([*{*self.initializers, *inputs}, *(name for name, _ in outputs)])
        writes.update(name for name, count in collections.Counter(inputs).items() if count > 1)
        if repeated := [name for name, count in writes.items() if count > 1]:
            raise ir.Error(f"the tensor {repeated[0]!r} is written twice", location)
        self.producers = dict(outputs)
        self.reads = {name: read for node in body.node for read in [read_by(node)] for name in node.output if name}
        self.order = dependency_order(wanted, lambda name: self.reads.get(name, ()), location.file)

    def live(self) -> list[Tensor]:
        """The tensors that are built, and yet to be read."""
        reads = (each for name in self.order if name not in self.tensors for each in self.reads.get(name, ()))
        return [x for name in dict.fromkeys([*reads, *self.wanted]) if (x := self.tensors.get(name))]
