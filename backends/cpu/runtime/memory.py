"""Memory for generated code to work in, and the addresses in this process that it refers to."""

import contextlib
import ctypes
import mmap

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Value

_HUGE_PAGE = 2**21


def allocate(size: int) -> ir.Array:
    """Zeroed bytes that start a page. Large ones ask for huge pages, which spare the TLB on every run."""
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE // 8 and hasattr(mmap, "MADV_HUGEPAGE") else 1
    memory = mmap.mmap(-1, max(size + -size % alignment + alignment - 1, 1), access=mmap.ACCESS_COPY)
    if alignment > 1:
        # A kernel without huge pages refuses the advice.
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, np.uint8)
    start = -whole.ctypes.data % alignment
    return whole[start : start + size]


def address(number: int) -> Value:
    return Value(f"inttoptr (i64 {number} to ptr)", "ptr")


def address_of_python_function(name: str) -> Value:
    return address(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0)
