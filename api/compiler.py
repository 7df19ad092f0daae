"""Compiles a model to native code for this process."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal

from qfuse import ir
from qfuse.api import pipeline
from qfuse.api.loading import ModelFile, Source, entry_function, import_options
from qfuse.api.model import Model
from qfuse.api.signature import Signature
from qfuse.backends.cpu.host.program import emit_program
from qfuse.backends.cpu.runtime.entry import Port
from qfuse.backends.cpu.runtime.executable import Artifact, Executable
from qfuse.backends.cpu.runtime.machine import Machine, jit_machine
from qfuse.dialects.kernel import convention
from qfuse.frontends.options import ImportOptions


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
) -> Model:
    """Compiles a model, given as a path or as bytes. See docs/python.md for the keywords."""
    options = import_options(entry, outputs, reference, config, input_shapes)
    return Model(
        ModelFile.read(source), options, functools.partial(_Compiled, target_cpu, pipeline.Goal(threads, optimize))
    )


def build(module: ir.Operation, machine: Machine, goal: pipeline.Goal) -> Artifact:
    """Lowers the module in place, and generates its code."""
    pipeline.lower(module, machine.target, goal)
    function = entry_function(module)
    program = emit_program(function, machine.target, machine.is_x86, goal.threads)
    (arena_bytes,) = function.body.block.arguments[-1].shape
    return Artifact(
        machine.object_code(program.text),
        program.constants,
        arena_bytes,
        convention.initial_arena(function) or b"",
        program.threads,
    )


class _Compiled:
    def __init__(
        self,
        target_cpu: str,
        goal: pipeline.Goal,
        file: ModelFile,
        options: ImportOptions,
        slow_path: Callable[..., Any],
    ) -> None:
        machine, module = jit_machine(target_cpu), file.load(options)
        self.signature = signature = Signature.of(entry_function(module))
        artifact = build(module, machine, goal)
        self.arena_bytes, executable = artifact.arena_bytes, Executable(artifact, machine)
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
