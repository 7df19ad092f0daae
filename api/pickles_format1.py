"""Opens the pickles of qfuse 0.1.0, which call `Model(file, options, backend)` and then set its state.

They name these classes. When one is renamed or changes its form, its old name must stay, bound to `Old`:

    qfuse.api.loading.ModelFile             qfuse.api.compiler._Compiled, _Settings
    qfuse.frontends.options.ImportOptions   qfuse.api.interpreted._Interpreted

The numbers and orders below are facts about that release, so they never follow today's code.
"""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from qfuse import ir
from qfuse.api.loading import ModelFile
from qfuse.api.signature import Signature

_IMPORT_KEYWORDS = ("entry", "outputs", "reference", "config", "input_shapes")
_SETTINGS = ("target_cpu", "threads", "optimize", "cache")
# Compiled models padded each array of their state to a multiple of this. Interpreted ones did not pad.
_STATE_ALIGNMENT = 64


class Old(tuple[Any, ...]):
    """Keeps what a pickle gives a named tuple or a dataclass."""

    def __new__(cls, *fields: Any) -> Self:
        return super().__new__(cls, fields)


def record_of(file: Sequence[Any], options: object, backend: Any) -> dict[str, Any]:
    """The record of format 2, before its state. External data and a config were stored as paths."""
    return {
        "format": 2,
        "name": file[1],
        "model": file[0],
        "external_data": ModelFile(file[0], file[1]).with_external_data().external,
        "import_keywords": {keyword: vars(options)[keyword] for keyword in _IMPORT_KEYWORDS},
        # The backend is the interpreter's class, or a `functools.partial` of the compiler's with its settings.
        "compile_keywords": None if backend is Old else dict(zip(_SETTINGS, backend.args[0], strict=True)),
    }


def state_of(data: bytes, signature: Signature) -> list[ir.Array]:
    """The arrays are row-major, in the order of an MLIR function's arguments or of a .tflite's first reads."""
    counts = [math.prod(spec.shape) for spec in signature.state]
    sizes = [count * spec.dtype.itemsize for count, spec in zip(counts, signature.state, strict=True)]
    if sum(sizes) != len(data):
        sizes = [size + -size % _STATE_ALIGNMENT for size in sizes]
    if sum(sizes) != len(data):
        raise ir.Error(f"the pickle holds {len(data)} bytes of state, which do not fit the model")
    starts = np.cumsum([0, *sizes])
    return [
        np.frombuffer(data, spec.dtype, count, start).reshape(spec.shape)
        for spec, count, start in zip(signature.state, counts, starts, strict=False)
    ]
