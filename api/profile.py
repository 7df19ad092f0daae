"""Times each kernel of a compiled model, as it runs among the others."""

import ctypes
import math
import time
from typing import Any, NamedTuple

import numpy as np

from qfuse import ir
from qfuse.api import pipeline
from qfuse.api.loading import ModelFile, Source, entry_function
from qfuse.api.signature import Signature
from qfuse.backends.cpu.host.program import emit_program
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.backends.cpu.runtime.memory import allocate
from qfuse.backends.cpu.runtime.peak import peak_macs_per_second
from qfuse.dialects.kernel import convention
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.frontends.options import ImportOptions


class KernelTiming(NamedTuple):
    layer: str
    # The generator and the tile, or "halo".
    plan: str
    # The sizes of the loops. A band's rows show as "?".
    loops: str
    # Multiply-accumulates in one run of the model, without those that bands repeat.
    macs: int
    seconds: float
    # The share of what a loop of nothing but the kernel's dot product reaches on this CPU.
    share_of_peak: float | None


def profile(
    source: Source, target_cpu: str = "host", optimize: Any = "speed", seconds: float = 1.0, **options: Any
) -> list[KernelTiming]:
    """On one thread, and on random inputs. `options` are the other keywords of `compile`."""
    machine, module = jit_machine(target_cpu), ModelFile.read(source).load(ImportOptions(**options))
    signature, work = Signature.of(entry_function(module)), dict[ir.Location, int]()

    def count_work(finished: ir.Pass, module: ir.Operation) -> None:
        for op in module.walk() if finished.FLAG == "cpu-lay-out" else ():
            if isinstance(op, kernel.FusedOp) and Plan.of(op).dot:
                work[op.location] = math.prod(op.bounds)

    pipeline.lower(module, machine.target, pipeline.Goal(1, optimize), count_work)
    function = entry_function(module)
    program = emit_program(function, machine.target, machine.is_x86, timed=True)
    engine = machine.load(machine.object_code(program.text))
    *ports, arena = (allocate(value.shaped.size * value.type.dtype.itemsize) for value in function.body.block.arguments)
    constants = allocate(len(program.constants))
    for memory, contents in ((constants, program.constants), (arena, convention.initial_arena(function) or b"")):
        memory[: len(contents)] = np.frombuffer(contents, np.uint8)
    for memory, spec in zip(ports, signature.inputs, strict=False):
        # Wider integers may be indices, for which only 0 is safe.
        high = 128 if spec.dtype.kind == "f" or spec.dtype.itemsize <= 2 else 1
        memory.view(spec.dtype)[:] = np.random.default_rng(0).integers(high, size=len(memory) // spec.dtype.itemsize)
    run = ctypes.CFUNCTYPE(ctypes.c_int32)(engine.get_function_address("run"))
    arguments = [ctypes.c_void_p(memory.ctypes.data) for memory in (arena, constants, *ports)]
    counters = np.ctypeslib.as_array(
        (ctypes.c_int64 * (len(program.calls) + 1)).from_address(engine.get_global_value_address("cycles"))
    )

    samples: list[ir.Array] = []
    start = time.perf_counter()
    while len(samples) < 3 or time.perf_counter() < start + seconds:
        counters[:-1] = 0
        run(*arguments)
        samples.append(counters.copy())
    # The last counter is the clock itself, read at the end of each run.
    tick = (time.perf_counter() - start) * (len(samples) - 1) / len(samples) / (samples[-1][-1] - samples[0][-1])
    times = np.percentile(np.array(samples)[:, :-1], 20, axis=0) * tick

    peaks = {dot.name: peak_macs_per_second(machine, dot) for dot in machine.target.dots}
    timings = []
    for (op, _), elapsed in zip(program.calls, times.tolist(), strict=True):
        if not isinstance(op, kernel.FusedOp):
            timings.append(KernelTiming(op.location.name, "halo", "", 0, elapsed, None))
            continue
        plan, loops = Plan.of(op), "x".join(str(bound) if bound >= 0 else "?" for bound in op.bounds)
        macs = work.get(op.location, 0) if plan.dot else 0
        share = macs / elapsed / peaks[plan.dot] if macs and elapsed else None
        timings.append(KernelTiming(op.location.name, str(plan), loops, macs, elapsed, share))
    return timings
