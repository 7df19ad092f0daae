"""A compiled model: its code and constants, and their life in this process."""

import contextlib
import ctypes
import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.runtime.entry import Callee, Port, make_builtin
from qfuse.backends.cpu.runtime.machine import Machine
from qfuse.dialects.kernel.convention import ARENA_ALIGNMENT

_HUGE_PAGE = 2**21


@dataclass(frozen=True)
class Artifact:
    """Everything that compilation gives. `initial_arena` is the state after a reset, which starts the arena."""

    object_code: bytes
    constants: bytes
    arena_bytes: int
    initial_arena: bytes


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


class Executable:
    """Each concurrent call takes an arena of its own. They are made as needed, and kept."""

    def __init__(self, artifact: Artifact, machine: Machine) -> None:
        self.artifact, self._machine = artifact, machine
        self._engine = machine.load(artifact.object_code)
        self.run_address: int = self._engine.get_function_address("run")
        self.constants = allocate(len(artifact.constants))
        self.constants[:] = np.frombuffer(artifact.constants, np.uint8)
        self._free_arenas = ctypes.c_void_p()
        self._arenas: list[ir.Array] = []
        self._add_arena()
        self.restore(None)

    def _add_arena(self) -> None:
        memory = allocate(ARENA_ALIGNMENT + self.artifact.arena_bytes)
        link, arena = ctypes.c_void_p.from_buffer(memory), memory[ARENA_ALIGNMENT:]
        self._arenas.append(arena)
        address = ctypes.addressof(link)
        # No call comes between reading the head and writing it, so no other thread can.
        link.value, self._free_arenas.value = self._free_arenas.value, address

    def state(self) -> bytes:
        """Calls of a model with state take turns, so it never has a second arena."""
        return self._arenas[0][: len(self.artifact.initial_arena)].tobytes()

    def restore(self, state: bytes | None) -> None:
        state = self.artifact.initial_arena if state is None else state
        self._arenas[0][: len(state)] = np.frombuffer(state, np.uint8)

    def builtin(
        self,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        batchwise: bool,
        slow_path: Callable[..., Any],
        result_type: type[Any],
    ) -> Callable[..., Any]:
        callee = Callee(
            self.run_address,
            self.constants.ctypes.data,
            ctypes.addressof(self._free_arenas),
            ARENA_ALIGNMENT,
            inputs,
            outputs,
            batchwise,
            slow_path,
            self._add_arena,
            _fail,
            result_type,
        )
        return make_builtin(callee, self._machine, self)


def _fail() -> None:
    raise ir.Error("an index or a size that the model computed from its inputs is out of range")
