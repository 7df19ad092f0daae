"""Races single operators against ONNX Runtime, LiteRT or XLA, on a small and a large input. Prints a Markdown table.

usage: benchmarks/run operators [WORD ...] [--seconds=S]

With words, it takes only the operators whose titles hold one of them. All run on one thread.
"""

import functools
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx.parser
from absl import app, flags, logging

import qfuse
from benchmarks import peers
from benchmarks.suite import print_header, print_row
from qfuse import ir
from qfuse.system import cpu_name
from qfuse.tools.cli.timing import time_in_turns
from tests.support import onnx_builder, tflite_builder
from tests.support.tflite_builder import Tensor, constant

_SECONDS = flags.DEFINE_float("seconds", 0.3, "How long each runtime runs each input.", lower_bound=0)
_RANDOM = np.random.default_rng(0)
# On the same numbers again and again, a CPU learns the branches of a sort by heart. So those take turns with this many.
_VARIED_ELEMENTS = 2**16


class Race(NamedTuple):
    model: bytes
    peer: Callable[[Sequence[ir.Array]], Callable[[], object]]
    inputs: Sequence[ir.Array]


def normal(*shape: int) -> ir.Array:
    return _RANDOM.standard_normal(shape, np.float32)


def weights(*shape: int) -> ir.Array:
    return normal(*shape) / np.float32(shape[-1] ** 0.5)


def boxes(count: int) -> ir.Array:
    low = _RANDOM.random((count, 2), np.float32)
    return np.hstack([low, low + _RANDOM.uniform(0.05, 0.3, (count, 2)).astype(np.float32)])


def node(operator: str, inputs: Sequence[ir.Array], *constants: Any, **attributes: Any) -> Race:
    graph = onnx_builder.Graph()
    outputs = getattr(graph, operator)(*(graph.input(x.shape, x.dtype) for x in inputs), *constants, **attributes)
    data = graph.bytes(*([outputs] if isinstance(outputs, str) else outputs))
    return Race(data, lambda inputs: peers.onnx_runtime(data, inputs, 1), inputs)


def recurrent(operator: str, gates: int, steps: int, batch: int, size: int, **attributes: Any) -> Race:
    w, r = weights(2, 1, gates * size, size)
    return node(
        operator, [normal(steps, batch, size)], w, r, weights(1, 2 * gates * size), hidden_size=size, **attributes
    )


def quantized_lstm(steps: int, batch: int, size: int) -> Race:
    w, r = _RANDOM.integers(-64, 64, (2, 1, size, 4 * size), np.int8)
    operands = w, r, weights(1, 8 * size), *[""] * 4, *(np.array([0.002], np.float32), np.array([0], np.int8)) * 2
    return node(
        "DynamicQuantizeLSTM", [normal(steps, batch, size)], *operands, hidden_size=size, domain="com.microsoft"
    )


def scan(steps: int, size: int) -> Race:
    body = f"step (float[{size}] a, float[{size}] x) => (float[{size}] b) {{ sum = Add(a, x)  b = Tanh(sum) }}"
    return node("Scan", [normal(size), normal(steps, size)], num_scan_inputs=1, body=onnx.parser.parse_graph(body))


def suppression(classes: int, count: int, least_score: float) -> Race:
    limits = np.array([100], np.int64), np.array([0.5], np.float32), np.array([least_score], np.float32)
    return node("NonMaxSuppression", [boxes(count)[None], _RANDOM.random((1, classes, count), np.float32)], *limits)


def regions(count: int, channels: int) -> Race:
    inputs = normal(1, channels, 50, 50), boxes(count) * 38, np.zeros(count, np.int64)
    return node("RoiAlign", inputs, output_height=7, output_width=7, sampling_ratio=2)


def lite(operator: str, operands: Sequence[Any], types: Sequence[Any] = (np.float32,), **options: Any) -> Race:
    """Operands that are arrays are inputs. A complex result is given as its magnitude."""
    graph, inputs = tflite_builder.Graph(), [x for x in operands if isinstance(x, np.ndarray)]
    operands = [graph.input(Tensor(x.shape, x.dtype)) if isinstance(x, np.ndarray) else x for x in operands]
    outputs = graph.add(operator, operands, [Tensor((), each) for each in types], **options)
    if np.complex64 in types:
        outputs = graph.add("COMPLEX_ABS", outputs, [Tensor((), np.float32)])
    data = graph.serialize(outputs)

    def peer(inputs: Sequence[ir.Array]) -> Callable[[], object]:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.tflite")).write_bytes(data)
            return peers.litert(path, inputs, 1).invoke

    return Race(data, peer, inputs)


def ints(values: Any) -> Any:
    return constant(values, np.int32)


def svdf(size: int, memory: int) -> Race:
    layers = map(constant, (weights(size, size), weights(size, memory), weights(size)))
    return lite("SVDF", [normal(1, size), *layers, Tensor((1, size * memory), np.float32, variable=True)], rank=1)


def volume(size: int, channels: int) -> Race:
    operands = normal(1, size, size, size, channels), constant(weights(3, 3, 3, channels, channels))
    return lite("CONV_3D", operands, stride_d=1, stride_h=1, stride_w=1)


def lite_suppression(count: int, sigma: float) -> Race:
    limits = ints(100), *(constant(each, np.float32) for each in (0.5, 0.3, sigma))
    operands = boxes(count), _RANDOM.random(count, np.float32), *limits
    return lite("NON_MAX_SUPPRESSION_V5", operands, [np.int32, np.float32, np.int32])


def traced(function: Callable[..., Any], *inputs: ir.Array) -> Race:
    def peer(inputs: Sequence[ir.Array]) -> Callable[[], object]:
        return functools.partial(jitted, *map(jax.device_put, inputs))

    jitted = jax.jit(function)
    return Race(jitted.lower(*inputs).as_text().encode(), peer, inputs)


def places(size: int, *shape: int) -> ir.Array:
    return _RANDOM.integers(0, size, shape)


def added(x: Any, at: Any, updates: Any) -> Any:
    return x.at[at].add(updates)


# Each takes 0 for the small input, and 1 for the large one.
RACES: dict[str, Callable[[int], Race]] = {
    "LSTM": lambda i: recurrent("LSTM", 4, *[(32, 1, 64), (100, 16, 256)][i]),
    "GRU": lambda i: recurrent("GRU", 3, *[(32, 1, 64), (100, 16, 256)][i], linear_before_reset=1),
    "RNN": lambda i: recurrent("RNN", 1, *[(32, 1, 64), (100, 16, 256)][i]),
    "DynamicQuantizeLSTM": lambda i: quantized_lstm(*[(32, 1, 64), (100, 16, 256)][i]),
    "Scan": lambda i: scan(*[(16, 16), (1000, 1024)][i]),
    "NonZero": lambda i: node("NonZero", [normal(*[(16, 16), (512, 512)][i]) > 0]),
    "Compress": lambda i: node("Compress", [normal(n := [64, 20_000][i], 16), normal(n) > 0], axis=0),
    "GatherElements": lambda i: node("GatherElements", [normal(n := [16, 512][i], n), places(n, n, n)], axis=1),
    "GatherND": lambda i: node("GatherND", [normal(n := [16, 128][i], n, 32), places(n, n * n, 2)]),
    "ScatterElements": lambda i: node("ScatterElements", [x := normal(n := [16, 512][i], n), places(n, n, n), x]),
    "ScatterND": lambda i: node("ScatterND", [x := normal(n := [16, 4096][i], 64), places(n, n, 1), x]),
    "OneHot": lambda i: node("OneHot", [places(n := [16, 1000][i], n)], np.int64(n), np.array([0, 1], np.float32)),
    "Einsum": lambda i: node("Einsum", list(normal(2, 4, [16, 256][i], 64)), equation="hqd,hkd->hqk"),
    "GridSample": lambda i: node("GridSample", [normal(1, n := [8, 64][i], n, n), normal(1, n, n, 2) / 2]),
    "RoiAlign": lambda i: regions(*[(4, 8), (100, 256)][i]),
    "GroupNormalization": lambda i: node(
        "GroupNormalization", [normal(1, n := [8, 64][i], n, n)], *normal(2, n), num_groups=4
    ),
    "LpNormalization": lambda i: node("LpNormalization", [normal([4, 1024][i], 384)]),
    "Atan": lambda i: node("Atan", [normal([256, 2**18][i])]),
    "Resize, cubic": lambda i: node(
        "Resize", [normal(1, 3, n := [16, 256][i], n)], "", np.array([1, 1, 2, 2], np.float32), mode="cubic"
    ),
    "MatMul, float16": lambda i: node(
        "MatMul", [normal(8, n := [64, 1024][i]).astype("f2")], weights(n, n).astype("f2")
    ),
    "SVDF": lambda i: svdf(*[(64, 8), (512, 32)][i]),
    "CONV_3D": lambda i: volume(*[(6, 4), (16, 32)][i]),
    "CUMSUM": lambda i: lite("CUMSUM", [normal(n := [32, 512][i], n), ints(1)], exclusive=False),
    "SCATTER_ND": lambda i: lite(
        "SCATTER_ND", [places(n := [64, 4096][i], n, 1).astype("i4"), normal(n, 64), ints([n, 64])]
    ),
    "RFFT2D": lambda i: lite("RFFT2D", [normal([1, 100][i], 1, 512), ints([1, 512])], [np.complex64]),
    "jax, scatter": lambda i: traced(added, x := normal(n := [256, 2**17][i]), places(n, n).astype("i4"), x),
}
SORTING: dict[str, Callable[[int], Race]] = {
    "TopK of few": lambda i: node("TopK", [normal(*[(1, 1000), (16, 50_000)][i])], [[5], [50]][i], count=2),
    "TopK of many": lambda i: node("TopK", [normal(*[(1, 1000), (4, 50_000)][i])], [[300], [2000]][i], count=2),
    "TopK in short rows": lambda i: node("TopK", [normal(*[(16, 8), (4096, 64)][i])], [[2], [8]][i], count=2),
    "TopK of all": lambda i: node("TopK", [normal([256, 100_000][i])], [[256], [100_000]][i], count=2),
    "NonMaxSuppression": lambda i: suppression(1, [200, 20_000][i], 0.3),
    "NonMaxSuppression, 80 classes": lambda i: suppression(80, [200, 8400][i], [0.7, 0.99][i]),
    "NonMaxSuppression, 80 classes, few boxes pass": lambda i: suppression(80, [200, 8400][i], 0.9998),
    "NonMaxSuppression, 80 classes, all pass": lambda i: suppression(80, [200, 8400][i], 0),
    "TOPK_V2": lambda i: lite(
        "TOPK_V2", [normal(*[(1, 1000), (16, 50_000)][i]), ints([5, 50][i])], [np.float32, np.int32]
    ),
    "NON_MAX_SUPPRESSION_V5": lambda i: lite_suppression([200, 20_000][i], 0),
    "NON_MAX_SUPPRESSION_V5, soft": lambda i: lite_suppression([200, 20_000][i], 0.5),
    "jax.numpy.sort": lambda i: traced(jax.numpy.sort, normal([256, 100_000][i])),
    "jax.lax.top_k": lambda i: traced(lambda x: jax.lax.top_k(x, [5, 50][i]), normal(*[(1, 1000), (16, 50_000)][i])),
}


def _call_each(calls: Sequence[Callable[[], object]]) -> None:
    for call in calls:
        call()


def _ratio(make: Callable[[], Race], varied: bool) -> list[str]:
    race = make()
    more = _VARIED_ELEMENTS // sum(x.size for x in race.inputs) if varied else 0
    variants = [race.inputs, *(make().inputs for _ in range(more))]
    model = qfuse.compile(race.model, cache=False)
    sides = list(map(race.peer, variants)), [functools.partial(model, *inputs) for inputs in variants]
    calls = [functools.partial(_call_each, side) for side in sides]
    # A model whose data decides a size compiles its rest at the first calls.
    _call_each(calls)
    theirs, ours = (timing.percentile_20 / len(variants) for timing in time_in_turns(calls, _SECONDS.value))
    return [f"{theirs * 1e6:,.1f}", f"{ours * 1e6:,.1f}", f"{theirs / ours:.2f}"]


def main(argv: list[str]) -> None:
    # XLA has a thread for each CPU that it may use.
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # type: ignore[no-untyped-call]
    logging.set_verbosity(logging.WARNING)
    print_header("Operator", "Small: peer", "qfuse", "Ratio", "Large: peer", "qfuse", "Ratio")
    for title, make in (RACES | SORTING).items():
        if any(word in title for word in argv[1:] or [""]):
            races = (functools.partial(make, size) for size in (0, 1))
            print_row(title, *(cell for race in races for cell in _ratio(race, title in SORTING)))
    print(f"\n{cpu_name()}. Microseconds at the 20th percentile.")


if __name__ == "__main__":
    app.run(main)
