"""Leaves the large tensors of a protocol buffer where they lie in its file. Protobuf would copy each one twice."""

import re
from collections.abc import Callable
from typing import Any

from qfuse.frontends.files import Contents
from qfuse.ir import limits

_LARGE = 2**12
_NUMBER = re.compile(rb"[\x80-\xff]{0,9}[\x00-\x7f]")
# The encodings of a field: a number, a length and as many bytes, and those of a fixed size.
_PLAIN, _DELIMITED, _SIZES = 0, 2, {1: 8, 5: 4}


def without_large(data: Contents, root: Any, name: str, reference: Callable[[int, int], bytes]) -> bytes:
    """The serialized message, with `reference(offset, length)` in place of each large field of this name.

    `root` is the message's descriptor. From a field that is not understood on, all is kept, for protobuf to judge.
    """

    def shortened(at: int, end: int, message: Any, depth: int) -> bytes:
        parts, kept, last = list[bytes](), at, b""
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
                inner = shortened(start, start + length, field.message_type, depth - 1)
                parts += data[kept : tag.end()], _encoded(len(inner)), inner
                kept = start + length
            elif field and field.name == name:
                parts.append(data[kept:at])
                # It goes last, since a later field may say that the data is not external.
                kept, last = start + length, reference(start, length)
            at = start + length
        return b"".join([*parts, data[kept:end], last])

    return shortened(0, len(data), root, limits.NESTING)


def _decoded(number: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(number))


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encoded(number >> 7)
