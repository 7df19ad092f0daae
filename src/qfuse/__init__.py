"""Compiles quantized neural networks to native code that gives the reference answer, bit for bit."""

import importlib
from typing import TYPE_CHECKING

from qfuse.system import forks as _forks

if TYPE_CHECKING:
    from qfuse.api.compiler import compile
    from qfuse.api.interpreted import interpret
    from qfuse.api.model import Model
    from qfuse.api.quantizer.quantize import quantize
    from qfuse.api.signature import TensorSpec
    from qfuse.ir.diagnostics import Error, InternalError

__version__ = "0.1.0"
__all__ = ["Error", "InternalError", "Model", "TensorSpec", "compile", "interpret", "quantize"]

# Loaded on first use: the generator and the IR tools live under this package and must not pay for LLVM.
_HOMES = {
    "Error": "qfuse.ir.diagnostics",
    "InternalError": "qfuse.ir.diagnostics",
    "Model": "qfuse.api.model",
    "TensorSpec": "qfuse.api.signature",
    "compile": "qfuse.api.compiler",
    "interpret": "qfuse.api.interpreted",
    "quantize": "qfuse.api.quantizer.quantize",
    # Stored pickles call these, so they stay for good.
    "unpickle_model": "qfuse.api.model",
    "unpickle_outputs": "qfuse.api.signature",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'qfuse' has no attribute '{name}'")
    with _forks.postponed():
        found = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return found
