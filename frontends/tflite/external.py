"""Finds the tensors that a .tflite file keeps in other files.

The schema's bindings lack these tables, and take too long to load for a model that is found in the cache.
"""

import itertools
import struct
from collections.abc import Iterator
from typing import NamedTuple

from flatbuffers.number_types import Uint32Flags, Uint64Flags
from flatbuffers.table import Table

from qfuse import ir
from qfuse.frontends.files import Contents

# Where each table lists its fields.
_MODEL_GROUPS, _MODEL_BUFFERS = 20, 22
_GROUP_NAME = 4
_BUFFER_FIELDS = (4, Uint32Flags), (6, Uint32Flags), (8, Uint64Flags), (10, Uint64Flags)
_TENSOR_BUFFER = 24
# Groups can share their bytes, so a small file could list vast names.
_MOST_FILES, _LONGEST_NAME = 2**14, 2**12


class Span(NamedTuple):
    file: str
    offset: int
    length: int


def buffer_id(tensor: Table) -> int:
    """0 if the tensor has no external buffer."""
    return int(tensor.GetSlot(_TENSOR_BUFFER, 0, Uint32Flags))


def spans(data: Contents, file: str) -> dict[int, Span]:
    """By the ids of the buffers."""
    try:
        model = Table(data, struct.unpack_from("<I", data)[0])
        names = list(map(_name, itertools.islice(_tables(model, _MODEL_GROUPS), _MOST_FILES)))
        buffers = (
            [each.GetSlot(place, 0, kind) for place, kind in _BUFFER_FIELDS] for each in _tables(model, _MODEL_BUFFERS)
        )
        return {id: Span(names[group], offset, length) for id, group, offset, length in buffers}
    except (struct.error, TypeError, IndexError) as error:
        raise ir.Error("the .tflite file is damaged or cut short", ir.Location(file)) from error


def _tables(model: Table, place: int) -> Iterator[Table]:
    if field := model.Offset(place):
        for index in range(model.VectorLen(field)):
            yield Table(model.Bytes, model.Indirect(model.Vector(field) + 4 * index))


def _name(group: Table) -> str:
    if not (field := group.Offset(_GROUP_NAME)):
        return ""
    start, length = group.Vector(field), min(group.VectorLen(field), _LONGEST_NAME)
    return bytes(group.Bytes[start : start + length]).decode(errors="replace")
