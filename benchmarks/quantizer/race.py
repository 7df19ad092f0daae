"""Quantizes float models with qfuse, ONNX Runtime and NNCF, and prints a Markdown table for each.

usage: benchmarks/run quantizer.race FOLDER [MODEL ...] [--samples=N] [--recipes=A,B] [--again=A,B] [--seconds=S]

`export.py` writes the float models into FOLDER. Each quantized file is kept there with its error and the time that it
took to make, so a second run only times the files in qfuse.
"""

import contextlib
import functools
import io
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

# Before NumPy loads.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import onnx
import onnxruntime
from absl import app, flags, logging
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import qfuse
from benchmarks.peers import openvino
from benchmarks.quantizer import recipes
from benchmarks.quantizer.models import SAMPLES, samples_for
from benchmarks.quantizer.samples import Sample, crops
from benchmarks.suite import print_header, print_row
from qfuse import ir
from qfuse.system import cpu_name
from qfuse.tools.cli.timing import time_in_turns

_AGAIN = flags.DEFINE_list("again", [], "Recipes whose files are made again.")
_SECONDS = flags.DEFINE_float("seconds", 1.0, "How long each file is timed. At 0, none is.", lower_bound=0)
_SAMPLES = flags.DEFINE_integer("samples", 64, "How many samples each quantizer is given.", lower_bound=8)
_RECIPES = flags.DEFINE_list("recipes", None, "The recipes to run, if not all.")
_DECODER = "smollm2"

# It gives a model's first output.
Runner = Callable[[Sample], ir.Array]


def _in_onnx_runtime(path: Path) -> Runner:
    session = onnxruntime.InferenceSession(path)
    return lambda sample: session.run([session.get_outputs()[0].name], sample)[0]


def _in_openvino(path: Path) -> Runner:
    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"})
    return lambda sample: model(sample)[0]


def _in_qfuse(path: Path) -> Runner:
    model = qfuse.compile(path)
    return lambda sample: model(**sample) if len(model.outputs) == 1 else model(**sample)[0]


def _perplexity(run: Runner, samples: Iterable[Sample]) -> float:
    losses = []
    for sample in samples:
        logits, following = run(sample)[0, :-1], sample["input_ids"][0, 1:]
        logits = logits - logits.max(1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(following)), following])
    return math.exp(np.mean(losses))


class Race:
    def __init__(self, source: Path) -> None:
        self._source, self._name = source, source.name.partition(".")[0]
        self._is_decoder = self._name == _DECODER
        # A text is quick to run, and a classifier gives few numbers for it.
        self._unseen = samples_for(source, 1, 16 if self._is_decoder else 42 if SAMPLES[self._name] is crops else 168)

    @functools.cached_property
    def _expected(self) -> Sequence[ir.Array]:
        return list(map(_in_onnx_runtime(self._source), self._unseen))

    def _score(self, run: Runner) -> float:
        if self._is_decoder:
            return _perplexity(run, self._unseen)
        pairs = zip(map(run, self._unseen), self._expected, strict=True)
        differences, norm = np.sum([(np.sum((result - wanted) ** 2), np.sum(wanted**2)) for result, wanted in pairs], 0)
        return math.sqrt(differences / norm)

    def _record(self, title: str, recipe: recipes.Recipe | None, path: Path) -> Any:
        if not (kept := path.with_suffix(".json")).exists() or title in _AGAIN.value:
            samples, start = samples_for(self._source, 0, _SAMPLES.value), time.process_time()
            if recipe:
                # The other quantizers print their progress.
                with contextlib.redirect_stdout(io.StringIO()):
                    recipe(self._source, samples, path)
            record = {"seconds": time.process_time() - start, "score": math.inf}
            # ONNX Runtime's default recipe may round what a model computes indices from. Its file then does not run.
            with contextlib.suppress(*[InvalidArgument] * title.startswith("ort_")):
                record["score"] = self._score(_in_onnx_runtime(path))
            if title == "qfuse":
                onnx.checker.check_model(path, full_check=True)
                record |= {"qfuse": self._score(_in_qfuse(path)), "OpenVINO": self._score(_in_openvino(path))}
            kept.write_text(json.dumps(record))
        return json.loads(kept.read_text())

    def print_table(self) -> None:
        known = recipes.FOUR_BITS if self._is_decoder else recipes.EIGHT_BITS
        chosen = [title for title in known if title in (_RECIPES.value or known)]
        files = {title: self._source.with_name(f"{self._name}.{title}.{_SAMPLES.value}.onnx") for title in chosen}
        paths = {"float": self._source, **files}
        records = {title: self._record(title, known.get(title), path) for title, path in paths.items()}
        timed = [title for title, record in records.items() if _SECONDS.value and record["score"] < math.inf]
        calls = [functools.partial(_in_qfuse(paths[title]), self._unseen[0]) for title in timed]
        times = dict(zip(timed, time_in_turns(calls, _SECONDS.value) if calls else (), strict=True))
        print_header(self._name, "Perplexity" if self._is_decoder else "Error", "Size", "CPU seconds", "ms in qfuse")
        for title, record in records.items():
            size = paths[title].stat().st_size / self._source.stat().st_size
            milliseconds = f"{times[title].percentile_20 * 1e3:.2f}" if title in times else ""
            print_row(title, f"{record['score']:.4f}", f"{size:.3f}", f"{record['seconds']:.1f}", milliseconds)
        if own := records.get("qfuse"):
            print(
                f"\nIn ONNX Runtime. qfuse's file gives {own['qfuse']:.4f} in qfuse, {own['OpenVINO']:.4f} in OpenVINO."
            )
        print(flush=True)


def main(arguments: list[str]) -> None:
    if len(arguments) < 2 or not set(arguments[2:]) <= SAMPLES.keys():
        raise app.UsageError(f"expected a folder, and any of the models {', '.join(SAMPLES)}")
    logging.set_verbosity(logging.ERROR)
    recipes.keep_to_one_thread()
    for name in arguments[2:] or SAMPLES:
        Race(Path(arguments[1], f"{name}.fp32.onnx")).print_table()
    print(f"{cpu_name()}, one thread. Milliseconds at the 20th percentile.")


if __name__ == "__main__":
    app.run(main)
