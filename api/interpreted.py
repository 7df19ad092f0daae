"""Runs a model on the interpreter."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from qfuse import ir, system
from qfuse.api import pickles_format1
from qfuse.api.backend import Instance, Recipe
from qfuse.api.loading import ModelFile, Source, entry_function, import_options
from qfuse.api.model import Model
from qfuse.api.pipeline import has_marks, spell_out
from qfuse.api.signature import Signature
from qfuse.backends.interpreter.evaluator import run_function
from qfuse.dialects.func.interface import NeedsFixedLength
from qfuse.dialects.kernel import convention
from qfuse.frontends.options import ImportOptions

# Stored pickles have this name.
_Interpreted = pickles_format1.Old


def interpret(
    source: Source,
    *,
    entry: str | None = None,
    outputs: Sequence[str] | None = None,
    reference: Literal["litert", "tflm"] = "litert",
    config: str | os.PathLike[str] | bytes | None = None,
    input_shapes: Sequence[Sequence[int]] | None = None,
) -> Model:
    """Like `compile`, but calls run the model's own ops on NumPy. It is slow, and it defines the right answer.

    A QDQ or fake-quantized model runs the integer layers that it compiles to.
    """
    with system.forks.postponed():
        options = import_options(entry, outputs, reference, config, input_shapes)
        return Model(Recipe(ModelFile.read(source), options, Interpreter()))


class Interpreter:
    keywords = None

    def __call__(self, file: ModelFile, options: ImportOptions, slow_path: Callable[..., Any]) -> Instance:
        return _InterpretedInstance(file, options, slow_path)


class _InterpretedInstance:
    arena_bytes = 0

    def __init__(self, file: ModelFile, options: ImportOptions, slow_path: Callable[..., Any]) -> None:
        if options.capacity:
            raise NeedsFixedLength("the right answer is that of a model's own shapes")
        module = file.load(options)
        self._slow_path, self.signature = slow_path, Signature.of(entry_function(module))
        self._function = entry_function(spell_out(module) if has_marks(module) else module)
        self.call: Callable[..., Any] = self._call
        self._state: list[ir.Array] = []
        self.restore(None)

    def _call(self, /, *inputs: Any, **named_inputs: object) -> Any:
        signature = self.signature
        if named_inputs or not signature.fits_exactly(inputs):
            return self._slow_path(*inputs, **named_inputs)
        if not signature.batchwise:
            return signature.pack(self._run(inputs))
        samples = [self._run([array[index : index + 1] for array in inputs]) for index in range(len(inputs[0]))]
        none = [
            np.empty((0, *shape[1:]), spec.dtype)
            for spec, shape in zip(signature.outputs, signature.output_shapes, strict=True)
        ]
        return signature.pack([np.concatenate(parts) for parts in zip(none, *samples, strict=True)])

    @ir.labelling_failures()
    def _run(self, inputs: Sequence[ir.Array]) -> list[ir.Array]:
        results = [np.array(result, order="C") for result in run_function(self._function, [*inputs, *self._state])]
        self._state = results[len(self.signature.outputs) :]
        return results[: len(self.signature.outputs)]

    def state(self) -> list[ir.Array]:
        return self._state

    def restore(self, state: Sequence[ir.Array] | None) -> None:
        arrays = [value.array for value in convention.state_of(self._function)] if state is None else state
        self._state = [array.reshape(spec.shape) for array, spec in zip(arrays, self.signature.state, strict=True)]
