"""Times a model's one program for free sizes beside code for the very shape, and checks that their integers agree.

usage: benchmarks/run free_sizes [--seeds=A:B] [--seconds=S] [MODEL:SHAPE,... ...]

A shape such as 1x3x64x96 is that of every input. The seeds are those of random networks with a free batch and image.
"""

import functools
import statistics
from collections.abc import Iterator, Sequence

import numpy as np
from absl import app, flags, logging

import qfuse
from benchmarks.suite import print_header, print_row
from qfuse import ir
from qfuse.api.loading import Source
from qfuse.api.samples import random_inputs
from qfuse.tools.cli.timing import time_in_turns
from tests.support.onnx_oracle import random_network

_SEEDS = flags.DEFINE_string("seeds", "0:0", "The random networks, from the first seed to before the second.")
_SECONDS = flags.DEFINE_float("seconds", 0.2, "How long each program runs on each shape.", lower_bound=0)


def race(title: str, source: Source, shapes: Sequence[Sequence[int]]) -> Iterator[float]:
    free = qfuse.compile(source)
    for shape in shapes:
        every = [shape] * len(free.inputs)
        inputs, fixed = random_inputs(free.inputs, every), qfuse.compile(source, input_shapes=every)
        calls = [functools.partial(model, *inputs) for model in (free, fixed)]
        for ours, theirs in zip(*(_listed(call()) for call in calls), strict=True):
            if ours.dtype.kind != "f":
                np.testing.assert_array_equal(ours, theirs)
        slow, fast = (each.percentile_20 * 1e6 for each in time_in_turns(calls, _SECONDS.value))
        print_row(title, "x".join(map(str, shape)), f"{slow:,.1f}", f"{fast:,.1f}", f"{slow / fast:.2f}")
        yield slow / fast


def _listed(outputs: ir.Array | tuple[ir.Array, ...]) -> Sequence[ir.Array]:
    return outputs if isinstance(outputs, tuple) else [outputs]


def main(arguments: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    print_header("Model", "Shape", "Free, microseconds", "Fixed", "Ratio")
    ratios: list[float] = []
    for seed in range(*map(int, _SEEDS.value.split(":"))):
        network = random_network(seed, symbolic=True)
        ratios += race(f"{seed}: {network.description}", network.model.SerializeToString(), network.shapes[:1])
    for path, _, shapes in (argument.rpartition(":") for argument in arguments[1:]):
        ratios += race(path, path, [list(map(int, shape.split("x"))) for shape in shapes.split(",")])
    mean, over = statistics.geometric_mean(ratios), sum(ratio > 1.15 for ratio in ratios)
    print(f"\nGeometric mean {mean:.2f}; {over} of {len(ratios)} over 1.15; the worst is {max(ratios):.2f}.")


if __name__ == "__main__":
    app.run(main)
