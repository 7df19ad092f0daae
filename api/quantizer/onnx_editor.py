"""Puts QuantizeLinear and DequantizeLinear into an ONNX graph. All else in the file stays as it is."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from qfuse import ir
from qfuse.api.loading import ModelFile
from qfuse.api.quantizer.grids import Grid
from qfuse.api.quantizer.layers import Layer, Table
from qfuse.api.quantizer.onnx_file import OnnxFile, producers_of, replace_fields
from qfuse.api.quantizer.source import Arithmetic
from qfuse.api.quantizer.weights import BLOCK, Stored
from qfuse.frontends.onnx import external, scopes, tensors
from qfuse.frontends.traced import dependency_order
from qfuse.ir import limits

# From this operator set on, a reduction takes its axes as an input.
_AXES_AS_INPUT = 18


class OnnxSource(OnnxFile):
    def editor(self) -> "_Editor":
        return _Editor(self)


class _Editor:
    """A tensor is its name. At the end, one that replaces another swaps names with it."""

    def __init__(self, source: OnnxFile) -> None:
        self._source, self._nodes, self._constants = source, list[onnx.NodeProto](), list[onnx.TensorProto]()
        self._replaced: dict[str, str] = {}
        # For each value within a layer, the layer's result.
        self._ends: dict[ir.Value, ir.Value] = {}
        # The bytes of each table, by its name.
        self._tables: dict[str, ir.Array] = {}
        self._prefix, self._count = "qfuse", 0
        text = source.model.SerializeToString()
        while self._prefix.encode() in text:
            self._prefix += "_"

    def _fresh(self, kind: str) -> str:
        self._count += 1
        return f"{self._prefix}/{kind}_{self._count}"

    def _constant(self, array: ir.Array, nibbles: bool = False) -> str:
        if nibbles:
            flat = np.append(array, np.zeros(array.size % 2, np.uint8))
            data = (flat[::2] | flat[1::2] << 4).tobytes()
            tensor = onnx.TensorProto(data_type=onnx.TensorProto.UINT4, dims=array.shape, raw_data=data)
        else:
            tensor = numpy_helper.from_array(array)
        tensor.name = self._fresh("constant")
        self._constants.append(tensor)
        return tensor.name

    def _node(self, operator: str, *inputs: str | ir.Array, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(operator, names, [name := self._fresh(operator)], name, **attributes))
        return name

    def _copy(self, value: ir.Value, inputs: Sequence[str | ir.Array]) -> str:
        """Of the node that gives the value, with its name. A Gemm's factors are already in its weights and its bias."""
        node = self._source.node_of(value)
        assert node
        name, copy = self._node(node.op_type, *inputs), self._nodes[-1]
        copy.attribute.extend(each for each in node.attribute if each.name not in ("alpha", "beta"))
        copy.metadata_props.extend(node.metadata_props)
        copy.name, copy.doc_string = node.name, node.doc_string
        return name

    def read(self, value: ir.Value) -> str:
        name = self._source.name_of(value)
        assert name
        current = self._replaced.get(name, name)
        return self._node("Cast", current, to=onnx.TensorProto.FLOAT) if name in self._source.halves else current

    def replace(self, value: ir.Value, new: str) -> None:
        name = self._source.names[value]
        half = self._source.halves.get(name)
        self._replaced[name] = self._node("Cast", new, to=half) if half else new

    def apply(self, operator: Arithmetic, x: str, y: str | ir.Array) -> str:
        return self._node(operator, x, y)

    def row_limits(self, x: str) -> tuple[str, str]:
        if scopes.opsets_of(self._source.model.opset_import)[""] < _AXES_AS_INPUT:
            return self._node("ReduceMin", x, axes=[-1]), self._node("ReduceMax", x, axes=[-1])
        axes = self._constant(np.array([-1], np.int64))
        return self._node("ReduceMin", x, axes), self._node("ReduceMax", x, axes)

    def round(self, x: str, grid: Grid) -> str:
        step, zero = self._constant(np.array(grid.step, "f4")), self._constant(np.array(grid.zero_point, "u1"))
        return self._node("DequantizeLinear", self._node("QuantizeLinear", x, step, zero), step, zero)

    def repeat(self, value: ir.Value, operands: Mapping[ir.Value, str]) -> str:
        source = self._source
        names = source.producers[source.names[value]].input
        return self._copy(value, [operands.get(source.values[name], name) for name in names])

    def _operator(self, layer: Layer) -> str:
        node = self._source.node_of(layer.op.results[0])
        assert node
        return str(node.op_type)

    def weights(self, layer: Layer, given: Stored | ir.Array) -> str:
        # The function has a transposed convolution's window reversed.
        flipped = layer.order[:-2] if self._operator(layer) == "ConvTranspose" else ()
        if isinstance(given, Stored):
            return self._dequantized(given._replace(integers=np.flip(given.integers, flipped)))
        return self._constant(np.flip(given, flipped))

    def product(self, layer: Layer, x: str, weights: str, bias: ir.Array | None) -> str:
        inner = sums = layer.op.results[0]
        while inner is not layer.result:
            self._ends[inner], inner = layer.result, inner.users[0].results[0]
        if bias is not None and self._operator(layer) == "MatMul":
            return self._node("Add", self._copy(sums, [x, weights]), bias)
        return self._copy(sums, [x, weights] if bias is None else [x, weights, bias])

    def _dequantized(self, weights: Stored) -> str:
        integers, scales, axis, zero_points = weights
        if zero_points is None:
            table = self._table_of(integers)
            given = integers if table is None else self._node("Transpose", table) if axis else table
            return self._node("DequantizeLinear", given, scales.ravel(), np.zeros(scales.size, np.int8), axis=axis)
        stored, zeros = (self._constant(each, nibbles=True) for each in (integers, zero_points))
        return self._node("DequantizeLinear", stored, scales, zeros, axis=axis, block_size=BLOCK)

    def _table_of(self, integers: ir.Array) -> str | None:
        return next((name for name, table in self._tables.items() if np.may_share_memory(table, integers)), None)

    def look_up(self, table: Table, rows: Stored, columns: ir.Array) -> str:
        """Only the rows that are looked up become floats."""
        indices = self._source.producers[self._source.names[table.result]].input[1]
        self._tables[name := self._table_of(rows.integers) or self._constant(rows.integers)] = rows.integers
        whole = self._node("Cast", self._copy(table.result, [name, indices]), to=onnx.TensorProto.FLOAT)
        return self._node("Mul", self._node("Mul", whole, self._node("Gather", rows.scales, indices)), columns)

    def finish(self) -> bytes:
        source, model = self._source, onnx.ModelProto()
        model.CopyFrom(source.model)
        graph, swaps = model.graph, self._replaced | {new: old for old, new in self._replaced.items()}
        # A node that reads only its shape must not keep a layer's float original alive.
        for node in graph.node:
            if node.op_type in ("Shape", "Size") and (inner := source.values.get(node.input[0])) in self._ends:
                node.input[0] = source.names[self._ends[inner]]
        for names in (*(node.output for node in (*graph.node, *self._nodes)), *(node.input for node in self._nodes)):
            names[:] = [swaps.get(name, name) for name in names]
        producers = producers_of([*graph.node, *self._nodes])
        needed = dependency_order(
            [info.name for info in graph.output],
            lambda name: scopes.read_by(producers[name]) if name in producers else (),
            source.file.name,
        )
        nodes = {id(producers[name]): producers[name] for name in needed if name in producers}
        # If other readers do keep it, one of the two needs another name.
        taken = set[str]()
        for node in nodes.values():
            node.name = self._fresh(node.op_type) if node.name and node.name in taken else node.name
            taken.add(node.name)
        constants, used = [*graph.initializer, *self._constants], set(needed)
        # Old files list their constants among the inputs.
        dropped = {each.name for each in constants} - used
        replace_fields(
            graph,
            node=nodes.values(),
            initializer=[each for each in constants if each.name in used],
            input=[each for each in graph.input if each.name not in dropped],
            value_info=[each for each in graph.value_info if each.name in used],
        )
        return _whole(model, source.file)


def _whole(model: onnx.ModelProto, file: ModelFile) -> bytes:
    """With the contents of the tensors that lie in the user's files."""
    location = ir.Location(file.name)
    for tensor in external.tensors_of(model):
        tensor.raw_data = bytes(tensors.external_bytes(tensor, file.external, location))
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > limits.FILE_BYTES:
        raise ir.Error("the quantized model would be over the limit of 2 GiB", location)
    return bytes(model.SerializeToString())
