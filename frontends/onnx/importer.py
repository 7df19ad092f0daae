"""The bytes of an .onnx file in, a verified module of mhlo and quant ops out."""

import importlib.util
import re
from collections.abc import Mapping

from qfuse import ir
from qfuse.frontends.files import Contents
from qfuse.frontends.options import ImportOptions

# A model begins with its IR version. Then comes its producer, domain, version, doc string, graph or an operator set.
# IR version 1 is older than operator sets, and is how a TensorFlow SavedModel begins.
_START = re.compile(rb"\x08[\x02-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")


def recognizes(data: Contents) -> bool:
    return bool(_START.match(data))


def external_data(data: Contents, file: str) -> dict[str, Contents]:
    """The other files that the model at this path needs."""
    if not recognizes(data):
        return {}
    _need_onnx(file)
    from qfuse.frontends.onnx import external, graph

    return external.read_files(graph.parse(data, file), file)


def import_model(data: Contents, file: str, options: ImportOptions, external: Mapping[str, Contents]) -> ir.Operation:
    _need_onnx(file)
    from qfuse.frontends.onnx.graph import read_graph

    return read_graph(data, file, options, external)


def _need_onnx(file: str) -> None:
    if not importlib.util.find_spec("onnx"):
        raise ir.Error("ONNX models need the onnx package: pip install 'qfuse[onnx]'", ir.Location(file))
