"""The bytes of a .tflite file in; its subgraphs, tensors and operators out, with every index checked."""

from __future__ import annotations

import collections
import math
import struct
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from qfuse import ir
from qfuse.frontends.files import Contents
from qfuse.frontends.packed import unpacked
from qfuse.frontends.tflite import external
from qfuse.frontends.tflite.sparse import densify
from qfuse.ir import limits

_ELEMENTS: dict[str, ir.Type] = {
    "FLOAT32": ir.F32,
    "FLOAT16": ir.F16,
    "INT8": ir.I8,
    # Only as weights, which are unpacked.
    "INT4": ir.I8,
    "UINT8": ir.UI8,
    "INT16": ir.I16,
    "INT32": ir.I32,
    "INT64": ir.I64,
    "BOOL": ir.I1,
    # As its bits. Only some operators are allowed to take it.
    "COMPLEX64": ir.I64,
}
# What `spend` is told for a table, which takes some dozens of bytes in a file that does not share it.
TABLE_COST = 64
_SCHEMA = 3
# The operators that take such weights, each with their place among its inputs.
_READ_BLOCKS = {("FULLY_CONNECTED", 1), ("EMBEDDING_LOOKUP", 1)}
_READ_NIBBLES = {*_READ_BLOCKS, ("CONV_2D", 1), ("DEPTHWISE_CONV_2D", 1), ("DEQUANTIZE", 0)}
# The bindings lack this kind of quantization. Its table lists its fields at these places.
_BLOCKWISE, _BLOCK_SCALES, _BLOCK_ZERO_POINTS, _BLOCK_SIZE, _BLOCK_SHAPE = 2, 4, 6, 8, 10


def enum_name(enum: type, value: int) -> str:
    # Python adds attributes of its own to a class, some of them integers.
    members = (name for name, known in vars(enum).items() if known == value and not name.startswith("__"))
    return next(members, f"number {value}")


class Operator(NamedTuple):
    """An input of None is absent. `name` is that of a builtin operator, or else `custom` is set."""

    name: str
    custom: bool
    version: int
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    intermediates: list[Tensor]
    table: Any
    location: ir.Location


class Signature(NamedTuple):
    subgraph: Subgraph
    inputs: list[tuple[str, Tensor]]
    outputs: list[tuple[str, Tensor]]


class File:
    def __init__(self, data: Contents, name: str, others: Mapping[str, Contents]) -> None:
        self.data, self.location, self.others = data, ir.Location(name), others
        self.model = self.read(tflite.Model.GetRootAs, data)
        if (version := self.read(self.model.Version)) != _SCHEMA:
            raise ir.Error(f"the file has schema version {version}, and qfuse reads only {_SCHEMA}", self.location)
        self.spans, self.size = external.spans(data, name), sum(map(len, (data, *others.values())))
        self._allowance = 8 * self.size + 2**20
        self._subgraphs: dict[int, Subgraph] = {}

    def read(self, access: Callable[..., Any], *arguments: object) -> Any:
        """Every call into the schema bindings goes through here. They follow offsets unchecked, and fail in these ways
        on one that leaves the file."""
        try:
            return access(*arguments)
        except (struct.error, ValueError, TypeError, OverflowError, IndexError, AssertionError) as error:
            raise ir.Error("the .tflite file is damaged or cut short", self.location) from error

    def spend(self, amount: int) -> None:
        """Tables can share their parts and subgraphs can call each other, so that a small file could stand for a vast
        model. All work that grows with a count in the file is charged here."""
        self._allowance -= amount
        if self._allowance < 0:
            raise ir.Error("the file describes far more than it holds, by damage or by nested calls", self.location)

    def checked(self, index: int, count: int, what: str) -> int:
        if not 0 <= index < count:
            raise ir.Error(f"{what} {index} does not exist; there are {count}", self.location)
        return index

    def vector(self, table: Any, field: str) -> ir.Array:
        count = self.read(getattr(table, f"{field}Length"))
        array: ir.Array = self.read(getattr(table, f"{field}AsNumpy")) if count else np.empty(0, int)
        self.spend(len(array))
        return array

    def tables(self, table: Any, field: str) -> list[Any]:
        count = self.read(getattr(table, f"{field}Length"))
        self.spend(count * TABLE_COST)
        return [self.read(getattr(table, field), index) for index in range(count)]

    def text(self, raw: bytes | None) -> str:
        self.spend(len(raw or b""))
        return (raw or b"").decode(errors="replace")

    def options(self, operator: Operator) -> tuple[str, Any]:
        """The name of its table of options, and the table or None. Newer operators have theirs in a second field."""
        field = "BuiltinOptions2" if self.read(operator.table.BuiltinOptions2Type) else "BuiltinOptions"
        kind = enum_name(getattr(tflite, field), self.read(getattr(operator.table, f"{field}Type")))
        return kind, self.read(getattr(operator.table, field))

    @property
    def subgraph_count(self) -> int:
        return int(self.read(self.model.SubgraphsLength))

    def subgraph(self, index: int) -> Subgraph:
        if index not in self._subgraphs:
            table = self.read(self.model.Subgraphs, self.checked(index, self.subgraph_count, "subgraph"))
            self._subgraphs[index] = Subgraph(self, table, index)
        return self._subgraphs[index]

    @cached_property
    def operator_names(self) -> list[tuple[str, bool, int]]:
        """For each code: its name, whether it is a custom operator, and its version."""
        names = []
        for code in self.tables(self.model, "OperatorCodes"):
            # Codes up to 127 may be stored in the older, narrower field alone.
            name = enum_name(
                tflite.BuiltinOperator, max(self.read(code.BuiltinCode), self.read(code.DeprecatedBuiltinCode))
            )
            custom = name == "CUSTOM"
            names.append((self.text(self.read(code.CustomCode)) if custom else name, custom, self.read(code.Version)))
        return names

    @cached_property
    def signatures(self) -> dict[str, Signature]:
        signatures = {}
        for table in self.tables(self.model, "SignatureDefs"):
            graph = self.subgraph(self.read(table.SubgraphIndex))
            inputs, outputs = (
                [
                    (self.text(self.read(port.Name)), graph.tensor(self.read(port.TensorIndex)))
                    for port in self.tables(table, side)
                ]
                for side in ("Inputs", "Outputs")
            )
            signatures[self.text(self.read(table.SignatureKey))] = Signature(graph, inputs, outputs)
        return signatures


class Subgraph:
    def __init__(self, file: File, table: Any, index: int) -> None:
        self.file, self.index, self._table = file, index, table
        self.tensors = [Tensor(self, tensor, position) for position, tensor in enumerate(file.tables(table, "Tensors"))]
        self.inputs, self.outputs = self._listed(table, "Inputs"), self._listed(table, "Outputs")

    def tensor(self, index: int) -> Tensor:
        return self.tensors[self.file.checked(index, len(self.tensors), "tensor")]

    def location(self, place: str) -> ir.Location:
        return self.file.location._replace(name=f"subgraph {self.index}, {place}" if self.index else place)

    def as_signature(self) -> Signature:
        """Its ports under their tensors' names."""
        return Signature(self, *([(tensor.name, tensor) for tensor in side] for side in (self.inputs, self.outputs)))

    def _listed(self, table: Any, field: str) -> list[Tensor]:
        return list(map(self.tensor, self.file.vector(table, field).tolist()))

    @cached_property
    def operators(self) -> list[Operator]:
        names, operators = self.file.operator_names, []
        for position, table in enumerate(self.file.tables(self._table, "Operators")):
            code = names[self.file.checked(self.file.read(table.OpcodeIndex), len(names), "operator code")]
            inputs = [
                None if index == -1 else self.tensor(index) for index in self.file.vector(table, "Inputs").tolist()
            ]
            outputs, intermediates = self._listed(table, "Outputs"), self._listed(table, "Intermediates")
            location = self.location(f"operator {position}" + (f" ({outputs[0].name!r})" if outputs else ""))
            self.file.spend(len(location.name))
            operators.append(Operator(*code, inputs, outputs, intermediates, table, location))
        return operators

    @cached_property
    def readers(self) -> Mapping[Tensor | None, set[tuple[str, int]]]:
        """For each tensor, the names of the operators that read it, each with its place among their inputs."""
        readers = collections.defaultdict(set)
        for op in self.operators:
            for place, tensor in enumerate(op.inputs):
                readers[tensor].add((op.name, place))
        return readers

    @cached_property
    def computed(self) -> set[Tensor]:
        """The ports, and what operators write."""
        return {*self.inputs, *self.outputs, *(each for op in self.operators for each in op.outputs)}

    @cached_property
    def last_quantized(self) -> set[Tensor]:
        """The tensors that a QUANTIZE writes and nothing reads."""
        return {each for op in self.operators if op.name == "QUANTIZE" for each in op.outputs if not self.readers[each]}


class Tensor:
    def __init__(self, graph: Subgraph, table: Any, index: int) -> None:
        self._graph, self._file, self._table, self.index = graph, graph.file, table, index

    @cached_property
    def name(self) -> str:
        return self._file.text(self._file.read(self._table.Name))

    def error(self, message: str) -> ir.Error:
        return ir.Error(message, self._graph.location(f"tensor {self.index} ({self.name!r})"))

    @cached_property
    def type_name(self) -> str:
        return enum_name(tflite.TensorType, self._file.read(self._table.Type))

    @cached_property
    def unsupported(self) -> str | None:
        """The feature of this tensor that qfuse lacks."""
        is_nibbles = self.type_name == "INT4"
        if self._details_type not in (0, _BLOCKWISE):
            return "multi-axis or custom quantizations"
        if self._details_type and not (is_nibbles and self._is_only_read_by(_READ_BLOCKS)):
            return "blockwise quantizations other than of the INT4 weights of FULLY_CONNECTED and EMBEDDING_LOOKUP"
        if is_nibbles and (self.sparsity or not self._is_only_read_by(_READ_NIBBLES)):
            return "INT4 tensors other than the weights of a layer"
        return None if self.type_name in _ELEMENTS else f"{self.type_name} tensors"

    def _is_only_read_by(self, readers: set[tuple[str, int]]) -> bool:
        return self._graph.readers[self] <= readers and self not in self._graph.computed

    @cached_property
    def _details_type(self) -> int:
        parameters = self._file.read(self._table.Quantization)
        return int(self._file.read(parameters.DetailsType)) if parameters else 0

    @cached_property
    def block_scales(self) -> ir.Array | None:
        """As [row, block], if the rows of a matrix have a scale for each block."""
        if not self._details_type:
            return None
        read = self._file.read
        if not (table := read(read(self._table.Quantization).Details)):
            raise self.error("its blockwise quantization is missing")
        fields = _BLOCK_SCALES, _BLOCK_ZERO_POINTS, _BLOCK_SIZE
        index, zero_points, size = (read(table.GetSlot, place, 0, Int32Flags) for place in fields)
        if zero_points > 0 or read(table.Offset, _BLOCK_SHAPE):
            raise self.error("blockwise weights with zero points or with a block shape are not supported")
        if len(self.shape) != 2 or size < 1 or self.shape[1] % size or not all(self.shape):
            raise self.error(f"blocks of {size} do not fit the rows of a matrix of shape {list(self.shape)}")
        source, shape = self._graph.tensor(index), (self.shape[0], self.shape[1] // size)
        scales = source.contents if source.type_name == "FLOAT16" else None
        if scales is None or scales.size != math.prod(shape) or not np.isfinite(scales).all():
            raise self.error(f"its blocks need {math.prod(shape)} constant and finite float16 scales")
        return scales.reshape(shape).astype(np.float32)

    @cached_property
    def sparsity(self) -> Any:
        """The table that says which elements the file stores, unless it has them all."""
        return self._file.read(self._table.Sparsity)

    @property
    def is_complex(self) -> bool:
        return self.type_name == "COMPLEX64"

    @property
    def is_variable(self) -> bool:
        return bool(self._file.read(self._table.IsVariable))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """What the file stores. It counts only for inputs and constants."""
        return self.checked_shape(self._file.vector(self._table, "Shape").tolist())

    def checked_shape(self, shape: list[int] | tuple[int, ...]) -> tuple[int, ...]:
        if len(shape) > limits.RANK:
            raise self.error(f"rank {len(shape)} is over the limit of {limits.RANK}")
        if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > limits.ELEMENTS:
            raise self.error(f"the shape {list(shape)} must have between 0 and 2^31 elements")
        return tuple(shape)

    @cached_property
    def signature(self) -> tuple[int, ...]:
        """Its sizes with -1 for each that is free, or nothing."""
        return tuple(self._file.vector(self._table, "ShapeSignature").tolist())

    @cached_property
    def quantization(self) -> tuple[ir.Array, ir.Array, int]:
        """The scales, the zero points and the axis, unchecked."""
        parameters = self._file.read(self._table.Quantization)
        if not parameters:
            return np.empty(0), np.empty(0), 0
        scales, zero_points = (self._file.vector(parameters, field) for field in ("Scale", "ZeroPoint"))
        return scales, zero_points, self._file.read(parameters.QuantizedDimension)

    @cached_property
    def element(self) -> ir.Type:
        if self.unsupported:
            raise self.error(f"{self.unsupported} are not supported")
        storage = _ELEMENTS[self.type_name]
        # The scale of a wider integer, a bias, follows from its op's other scales.
        is_scaled = storage in (ir.I8, ir.UI8, ir.I16) or (storage == ir.I32 and self in self._graph.last_quantized)
        if not is_scaled or self._details_type or not len(self.quantization[0]):
            return storage
        assert isinstance(storage, ir.IntegerType)
        scales, zero_points, axis = self.quantization
        if len(zero_points) not in (1, len(scales)):
            raise self.error(f"{len(scales)} scales come with {len(zero_points)} zero points")
        if len(scales) > 1 and (axis < 0 or self.shape[axis : axis + 1] != (len(scales),)):
            raise self.error(f"{len(scales)} scales do not fit axis {axis} of the shape {list(self.shape)}")
        if not (np.isfinite(scales) & (scales > 0)).all():
            raise self.error("every scale must be positive and finite")
        if zero_points.min() < storage.limits[0] or zero_points.max() > storage.limits[1]:
            raise self.error(f"a zero point lies outside the range of {storage.dtype}")
        zero_points = np.broadcast_to(zero_points, scales.shape)
        along = axis if len(scales) > 1 else None
        return ir.QuantizedType(storage, ir.F32, tuple(scales.tolist()), tuple(zero_points.tolist()), along)

    @cached_property
    def contents(self) -> ir.Array | None:
        """A view of the file, or None if the tensor is not a constant. A sparse one is written out in full."""
        model, read = self._file.model, self._file.read
        index, dtype = read(self._table.Buffer), self.element.dtype
        if index >= max(read(model.BuffersLength), 1):
            raise self.error(f"buffer {index} does not exist")
        buffer, size = read(model.Buffers, index) if index else None, math.prod(self.shape)
        if id := read(external.buffer_id, self._table._tab):
            data = self._external_bytes(id)
        # An offset above 1 points past the flatbuffer, where large models keep their weights.
        elif buffer and read(buffer.Offset) > 1:
            data = read(np.frombuffer, self._file.data, np.uint8, read(buffer.Size), read(buffer.Offset))
        elif buffer and read(buffer.DataLength):
            data = read(buffer.DataAsNumpy)
        elif self.sparsity:
            data = np.empty(0, np.uint8)
        else:
            return None if size else np.empty(self.shape, dtype)
        if self.sparsity:
            data = densify(self._file, self, data)
        if self.type_name == "INT4":
            if len(data) != -(-size // 2):
                raise self.error(f"{len(data)} bytes of data do not fill the shape {list(self.shape)} with int4")
            data = unpacked(data.view(np.int8), 4)[:size]
        if len(data) != size * dtype.itemsize:
            raise self.error(f"{len(data)} bytes of data do not fill the shape {list(self.shape)} with {dtype}")
        return (data != 0 if self.element == ir.I1 else data.view(dtype)).reshape(self.shape)

    def _external_bytes(self, id: int) -> ir.Array:
        if not (span := self._file.spans.get(id)):
            raise self.error(f"external buffer {id} does not exist")
        if span.file not in self._file.others:
            raise self.error(f"its data is in {span.file!r}; give the model's path, and not its bytes")
        if span.offset + span.length > len(data := self._file.others[span.file]):
            raise self.error(f"its data lies past the end of {span.file!r}")
        return np.frombuffer(data, np.uint8, span.length, span.offset)
