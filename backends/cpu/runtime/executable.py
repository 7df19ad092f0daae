"""A compiled model: its code and constants, and their life in this process."""

import ctypes
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.memory import Weight
from qfuse.backends.cpu.runtime.entry import Callee, Port, make_builtin
from qfuse.backends.cpu.runtime.machine import Machine
from qfuse.backends.cpu.runtime.memory import allocate
from qfuse.backends.cpu.runtime.pool import thread_pool
from qfuse.backends.cpu.runtime.weights import load_weights
from qfuse.dialects.kernel.convention import ARENA_ALIGNMENT
from qfuse.ir.limits import ARENA_BYTES
from qfuse.ir.sizes import limits, substitute


@dataclass(frozen=True)
class Artifact:
    """Everything that compilation gives. `initial_arena` is the state after a reset, which starts the arena.

    `arena_bytes` may be a free size.
    """

    object_code: bytes
    constants: bytes
    weights: dict[str, Weight]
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
    """Loaded code. Each concurrent call takes an arena of its own, which is kept until it is too small for a call.

    With free sizes, `arena_bytes` is what the smallest call needs, or with `largest` the largest call. `loaded` has the
    weights that the model's other programs have loaded, and this one's are added to it.
    """

    def __init__(
        self,
        artifact: Artifact,
        machine: Machine,
        unknowns: ir.Unknowns | None = None,
        largest: bool = False,
        loaded: MutableMapping[str, ir.Array] | None = None,
    ) -> None:
        load_weights(artifact.weights, {} if loaded is None else loaded)
        self.artifact, self._machine, self._unknowns = artifact, machine, unknowns
        self.arena_bytes = _arena_bytes(artifact.arena_bytes, unknowns, largest)
        # The last is the current one. A call may still be on its way to an earlier one.
        self._slow_paths: list[Callable[..., Any]] = []
        self._slow_path = ctypes.c_void_p()
        self._engine = machine.load(artifact.object_code)
        self.run_address: int = self._engine.get_function_address("run")
        self.constants = load_constants(artifact.constants, artifact.threads)
        for slot, data in artifact.weights.values():
            self.constants[slot : slot + 8].view(np.uintp)[0] = data.ctypes.data
        self._free_arenas = (ctypes.c_void_p * 2)()
        self._arenas: dict[int, ir.Array] = {}
        # A call works on a copy of it at the start of its arena, and copies that back if it succeeds.
        self.state = allocate(len(artifact.initial_arena))
        self.state[:] = np.frombuffer(artifact.initial_arena, np.uint8)
        self._free_arenas[0] = self._new_arena(0, self.arena_bytes)

    def _new_arena(self, old: int, size: int) -> int:
        """It replaces the one at the address `old`, if that is not 0. Growing by half keeps replacements rare."""
        size = max(size, self.arena_bytes, len(self._arenas.pop(old, b"")) * 3 // 2)
        memory = allocate(ARENA_ALIGNMENT + size)
        memory[:16].view(np.int64)[1] = size
        self._arenas[memory.ctypes.data] = memory
        return int(memory.ctypes.data)

    def hand_over_to(self, slow_path: Callable[..., Any]) -> None:
        if slow_path not in self._slow_paths:
            self._slow_paths.append(slow_path)
            self._slow_path.value = id(slow_path)

    def builtin(
        self,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        slow_path: Callable[..., Any],
        result_type: Callable[..., Any],
    ) -> Callable[..., Any]:
        self.hand_over_to(slow_path)
        callee = Callee(
            self.run_address,
            self.constants.ctypes.data,
            ctypes.addressof(self._free_arenas),
            ARENA_ALIGNMENT,
            self.state,
            inputs,
            outputs,
            self._unknowns,
            self.artifact.arena_bytes,
            ctypes.addressof(self._slow_path),
            self._new_arena,
            fail_out_of_range,
            result_type,
        )
        return make_builtin(callee, self._machine, self)


def _arena_bytes(size: int, unknowns: ir.Unknowns | None, largest: bool) -> int:
    if unknowns is None or largest:
        return min(limits(size)[1], ARENA_BYTES)
    return substitute(size, {name: max(limits(unknowns.declare(name))[0], 1) for name in unknowns.typical})


def fail_out_of_range() -> None:
    raise ir.Error("an index or a size that the model computed from its inputs is out of range")
