"""Runs a model on the interpreter."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from qfuse import ir, system
from qfuse.api import pickles_format1
from qfuse.api.backend import Instance, Recipe
from qfuse.api.loading import ModelFile, Source, entry_function, import_options
from qfuse.api.model import Model, model_of
from qfuse.api.pipeline import has_marks, spell_out
from qfuse.api.signature import Signature
from qfuse.backends.interpreter.evaluator import run_function
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.kernel import convention
from qfuse.frontends.options import ImportOptions
from qfuse.frontends.sizes import fixing_as_needed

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
    state: Mapping[str, str] | None = None,
) -> Model:
    """Like `compile`, but calls run the model's own ops on NumPy. It is slow, and it defines the right answer.

    A QDQ or fake-quantized model runs the integer layers that it compiles to.
    """
    with system.forks.postponed():
        options = import_options(entry, outputs, reference, config, input_shapes, state=state, free_sizes=True)
        return model_of(Recipe(ModelFile.read(source), options, Interpreter()))


class Interpreter:
    keywords = None

    def __call__(
        self, file: ModelFile, options: ImportOptions, slow_path: Callable[..., Any], together: bool
    ) -> Instance:
        return _InterpretedInstance(file, options, slow_path)


class _InterpretedInstance:
    arena_bytes = 0

    def __init__(self, file: ModelFile, options: ImportOptions, slow_path: Callable[..., Any]) -> None:
        def attempt(options: ImportOptions, fixed_because: str) -> tuple[Signature, func.FuncOp]:
            signature = Signature.of(entry_function(module := file.load(options)))
            signature = replace(signature, fixed_because=signature.fixed_because or fixed_because)
            return signature, entry_function(spell_out(module) if has_marks(module) else module)

        self._slow_path, (self.signature, self._function) = slow_path, fixing_as_needed(options, attempt)
        self.call: Callable[..., Any] = self._call
        self._state: list[ir.Array] = []
        self.restore(None)

    def hand_over_to(self, call: Callable[..., Any]) -> None:
        self._slow_path = call

    def _call(self, /, *inputs: Any, **named_inputs: object) -> Any:
        signature = self.signature
        if named_inputs or not signature.fits_exactly(inputs):
            return self._slow_path(*inputs, **named_inputs)
        return signature.pack(self._run(inputs))

    @ir.labelling_failures()
    def _run(self, inputs: Sequence[ir.Array]) -> list[ir.Array]:
        results = [np.array(result, order="C") for result in run_function(self._function, [*inputs, *self._state])]
        self._state = results[len(self.signature.outputs) :]
        return [array.view(spec.dtype) for array, spec in zip(results, self.signature.outputs, strict=False)]

    def state(self) -> list[ir.Array]:
        return self._state

    def restore(self, state: Sequence[ir.Array] | None) -> None:
        arrays = [value.array for value in convention.state_of(self._function)] if state is None else state
        self._state = [array.reshape(spec.shape) for array, spec in zip(arrays, self.signature.state, strict=True)]
