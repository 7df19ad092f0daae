"""Races qfuse against ONNX Runtime and OpenVINO on random networks or on files, and lists the worst first.

usage: benchmarks/run networks [--seeds=A:B] [--threads=N] [--seconds=S] [MODEL.onnx ...]

The networks are those of tests/support/onnx_networks.py. A file with free sizes gets `--size` for each but a batch.
"""

import functools
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from absl import app, flags, logging

import qfuse
from benchmarks import peers
from benchmarks.suite import print_header, print_row
from qfuse import ir
from qfuse.api.profile import profile
from qfuse.api.samples import random_inputs
from qfuse.frontends.onnx.stages import NeedsStages
from qfuse.system import cpu_name
from qfuse.tools.cli.timing import time_in_turns
from tests.support.onnx_oracle import random_network

_SEEDS = flags.DEFINE_string("seeds", "0:0", "The random networks, from the first seed to before the second.")
_THREADS = flags.DEFINE_integer("threads", 1, "Threads for each runtime.", lower_bound=1)
_SECONDS = flags.DEFINE_float("seconds", 0.2, "How long each runtime runs each network.", lower_bound=0)
_SIZE = flags.DEFINE_integer("size", 128, "The value of a file's free sizes.", lower_bound=1)
_EXPLAINED = flags.DEFINE_integer("explained", 5, "For how many of the worst to list the slowest kernels.")


class Entrant(NamedTuple):
    title: str
    data: bytes
    # None for a file, whose inputs follow from its signature.
    inputs: Sequence[ir.Array] | None


class Result(NamedTuple):
    ratio: float
    title: str
    # Of ONNX Runtime, OpenVINO and qfuse. None for a peer that fails on the model.
    seconds: list[float | None]
    slowest_kernels: Callable[[], str]


def entrants(paths: Sequence[str]) -> Iterator[Entrant]:
    for seed in range(*map(int, _SEEDS.value.split(":"))):
        network = random_network(seed)
        yield Entrant(f"{seed}: {network.description}", network.model.SerializeToString(), network.inputs()[:1])
    for path in map(Path, paths):
        yield Entrant(path.stem, path.read_bytes(), None)


def race(entrant: Entrant) -> Result:
    model = qfuse.compile(entrant.data, threads=_THREADS.value, cache=False)
    shapes = [[n if n >= 0 else _SIZE.value if axis else 1 for axis, n in enumerate(x.shape)] for x in model.inputs]
    inputs = entrant.inputs or random_inputs(model.inputs, shapes)
    calls = [peer(entrant.data, inputs, _THREADS.value) for peer in (peers.onnx_runtime, peers.openvino_onnx)]
    calls.append(functools.partial(model, *inputs))
    timings = iter(time_in_turns(list(filter(None, calls)), _SECONDS.value))
    *theirs, ours = seconds = [next(timings).percentile_20 if call else None for call in calls]
    assert ours
    explain = functools.partial(slowest_kernels, entrant.data, [x.shape for x in inputs])
    return Result(min(filter(None, theirs)) / ours, entrant.title, seconds, explain)


def slowest_kernels(data: bytes, shapes: Sequence[Sequence[int]]) -> str:
    try:
        kernels = sorted(profile(data, seconds=_SECONDS.value, input_shapes=shapes), key=lambda each: -each.seconds)
    except NeedsStages:
        return "(it runs in stages)"
    total = sum(each.seconds for each in kernels)
    return "; ".join(f"{each.seconds / total:.0%} {each.plan} {each.loops}" for each in kernels[:3])


def main(arguments: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    results = sorted(map(race, entrants(arguments[1:])), key=lambda result: result.ratio)
    print_header("Network", "ONNX Runtime", "OpenVINO", "qfuse", "Ratio", "Slowest kernels")
    for place, result in enumerate(results):
        times = (f"{each * 1e6:,.0f}" if each else "fails" for each in result.seconds)
        print_row(
            result.title, *times, f"{result.ratio:.2f}", result.slowest_kernels() if place < _EXPLAINED.value else ""
        )
    mean = statistics.geometric_mean(result.ratio for result in results)
    print(f"\nGeometric mean {mean:.2f}; {sum(result.ratio < 1 for result in results)} of {len(results)} under 1.")
    print(f"{cpu_name()}, --threads={_THREADS.value}. Microseconds at the 20th percentile.")


if __name__ == "__main__":
    app.run(main)
