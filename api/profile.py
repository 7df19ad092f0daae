"""Times each kernel of a compiled model, as it runs among the others."""

import ctypes
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qfuse import ir
from qfuse.api.loading import ModelFile, Source, import_options
from qfuse.api.pipeline import Goal
from qfuse.api.reports.build import Build, Runner
from qfuse.api.reports.layers import Sample, SourceModel, label
from qfuse.api.samples import random_inputs
from qfuse.backends.cpu.host.program import emit_program
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.backends.cpu.runtime.peak import peak_macs_per_second
from qfuse.dialects.kernel import ops_gen as kernel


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
    """On one thread, and on random inputs. `options` are those of `import_options`."""
    model = SourceModel.load(ModelFile.read(source), import_options(**options))
    return list(time_kernels(Build(model, jit_machine(target_cpu), Goal(1, optimize)), seconds).values())


def time_kernels(build: Build, seconds: float, sample: Sample | None = None) -> dict[ir.Operation, KernelTiming]:
    """For each kernel and each halo, in order, on one thread."""
    machine, signature = build.machine, build.source.signature
    program = emit_program(build.function, machine.target, machine.is_x86, timed=True)
    runner = Runner(build.function, program, machine)
    if sample is None:
        sample = random_inputs(signature.inputs, signature.input_shapes)
    runner.feed(sample)
    times = _seconds_of_calls(runner, len(program.calls), seconds)

    peaks = {dot.name: peak_macs_per_second(machine, dot) for dot in machine.target.dots}
    timings: dict[ir.Operation, KernelTiming] = {}
    for (op, _), elapsed in zip(program.calls, times, strict=True):
        if not isinstance(op, kernel.FusedOp):
            timings[op] = KernelTiming(label(op.location), "halo", "", 0, elapsed, None)
            continue
        plan, loops = Plan.of(op), "x".join(str(bound) if bound >= 0 else "?" for bound in op.bounds)
        macs = build.origin(op).macs
        # A product on the general loop nest is held against the slowest dot product.
        share = macs / elapsed / peaks.get(plan.dot, min(peaks.values())) if macs and elapsed else None
        timings[op] = KernelTiming(label(op.location), str(plan), loops, macs, elapsed, share)
    return timings


def cliff(timings: Sequence[KernelTiming]) -> KernelTiming | None:
    """A kernel that takes over a third of the time, at under a tenth of its peak."""
    total = sum(each.seconds for each in timings)
    return next((each for each in timings if 3 * each.seconds > total and (each.share_of_peak or 1) < 0.1), None)


def _seconds_of_calls(runner: Runner, count: int, seconds: float) -> list[float]:
    address = runner.engine.get_global_value_address("cycles")
    counters = np.ctypeslib.as_array((ctypes.c_int64 * (count + 1)).from_address(address))
    samples: list[ir.Array] = []
    ends: list[float] = []
    while len(samples) < 3 or ends[-1] < ends[0] + seconds:
        counters[:-1] = 0
        runner.run()
        ends.append(time.perf_counter())
        samples.append(counters.copy())
    # The last counter is the clock itself, read at the end of each run.
    tick = (ends[-1] - ends[0]) / max(samples[-1][-1] - samples[0][-1], 1)
    return list(map(float, np.percentile(np.array(samples)[:, :-1], 20, axis=0) * tick))
