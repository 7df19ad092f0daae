"""The bytes of an .onnx file in, a verified module of mhlo and quant ops out."""

import importlib.util
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from qfuse import ir
from qfuse.frontends.files import Contents
from qfuse.frontends.options import ImportOptions

# A model begins with its IR version. Then comes its producer, domain, version, doc string, graph or an operator set.
# IR version 1 is older than operator sets, and is how a TensorFlow SavedModel begins.
_START = re.compile(rb"\x08[\x02-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")


def recognizes(data: Contents) -> bool:
    return bool(_START.match(data))


def external_files(data: Contents, file: str) -> list[str]:
    """The other files that the model at this path needs."""
    if not recognizes(data):
        return []
    _need_onnx(file)
    from qfuse.frontends.onnx import external, wire

    return external.file_names(wire.parse(data, file))


class Metadata(NamedTuple):
    """What a file says of itself, under ONNX Runtime's names."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]
    # Those that it declares for its inputs and outputs.
    shapes: dict[str, list[int | str | None]]


def metadata(data: Contents, file: str) -> Metadata:
    if not recognizes(data):
        raise ir.Error("this is not an ONNX file", ir.Location(file))
    _need_onnx(file)
    from qfuse.frontends.onnx import wire

    model = wire.parse(data, file)
    graph, entries = model.graph, {each.key: each.value for each in model.metadata_props}
    shapes = {
        info.name: [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in type.shape.dim]
        for info in (*graph.input, *graph.output)
        if (type := info.type.tensor_type).HasField("shape")
    }
    texts = model.producer_name, graph.name, graph.doc_string, model.domain, model.doc_string
    return Metadata(*texts, model.model_version, entries, shapes)


def dtype_of(data_type: int) -> np.dtype[Any]:
    from qfuse.frontends.onnx.tensors import element_type

    return element_type(data_type, ir.Location("<binding>")).dtype


def import_model(data: Contents, file: str, options: ImportOptions, external: Mapping[str, Contents]) -> ir.Operation:
    _need_onnx(file)
    from qfuse.frontends.onnx.graph import read_graph
    from qfuse.transforms.common.cse import eliminate_common_subexpressions

    # Nodes that read one tensor, as the products for Q, K and V do, each prepare it in the same way.
    eliminate_common_subexpressions(module := read_graph(data, file, options, external))
    return module


def _need_onnx(file: str) -> None:
    if not importlib.util.find_spec("onnx"):
        raise ir.Error("ONNX models need the onnx package: pip install 'qfuse[onnx]'", ir.Location(file))
