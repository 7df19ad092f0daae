"""Races qfuse's default build against those for two threads and for memory, and prints a Markdown table.

usage: benchmarks/run goals [MODEL ...] [--target_cpu=CPU]
"""

import functools

from absl import app, flags

import qfuse
from benchmarks.suite import SPEED_SUITE, find_models, print_header, print_row
from qfuse.api.samples import random_inputs
from qfuse.system import cpu_name
from qfuse.tools.cli.inputs import Arguments
from qfuse.tools.cli.timing import time_in_turns

_TARGET_CPU = flags.DEFINE_string("target_cpu", "host", "The CPU to compile for.")
_SECONDS = flags.DEFINE_float("seconds", 1.0, "How long each build runs each model.", lower_bound=0)


def main(argv: list[str]) -> None:
    print_header("Model", "Speed-up on two threads", "Arena bytes", "Arena bytes for memory", "Time for memory")
    for path in find_models(argv[1:] or SPEED_SUITE):
        build = functools.partial(qfuse.compile, path, target_cpu=_TARGET_CPU.value, cache=False)
        models = build(), build(threads=2), build(optimize="memory")
        arguments = Arguments.of(models[0].inputs, random_inputs(models[0].inputs))
        calls = [functools.partial(model, *arguments.positional, **arguments.named) for model in models]
        plain, threaded, small = (timing.percentile_20 for timing in time_in_turns(calls, _SECONDS.value))
        arenas = (f"{model.arena_bytes:,}" for model in models[::2])
        print_row(path.stem, f"{plain / threaded:.2f}", *arenas, f"{small / plain:.2f}")
    print(
        f"\n{cpu_name()}, --target_cpu={_TARGET_CPU.value}. Times are relative to the default build's, on one thread."
    )


if __name__ == "__main__":
    app.run(main)
