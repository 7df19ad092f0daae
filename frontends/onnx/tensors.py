"""Reads the element types, shapes and constants of an ONNX model."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor, check_shape
from qfuse.frontends.files import Contents
from qfuse.frontends.onnx.external import entries_of
from qfuse.frontends.onnx.wire import OWN_FILE
from qfuse.frontends.packed import unpacked
from qfuse.ir.limits import WIDENED_BYTES

_ELEMENTS: dict[int, ir.Type] = {
    onnx.TensorProto.FLOAT: ir.F32,
    onnx.TensorProto.FLOAT16: ir.F16,
    onnx.TensorProto.BFLOAT16: ir.BF16,
    onnx.TensorProto.DOUBLE: ir.F64,
    onnx.TensorProto.BOOL: ir.I1,
    onnx.TensorProto.INT8: ir.I8,
    onnx.TensorProto.INT16: ir.I16,
    onnx.TensorProto.INT32: ir.I32,
    onnx.TensorProto.INT64: ir.I64,
    onnx.TensorProto.UINT8: ir.UI8,
    onnx.TensorProto.UINT16: ir.IntegerType(16, "ui"),
    onnx.TensorProto.UINT32: ir.IntegerType(32, "ui"),
    onnx.TensorProto.UINT64: ir.IntegerType(64, "ui"),
}
# Only constants have these types.
NIBBLES: dict[int, ir.Type] = {
    onnx.TensorProto.INT4: ir.IntegerType(4),
    onnx.TensorProto.UINT4: ir.IntegerType(4, "ui"),
}
_NAMES = {number: name for name, number in onnx.TensorProto.DataType.items()}


def element_type(data_type: int, location: ir.Location) -> ir.Type:
    if data_type not in _ELEMENTS:
        raise ir.Error(f"unsupported element type {_NAMES.get(data_type, data_type)}", location)
    return _ELEMENTS[data_type]


def type_name(element: ir.Type) -> str:
    """As a schema spells it."""
    return next(f"tensor({_NAMES[number].lower()})" for number, own in (_ELEMENTS | NIBBLES).items() if own == element)


def declared_shape(info: onnx.ValueInfoProto) -> list[int]:
    """Symbolic and unknown sizes are -1."""
    return [max(dim.dim_value, -1) if dim.HasField("dim_value") else -1 for dim in info.type.tensor_type.shape.dim]


def declared_type(info: onnx.ValueInfoProto, location: ir.Location) -> ir.Type:
    element = element_type(info.type.tensor_type.elem_type, location)
    if not info.type.tensor_type.HasField("shape"):
        return ir.UnrankedType("tensor", element)
    return ir.TensorType(tuple(ir.DYNAMIC if size < 0 else size for size in declared_shape(info)), element)


def inferred(model: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    """The tensors whose types the onnx package can work out."""
    try:
        graph = onnx.shape_inference.infer_shapes(model).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return {}
    return {info.name: info for info in (*graph.value_info, *graph.output) if info.type.tensor_type.elem_type}


def type_proto(x: Tensor | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    number = next(number for number, own in (_ELEMENTS | NIBBLES).items() if own == x.element)
    return onnx.helper.make_tensor_type_proto(number, [size if ir.is_fixed(size) else str(size) for size in x.shape])


def densified(values: Tensor, indices: Tensor, shape: Sequence[int]) -> Tensor:
    """A sparse tensor has for each value its coordinates, or its position in the flattened tensor."""
    type, places = values.typed(shape), values.like(indices, ir.I64).known("indices")
    bounds = shape if places.ndim == 2 else [type.size]
    fits = values.rank == 1 and places.shape in (values.shape, (*values.shape, len(shape)))
    if not fits or (places < 0).any() or (places >= bounds).any() or type.size * type.dtype.itemsize > WIDENED_BYTES:
        raise values.error(f"its values and indices are not those of a sparse {type} of up to 512 MiB")
    array = np.zeros(bounds, type.dtype)
    array[tuple(places.T) if places.ndim == 2 else places] = values.known("values")
    return values.like(array.reshape(shape))


def contents(tensor: onnx.TensorProto, files: Mapping[str, Contents], location: ir.Location) -> ir.DenseElements:
    type = ir.TensorType(tuple(tensor.dims), NIBBLES.get(tensor.data_type) or element_type(tensor.data_type, location))
    check_shape(type.shape, location)
    if tensor.data_location == onnx.TensorProto.EXTERNAL and tensor.data_type in NIBBLES:
        array = unpacked(np.frombuffer(external_bytes(tensor, files, location), type.dtype), 4)
        array = array[: type.size].reshape(type.shape)
    elif tensor.data_location == onnx.TensorProto.EXTERNAL:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        array = np.frombuffer(external_bytes(tensor, files, location), dtype).reshape(type.shape)
    else:
        try:
            array = onnx.numpy_helper.to_array(tensor)
        except ValueError:
            raise ir.Error(f"its data is not that of a {type}", location) from None
    return ir.DenseElements(type, array.view(np.uint8) != 0 if type.element == ir.I1 else array)


def external_bytes(tensor: onnx.TensorProto, files: Mapping[str, Contents], location: ir.Location) -> memoryview:
    count, dtype = math.prod(tensor.dims), onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    length = -(-count // 2) if tensor.data_type in NIBBLES else count * dtype.itemsize
    entries = {"offset": "0", "length": str(length)} | entries_of(tensor)
    if (name := entries["location"]) not in files:
        raise ir.Error(f"its data is in the file {name!r}, so pass the model's path and not its bytes", location)
    if not all(re.fullmatch("-?[0-9]{1,19}", entries[key]) for key in ("offset", "length")):
        raise ir.Error("the offset or the length of its data is malformed", location)
    offset = int(entries["offset"])
    if int(entries["length"]) != length or not 0 <= offset <= len(files[name]) - length:
        if name == OWN_FILE:
            raise ir.Error(f"its data has {entries['length']} bytes, and not the {length} of its shape", location)
        raise ir.Error(f"its data file {name!r} does not hold {length} bytes for it at offset {offset}", location)
    return memoryview(files[name])[offset : offset + length]
