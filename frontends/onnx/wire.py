"""Leaves an ONNX file's large tensors where they lie. Protobuf would copy each one twice.

They become external data, whose file is the model's own.
"""

import re
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from qfuse import ir
from qfuse.frontends.files import Contents
from qfuse.ir import limits

# No data file may have this name.
OWN_FILE = "/"
_LARGE = 2**12
_NUMBER = re.compile(rb"[\x80-\xff]{0,9}[\x00-\x7f]")
# The encodings of a field: a number, a length and as many bytes, and those of a fixed size.
_PLAIN, _DELIMITED, _SIZES = 0, 2, {1: 8, 5: 4}


def parse(data: Contents, file: str) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(_message(data, 0, len(data), onnx.ModelProto.DESCRIPTOR, limits.NESTING))
    except DecodeError:
        raise ir.Error("the ONNX file is damaged or cut short", ir.Location(file)) from None


def _message(data: Contents, at: int, end: int, message: Any, depth: int) -> bytes:
    """`message` is a descriptor. From a field that is not understood on, all is kept, for protobuf to judge."""
    parts, kept, reference = list[bytes](), at, b""
    while depth and end - at > _LARGE and (tag := _NUMBER.match(data, at, end)):
        number, encoding = divmod(_decoded(tag[0]), 8)
        if encoding in _SIZES:
            at = tag.end() + _SIZES[encoding]
            continue
        if encoding not in (_PLAIN, _DELIMITED) or not (value := _NUMBER.match(data, tag.end(), end)):
            break
        start, length = value.end(), _decoded(value[0]) * (encoding == _DELIMITED)
        field = message.fields_by_number.get(number) if _LARGE < length <= end - start else None
        if field and field.message_type:
            inner = _message(data, start, start + length, field.message_type, depth - 1)
            parts += data[kept : tag.end()], _encoded(len(inner)), inner
            kept = start + length
        elif field and field.full_name == "onnx.TensorProto.raw_data":
            parts.append(data[kept:at])
            # It goes last, since a later field may say that the data is not external.
            kept, reference = start + length, _reference(start, length)
        at = start + length
    return b"".join([*parts, data[kept:end], reference])


def _reference(offset: int, length: int) -> bytes:
    tensor = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    for key, value in {"location": OWN_FILE, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    return bytes(tensor.SerializeToString())


def _decoded(number: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(number))


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encoded(number >> 7)
