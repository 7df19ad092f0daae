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
        self._free_arenas = ctypes.c_void_p()
        self._arenas: list[ir.Array] = []
        self._add_arena()
        self.restore(None)

    def _add_arena(self) -> None:
        memory = allocate(ARENA_ALIGNMENT + self.artifact.arena_bytes)
        link, arena = ctypes.c_void_p.from_address(memory.ctypes.data), memory[ARENA_ALIGNMENT:]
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
