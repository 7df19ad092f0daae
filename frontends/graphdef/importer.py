"""A GraphDef, binary or text, and optionally a tfcompile config in; a verified module of mhlo, quant and tf ops out."""

import re

from qfuse import ir
from qfuse.frontends.files import Contents
from qfuse.frontends.options import ImportOptions

_LENGTH = rb"([\x80-\xff]{0,4}[\x00-\x7f])"
# The first node, and the length of its name. Its op follows the name.
_BINARY_START = re.compile(rb"\x0a" + _LENGTH + rb"\x0a" + _LENGTH)
_TEXT_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#.*+)*+(\w+)\s*+:?\s*+[{<\[]")


def first_field(data: Contents) -> bytes | None:
    """The name of the field that a message in text form begins with."""
    return found[1] if (found := _TEXT_START.match(data)) else None


def recognizes(data: Contents) -> bool:
    if first_field(data) in (b"node", b"versions", b"library"):
        return True
    if not (found := _BINARY_START.match(data)):
        return False
    name_end = found.end() + sum((byte & 0x7F) << 7 * index for index, byte in enumerate(found[2]))
    return data[name_end : name_end + 1] == b"\x12"


def import_model(data: Contents, file: str, options: ImportOptions) -> ir.Operation:
    # Every model is shown to `recognizes`, and the others should not wait for protobuf to load.
    from qfuse.frontends.graphdef.graph import read_graph

    return read_graph(data, file, options)
