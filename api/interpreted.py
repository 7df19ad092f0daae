"""Runs a model on the interpreter."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qfuse.api.loading import ModelFile, Source, entry_function
from qfuse.api.model import Model
from qfuse.api.signature import Signature
from qfuse.backends.interpreter.evaluator import run_function
from qfuse.frontends.options import ImportOptions


def interpret(source: Source, *, entry: str | None = None, outputs: Sequence[str] | None = None) -> Model:
    """Like `compile`, but calls run the model's own ops on NumPy. It is slow, and it defines the right answer."""
    function = entry_function(
        ModelFile.read(source).load(ImportOptions(entry, None if outputs is None else tuple(outputs)))
    )
    signature = Signature.of(function)

    def call(*inputs: object, **named_inputs: object) -> Any:
        results = run_function(function, signature.bind(inputs, named_inputs))
        return signature.pack([np.array(result, order="C") for result in results])

    return Model(signature, call)
