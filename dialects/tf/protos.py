"""TensorFlow's protocol buffers, declared here so that neither TensorFlow nor protoc is needed."""

import functools
import math
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from qfuse import ir
from qfuse.dialects.tf import types
from qfuse.ir import limits

# In the order of their numbers.
_DATA_TYPES = """INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 BFLOAT16
    QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64"""
DATA_TYPES = tuple(_DATA_TYPES.split())
# A type's number plus this stands for a reference to a variable of that type.
_REFERENCE = 100

# Each field is "type name number". `*` marks a repeated one, and `|` a member of the message's oneof.
_MESSAGES = {
    "Dim": "int64 size 1, string name 2",
    "Shape": "*Dim dim 2, bool unknown_rank 3",
    "Tensor": """DataType dtype 1, Shape tensor_shape 2, bytes tensor_content 4, *float float_val 5,
        *double double_val 6, *int32 int_val 7, *int64 int64_val 10, *bool bool_val 11, *int32 half_val 13,
        *uint32 uint32_val 16, *uint64 uint64_val 17, Span span 9000""",
    # This is ours: where in the file a tensor's content lies, if it was left there.
    "Span": "uint32 offset 1, uint32 length 2",
    "List": "*bytes s 2, *int64 i 3, *float f 4, *bool b 5, *DataType type 6",
    "AttrValue": """|List list 1, |bytes s 2, |int64 i 3, |float f 4, |bool b 5, |DataType type 6, |Shape shape 7,
        |Tensor tensor 8""",
    "Attr": "string key 1, AttrValue value 2",
    "Node": "string name 1, string op 2, *string input 3, *Attr attr 5",
    "GraphDef": "*Node node 1",
    "TensorId": "string node_name 1, int64 output_index 2",
    "Feed": "TensorId id 1, Shape shape 2, string name 3, DataType type 4",
    "Fetch": "TensorId id 1, string name 2, Shape shape 3, DataType type 4",
    "Variable": "string node_name 1, string name 2, Shape shape 3, DataType type 4, bool readonly 5",
    "ConversionOptions": "bool custom_fake_quant_op_calls 1",
    "Config": "*Feed feed 1, *Fetch fetch 2, *Variable variable 3, ConversionOptions conversion_options 4",
    "DimensionNumbers": """int64 input_batch 1, int64 input_feature 2, *int64 input_spatial 3, int64 kernel_input 4,
        int64 kernel_output 5, *int64 kernel_spatial 6, int64 output_batch 7, int64 output_feature 8,
        *int64 output_spatial 9""",
}

# For each supported type, its elements in the IR and the field of a tensor that lists its values.
_ELEMENTS: dict[str, tuple[ir.Type, str]] = {
    "FLOAT": (ir.F32, "float_val"),
    "DOUBLE": (ir.F64, "double_val"),
    "BOOL": (ir.I1, "bool_val"),
    "INT8": (ir.I8, "int_val"),
    "INT16": (ir.I16, "int_val"),
    "INT32": (ir.I32, "int_val"),
    "INT64": (ir.I64, "int64_val"),
    "UINT8": (ir.UI8, "int_val"),
    "UINT16": (ir.IntegerType(16, "ui"), "int_val"),
    "UINT32": (ir.IntegerType(32, "ui"), "uint32_val"),
    **{str(type).partition(".")[2].upper(): (type, "int_val") for type in types.STORAGE},
}


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="tensorflow.proto", syntax="proto3")
    data_type = file.enum_type.add(name="DataType")
    for number, name in enumerate(DATA_TYPES):
        data_type.value.add(name=f"DT_{name}", number=number)
        data_type.value.add(name=f"DT_{name}_REF", number=number + _REFERENCE)
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        if "|" in fields:
            message.oneof_decl.add(name="value")
        for marked, name, tag in map(str.split, fields.split(",")):
            type = marked.lstrip("*|")
            label = kinds.LABEL_REPEATED if marked[0] == "*" else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(tag), label=label)
            if type.islower():
                field.type = kinds.Type.Value(f"TYPE_{type.upper()}")
            else:
                field.type_name = f".{type}"
            if marked[0] == "|":
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


def parse(name: str, data: bytes | str, location: ir.Location, skip_unknown: bool = True) -> Any:
    """A message from its binary form, or from its text."""
    message = message_class(name)()
    try:
        if isinstance(data, str):
            return text_format.Parse(data, message, allow_unknown_field=skip_unknown)
        return message.FromString(data)
    except (DecodeError, text_format.ParseError, RecursionError) as error:
        raise ir.Error(f"the {name} is damaged or cut short: {str(error)[:200]}", location) from None


def element_type(data_type: int, location: ir.Location) -> ir.Type:
    return _element(data_type, location)[0]


def _element(data_type: int, location: ir.Location) -> tuple[ir.Type, str]:
    name = dict(enumerate(DATA_TYPES)).get(data_type, str(data_type))
    if name not in _ELEMENTS:
        raise ir.Error(f"unsupported element type DT_{name}", location)
    return _ELEMENTS[name]


def sizes(shape: Any) -> tuple[int, ...]:
    return tuple(dim.size for dim in shape.dim)


def contents(tensor: Any, location: ir.Location, file: bytes | memoryview = b"") -> ir.DenseElements:
    """A tensor's values, as storage integers if it is quantized. A short list of values goes on with its last."""
    element, field = _element(tensor.dtype, location)
    element, shape = types.storage_type(element), sizes(tensor.tensor_shape)
    count = math.prod(shape[: limits.RANK])
    if len(shape) > limits.RANK or min(shape, default=0) < 0 or max((count, *shape)) > limits.ELEMENTS:
        raise ir.Error(f"a constant cannot have the shape {list(shape)}", location)
    if raw := file[tensor.span.offset :][: tensor.span.length] or tensor.tensor_content:
        if len(raw) != count * element.dtype.itemsize:
            raise ir.Error(f"a constant of shape {list(shape)} and type {element} has {len(raw)} bytes", location)
        values = np.frombuffer(raw, np.uint8) != 0 if element == ir.I1 else np.frombuffer(raw, element.dtype)
    else:
        values = np.array(getattr(tensor, field) or [0]).astype(element.dtype)
    if values.size > max(count, 1):
        raise ir.Error(f"a constant of shape {list(shape)} has {values.size} values", location)
    if 1 < values.size < count:
        if count * values.itemsize > limits.WIDENED_BYTES:
            raise ir.Error(
                f"{values.size} values cannot fill {list(shape)}: that is over the limit of 512 MiB", location
            )
        values = np.pad(values, (0, count - values.size), "edge")
    return ir.DenseElements(ir.TensorType(shape, element), values[0] if values.size == 1 else values.reshape(shape))
