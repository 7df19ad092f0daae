"""Compiles a model, and times the compiler, the Python call and each kernel.

usage: qfuse bench MODEL [--input=x.npy ...] [--seconds=S] [flags]

Without --input, the model runs on seeded random data.

example: qfuse bench kws.tflite --seconds=5
"""

import functools
import time
from dataclasses import replace

from absl import flags

from qfuse.api.model import example_shapes
from qfuse.api.pipeline import Goal
from qfuse.api.profile import cliff, time_kernels
from qfuse.api.reports.build import Build
from qfuse.system import cpu_name
from qfuse.tools.cli import compile_flags, inputs
from qfuse.tools.cli.job import Job, samples_of
from qfuse.tools.cli.terminal import printable, table
from qfuse.tools.cli.timing import format_seconds, time_in_turns


def define_flags(values: flags.FlagValues) -> None:
    inputs.define(values)
    flags.DEFINE_float("seconds", 1.0, "How long to keep calling the model.", flag_values=values)
    flags.register_validator("seconds", lambda seconds: 0 <= seconds <= 3600, "it must be from 0 to 3600", values)
    flags.DEFINE_bool("kernels", True, "Then time each kernel, on one thread, for as long again.", values)
    compile_flags.define(values)
    values.set_default("cache", False)  # A hit would pass for the time to compile.


def execute(path: str, values: flags.FlagValues) -> None:
    start = time.perf_counter()
    model = compile_flags.compile_model(path, values)
    compile_seconds = time.perf_counter() - start
    arguments = inputs.arguments(model.inputs, values, example_shapes(model))
    (timing,) = time_in_turns([functools.partial(model, *arguments.positional, **arguments.named)], values.seconds)
    print(f"model    {printable(path)}")
    print(f"cpu      {cpu_name()}")
    print(f"compile  {format_seconds(compile_seconds)}")
    print(f"arena    {model.arena_bytes:,} bytes")
    spread = f"20th percentile of {timing.calls:,} calls; median {format_seconds(timing.median)}"
    print(f"call     {format_seconds(timing.percentile_20)} ({spread})")
    if values.kernels:
        print(f"\n{_kernel_table(Job.of(path, values), arguments, values.seconds)}")


def _kernel_table(job: Job, arguments: inputs.Arguments, seconds: float) -> str:
    job = job._replace(options=replace(job.options, first_stage=True))
    sample = samples_of(job.source().signature, arguments)[0]
    build = Build(source := job.source(sample), job.machine, Goal(1, job.goal.optimize))
    timings = time_kernels(build, seconds, sample)
    total = sum(timing.seconds for timing in timings.values()) or 1
    slow = cliff(list(timings.values()))
    rows = [["#", "us", "share", "GMAC/s", "of peak", "plan", "loops", "layer"]]
    for number, op in enumerate(build.kernels):
        each = timings.pop(op)
        rate = f"{each.macs / each.seconds / 1e9:.1f}" if each.macs and each.seconds else ""
        peak = f"{each.share_of_peak:.0%}" if each.share_of_peak else ""
        time_taken = [f"{each.seconds * 1e6:,.2f}", f"{each.seconds / total:.1%}"]
        rows.append(
            [str(number), *time_taken, rate, peak, each.plan, each.loops, printable(build.origin(op).layers[0], 50)]
        )
    if halos := sum(timing.seconds for timing in timings.values()):
        rows.append(["", f"{halos * 1e6:,.2f}", f"{halos / total:.1%}", "", "", "padding", "", "all layers"])
    text = f"stage    {printable(source.stage_note)}\n\n" * bool(source.stage_note) + table(">>>>><<<", rows)
    if not slow:
        return text
    return (
        f"{text}\n\nwarning: {printable(slow.layer, 50) or 'one kernel'} takes "
        f"{slow.seconds / total:.0%} of the time, at {slow.share_of_peak:.1%} of its peak"
    )
