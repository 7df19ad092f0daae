"""LiteRT's Python `Interpreter`, on compiled code. Tensors have the indices that they have in the file."""

import enum
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.api.compiler import compile
from qfuse.api.loading import ModelFile, entry_function
from qfuse.api.model import Model
from qfuse.api.signature import Signature as Ports
from qfuse.frontends.options import ImportOptions
from qfuse.frontends.tflite import importer
from qfuse.frontends.tflite.reader import File, Signature, Tensor

Details = dict[str, Any]


class OpResolverType(enum.Enum):
    """Accepted and ignored: the answers are always those of BUILTIN_REF."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class _MisuseError(ir.Error, ValueError, RuntimeError):
    """Programs written for LiteRT catch one of the last two."""


class _Program:
    """A subgraph, its compiled code, and the arrays of its inputs and outputs."""

    def __init__(self, source: ModelFile, key: str | None, entry: Signature, threads: int, preserve: bool) -> None:
        self._source, self._key, self._threads, self.graph = source, key, threads, entry.subgraph
        self._inputs = [tensor for _, tensor in entry.inputs]
        inner = (tensor for operator in self.graph.operators for tensor in operator.outputs if not tensor.unsupported)
        outputs = [*self.graph.outputs, *(tensor for _, tensor in entry.outputs), *(inner if preserve else ())]
        self._outputs = list(dict.fromkeys(outputs))
        self.shapes = {tensor: tensor.shape for tensor in self.graph.tensors}
        self.arrays: dict[Tensor, ir.Array] = {}
        self._model: Model | None = None

    def resize(self, tensor: Tensor, sizes: Sequence[int], strict: bool) -> None:
        shape, allowed = tensor.checked_shape(list(map(int, sizes))), tensor.signature or tensor.shape
        if tensor not in self._inputs:
            raise _MisuseError(f"tensor {tensor.index} is not an input")
        if strict and not _admits(allowed, shape):
            raise _MisuseError(
                f"tensor {tensor.index} has the shape {list(allowed)}, which cannot become {list(shape)}"
            )
        if shape != self.shapes[tensor]:
            self.shapes[tensor], self.arrays = shape, {}

    def allocate(self) -> None:
        if self.arrays:
            return
        shapes = tuple(self.shapes[tensor] for tensor in self._inputs)
        names = tuple(f"#{tensor.index}" for tensor in self._outputs)
        ports = Ports.of(entry_function(self._source.load(ImportOptions(self._key, names, input_shapes=shapes))))
        if not (self._model and all(map(_admits, (spec.shape for spec in self._model.inputs), shapes))):
            self._model = compile(
                self._source.data, threads=self._threads, entry=self._key, outputs=names, input_shapes=shapes
            )
        self.shapes.update(zip(self._outputs, ports.output_shapes, strict=True))
        self.arrays = {
            each: np.zeros(self.shapes[each], each.element.dtype) for each in (*self._inputs, *self._outputs)
        }
        self.reset()

    def reset(self) -> None:
        """As in LiteRT, resource variables keep their values."""
        if self._model and any(tensor.is_variable for tensor in self.graph.tensors):
            self._model.reset()

    def array(self, tensor: Tensor) -> ir.Array:
        if tensor in self.arrays:
            return self.arrays[tensor]
        if not tensor.unsupported and tensor.contents is not None:
            return tensor.contents
        cure = "pass experimental_preserve_all_tensors=True" if self.arrays else "call allocate_tensors() first"
        raise _MisuseError(f"tensor {tensor.index} has no value; {cure}")

    def set(self, tensor: Tensor, value: Any) -> None:
        target, array = self.array(tensor), np.asarray(value)
        if (array.dtype, array.shape) != (target.dtype, target.shape) or tensor not in self.arrays:
            expected = f"{target.dtype}{list(target.shape)}" if tensor in self.arrays else "a constant"
            raise _MisuseError(f"cannot set tensor {tensor.index}, {expected}, to {array.dtype}{list(array.shape)}")
        target[...] = array

    def invoke(self) -> None:
        if not (self._model and self.arrays):
            raise _MisuseError("call allocate_tensors() before invoke()")
        inputs = [self.arrays[tensor] for tensor in self._inputs]
        if len(inputs) == 1:
            results = self._model(*inputs)
        else:
            results = self._model(**{spec.name: array for spec, array in zip(self._model.inputs, inputs, strict=True)})
        for tensor, result in zip(self._outputs, results if len(self._outputs) > 1 else [results], strict=True):
            self.arrays[tensor][...] = result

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


def _admits(allowed: Sequence[int], shape: Sequence[int]) -> bool:
    return len(allowed) == len(shape) and all(size in (-1, new) for size, new in zip(allowed, shape, strict=True))


class SignatureRunner:
    """Call it with arrays by name. It resizes the inputs as needed, and gives the outputs by name."""

    def __init__(self, program: _Program, signature: Signature) -> None:
        self._program, self._inputs, self._outputs = program, dict(signature.inputs), dict(signature.outputs)

    def __call__(self, /, **inputs: ir.Array) -> dict[str, ir.Array]:
        if inputs.keys() != self._inputs.keys():
            raise _MisuseError(f"expected the inputs {list(self._inputs)}, but got {list(inputs)}")
        for name, value in inputs.items():
            self._program.resize(self._inputs[name], np.shape(value), strict=False)
        self._program.allocate()
        for name, value in inputs.items():
            self._program.set(self._inputs[name], value)
        self._program.invoke()
        return {name: self._program.array(tensor).copy() for name, tensor in self._outputs.items()}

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
            raise _MisuseError("give one of model_path and model_content")
        if experimental_delegates:
            raise _MisuseError("qfuse runs on the CPU, and takes no delegates")
        self._settings = max(num_threads or 1, 1), experimental_preserve_all_tensors
        self._programs: dict[int, _Program] = {}
        try:
            self._source = ModelFile.read(source)
            if not importer.recognizes(self._source.data):
                raise ir.Error("this is not a .tflite file", ir.Location(self._source.name))
            self._file = File(self._source.data, self._source.name)
            self._main = self._program(0)
            self.get_tensor_details()
        except ir.Error as error:
            raise _MisuseError(error.message, error.location) from None

    def _program(self, subgraph: int) -> _Program:
        if subgraph not in self._programs:
            graph = self._file.subgraph(subgraph)
            key = next((key for key, each in self._file.signatures.items() if each.subgraph is graph), None)
            entry = self._file.signatures[key] if key is not None else graph.as_signature()
            self._programs[subgraph] = _Program(self._source, key, entry, *self._settings)
        return self._programs[subgraph]

    def _tensor(self, index: int, subgraph: int = 0) -> Tensor:
        try:
            return self._file.subgraph(subgraph).tensor(index)
        except ir.Error as error:
            raise _MisuseError(error.message) from None

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def invoke(self) -> None:
        self._main.invoke()

    def reset_all_variables(self) -> None:
        self._main.reset()

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        self._main.resize(self._tensor(input_index), tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: ir.Array) -> None:
        self._main.set(self._tensor(tensor_index), value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> ir.Array:
        return self._program(subgraph_index).array(self._tensor(tensor_index, subgraph_index)).copy()

    def tensor(self, tensor_index: int) -> Callable[[], ir.Array]:
        """A function that gives the tensor's own array, not a copy."""
        return lambda: self._main.array(self._tensor(tensor_index))

    def num_subgraphs(self) -> int:
        return self._file.subgraph_count

    def get_input_details(self) -> list[Details]:
        return list(map(self._main.details, self._main.graph.inputs))

    def get_output_details(self) -> list[Details]:
        return list(map(self._main.details, self._main.graph.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        program = self._program(subgraph_index)
        return list(map(program.details, program.graph.tensors))

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(dict(signature.inputs)), "outputs": sorted(dict(signature.outputs))}
            for key, signature in self._file.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        signatures = self._file.signatures
        key = next(iter(signatures)) if signature_key is None and len(signatures) == 1 else signature_key
        if key is None or key not in signatures:
            raise _MisuseError(f"choose one of the model's signatures: {list(signatures)}")
        return SignatureRunner(self._program(signatures[key].subgraph.index), signatures[key])
