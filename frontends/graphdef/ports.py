"""The feeds and fetches of a graph: those of its tfcompile config, or else its placeholders and unused nodes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from qfuse import ir
from qfuse.dialects.tf import protos
from qfuse.frontends.files import Contents
from qfuse.frontends.graphdef.importer import first_field
from qfuse.frontends.wire import without_large

_NEVER_FETCHED = ("Placeholder", "Const", "NoOp", "Assert")


class Port(NamedTuple):
    """`tensor` is "node:index". A `type` of 0 and a `shape` of None are not given."""

    name: str
    tensor: str
    shape: tuple[int, ...] | None = None
    type: int = 0

    @staticmethod
    def of(name: str) -> "Port":
        return Port(name, tensor_name(name))


def tensor_name(reference: str) -> str:
    node, colon, index = reference.rpartition(":")
    return reference if colon and node and index.isdecimal() else f"{reference}:0"


def node_name(reference: str) -> str:
    return tensor_name(reference.removeprefix("^")).rpartition(":")[0]


def read_message(name: str, data: Contents, file: str, skip_unknown: bool) -> Any:
    def reference(offset: int, length: int) -> bytes:
        return bytes(protos.message_class("Tensor")(span=dict(offset=offset, length=length)).SerializeToString())

    root = protos.message_class(name).DESCRIPTOR
    form = ir.decode_text(data, file) if first_field(data) else without_large(data, root, "tensor_content", reference)
    return protos.parse(name, form, ir.Location(file), skip_unknown)


def configured(data: bytes, file: str) -> tuple[list[Port], list[Port]]:
    message = read_message("Config", data, file, skip_unknown=False)
    if message.variable:
        raise ir.Error("unsupported variables in the config; freeze the graph first", ir.Location(file))
    if not message.fetch:
        raise ir.Error("the config has no fetches", ir.Location(file))
    return list(map(_port, message.feed)), list(map(_port, message.fetch))


def _port(message: Any) -> Port:
    node, index = message.id.node_name, message.id.output_index
    shape = protos.sizes(message.shape) if message.HasField("shape") and not message.shape.unknown_rank else None
    return Port(message.name or (f"{node}:{index}" if index else node), f"{node}:{index}", shape, message.type)


def implied(nodes: Mapping[str, Any]) -> tuple[list[Port], list[Port]]:
    read = {node_name(name) for node in nodes.values() for name in node.input if not name.startswith("^")}
    feeds = [name for name, node in nodes.items() if node.op == "Placeholder" and name in read]
    ends = [name for name, node in nodes.items() if name not in read and node.op not in _NEVER_FETCHED]
    return list(map(Port.of, feeds)), list(map(Port.of, ends))
