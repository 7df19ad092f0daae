"""Races qfuse against ONNX Runtime's default session, in turns in one process, and prints a Markdown table.

usage: benchmarks/run onnx_speed [--threads=N] [--seconds=S]

The models are ResNet-18 from the model zoo, and all-MiniLM-L6-v2 from Hugging Face, compiled once for all lengths.
"""

import functools
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
from absl import app, flags, logging

import qfuse
from benchmarks.suite import print_header, print_row
from qfuse import ir
from qfuse.api.samples import random_inputs
from qfuse.system import cpu_name
from qfuse.tools.cli.timing import time_in_turns
from tests.support.shared import SHARED

_THREADS = flags.DEFINE_integer("threads", 1, "Threads for each runtime.", lower_bound=1)
_SECONDS = flags.DEFINE_float("seconds", 2.0, "How long each runtime runs each input.", lower_bound=0)
_LENGTHS = (3, 12, 40, 100, 200, 350, 512)


class Rivals:
    def __init__(self, path: str | Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = _THREADS.value
        self._session = onnxruntime.InferenceSession(path, options)
        self.model = qfuse.compile(path, threads=_THREADS.value, cache=False)

    def race(self, title: str, inputs: Sequence[ir.Array]) -> None:
        feeds = {spec.name: array for spec, array in zip(self.model.inputs, inputs, strict=True)}
        calls = [functools.partial(self._session.run, None, feeds), functools.partial(self.model, *inputs)]
        # The first call of a length may compile.
        self.model(*inputs)
        theirs, ours = (timing.percentile_20 for timing in time_in_turns(calls, _SECONDS.value))
        print_row(title, f"{theirs * 1e3:.2f}", f"{ours * 1e3:.2f}", f"{theirs / ours:.2f}")


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    print_header("Model", f"ONNX Runtime {onnxruntime.__version__}", "qfuse", "Ratio")
    resnet = Rivals(SHARED / "models" / "onnx" / "resnet18_qdq.onnx")
    resnet.race("resnet18_qdq", random_inputs(resnet.model.inputs))
    encoder = Rivals(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    for length in _LENGTHS:
        tokens = np.random.default_rng(length).integers(1000, 20_000, (1, length))
        encoder.race(f"MiniLM, {length} tokens", [tokens, np.ones_like(tokens), np.zeros_like(tokens)])
    print(f"\n{cpu_name()}, --threads={_THREADS.value}. Milliseconds at the 20th percentile.")


if __name__ == "__main__":
    app.run(main)
