"""Times ONNX models beside ONNX Runtime and OpenVINO, in turns in one process, and prints a Markdown table.

usage: benchmarks/run onnx_speed [MODEL.onnx ...] [--shapes=1x8,32x128] [--contexts=128] [--threads=N] [--seconds=S]

The default is all-MiniLM-L6-v2 from Hugging Face. Each model is compiled once for all shapes, through the cache.
A decoder keeps its cache as `state`, and is timed beside ONNX Runtime alone. The ratio is against the faster peer.
The share of the limit is the time of `limits.py` over qfuse's. The best ratio is what that time itself would give.
"""

import functools
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
from absl import app, flags, logging

import qfuse
from benchmarks import peers
from benchmarks.limits import Limits
from benchmarks.suite import print_header, print_row
from qfuse import ir
from qfuse.system import cpu_name
from qfuse.tools.cli.timing import time_in_turns

_GRID = [f"{batch}x{length}" for batch in (1, 8, 32) for length in (8, 32, 128, 512)]
_SHAPES = flags.DEFINE_list("shapes", _GRID, "Batches and lengths for encoders. Pictures and sound take the batches.")
_CONTEXTS = flags.DEFINE_list("contexts", ["128", "960", "2000"], "After how many tokens a decoder's next is timed.")
_PROMPT = flags.DEFINE_integer("prompt", 128, "The tokens of a decoder's prompt.", lower_bound=1)
_THREADS = flags.DEFINE_integer("threads", 1, "Threads for each runtime.", lower_bound=1)
_SECONDS = flags.DEFINE_float("seconds", 0.5, "How long each runtime runs each input.", lower_bound=0)
_OPENVINO = flags.DEFINE_bool("openvino", True, "Whether to time OpenVINO, which compiles for each shape.")
_TURNS, _TOKENS_IN_A_TURN = 4, 8

Feeds = dict[str, ir.Array]
# What was timed, its inputs, and the seconds of qfuse and of each peer.
Line = tuple[str, Feeds, list[float]]


def feeds_for(model: qfuse.Model, batch: int, length: int, past: int = 0) -> Feeds:
    random = np.random.default_rng(length)
    known = {
        "input_ids": random.integers(1000, 20_000, (batch, length)),
        "attention_mask": np.ones((batch, past + length), np.int64),
        "token_type_ids": np.zeros((batch, length), np.int64),
        "position_ids": np.arange(past, past + length)[None].repeat(batch, 0),
    }
    others = {
        spec.name: random.normal(0, 0.5, (batch, *spec.shape[1:])).astype(spec.dtype)
        for spec in model.inputs
        if spec.name not in known
    }
    return {spec.name: (known | others)[spec.name] for spec in model.inputs}


def time_encoder(path: Path, model: qfuse.Model) -> Iterator[Line]:
    session, has_length = peers.onnx_session(path, _THREADS.value), model.inputs[0].name == "input_ids"
    shapes = [(int(batch), int(length) * has_length) for batch, length in (each.split("x") for each in _SHAPES.value)]
    for batch, length in dict.fromkeys(shapes):
        feeds = feeds_for(model, batch, length)
        calls: list[Callable[[], object]] = [functools.partial(model, *feeds.values())]
        calls.append(functools.partial(session.run, None, feeds))
        if _OPENVINO.value and (third := peers.openvino_onnx(path.read_bytes(), [*feeds.values()], _THREADS.value)):
            calls.append(third)
        timings = time_in_turns(calls, _SECONDS.value)
        yield f"{batch} x {length}" if length else f"batch {batch}", feeds, [each.percentile_20 for each in timings]


def time_decoder(path: Path, model: qfuse.Model, caches: Mapping[str, Sequence[int]]) -> Iterator[Line]:
    """`caches` has the shape of each, as [batch, heads, past, size]."""
    session, prompt = peers.onnx_session(path, _THREADS.value), feeds_for(model, 1, _PROMPT.value)

    def past(length: int) -> Feeds:
        return {name: np.ones((1, shape[1], length, shape[3]), np.float32) for name, shape in caches.items()}

    def start(feeds: Feeds) -> None:
        model.reset()
        model(**feeds)

    calls = [functools.partial(start, prompt), functools.partial(session.run, None, prompt | past(0))]
    timings = time_in_turns(calls, _SECONDS.value)
    yield f"prompt of {_PROMPT.value}", prompt | past(0), [each.percentile_20 for each in timings]
    for context in map(int, _CONTEXTS.value):
        try:
            start(feeds_for(model, 1, context))
        except qfuse.Error as error:
            logging.warning("no context of %d: %s", context, error)
            continue
        ours, theirs, cache = list[float](), list[float](), past(context)
        for first in range(context, context + _TURNS * _TOKENS_IN_A_TURN, _TOKENS_IN_A_TURN):
            tokens = [feeds_for(model, 1, 1, first + step) for step in range(_TOKENS_IN_A_TURN)]
            for token in tokens:
                began = time.perf_counter()
                model(**token)
                ours.append(time.perf_counter() - began)
            for token in tokens:
                began = time.perf_counter()
                cache = dict(zip(cache, session.run(None, token | cache)[1:], strict=True))
                theirs.append(time.perf_counter() - began)
        feeds = feeds_for(model, 1, 1, context) | past(context)
        yield f"token after {context}", feeds, list(np.percentile([ours, theirs], 20, axis=1))


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    paths = argv[1:] or [huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")]
    print_header("Model", "Input", "qfuse", "ONNX Runtime", "OpenVINO", "Ratio", "Share of the limit", "Best ratio")
    ratios, best = [], []
    for path in map(Path, paths):
        outputs = (port.name for port in onnx.load(path, load_external_data=False).graph.output)
        state = {name.replace("present", "past_key_values"): name for name in outputs if name.startswith("present")}
        model, limits = qfuse.compile(path, threads=_THREADS.value, state=state or None), Limits(path, _THREADS.value)
        shapes = zip(limits.signature.inputs, limits.signature.input_shapes, strict=True)
        caches = {spec.name: shape for spec, shape in shapes if spec.name in state}
        for title, feeds, (ours, *theirs) in time_decoder(path, model, caches) if state else time_encoder(path, model):
            times = [f"{each * 1e3:.2f}" for each in (ours, *theirs)] + [""] * (2 - len(theirs))
            ratios.append(min(theirs) / ours)
            best.append(min(theirs) / (least := limits.seconds(feeds)))
            print_row(path.stem, title, *times, f"{ratios[-1]:.2f}", f"{least / ours:.0%}", f"{best[-1]:.2f}")
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}. Worst: {min(ratios):.2f}.")
    print(f"Geometric mean of the best ratios: {statistics.geometric_mean(best):.2f}.")
    print(f"{cpu_name()}, --threads={_THREADS.value}. Milliseconds at the 20th percentile.")


if __name__ == "__main__":
    app.run(main)
