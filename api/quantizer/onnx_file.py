"""Reads a float ONNX model, and knows which of its tensors each value of its function is."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import onnx
import onnx.inliner

from qfuse import ir
from qfuse.api.loading import ModelFile, entry_function
from qfuse.api.quantizer.layers import Layer, Table
from qfuse.api.quantizer.source import ALREADY_QUANTIZED, counterparts, prepare, read
from qfuse.api.signature import Signature
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.frontends.bfloat16 import unrounded
from qfuse.frontends.onnx import blocks, external, quantized, scopes, wire
from qfuse.frontends.options import ImportOptions
from qfuse.frontends.traced import dependency_order

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# The name of the user's file, as a data file of the graph that is read. No real one may have it.
_ORIGINAL = "/original"


class OnnxFile:
    """`model` has no functions, and at least the operator set `opset`. Its large tensors stay in the user's file."""

    def __init__(self, file: ModelFile, options: ImportOptions, opset: int) -> None:
        self.model, location = wire.parse(file.data, file.name), ir.Location(file.name)
        for tensor in external.tensors_of(self.model):
            for entry in tensor.external_data:
                entry.value = _ORIGINAL if (entry.key, entry.value) == ("location", wire.OWN_FILE) else entry.value
        self.producers = producers_of(self.model.graph.node)
        marks = quantized.OPERATORS.keys() | blocks.OPERATORS.keys()
        if any(scopes.operator_name(node) in marks for node in scopes.nodes_within(self.model.graph.node)):
            raise ir.Error(ALREADY_QUANTIZED, location)
        if self.model.functions:
            # The onnx package trusts what it is given, so the importer sees it first.
            file.load(options)
            self._rewrite(functools.partial(onnx.inliner.inline_local_functions, convert_version=True), file.name)
        self.file = ModelFile(self.model.SerializeToString(), file.name, {**file.external, _ORIGINAL: file.data})
        self.options, self.module = options, self.load(options)
        if (signature := Signature.of(entry_function(self.module))).final_outputs:
            # The first stage is quantized, and judged by what it hands on.
            handed = (spec.name for spec in signature.outputs if spec.name in self.producers)
            self.options = replace(options, outputs=tuple(handed))
            self.module = self.load(self.options)
        self.values = self._values(self.options.outputs or tuple(info.name for info in self.model.graph.output))
        self.names = {value: name for name, value in reversed(self.values.items())}
        self.unseen = [
            (f"{node.op_type} node {node.name or node.output[0]!r}", "it comes after data decides a shape")
            for node in self.model.graph.node
            if signature.final_outputs and node.op_type in _PRODUCTS and node.output[0] not in self.values
        ]
        if scopes.opsets_of(self.model.opset_import).get("", opset) < opset:
            self._rewrite(functools.partial(onnx.version_converter.convert_version, target_version=opset), file.name)
            needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
            self.model.ir_version = max(self.model.ir_version, needed)

    def load(self, options: ImportOptions) -> ir.Operation:
        return prepare(read(self.file, options), self.file)

    def _rewrite(self, convert: Callable[[onnx.ModelProto], onnx.ModelProto], file: str) -> None:
        """Only nodes and their constants are taken from the onnx package's result, which drops some metadata."""
        try:
            new = convert(self.model)
        except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
            message = f"the onnx package cannot update the model, so export it for operator set 21: {error}"
            raise ir.Error(message, ir.Location(file)) from None
        for node in new.graph.node:
            if not node.metadata_props and (old := self.producers.get(node.output[0])):
                node.metadata_props.extend(old.metadata_props)
        replace_fields(self.model.graph, node=new.graph.node, initializer=new.graph.initializer)
        replace_fields(self.model, opset_import=new.opset_import, functions=new.functions)
        self.producers = producers_of(self.model.graph.node)

    def _values(self, outputs: tuple[str, ...]) -> dict[str, ir.Value]:
        """The model is read again, with every tensor as an output. One of 16 bits is the float32 that stands for it."""
        reads = {name: scopes.read_by(node) for name, node in self.producers.items()}
        names = dependency_order(outputs, lambda name: reads.get(name, ()), self.file.name)
        everything = read(self.file, replace(self.options, outputs=tuple(names)))
        function, self.halves = entry_function(everything), dict[str, int]()
        results = dict(zip(names, (end := function.body.block.terminator).operands, strict=True))
        values = dict(results)
        for (name, value), spec in zip(results.items(), Signature.of(function).outputs, strict=True):
            if spec.dtype.name in ("float16", "bfloat16"):
                self.halves[name] = onnx.helper.np_dtype_to_tensor_dtype(spec.dtype)
                values[name] = value = value if spec.dtype.name == "float16" else unrounded(value)
                if isinstance(value.owner, mhlo.ConvertOp) and self.producers[name].op_type != "Cast":
                    values[name] = value.owner.operand
        ir.Builder.before(end).add(func.ReturnOp([results[name] for name in outputs]))
        end.erase()
        ir.erase_dead_ops(function)
        own = counterparts(everything, self.module)
        return {name: own[value] for name, value in values.items() if value in own}

    def name_of(self, value: ir.Value) -> str | None:
        """A tensor of 16 bits is widened for each op that reads it."""
        if value not in self.names and isinstance(op := value.owner, mhlo.ConvertOp):
            return name if (name := self.names.get(op.operand)) in self.halves else None
        return self.names.get(value)

    def node_of(self, value: ir.Value) -> onnx.NodeProto | None:
        """The node that the op which gives this value is a part of."""
        while value not in self.names and len(value.users) == 1 and value.users[0].results:
            value = value.users[0].results[0]
        return self.producers.get(self.names.get(value, ""))

    def can_edit(self, part: ir.Value | Layer | Table) -> bool:
        value = part if isinstance(part, ir.Value) else part.result
        node = self.node_of(part.op.results[0] if isinstance(part, Layer) else value)
        if value not in self.names or node is None:
            return False
        operator, numbers = scopes.operator_name(node), {each.name: each.i for each in node.attribute}
        if isinstance(part, Layer):
            is_regrouped = operator == "ConvTranspose" and numbers.get("group", 1) != 1
            return operator in _PRODUCTS and not is_regrouped and self.name_of(part.input) is not None
        if isinstance(part, Table):
            return operator == "Gather" and numbers.get("axis", 0) == 0
        return operator in ("Add", "Relu", "MaxPool") and len(node.output) == 1


def producers_of(nodes: Iterable[onnx.NodeProto]) -> dict[str, onnx.NodeProto]:
    return {name: node for node in nodes for name in node.output if name}


def replace_fields(message: Any, **fields: Iterable[Any]) -> None:
    for field, items in fields.items():
        message.ClearField(field)
        getattr(message, field).extend(items)
