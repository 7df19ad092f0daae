"""LiteRT's Python `Interpreter`, on compiled code. Tensors have the indices that they have in the file."""

import contextlib
import enum
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.api.backend import Recipe
from qfuse.api.compiler import Compiler
from qfuse.api.loading import ModelFile, entry_function, import_options
from qfuse.api.model import Model, direct_call, model_of
from qfuse.api.signature import Signature as Ports
from qfuse.dialects.func.interface import admits
from qfuse.frontends.options import ImportOptions
from qfuse.frontends.tflite.reader import File, Signature, Tensor

Details = dict[str, Any]


class OpResolverType(enum.Enum):
    """Accepted and ignored: the answers are always those of BUILTIN_REF."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class _ValueError(ir.Error, ValueError):
    """As in LiteRT, a bad file, index, name or value."""


class _RuntimeError(ir.Error, RuntimeError):
    """As in LiteRT, a failure to resize, to allocate or to invoke."""


@contextlib.contextmanager
def _errors_as(kind: type[ir.Error]) -> Iterator[None]:
    try:
        yield
    except ir.Error as error:
        raise kind(error.message, error.location, error.notes, error.others) from error


class _Program:
    """A subgraph, its compiled code, and the arrays of its inputs and outputs."""

    def __init__(self, source: ModelFile, key: str | None, entry: Signature, threads: int, preserve: bool) -> None:
        self._source, self._key, self._threads, self.graph = source, key, threads, entry.subgraph
        self._inputs = [tensor for _, tensor in entry.inputs]
        self._inner = [each for operator in self.graph.operators for each in operator.outputs if not each.unsupported]
        outputs = [*self.graph.outputs, *(tensor for _, tensor in entry.outputs), *(self._inner if preserve else ())]
        self._outputs = list(dict.fromkeys(outputs))
        self.shapes = {tensor: tensor.shape for tensor in self.graph.tensors}
        # By the tensors' indices. It is empty from a resize until the next allocation, and so is `_call`.
        self.arrays: dict[int, ir.Array] = {}
        self._call: Callable[[], Any] | None = None
        self._results: list[ir.Array] = []
        self._model: Model | None = None
        # The input shapes of the last allocation, and those that the inner tensors' shapes are for.
        self._allocated = self._described = tuple(tensor.shape for tensor in self._inputs)

    @_errors_as(_RuntimeError)
    def resize(self, tensor: Tensor, sizes: Sequence[int], strict: bool) -> None:
        shape, allowed = tensor.checked_shape(list(sizes)), tensor.signature or tensor.shape
        if tensor not in self._inputs:
            raise ir.Error(f"tensor {tensor.index} is not an input")
        if strict and not admits(allowed, shape):
            raise ir.Error(f"tensor {tensor.index} has the shape {list(allowed)}, which cannot become {list(shape)}")
        if shape != self.shapes[tensor]:
            self.shapes[tensor], self.arrays, self._call = shape, {}, None

    def _infer_shapes(self, tensors: Sequence[Tensor], input_shapes: tuple[tuple[int, ...], ...]) -> None:
        module = self._source.load(ImportOptions(self._key, _names(tensors), input_shapes=input_shapes))
        self.shapes.update(zip(tensors, Ports.of(entry_function(module)).output_shapes, strict=True))

    def allocate(self) -> None:
        if self._call:
            return
        shapes = tuple(self.shapes[tensor] for tensor in self._inputs)
        with _errors_as(_RuntimeError):
            self._infer_shapes(self._outputs, shapes)
            if not (self._model and all(map(admits, (spec.shape for spec in self._model.inputs), shapes))):
                options = import_options(self._key, _names(self._outputs), input_shapes=shapes, free_sizes=True)
                self._model = model_of(Recipe(self._source, options, Compiler(threads=self._threads)))
            arrays = {each: np.zeros(self.shapes[each], each.element.dtype) for each in (*self._inputs, *self._outputs)}
            inputs = [arrays[tensor] for tensor in self._inputs]
            call = functools.partial(direct_call(self._model, inputs), *inputs)
        self.arrays = {tensor.index: array for tensor, array in arrays.items()}
        self._results = [arrays[tensor] for tensor in self._outputs]
        self._call, self._allocated = call, shapes
        self.reset()

    def reset(self) -> None:
        """As in LiteRT, resource variables keep their values."""
        if self._model and any(tensor.is_variable for tensor in self.graph.tensors):
            self._model.reset()

    def array(self, index: int) -> ir.Array:
        if index in self.arrays:
            return self.arrays[index]
        with _errors_as(_ValueError):
            tensor = self.graph.tensor(index)
            if not tensor.unsupported and tensor.contents is not None:
                return tensor.contents
        cure = "pass experimental_preserve_all_tensors=True" if self.arrays else "call allocate_tensors() first"
        raise _ValueError(f"tensor {index} has no value; {cure}")

    def set(self, index: int, value: Any) -> None:
        target, array = self.array(index), np.asarray(value)
        if array.dtype != target.dtype or array.shape != target.shape or index not in self.arrays:
            expected = f"{target.dtype}{list(target.shape)}" if index in self.arrays else "a constant"
            raise _ValueError(f"cannot set tensor {index}, {expected}, to {array.dtype}{list(array.shape)}")
        target[...] = array

    def invoke(self) -> None:
        if not self._call:
            raise _RuntimeError("call allocate_tensors() before invoke()")
        # `_errors_as` would take longer than a small model does.
        try:
            results = self._call()
        except ir.Error as error:
            raise _RuntimeError(error.message, error.location) from error
        if len(self._results) == 1:
            self._results[0][...] = results
        else:
            for position, target in enumerate(self._results):
                target[...] = results[position]

    def all_details(self) -> list[Details]:
        """Inner shapes cost a second reading of the model, so they are found only when they are asked for."""
        if self._described != self._allocated:
            self._infer_shapes(self._inner, self._allocated)
            self._described = self._allocated
        return list(map(self.details, self.graph.tensors))

    def details(self, tensor: Tensor) -> Details:
        (scales, zero_points, axis), shape = tensor.quantization, self.shapes[tensor]
        single = len(scales) == len(zero_points) == 1
        return {
            "name": tensor.name,
            "index": tensor.index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(tensor.signature or shape, np.int32),
            "dtype": np.object_ if tensor.unsupported else tensor.element.dtype.type,
            "quantization": (float(scales[0]), int(zero_points[0])) if single else (0.0, 0),
            "quantization_parameters": {
                "scales": scales.astype(np.float32),
                "zero_points": zero_points.astype(np.int32),
                "quantized_dimension": axis if len(scales) else 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }


def _names(tensors: Sequence[Tensor]) -> tuple[str, ...]:
    return tuple(f"#{tensor.index}" for tensor in tensors)


class SignatureRunner:
    """Call it with arrays by name. It resizes the inputs as needed, and gives the outputs by name."""

    def __init__(self, program: _Program, signature: Signature) -> None:
        self._program, self._inputs, self._outputs = program, dict(signature.inputs), dict(signature.outputs)

    def __call__(self, /, **inputs: ir.Array) -> dict[str, ir.Array]:
        if inputs.keys() != self._inputs.keys():
            raise _ValueError(f"expected the inputs {list(self._inputs)}, but got {list(inputs)}")
        program = self._program
        for name, tensor in self._inputs.items():
            if (shape := np.asarray(inputs[name]).shape) != program.shapes[tensor]:
                program.resize(tensor, shape, strict=False)
        program.allocate()
        for name, tensor in self._inputs.items():
            program.set(tensor.index, inputs[name])
        program.invoke()
        return {name: program.arrays[tensor.index].copy() for name, tensor in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._program.details(tensor) for name, tensor in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._program.details(tensor) for name, tensor in self._outputs.items()}


class Interpreter:
    """The methods are LiteRT's. `allocate_tensors` compiles."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: object = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
    ) -> None:
        source = model_path or model_content
        if not source or (model_path and model_content):
            raise _ValueError("give one of model_path and model_content")
        if experimental_delegates:
            raise _ValueError("qfuse runs on the CPU, and takes no delegates")
        if not isinstance(num_threads, int | None):
            raise _ValueError(f"expected an int as num_threads, but got {num_threads!r}")
        self._settings = max(num_threads or 1, 1), experimental_preserve_all_tensors
        self._programs: dict[int, _Program] = {}
        with _errors_as(_ValueError):
            self._source = ModelFile.read(source)
            if not self._source.is_tflite:
                raise ir.Error("this is not a .tflite file", ir.Location(self._source.name))
            self._file = File(*self._source)
            self._main = self._program(0)
            self.get_tensor_details()

    def _program(self, subgraph: int) -> _Program:
        if subgraph not in self._programs:
            with _errors_as(_ValueError):
                graph = self._file.subgraph(subgraph)
                key = next((key for key, each in self._file.signatures.items() if each.subgraph is graph), None)
                entry = self._file.signatures[key] if key is not None else graph.as_signature()
                self._programs[subgraph] = _Program(self._source, key, entry, *self._settings)
        return self._programs[subgraph]

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def invoke(self) -> None:
        self._main.invoke()

    def reset_all_variables(self) -> None:
        self._main.reset()

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        if (sizes := np.array(tensor_size, np.int64)).ndim != 1:
            raise _ValueError(f"expected a list of sizes, but got {tensor_size!r}")
        with _errors_as(_RuntimeError):
            self._main.resize(self._main.graph.tensor(input_index), sizes.tolist(), strict)

    def set_tensor(self, tensor_index: int, value: ir.Array) -> None:
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> ir.Array:
        return self._program(subgraph_index).array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], ir.Array]:
        """A function that gives the tensor's own array, not a copy."""
        return lambda: self._main.array(tensor_index)

    def num_subgraphs(self) -> int:
        return self._file.subgraph_count

    def get_input_details(self) -> list[Details]:
        return list(map(self._main.details, self._main.graph.inputs))

    def get_output_details(self) -> list[Details]:
        return list(map(self._main.details, self._main.graph.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        with _errors_as(_ValueError):
            return self._program(subgraph_index).all_details()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(dict(signature.inputs)), "outputs": sorted(dict(signature.outputs))}
            for key, signature in self._file.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        signatures = self._file.signatures
        key = next(iter(signatures)) if signature_key is None and len(signatures) == 1 else signature_key
        if key is None or key not in signatures:
            raise _ValueError(f"choose one of the model's signatures: {list(signatures)}")
        return SignatureRunner(self._program(signatures[key].subgraph.index), signatures[key])
