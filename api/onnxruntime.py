"""ONNX Runtime's Python `InferenceSession`, on compiled code. Options and values may be ONNX Runtime's own."""

import ctypes
import enum
import functools
import math
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from qfuse import ir, system
from qfuse.api.backend import Recipe
from qfuse.api.compiler import Compiler
from qfuse.api.loading import ModelFile, Source
from qfuse.api.model import Model
from qfuse.api.signature import TensorSpec
from qfuse.frontends.onnx import importer
from qfuse.frontends.options import ImportOptions

__all__ = [
    "ExecutionMode",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidProtobuf",
    "NoSuchFile",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "patch",
]
_MOST_DEFAULT_THREADS = 16
_CPU = "CPUExecutionProvider"
_THEIR_ERRORS = "onnxruntime.capi.onnxruntime_pybind11_state"
_TYPE_NAMES = {"float32": "float", "float64": "double"}

GraphOptimizationLevel = enum.IntEnum(
    "GraphOptimizationLevel",
    {
        "ORT_DISABLE_ALL": 0,
        "ORT_ENABLE_BASIC": 1,
        "ORT_ENABLE_EXTENDED": 2,
        "ORT_ENABLE_LAYOUT": 3,
        "ORT_ENABLE_ALL": 99,
    },
)
ExecutionMode = enum.IntEnum("ExecutionMode", {"ORT_SEQUENTIAL": 0, "ORT_PARALLEL": 1})


class Fail(ir.Error):
    """The model cannot be compiled, or a run is told to end."""


class NoSuchFile(ir.Error):
    """The model's file cannot be read."""


class InvalidProtobuf(ir.Error):
    """The file is not an ONNX model."""


class InvalidArgument(ir.Error, ValueError):
    """A name, an array or an index in it is wrong."""


def _as(kind: type[ir.Error], error: ir.Error) -> ir.Error:
    if theirs := getattr(sys.modules.get(_THEIR_ERRORS), kind.__name__, None):
        kind = _joined(kind, theirs)  # type: ignore[arg-type]
    return kind(error.message, error.location, error.notes, error.others)


@functools.cache
def _joined(ours: type[ir.Error], theirs: type[Exception]) -> type[ir.Error]:
    """For callers that have loaded ONNX Runtime, and catch its class. It is pickled as ours."""
    return type(ours.__name__, (ours, theirs), {"__reduce__": lambda error: (ours, *ours.__reduce__(error)[1:])})


def patch(onnxruntime: ModuleType) -> None:
    """Makes the sessions that libraries then get from this module qfuse's."""
    vars(onnxruntime).update({each.__name__: each for each in (InferenceSession, IOBinding, get_available_providers)})


def get_available_providers() -> list[str]:
    return [_CPU]


def get_device() -> str:
    return "CPU"


@dataclass
class SessionOptions:
    """Only the threads matter. Any other option may be set, and is ignored."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: int = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: int = ExecutionMode.ORT_SEQUENTIAL
    _entries: dict[str, str] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass
class RunOptions:
    """`terminate` is looked at when a run starts."""

    terminate: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        """It is ignored."""


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str | None]


class OrtValue:
    def __init__(self, array: ir.Array) -> None:
        self._array = array

    @staticmethod
    def ortvalue_from_numpy(array: ir.Array, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        _need_cpu(device_type)
        return OrtValue(array)

    def numpy(self) -> ir.Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)


def _need_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise _as(InvalidArgument, ir.Error(f"qfuse runs on the CPU, and not on {device_type!r}"))


def _array_at(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> ir.Array:
    _need_cpu(device_type)
    dtype = importer.dtype_of(element_type) if isinstance(element_type, int) else np.dtype(element_type)
    memory: Any = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, dtype).reshape(shape)


class IOBinding:
    """An input is read where it lies. An output that has a buffer is copied there."""

    def __init__(self, session: "InferenceSession") -> None:
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, ir.Array | None] = {}
        self._results: list[ir.Array] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: ir.Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self._inputs[name] = _array_at(device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] = (),
        buffer_ptr: int | None = None,
    ) -> None:
        _need_cpu(device_type)
        self._targets[name] = None if buffer_ptr is None else _array_at(device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        return list(map(OrtValue, self._results))

    def copy_outputs_to_cpu(self) -> list[ir.Array]:
        return [each.copy() for each in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()

    def synchronize_inputs(self) -> None:
        """There is no device to wait for."""

    synchronize_outputs = synchronize_inputs

    def _run(self, session: "InferenceSession", options: RunOptions | None) -> None:
        self._results = session.run(list(self._targets), self._inputs, options)
        for position, (name, target) in enumerate(self._targets.items()):
            if target is not None:
                if (target.dtype, target.shape) != ((result := self._results[position]).dtype, result.shape):
                    message = f"the buffer for {name!r} is no {result.dtype}{list(result.shape)}"
                    raise _as(InvalidArgument, ir.Error(message))
                target[...], self._results[position] = result, target


class InferenceSession:
    """The methods are ONNX Runtime's. Making one compiles."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        provider_options: Sequence[Any] | None = None,
        **_: Any,
    ) -> None:
        self._options = sess_options or SessionOptions()
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self.set_providers(providers)
        threads = self._options.intra_op_num_threads or min(system.usable_cpus(), _MOST_DEFAULT_THREADS)
        kind: type[ir.Error] = NoSuchFile
        try:
            file, kind = ModelFile.read(path_or_bytes), InvalidProtobuf
            self._metadata, kind = importer.metadata(file.data, file.name), Fail
            self._model = Model(Recipe(file, ImportOptions(free_sizes=True), Compiler(threads=threads)))
        except ir.Error as error:
            raise _as(kind, error) from error
        self._names = [spec.name for spec in self._model.inputs]
        self._positions = {spec.name: position for position, spec in enumerate(self._model.outputs)}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[ir.Array]:
        if run_options and run_options.terminate:
            raise _as(Fail, ir.Error("the run options say to terminate"))
        try:
            inputs = [input_feed[name] for name in self._names]
            positions = [self._positions[name] for name in output_names] if output_names else None
            if len(input_feed) > len(inputs):
                raise KeyError(*input_feed.keys() - self._names)
        except KeyError as error:
            known = f"the inputs are {self._names}, and the outputs {list(self._positions)}"
            raise _as(InvalidArgument, ir.Error(f"{error.args[0]!r} is missing or unknown: {known}")) from None
        for position, value in enumerate(inputs):
            if type(value) is not np.ndarray:
                inputs[position] = _converted(value, self._model.inputs[position])
        try:
            results = self._model(*inputs)
        except ir.Error as error:
            raise _as(InvalidArgument, error) from error
        outputs = list(results) if isinstance(results, tuple) else [results]
        return [outputs[position] for position in positions] if positions else outputs

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Mapping[str, Any], run_options: Any = None
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self, run_options)

    def _described(self, spec: TensorSpec) -> NodeArg:
        found = [name or (None if size < 0 else size) for size, name in zip(spec.shape, spec.size_names, strict=True)]
        type = f"tensor({_TYPE_NAMES.get(spec.dtype.name, spec.dtype.name)})"
        return NodeArg(spec.name, type, self._metadata.shapes.get(spec.name, found))

    def get_inputs(self) -> list[NodeArg]:
        return list(map(self._described, self._model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(self._described, self._model.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return []

    def get_modelmeta(self) -> importer.Metadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        if others := {each if isinstance(each, str) else each[0] for each in providers or ()} - {_CPU}:
            warnings.warn(f"qfuse runs on the CPU, and not on {', '.join(sorted(others))}", stacklevel=2)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    enable_fallback = disable_fallback


def _converted(value: Any, spec: TensorSpec) -> Any:
    """As in ONNX Runtime, a list takes the type of its input."""
    if isinstance(value, list):
        return np.asarray(value, spec.dtype)
    return value.numpy() if type(value).__name__ == "OrtValue" else value
