"""Memory for generated code to work in, and the addresses in this process that it refers to."""

import ctypes
from typing import Any

import numpy as np

from qfuse import ir, system
from qfuse.backends.cpu.codegen.function import Value


def allocate(size: int) -> ir.Array:
    """Zeroed bytes that start a page."""
    memory, alignment = system.map_memory(size)
    whole = np.frombuffer(memory, np.uint8)
    start = -whole.ctypes.data % alignment
    return whole[start : start + size]


def address(number: int) -> Value:
    return Value(f"inttoptr (i64 {number} to ptr)", "ptr")


def address_of(c_function: Any) -> Value:
    return address(ctypes.cast(c_function, ctypes.c_void_p).value or 0)


def address_of_python_function(name: str) -> Value:
    return address_of(getattr(ctypes.pythonapi, name))
