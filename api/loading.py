"""A path or bytes in, a verified module out. Formats are told apart by content."""

import importlib
import mmap
import numbers
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Literal, NamedTuple

from qfuse import ir, system
from qfuse.dialects.func import interface
from qfuse.dialects.func.interface import entry_function as entry_function
from qfuse.frontends import lookalikes
from qfuse.frontends.external import read_files
from qfuse.frontends.files import Contents, contents_of, read_file
from qfuse.frontends.options import ImportOptions
from qfuse.frontends.tflite.external import spans

Source = str | os.PathLike[str] | bytes | bytearray | memoryview

# Formats with the surest signs come first.
_FRONTENDS = ("onnx", "graphdef", "mlir")
# How an ONNX tensor says that its contents are in another file: a protobuf field 1 that holds "location". Other models
# that hit the cache need not wait for a frontend to load.
_EXTERNAL_DATA = b"\x0a\x08location"


class ModelFile(NamedTuple):
    """All of a model, read once: nothing that later happens to its files can change it."""

    data: Contents
    name: str
    # The contents of the model's data files, by the names that it has for them.
    external: Mapping[str, Contents] = {}

    @staticmethod
    def read(source: Source) -> "ModelFile":
        if isinstance(source, bytes | bytearray | memoryview):
            return ModelFile(contents_of(bytes(source)), "<bytes>")
        if not isinstance(source, str | os.PathLike):
            raise ir.Error(f"expected a path or bytes, but got a {type(source).__name__}")
        return ModelFile(read_file(source), os.fspath(source)).with_external_data()

    def with_external_data(self) -> "ModelFile":
        """Reads the data files from beside the path that `name` holds."""
        if self.is_tflite:
            names = sorted({span.file for span in spans(self.data, self.name).values()})
        else:
            names = (
                _importer("onnx").external_files(self.data, self.name) if self.data.find(_EXTERNAL_DATA) >= 0 else []
            )
        return self._replace(external=read_files(names, self.name))

    def converted(self, convert: Callable[[Contents], Contents]) -> "ModelFile":
        """Names that stand for one data file still do."""
        new = {key: convert(data) for key, data in {id(data): data for data in self.external.values()}.items()}
        external = {name: new[id(data)] for name, data in self.external.items()}
        return self._replace(data=convert(self.data), external=external)

    def release(self) -> None:
        """Frees the memory that reading it has taken."""
        for data in (self.data, *self.external.values()):
            if isinstance(data, mmap.mmap):
                system.page_out(data)

    def load(self, options: ImportOptions) -> ir.Operation:
        external = [self.external] if (format := self.format()) in ("tflite", "onnx") else []
        with ir.labelling_failures(ir.Location(self.name)):
            module: ir.Operation = _importer(format).import_model(self.data, self.name, options, *external)
            if options.state and interface.FINAL_RESULTS not in entry_function(module).attributes:
                from qfuse.transforms.shapes.appending import append_in_place

                append_in_place(entry_function(module), dict(options.state))
        return module

    @property
    def is_tflite(self) -> bool:
        """Its frontend takes long to load, and other models should not wait for that."""
        return self.data[4:8] == b"TFL3"

    def format(self) -> str:
        if self.is_tflite:
            return "tflite"
        for name in _FRONTENDS:
            if _importer(name).recognizes(self.data):
                return name
        unknown = "this is not a model that qfuse reads: .tflite, ONNX, GraphDef, or MLIR text with a function"
        raise ir.Error(lookalikes.describe(self.data[:]) or unknown, ir.Location(self.name))


def _importer(format: str) -> ModuleType:
    return importlib.import_module(f"qfuse.frontends.{format}.importer")


def import_options(
    entry: str | None = None,
    outputs: Sequence[str] | None = None,
    reference: Literal["litert", "tflm"] = "litert",
    config: str | os.PathLike[str] | bytes | None = None,
    input_shapes: Sequence[Sequence[int]] | None = None,
    max_sizes: Mapping[str, int] | None = None,
    state: Mapping[str, str] | None = None,
    free_sizes: bool = False,
) -> ImportOptions:
    if reference not in ("litert", "tflm"):
        raise ir.Error(f"expected the reference 'litert' or 'tflm', but got {reference!r}")
    names = None if outputs is None else (outputs,) if isinstance(outputs, str) else tuple(outputs)
    try:
        shapes = None if input_shapes is None else tuple(tuple(map(operator.index, shape)) for shape in input_shapes)
    except TypeError:
        raise ir.Error(f"expected a shape for each input, such as [(1, 8)], but got {input_shapes!r}") from None
    if shapes is not None and max_sizes is not None:
        raise ir.Error("give `input_shapes` or `max_sizes`, not both")
    options = ImportOptions(entry, names, reference, None, shapes, free_sizes or bool(max_sizes), _bounds(max_sizes))
    options = replace(options, state=_pairs(state))
    if config is None or isinstance(config, bytes):
        return replace(options, config=config)
    if not isinstance(config, str | os.PathLike):
        raise ir.Error(f"expected a path or bytes as the config, but got a {type(config).__name__}")
    return replace(options, config=read_file(config, "config")[:], config_name=os.fspath(config))


def _pairs(state: Mapping[str, str] | None) -> tuple[tuple[str, str], ...]:
    if state is None:
        return ()
    names = [*state, *state.values()] if isinstance(state, Mapping) else [None]
    if not all(isinstance(name, str) for name in names) or len(set(state.values())) < len(state):
        raise ir.Error(f"expected an output of its own for each state, as in {{'h_in': 'h_out'}}, but got {state!r}")
    return tuple(sorted((str(name), str(following)) for name, following in state.items()))


def _bounds(max_sizes: Mapping[str, int] | None) -> tuple[tuple[str, int], ...] | None:
    if max_sizes is None:
        return None
    pairs = max_sizes.items() if isinstance(max_sizes, Mapping) else [(None, None)]
    if not all(isinstance(name, str) and isinstance(size, numbers.Integral) and int(size) > 0 for name, size in pairs):
        raise ir.Error(f"expected a positive bound for each size's name, as in {{'batch': 32}}, but got {max_sizes!r}")
    return tuple(sorted((str(name), int(size)) for name, size in max_sizes.items()))
