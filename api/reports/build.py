"""Lowers a model as `compile` does, and remembers where each kernel came from. Runs the result on memory of its own."""

import ctypes
from collections.abc import Callable

import numpy as np

from qfuse import ir
from qfuse.api import pipeline
from qfuse.api.loading import entry_function
from qfuse.api.reports.kernels import Origin
from qfuse.api.reports.layers import Sample, SourceModel
from qfuse.backends.cpu.host.program import Program, emit_program
from qfuse.backends.cpu.passes_gen import CpuSpreadChannels
from qfuse.backends.cpu.runtime.executable import load_constants
from qfuse.backends.cpu.runtime.machine import Machine
from qfuse.backends.cpu.runtime.memory import allocate
from qfuse.dialects.kernel import convention
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import kernels_in
from qfuse.dialects.quant.specs import WHY_FLOAT
from qfuse.transforms.quantize.passes_gen import XlaHloMaterializeQuant

# On a kernel, while it is lowered: its position among the origins. Its copies keep it.
_ORIGIN = "qfuse.origin"

Observer = Callable[[ir.Pass, ir.Operation], None]


class Build:
    def __init__(
        self, source: SourceModel, machine: Machine, goal: pipeline.Goal, observe: Observer | None = None
    ) -> None:
        self.source, self.machine, self.goal = source, machine, goal
        origins: list[Origin] = []
        reasons: dict[ir.Location, str] = {}

        def note(finished: ir.Pass, module: ir.Operation) -> None:
            if observe:
                observe(finished, module)
            for op in module.walk() if isinstance(finished, XlaHloMaterializeQuant) else ():
                if isinstance(reason := op.attributes.get(WHY_FLOAT), ir.StringAttr):
                    reasons.setdefault(op.location, reason.value)
            for op in kernels_in(module) if isinstance(finished, CpuSpreadChannels) else ():
                op.attributes[_ORIGIN] = ir.IntegerAttr(len(origins), ir.I64)
                origins.append(Origin.of(op, source.layers, machine.target, reasons))

        self._module = source.module.clone()
        pipeline.lower(self._module, machine.target, goal, note)
        self.function = entry_function(self._module)
        self.kernels = kernels_in(self.function)
        # The attribute must go, or kernels that share their code in a plain build would not do so here.
        positions = {op: op.attributes.pop(_ORIGIN, None) for op in self.kernels}
        self._origins = {op: origins[at.value] for op, at in positions.items() if isinstance(at, ir.IntegerAttr)}

    def origin(self, op: kernel.FusedOp) -> Origin:
        return self._origins.get(op) or Origin.of_copy(op, self.source.layers)

    def program(self) -> Program:
        return emit_program(self.function, self.machine.target, self.machine.is_x86, self.goal.threads)


def buffers_for(function: ir.Operation) -> list[ir.Array]:
    """An array for each argument of a lowered function: the inputs, the outputs, and the arena after a reset."""
    buffers = [
        allocate(value.shaped.size * value.type.dtype.itemsize).view(value.type.dtype).reshape(value.shape)
        for value in function.regions[0].block.arguments
    ]
    initial = convention.initial_arena(function) or b""
    buffers[-1][: len(initial)] = np.frombuffer(initial, np.int8)
    return buffers


class Runner:
    """A program loaded into this process. `buffers` are its function's arguments, and keep its state."""

    def __init__(self, function: ir.Operation, program: Program, machine: Machine) -> None:
        self.engine, self.buffers = machine.load(machine.object_code(program.text)), buffers_for(function)
        self._constants = load_constants(program.constants, program.threads)
        *ports, arena = self.buffers
        self._arguments = [ctypes.c_void_p(memory.ctypes.data) for memory in (arena, self._constants, *ports)]
        self._run = ctypes.CFUNCTYPE(ctypes.c_int32)(self.engine.get_function_address("run"))

    def feed(self, sample: Sample) -> None:
        for buffer, array in zip(self.buffers, sample, strict=False):
            buffer[...] = np.reshape(array, buffer.shape)

    def run(self) -> bool:
        """Whether it ran to its end."""
        return not self._run(*self._arguments)
