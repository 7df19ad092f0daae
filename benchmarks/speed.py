"""Races qfuse against LiteRT (XNNPACK) and OpenVINO, in turns in one process, and prints a Markdown table.

usage: benchmarks/run speed [MODEL ...] [--threads=N] [--target_cpu=CPU] [--seconds=S]

A MODEL is a .tflite file or a name in the model zoo; the default is the speed suite.
The exit status is 1 if qfuse refuses a model, or differs from LiteRT's reference kernels in any value.
"""

import functools
import statistics
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import app, flags

import qfuse
from benchmarks import peers
from benchmarks.suite import SPEED_SUITE, find_models, print_header, print_row
from qfuse import ir
from qfuse.api.samples import random_inputs
from qfuse.system import cpu_name
from qfuse.tools.cli.inputs import Arguments
from qfuse.tools.cli.timing import time_in_turns

_THREADS = flags.DEFINE_integer("threads", 1, "Threads for each runtime.", lower_bound=1)
_TARGET_CPU = flags.DEFINE_string("target_cpu", "host", "The CPU that qfuse compiles for. The peers use the host's.")
_OPENVINO = flags.DEFINE_bool("openvino", True, "Race OpenVINO too. It cannot read every model.")
_SECONDS = flags.DEFINE_float("seconds", 3.0, "How long each runtime runs each model.", lower_bound=0)

_LEGEND = """\
Microseconds at the 20th percentile: the peers at their bare invoke, qfuse through its Python call. The ratio is the
faster peer's time over qfuse's. Wrong values are each runtime's outputs, for seeded noise, that differ from those of
LiteRT's reference kernels. The last column counts the convolutions and products that OpenVINO chooses to run on 8-bit
integers; it runs the others in floats."""


class Race(NamedTuple):
    """Each list is for the peers, and then qfuse."""

    seconds: list[float]
    wrong_values: list[int]
    values: int
    openvino_int8_layers: str

    @property
    def ratio(self) -> float:
        *theirs, ours = self.seconds
        return min(theirs) / ours


def race(path: Path) -> Race:
    model = qfuse.compile(path, threads=_THREADS.value, target_cpu=_TARGET_CPU.value, cache=False)
    noise = random_inputs(model.inputs)
    arguments = Arguments.of(model.inputs, noise)
    call = functools.partial(model, *arguments.positional, **arguments.named)

    inputs = [noise[index] for index in peers.file_order(path, [spec.name for spec in model.inputs], "inputs")]
    rivals = [
        start(path, inputs, _THREADS.value) for start in (peers.litert, peers.openvino_cpu)[: 1 + _OPENVINO.value]
    ]
    results = [call()] if len(model.outputs) == 1 else call()
    ours = [results[index] for index in peers.file_order(path, [spec.name for spec in model.outputs], "outputs")]
    expected = peers.reference(path, inputs)
    wrong = [_count_wrong(outputs, expected) for outputs in (*(rival.outputs() for rival in rivals), ours)]

    timings = time_in_turns([*(rival.invoke for rival in rivals), call], _SECONDS.value)
    return Race(
        [each.percentile_20 for each in timings], wrong, sum(each.size for each in expected), rivals[-1].int8_layers
    )


def _count_wrong(outputs: Sequence[ir.Array], expected: Sequence[ir.Array]) -> int:
    return sum(
        int(np.count_nonzero(actual != right)) if actual.shape == right.shape else right.size
        for actual, right in zip(outputs, expected, strict=True)
    )


def main(argv: list[str]) -> int:
    paths = find_models(argv[1:] or SPEED_SUITE)
    litert, openvino = (metadata.version(name) for name in ("ai-edge-litert", "openvino"))
    print_header(
        "Model",
        *[f"LiteRT {litert}", f"OpenVINO {openvino}"][: 1 + _OPENVINO.value],
        "qfuse",
        "Ratio",
        "Wrong values",
        "OpenVINO's int8 layers",
    )
    races, refusals = [], []
    for path in paths:
        try:
            result = race(path)
        except qfuse.Error as error:
            refusals.append(f"- {path.stem} was refused: {error}")
            continue
        races.append(result)
        times = (f"{seconds * 1e6:,.{int(seconds < 1e-4)}f}" for seconds in result.seconds)
        wrong = " / ".join(f"{count:,}" for count in result.wrong_values)
        print_row(
            path.stem, *times, f"{result.ratio:.2f}", f"{wrong} of {result.values:,}", result.openvino_int8_layers
        )
    if races:
        mean = statistics.geometric_mean(each.ratio for each in races)
        print_row(f"Geometric mean of {len(races)}", *[""] * (2 + _OPENVINO.value), f"**{mean:.2f}**", "", "")

    print(f"\n{cpu_name()}, --threads={_THREADS.value}, --target_cpu={_TARGET_CPU.value}.")
    print(_LEGEND)
    if refusals:
        print("", *refusals, sep="\n")
    return int(bool(refusals) or any(each.wrong_values[-1] for each in races))


if __name__ == "__main__":
    app.run(main)
