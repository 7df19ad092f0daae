"""Writes small ONNX models."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Graph:
    """`graph.Conv(x, w, pads=...)` adds a node and gives its output's name. Arrays become initializers."""

    def __init__(self, opset=21):
        self.opset, self.nodes, self.inputs, self.initializers = opset, [], [], []

    def input(self, shape, dtype=np.float32):
        name, type = f"x{len(self.inputs)}", helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, type, shape))
        return name

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        self.initializers.append(numpy_helper.from_array(np.asarray(operand), f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def __getattr__(self, operator):
        def add(*operands, count=1, **attributes):
            outputs = [f"t{len(self.nodes)}_{index}" for index in range(count)]
            self.nodes.append(helper.make_node(operator, list(map(self._name, operands)), outputs, **attributes))
            return outputs[0] if count == 1 else outputs

        return add

    def qdq(self, x, scale, zero_point):
        parameters = np.float32(scale), zero_point
        return self.DequantizeLinear(self.QuantizeLinear(x, *parameters), *parameters)

    def model(self, *outputs):
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(self.nodes, "graph", self.inputs, results, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return onnx.ModelProto(ir_version=10, graph=graph, opset_import=opsets)

    def bytes(self, *outputs):
        return self.model(*outputs).SerializeToString()
