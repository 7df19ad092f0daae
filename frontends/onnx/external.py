"""Finds the files in which an ONNX model keeps its tensors."""

import onnx

from qfuse.frontends.onnx import scopes
from qfuse.frontends.onnx.wire import OWN_FILE


def entries_of(tensor: onnx.TensorProto) -> dict[str, str]:
    return {"location": ""} | {entry.key: f"{entry.value}" for entry in tensor.external_data}


def tensors_of(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Those that are external, wherever in the model they are."""
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    nodes = list(scopes.nodes_within(node for body in bodies for node in body))
    graphs = [model.graph, *(graph for node in nodes for graph in scopes.subgraphs(node))]
    sparse = [part for graph in graphs for each in graph.sparse_initializer for part in (each.values, each.indices)]
    tensors = [*(each for graph in graphs for each in graph.initializer), *sparse]
    tensors += [attribute.t for node in nodes for attribute in node.attribute]
    return [each for each in tensors if each.data_location == onnx.TensorProto.EXTERNAL]


def file_names(model: onnx.ModelProto) -> list[str]:
    return sorted({entries_of(each)["location"] for each in tensors_of(model)} - {OWN_FILE})
