"""Compiles a model to native code for this process."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from qfuse import ir
from qfuse.api import cache as disk_cache
from qfuse.api.loading import ModelFile, Source, entry_function, import_options
from qfuse.api.model import Model
from qfuse.api.signature import Signature
from qfuse.backends.cpu.runtime.entry import Port
from qfuse.backends.cpu.runtime.executable import Artifact, Executable
from qfuse.backends.cpu.runtime.machine import Machine, jit_machine
from qfuse.dialects.kernel import convention
from qfuse.frontends.options import ImportOptions

# The passes and the generators are imported only where they are used: a hit in the cache takes less time than that.
if TYPE_CHECKING:
    from qfuse.api.pipeline import Goal
    from qfuse.backends.cpu.host.program import Program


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
    cache: bool = True,
) -> Model:
    """Compiles a model, given as a path or as bytes. See docs/python.md for the keywords."""
    options = import_options(entry, outputs, reference, config, input_shapes)
    settings = _Settings(target_cpu, threads, optimize, cache)
    return Model(ModelFile.read(source), options, functools.partial(_Compiled, settings))


def generate(module: ir.Operation, machine: Machine, goal: Goal) -> tuple[Program, int, bytes]:
    """Lowers the module in place. Gives its program, the size of its arena, and the arena's start after a reset."""
    from qfuse.api import pipeline
    from qfuse.backends.cpu.host.program import emit_program

    pipeline.lower(module, machine.target, goal)
    function = entry_function(module)
    program = emit_program(function, machine.target, machine.is_x86, goal.threads)
    (arena_bytes,) = function.body.block.arguments[-1].shape
    return program, arena_bytes, convention.initial_arena(function) or b""


def build(module: ir.Operation, machine: Machine, goal: Goal) -> Artifact:
    """Lowers the module in place, and generates its code."""
    program, arena_bytes, initial_arena = generate(module, machine, goal)
    return Artifact(machine.object_code(program.text), program.constants, arena_bytes, initial_arena, program.threads)


class _Settings(NamedTuple):
    target_cpu: str
    threads: int
    optimize: Literal["speed", "memory"]
    cache: bool


def _find_or_build(settings: _Settings, file: ModelFile, options: ImportOptions, machine: Machine) -> disk_cache.Entry:
    key = disk_cache.key_of(file, options, machine, settings.threads, settings.optimize) if settings.cache else None
    if key and (found := disk_cache.load(key)):
        return found
    from qfuse.api.pipeline import Goal

    goal, module = Goal(settings.threads, settings.optimize), file.load(options)
    entry = disk_cache.Entry(Signature.of(entry_function(module)), build(module, machine, goal))
    if key:
        disk_cache.store(key, entry)
    return entry


class _Compiled:
    def __init__(
        self, settings: _Settings, file: ModelFile, options: ImportOptions, slow_path: Callable[..., Any]
    ) -> None:
        machine = jit_machine(settings.target_cpu)
        signature, artifact = _find_or_build(settings, file, options, machine)
        self.signature, self.arena_bytes, executable = signature, artifact.arena_bytes, Executable(artifact, machine)
        inputs = [
            Port(shape, spec.dtype, position in signature.written)
            for position, (spec, shape) in enumerate(zip(signature.inputs, signature.input_shapes, strict=True))
        ]
        outputs = [
            Port(shape, spec.dtype) for spec, shape in zip(signature.outputs, signature.output_shapes, strict=True)
        ]
        self.call = executable.builtin(inputs, outputs, signature.batchwise, slow_path, signature.result_type)
        self._executable = executable

    def state(self) -> bytes:
        return self._executable.state()

    def restore(self, state: bytes | None) -> None:
        self._executable.restore(state)
