"""A compiled model: its code and constants, and their life in this process."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.runtime.entry import Callee, Port, make_builtin
from qfuse.backends.cpu.runtime.machine import Machine
from qfuse.backends.cpu.runtime.memory import allocate
from qfuse.backends.cpu.runtime.pool import thread_pool
from qfuse.dialects.kernel.convention import ARENA_ALIGNMENT


@dataclass(frozen=True)
class Artifact:
    """Everything that compilation gives. `initial_arena` is the state after a reset, which starts the arena."""

    object_code: bytes
    constants: bytes
    arena_bytes: int
    initial_arena: bytes
    threads: int


def load_constants(constants: bytes, threads: int) -> ir.Array:
    memory = allocate(len(constants))
    memory[:] = np.frombuffer(constants, np.uint8)
    if threads > 1:
        # Code with parallel loops finds the pool in its first constants.
        memory[:16].view(np.uintp)[:2] = thread_pool(threads).addresses
    return memory


class Executable:
    """Each concurrent call takes an arena of its own. They are made as needed, and kept."""

    def __init__(self, artifact: Artifact, machine: Machine) -> None:
        self.artifact, self._machine = artifact, machine
        self._engine = machine.load(artifact.object_code)
        self.run_address: int = self._engine.get_function_address("run")
        self.constants = load_constants(artifact.constants, artifact.threads)
        self._free_arenas = (ctypes.c_void_p * 2)()
        self._arenas: list[ir.Array] = []
        # A call works on a copy of it at the start of its arena, and copies that back if it succeeds.
        self.state = allocate(len(artifact.initial_arena))
        self.state[:] = np.frombuffer(artifact.initial_arena, np.uint8)
        self._free_arenas[0] = self._new_arena()

    def _new_arena(self) -> int:
        memory = allocate(ARENA_ALIGNMENT + self.artifact.arena_bytes)
        self._arenas.append(memory)
        return int(memory.ctypes.data)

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
            self.state,
            inputs,
            outputs,
            batchwise,
            slow_path,
            self._new_arena,
            _fail,
            result_type,
        )
        return make_builtin(callee, self._machine, self)


def _fail() -> None:
    raise ir.Error("an index or a size that the model computed from its inputs is out of range")
