"""Parses an ONNX file. Its large tensors become external data, whose file is the model's own."""

import onnx
from google.protobuf.message import DecodeError

from qfuse import ir
from qfuse.frontends.files import Contents
from qfuse.frontends.wire import without_large

# No data file may have this name.
OWN_FILE = "/"


def parse(data: Contents, file: str) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(without_large(data, onnx.ModelProto.DESCRIPTOR, "raw_data", _reference))
    except DecodeError:
        raise ir.Error("the ONNX file is damaged or cut short", ir.Location(file)) from None


def _reference(offset: int, length: int) -> bytes:
    tensor = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    for key, value in {"location": OWN_FILE, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    return bytes(tensor.SerializeToString())
