"""Compiles a model to native code for this process."""

from __future__ import annotations

import functools
import math
import os
import weakref
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from qfuse import ir, system
from qfuse.api import cache as disk_cache
from qfuse.api import pickles_format1
from qfuse.api.backend import Instance, Recipe
from qfuse.api.loading import ModelFile, Source, entry_function, import_options
from qfuse.api.model import Model, model_of
from qfuse.api.signature import Signature
from qfuse.backends.cpu.runtime.entry import Port
from qfuse.backends.cpu.runtime.executable import Artifact, Executable
from qfuse.backends.cpu.runtime.machine import Machine, jit_machine
from qfuse.dialects.func import interface
from qfuse.dialects.kernel import convention
from qfuse.frontends.options import ImportOptions
from qfuse.frontends.sizes import fixing_as_needed

# The passes and the generators are imported only where they are used: a hit in the cache takes less time than that.
if TYPE_CHECKING:
    from qfuse.api.pipeline import Goal
    from qfuse.backends.cpu.host.program import Program

# Stored pickles have these names.
_Compiled = _Settings = pickles_format1.Old


def compile(
    source: Source,
    *,
    threads: int = 1,
    optimize: Literal["speed", "memory"] = "speed",
    target_cpu: str = "host",
    entry: str | None = None,
    outputs: Sequence[str] | None = None,
    reference: Literal["litert", "tflm"] = "litert",
    config: str | os.PathLike[str] | bytes | None = None,
    input_shapes: Sequence[Sequence[int]] | None = None,
    max_sizes: Mapping[str, int] | None = None,
    state: Mapping[str, str] | None = None,
    cache: bool = True,
) -> Model:
    """Compiles a model, given as a path or as bytes. See docs/python.md for the keywords."""
    threads = int(threads) if isinstance(threads, np.integer) else threads
    with system.forks.postponed():
        options = import_options(entry, outputs, reference, config, input_shapes, max_sizes, state, free_sizes=True)
        return model_of(Recipe(ModelFile.read(source), options, Compiler(target_cpu, threads, optimize, cache)))


@ir.labelling_failures()
@system.few_collections()
def generate(
    module: ir.Operation, machine: Machine, goal: Goal, watched: bool = False, file: ModelFile | None = None
) -> tuple[Program, int, bytes]:
    """Lowers the module in place. Gives its program, the size of its arena, and the arena's start after a reset."""
    from qfuse.api import pipeline
    from qfuse.backends.cpu.host.program import emit_program

    pipeline.lower(module, machine.target, goal)
    if file:
        # Weights that the passes have converted are not read from it again.
        file.release()
    function = entry_function(module)
    program = emit_program(function, machine.target, machine.is_x86, goal.threads, watched=watched)
    (arena_bytes,) = function.body.block.arguments[-1].shape
    return program, arena_bytes, convention.initial_arena(function) or b""


@ir.labelling_failures()
def build(module: ir.Operation, machine: Machine, goal: Goal, file: ModelFile | None = None) -> Artifact:
    """Lowers the module in place, and generates its code."""
    program, arena_bytes, initial_arena = generate(module, machine, goal, watched=True, file=file)
    code = machine.object_code(program.text)
    return Artifact(code, program.constants, program.weights, arena_bytes, initial_arena, program.threads)


@dataclass(frozen=True)
class Compiler:
    target_cpu: str = "host"
    threads: int = 1
    optimize: Literal["speed", "memory"] = "speed"
    cache: bool = True

    @property
    def keywords(self) -> dict[str, Any]:
        return asdict(self)

    @functools.cached_property
    def _loaded_weights(self) -> MutableMapping[str, ir.Array]:
        """Each stays for as long as one of the model's programs reads it."""
        return weakref.WeakValueDictionary()

    def __call__(
        self, file: ModelFile, options: ImportOptions, slow_path: Callable[..., Any], together: bool
    ) -> Instance:
        machine = jit_machine(self.target_cpu)
        with system.few_collections():
            signature, artifact = _find_or_build(self, file, options, machine, together)
        file.release()
        is_bounded = options.max_sizes is not None
        executable = Executable(artifact, machine, signature.unknowns, is_bounded, self._loaded_weights)
        file.release()
        system.return_freed_memory()
        return _CompiledInstance(signature, executable, slow_path)


def _find_or_build(
    settings: Compiler, file: ModelFile, options: ImportOptions, machine: Machine, together: bool
) -> disk_cache.Entry:
    goal = settings.threads, settings.optimize, not together
    key = disk_cache.key_of(file, options, machine, *goal) if settings.cache else None
    if key and (found := disk_cache.load(key)):
        return found
    from qfuse.api.pipeline import Goal

    def attempt(options: ImportOptions, fixed_because: str) -> disk_cache.Entry:
        function = entry_function(module := file.load(options))
        signature, artifact = Signature.of(function), build(module, machine, Goal(*goal), file)
        reason, few = signature.fixed_because or fixed_because, interface.BETTER_TOGETHER in function.attributes
        return disk_cache.Entry(replace(signature, fixed_because=reason, better_together=few), artifact)

    entry = fixing_as_needed(options, attempt)
    if key:
        disk_cache.store(key, entry)
    return entry


class _CompiledInstance:
    def __init__(self, signature: Signature, executable: Executable, slow_path: Callable[..., Any]) -> None:
        self.signature = signature
        self.arena_bytes = executable.arena_bytes
        inputs = [
            Port(shape, spec.dtype, position in signature.written)
            for position, (spec, shape) in enumerate(zip(signature.inputs, signature.input_shapes, strict=True))
        ]
        outputs = [
            Port(shape, spec.dtype) for spec, shape in zip(signature.outputs, signature.output_shapes, strict=True)
        ]
        self.call = executable.builtin(inputs, outputs, slow_path, signature.result_type)
        self._executable = executable
        self._initial_state = executable.artifact.initial_arena

    def hand_over_to(self, call: Callable[..., Any]) -> None:
        self._executable.hand_over_to(call)

    def _views(self, memory: ir.Array) -> list[ir.Array]:
        specs = self.signature.state
        starts = convention.state_offsets(math.prod(spec.shape) * spec.dtype.itemsize for spec in specs)
        return [np.ndarray(spec.shape, spec.dtype, memory, start) for spec, start in zip(specs, starts, strict=False)]

    def state(self) -> list[ir.Array]:
        return self._views(self._executable.state.copy())

    def restore(self, state: Sequence[ir.Array] | None) -> None:
        memory = np.frombuffer(self._initial_state, np.uint8).copy()
        for view, array in zip(self._views(memory), state or (), strict=False):
            view[...] = array.reshape(view.shape)
        # A memoryview copies without letting go of the GIL, so no fork sees half of it.
        self._executable.state.data[:] = memory.data
