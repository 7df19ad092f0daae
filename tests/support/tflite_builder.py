"""Writes .tflite files for tests. Nothing is checked, so that bad files can be written too.

graph = Graph()
x = graph.input(Tensor((1, 8), np.int8, scale=0.5))
y = graph.add("SOFTMAX", [x], Tensor((1, 8), np.int8, scale=1 / 256, zero_point=-128), beta=1.0)
data = graph.serialize([y])
"""

import itertools
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
import tflite

from qfuse.tools.tblgen.source import camel_case

_ENUMS = {
    "padding": tflite.Padding,
    "fused_activation_function": tflite.ActivationFunctionType,
    "weights_format": tflite.FullyConnectedOptionsWeightsFormat,
    "mode": tflite.MirrorPadMode,
    "output_type": tflite.TensorType,
    "out_type": tflite.TensorType,
    "quantized_bias_type": tflite.TensorType,
}
# Operators whose options table is not named after them.
_TABLES = {
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"], "Pool2D"),
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL"], "Reducer"),
    "L2_NORMALIZATION": "L2Norm",
    "CONV_3D_TRANSPOSE": "Conv3D",
}


def options_table(operator):
    wanted = f"{_TABLES.get(operator, operator)}Options".replace("_", "").lower()
    return next(
        (name for name in vars(tflite.BuiltinOptions) | vars(tflite.BuiltinOptions2) if name.lower() == wanted), None
    )


@dataclass(eq=False)
class Tensor:
    """`dtype` is NumPy's, or the name of a type in the schema."""

    shape: tuple[int, ...]
    dtype: Any
    scale: Any = None
    zero_point: Any = 0
    axis: int = 0
    data: np.ndarray | None = None
    name: str = ""
    signature: tuple[int, ...] | None = None
    variable: bool = False
    # The order of the axes, those that have blocks, and for each level its size or else its segments and indices.
    sparsity: tuple | None = None
    # The tensor of the scales, and the size of a block.
    blocks: tuple | None = None


def constant(values, dtype=None, **fields):
    array = np.asarray(values, dtype)
    return Tensor(array.shape, array.dtype, data=array, **fields)


def nibbles(values, **fields):
    pairs = np.resize(values.astype(np.uint8) & 15, (-(-values.size // 2), 2))
    return Tensor(values.shape, "INT4", data=pairs[:, 0] | pairs[:, 1] << 4, **fields)


@dataclass
class Operator:
    """A name that is no builtin operator's is a custom one's. An input of None is absent."""

    name: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)
    intermediates: list[Tensor] = field(default_factory=list)
    custom_options: bytes = b""
    version: int = 1


@dataclass
class Graph:
    inputs: list[Tensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)

    def input(self, tensor):
        self.inputs.append(tensor)
        return tensor

    def add(self, name, inputs, output, /, **options):
        """`output` is a tensor or a list of them, and is given back."""
        self.operators.append(Operator(name, list(inputs), output if isinstance(output, list) else [output], options))
        return output

    def serialize(self, outputs):
        self.outputs = list(outputs)
        return serialize([self])

    def indices(self):
        """The position of each tensor in the file."""
        used = (tensor for op in self.operators for tensor in (*op.inputs, *op.outputs, *op.intermediates))
        tensors = dict.fromkeys(filter(None, itertools.chain(self.inputs, used, self.outputs)))
        tensors |= {tensor.blocks[0]: None for tensor in tensors if tensor.blocks}
        return {tensor: index for index, tensor in enumerate(tensors)}


def serialize(graphs, signatures=None):
    """`signatures` maps a key to (subgraph index, inputs by name, outputs by name)."""
    return _Writer().model(graphs, signatures or {})


class _Writer:
    def __init__(self):
        self.builder = flatbuffers.Builder()
        self.buffers = [self.table("Buffer")]
        self.codes = {}

    def table(self, kind, /, **fields):
        stored = {name: self.nested(value) for name, value in fields.items() if value is not None}
        getattr(tflite, f"{kind}Start")(self.builder)
        for name, value in stored.items():
            getattr(tflite, f"{kind}Add{camel_case(name)}")(self.builder, value)
        return getattr(tflite, f"{kind}End")(self.builder)

    def nested(self, value):
        """A tuple is a vector of int32, and a list one of tables."""
        if isinstance(value, str):
            return self.builder.CreateString(value)
        if isinstance(value, tuple):
            value = np.array(value, np.int32)
        if isinstance(value, np.ndarray):
            self.builder.Prep(16, value.nbytes)
            return self.builder.CreateNumpyVector(value)
        if isinstance(value, list):
            self.builder.StartVector(4, len(value), 4)
            for offset in reversed(value):
                self.builder.PrependUOffsetTRelative(offset)
            return self.builder.EndVector()
        return value

    def model(self, graphs, signatures):
        subgraphs = [self.subgraph(graph) for graph in graphs]
        definitions = [
            self.table(
                "SignatureDef",
                signature_key=key,
                subgraph_index=index,
                inputs=self.ports(graphs[index], inputs),
                outputs=self.ports(graphs[index], outputs),
            )
            for key, (index, inputs, outputs) in signatures.items()
        ]
        codes = [self.code(*code) for code in self.codes]
        root = self.table(
            "Model",
            version=3,
            operator_codes=codes,
            subgraphs=subgraphs,
            buffers=self.buffers,
            signature_defs=definitions,
        )
        self.builder.Finish(root, b"TFL3")
        return bytes(self.builder.Output())

    def ports(self, graph, tensors):
        return [
            self.table("TensorMap", name=name, tensor_index=graph.indices()[each]) for name, each in tensors.items()
        ]

    def code(self, name, version):
        number = getattr(tflite.BuiltinOperator, name, tflite.BuiltinOperator.CUSTOM)
        custom = name if number == tflite.BuiltinOperator.CUSTOM else None
        codes = dict(builtin_code=number, deprecated_builtin_code=min(number, 127), custom_code=custom)
        return self.table("OperatorCode", version=max(version, 2 if name == "BROADCAST_TO" else 1), **codes)

    def subgraph(self, graph):
        indices = graph.indices()
        return self.table(
            "SubGraph",
            tensors=[self.tensor(tensor, indices) for tensor in indices],
            inputs=tuple(map(indices.get, graph.inputs)),
            outputs=tuple(map(indices.get, graph.outputs)),
            operators=[self.operator(op, indices) for op in graph.operators],
        )

    def blockwise(self, scales, size):
        """The bindings lack this table."""
        self.builder.StartObject(3)
        for slot, value in enumerate((scales, -1, size)):
            self.builder.PrependInt32Slot(slot, value, 0)
        return self.table("QuantizationParameters", details_type=2, details=self.builder.EndObject())

    def tensor(self, tensor, indices):
        index, quantization = (
            indices[tensor],
            tensor.blocks and self.blockwise(indices[tensor.blocks[0]], tensor.blocks[1]),
        )
        if tensor.scale is not None:
            scales = np.atleast_1d(tensor.scale).astype(np.float32)
            zero_points = np.broadcast_to(tensor.zero_point, scales.shape).astype(np.int64)
            quantization = self.table(
                "QuantizationParameters", scale=scales, zero_point=zero_points, quantized_dimension=tensor.axis
            )
        if tensor.data is not None:
            self.buffers.append(self.table("Buffer", data=np.frombuffer(tensor.data.tobytes(), np.uint8)))
        type = tensor.dtype if isinstance(tensor.dtype, str) else np.dtype(tensor.dtype).name.upper()
        return self.table(
            "Tensor",
            shape=tuple(tensor.shape),
            shape_signature=tensor.signature,
            type=getattr(tflite.TensorType, type),
            buffer=0 if tensor.data is None else len(self.buffers) - 1,
            name=tensor.name or f"t{index}",
            quantization=quantization,
            is_variable=tensor.variable,
            sparsity=tensor.sparsity and self.sparsity(*tensor.sparsity),
        )

    def sparsity(self, order, blocked, levels):
        def level(given):
            if isinstance(given, int):
                return self.table("DimensionMetadata", dense_size=given)
            segments = self.table("Int32Vector", values=tuple(given[0]))
            indices = self.table("Uint8Vector", values=np.array(given[1], np.uint8))
            fields = dict(array_segments=segments, array_segments_type=1, array_indices=indices, array_indices_type=3)
            return self.table("DimensionMetadata", format=1, **fields)

        levels = list(map(level, levels))
        return self.table("SparsityParameters", traversal_order=order, block_map=blocked, dim_metadata=levels)

    def operator(self, op, indices):
        fields = {}
        if op.options:
            kind = options_table(op.name)
            options = {
                name: getattr(_ENUMS[name], each) if name in _ENUMS else each for name, each in op.options.items()
            }
            field = "builtin_options" if hasattr(tflite.BuiltinOptions, kind) else "builtin_options2"
            fields = {
                f"{field}_type": getattr(getattr(tflite, camel_case(field)), kind),
                field: self.table(kind, **options),
            }
        return self.table(
            "Operator",
            opcode_index=self.codes.setdefault((op.name, op.version), len(self.codes)),
            inputs=tuple(indices.get(tensor, -1) for tensor in op.inputs),
            outputs=tuple(map(indices.get, op.outputs)),
            intermediates=tuple(map(indices.get, op.intermediates)),
            custom_options=np.frombuffer(op.custom_options, np.uint8) if op.custom_options else None,
            **fields,
        )
