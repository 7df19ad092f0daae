"""Runs a model whose data decides a shape or a branch, as a chain of programs. See `frontends/onnx/stages.py`."""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qfuse.api.dispatch import Dispatcher
from qfuse.api.signature import Unfinished
from qfuse.dialects.func import interface
from qfuse.system import forks

# How many stages after the first keep their code.
_MOST_STAGES = 64
# Sizes of 0 and 1 break what code for a free size takes for granted, and a huge one stands for "all".
_FREE = range(2, 2**31 - 1)


class Stages:
    def __init__(self, first: Dispatcher) -> None:
        self._first, self._names = first, [spec.name for spec in first.signature.inputs]
        self._stage = functools.lru_cache(_MOST_STAGES)(self._compile)

    def _compile(self, given: tuple[Any, ...]) -> tuple[Dispatcher, Sequence[str]]:
        recipe = self._first.recipe
        if self._stage.cache_info().currsize == _MOST_STAGES and recipe.backend.keywords is not None:
            message = f"{recipe.file.name} is compiled again for each new value of {given[-1][0]!r}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        with forks.postponed():
            stage = Dispatcher(recipe._replace(options=replace(recipe.options, given=given, input_shapes=None)))
        return stage, [spec.name for spec in stage.signature.inputs]

    def call(self, /, *inputs: object, **named_inputs: object) -> Any:
        if named_inputs or len(inputs) != len(self._names):
            inputs = tuple(self._first.signature.order(inputs, named_inputs))
        arrays, results = dict(zip(self._names, inputs, strict=True)), self._first.first.call(*inputs)
        given: tuple[Any, ...] = ()
        while type(results) is Unfinished:
            signature, outputs = results
            for position in range(1, len(outputs)):
                if name := signature.outputs[position].name:
                    arrays[name] = outputs[position]
                    given += ((name, None),)
            name, numbers = signature.outputs[0].name, outputs[0].ravel().tolist()
            for position, number in enumerate(numbers if signature.gives_sizes else ()):
                if number in _FREE:
                    arrays[interface.size_input(name, position)] = np.empty((number, 0), np.int8)
                    numbers[position] = None
            stage, names = self._stage(given := (*given, (name, tuple(numbers))))
            results = stage.first.call(*map(arrays.__getitem__, names))
        return results
