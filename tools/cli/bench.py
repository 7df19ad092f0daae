"""Compiles a model, and times the compiler and the Python call.

usage: qfuse bench MODEL [--input=x.npy ...] [--seconds=S] [flags]

Without --input, the model runs on seeded random data.

example: qfuse bench kws.tflite --seconds=5
"""

import functools
import time

from absl import flags

from qfuse.tools.cli import compile_flags, inputs
from qfuse.tools.cli.timing import cpu_name, format_seconds, time_in_turns


def define_flags(values: flags.FlagValues) -> None:
    inputs.define(values)
    flags.DEFINE_float("seconds", 1.0, "How long to keep calling the model.", flag_values=values)
    flags.register_validator("seconds", lambda seconds: 0 <= seconds <= 3600, "it must be from 0 to 3600", values)
    compile_flags.define(values)


def execute(path: str, values: flags.FlagValues) -> None:
    start = time.perf_counter()
    model = compile_flags.compile_model(path, values)
    compile_seconds = time.perf_counter() - start
    arguments = inputs.arguments(model.inputs, values)
    (timing,) = time_in_turns([functools.partial(model, *arguments.positional, **arguments.named)], values.seconds)
    print(f"model    {path}")
    print(f"cpu      {cpu_name()}")
    print(f"compile  {format_seconds(compile_seconds)}")
    print(f"arena    {model.arena_bytes:,} bytes")
    spread = f"20th percentile of {timing.calls:,} calls; median {format_seconds(timing.median)}"
    print(f"call     {format_seconds(timing.percentile_20)} ({spread})")
