"""A kernel finds the extremes of what it writes, exactly as reading it all again would."""

import numpy as np
import pytest

from qfuse.api import pipeline
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.dialects.kernel.parts import KernelParts, kernels_in
from tests.support.onnx_builder import Graph
from tests.support.running import CPUS, load, lowered, run_everywhere, run_free

RANDOM = np.random.default_rng(0)


def extremes_of(write, shape, dtype=np.float32):
    g = Graph()
    y = write(g, g.input(shape, dtype))
    return g.bytes(g.ReduceMin(y, keepdims=0), g.ReduceMax(y, keepdims=0))


def kernels(model, inputs):
    pipeline.lower(module := load(model, inputs), jit_machine().target, pipeline.Goal())
    return list(map(KernelParts, kernels_in(module)))


def negated(g, x):
    return g.Neg(x)


def product(channels):
    """All its results are far above 0, which is what the lanes after the last channel hold."""
    weights = RANDOM.integers(1, 100, (64, channels)).astype(np.int8)
    return lambda g, x: g.Cast(g.MatMulInteger(x, weights), to=1)


@pytest.mark.parametrize("special", [None, np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0])
def test_every_sign_and_special_value(special):
    model, calls = extremes_of(negated, ["n"]), []
    for signs in ([1], [-1], [1, -1]):
        for length in (1, 3, 16, 77):
            calls.append([np.float32(RANDOM.uniform(1, 9, length) * RANDOM.choice(signs, length))])
            calls[-1][0][-1:] = calls[-1][0][-1] if special is None else special
    for (x,), (least, greatest) in zip(calls, run_free(model, calls, tolerance=0), strict=True):
        np.testing.assert_array_equal([least, greatest], [(-x).min(), (-x).max()])


def test_no_elements_have_the_extremes_that_change_nothing():
    calls = [[np.ones(length, np.float32)] for length in (2, 0)]
    assert run_free(extremes_of(negated, ["n"]), calls)[1] == [np.inf, -np.inf]


@pytest.mark.parametrize(
    "channels, cpus", [(5, ["host"]), (20, ["host"]), (70, (*CPUS, "sapphirerapids", "cortex-a76"))]
)
def test_a_product_notes_only_its_real_channels(channels, cpus):
    model, x = extremes_of(product(channels), [37, 64], np.uint8), [RANDOM.integers(1, 255, (37, 64), np.uint8)]
    assert [each.bounds for each in kernels(model, x) if each.note] == [(37, channels, 64)]
    assert run_everywhere(model, x, cpus, tolerance=0)[0] > 0


def test_threads_merge_their_findings():
    x = [RANDOM.normal(size=(900, 900)).astype(np.float32)]
    x[0][0, 0], x[0][-1, -1] = 9, -8
    assert run_everywhere(extremes_of(negated, [900, 900]), x, ["host"], 0, pipeline.Goal(threads=2)) == [-9, 8]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_writer_in_bands_notes_the_extremes_of_all_of_them(threads):
    def attend(g, x):
        return g.MatMul(g.Softmax(g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2]))), x)

    model, goal = extremes_of(attend, ["b", 16, "n", 64]), pipeline.Goal(threads)
    (writer,) = (each.op for each in lowered(model, goal=goal) if each.note)
    assert writer.parent_op.name == ("scf.for" if threads == 1 else "scf.forall")
    calls = [[RANDOM.normal(size=(batch, 16, length, 64)).astype(np.float32)] for batch, length in ((2, 9), (2, 150))]
    calls[1][0][0, 0, 0, 0], calls[1][0][-1, -1, -1, -1] = 30, -20
    np.testing.assert_allclose(run_free(model, [*calls, calls[0]], goal=goal)[1], [-20, 30], rtol=1e-4)


def test_rows_that_are_folded_in_bands_give_their_extremes():
    g = Graph()
    weights = g.Softmax(g.MatMul(g.input([1, 2, 512, 16]), RANDOM.normal(size=(16, 256)).astype(np.float32)))
    model = g.bytes(g.ReduceMax(g.ReduceMax(weights, [-1], keepdims=0), keepdims=0))
    x = [RANDOM.normal(size=(1, 2, 512, 16)).astype(np.float32)]
    assert [each.op.parent_op.name for each in kernels(model, x) if each.note] == ["scf.for"]
    run_everywhere(model, x, ["host"])


def test_dynamic_quantization_reads_its_input_once():
    g = Graph()
    model, x = (
        g.bytes(*g.DynamicQuantizeLinear(g.Neg(g.input([9, 300])), count=3)),
        [RANDOM.random((9, 300), np.float32)],
    )
    assert sum(300 in each.bounds for each in kernels(model, x)) == 2
    run_everywhere(model, x, ["host"], tolerance=0)


@pytest.mark.parametrize(
    "write",
    [
        lambda g, x: g.Slice(g.Neg(x), [1], [5]),
        lambda g, x: g.Concat(g.Neg(x), g.Abs(x), axis=0),
        lambda g, x: g.Pad(g.Neg(x), [1, 0, 1, 0], np.float32(50)),
        lambda g, x: g.Neg(g.ReduceMax(g.Neg(x), [1])),
        lambda g, x: g.ReduceMin(g.Neg(x), [1]),
    ],
)
def test_only_a_whole_tensor_has_its_writers_extremes(write):
    run_everywhere(extremes_of(write, [6, 40]), [RANDOM.normal(size=(6, 40)).astype(np.float32)], ["host"], 0)
