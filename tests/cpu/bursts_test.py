"""`vpmaddubsw` saturates, so every test here feeds it the inputs that make its 16-bit sums largest."""

import numpy as np
import pytest

import qfuse
from qfuse.api.pipeline import Goal
from qfuse.backends.cpu.codegen import panels
from qfuse.backends.cpu.codegen.extra_steps import take_excess
from qfuse.backends.cpu.generators import choice
from qfuse.backends.cpu.generators.contraction import emission
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from tests.support.layers import awkward_network, lowered_kernels
from tests.support.onnx_builder import Graph
from tests.support.running import load, run_compiled, run_everywhere, run_free

pytestmark = pytest.mark.skipif(not jit_machine().is_x86, reason="plans for x86 run only there")
CPUS = ("haswell", "skylake-avx512")


def bell(deviation, *shape, seed=0):
    """As trained weights are, with a few extremes."""
    random = np.random.default_rng(seed)
    values = random.normal(0, deviation, shape).round().clip(-128, 127).astype(np.int8)
    values.flat[random.integers(0, values.size, 6)] = [127, -128] * 3
    return values


def worst_inputs(weights):
    """For each channel of [input, channel], the rows that give its largest sum and its smallest."""
    return np.uint8(255 * np.concatenate([weights.T > 0, weights.T < 0]))


def dense(weights, rows, *zero_points):
    graph = Graph()
    return graph.bytes(graph.MatMulInteger(graph.input([rows, len(weights)], np.uint8), weights, *zero_points))


def force(monkeypatch, burst):
    monkeypatch.setattr(choice, "cheapest_burst", lambda *_: burst)


@pytest.mark.parametrize("burst", [1, 2, 4, 8])
def test_what_stays_and_the_extra_steps_add_up_and_cannot_overflow(burst):
    whole = np.random.default_rng(burst).integers(-255, 256, (3, 2, 6, 8)).astype(np.int16)
    whole[1] //= 64
    places, extra = take_excess(kept := whole.copy(), burst)
    assert 1 not in places[:, 0] and (np.diff(places[:, 0]) >= 0).all()
    bursts = [kept[:, :, first : first + burst] for first in range(0, 6, burst)]
    for steps in (*bursts, extra[:, None]):
        sums = steps.reshape(*steps.shape[:-1], -1, 2).astype(int)
        assert all(255 * side.clip(0).sum((-3, -1)).max() < 2**15 for side in (sums, -sums))
    np.add.at(kept, tuple(places.T), extra)
    np.testing.assert_array_equal(kept, whole)


@pytest.mark.parametrize(
    ("deviation", "dot"),
    [(2, "ui8xi8/burst8"), (10, "ui8xi8/burst4"), (17, "ui8xi8/burst2"), (26, "ui8xi8/burst1"), (45, "i16xi16")],
)
def test_smaller_weights_get_longer_bursts(deviation, dot):
    weights = bell(deviation, 512, 64)
    model, x = dense(weights, 128), worst_inputs(weights)
    assert [Plan.of(op).dot for op in lowered_kernels(model, CPUS[0]) if Plan.of(op).dot] == [dot]
    for cpu in CPUS:
        np.testing.assert_array_equal(run_compiled(load(model), [x], jit_machine(cpu))[0], x @ weights.astype(np.int32))


@pytest.mark.parametrize("cpu", CPUS)
def test_without_the_extra_steps_the_sums_would_be_wrong(monkeypatch, cpu):
    force(monkeypatch, 1)
    monkeypatch.setattr(panels, "take_excess", lambda *_: ((), ()))
    weights, x = np.full((4, 16), 127, np.int8), np.full((3, 4), 255, np.uint8)
    assert (run_compiled(load(dense(weights, 3)), [x], jit_machine(cpu))[0] == 2 * 32767).all()


@pytest.mark.parametrize(
    ("burst", "depth", "channels", "zero_point"), [(1, 5, 3, 0), (2, 43, 37, 255), (8, 100, 70, 90)]
)
def test_any_weights_are_exact_in_any_burst(monkeypatch, burst, depth, channels, zero_point):
    force(monkeypatch, burst)
    weights = np.random.default_rng(0).choice(np.uint8([0, 255, zero_point]), (depth, channels))
    x = worst_inputs(centred := weights.astype(np.int32) - zero_point)
    model = dense(weights, "rows", np.uint8(7), np.uint8(zero_point))
    (_, (actual,), _) = run_free(model, [[x[:1]], [x], [x[:5]]], cpus=CPUS, stages=False)
    np.testing.assert_array_equal(actual, (x.astype(np.int32) - 7) @ centred)


@pytest.mark.parametrize(("burst", "goal"), [(2, Goal(2)), (4, Goal(1, "memory"))], ids=str)
def test_awkward_layers(monkeypatch, burst, goal):
    force(monkeypatch, burst)
    case = awkward_network()
    assert sum("burst" in Plan.of(op).dot for op in lowered_kernels(case.model, CPUS[0], goal)) >= 5
    run_everywhere(case.model, case.calls[0], cpus=CPUS[:1], goal=goal)


def test_extra_steps_find_their_inputs_in_an_image_of_free_sizes(monkeypatch):
    force(monkeypatch, 2)
    graph, random = Graph(), np.random.default_rng(0)
    x = graph.input([1, 20, "height", "width"], np.uint8)
    model = graph.bytes(graph.ConvInteger(x, bell(40, 24, 20, 3, 2), pads=[1, 0, 1, 1], strides=[2, 1]))
    calls = [[random.choice(np.uint8([0, 255]), (1, 20, *size))] for size in ((3, 2), (9, 14))]
    run_free(model, calls, cpus=CPUS[:1], stages=False)


@pytest.mark.parametrize(("nibble", "zero", "dot"), [(0, 8, "burst8"), (15, 0, "burst4"), (0, 15, "burst4")])
def test_blocks_of_4_bits_at_their_extremes(nibble, zero, dot):
    graph, x = Graph(), np.float32([[1], [-1], [1]]).repeat(256, 1)
    constants = np.full((128, 8, 16), nibble * 17, np.uint8), np.ones(1024, np.float32), np.uint8([zero * 17] * 512)
    attributes = dict(K=256, N=128, bits=4, block_size=32, accuracy_level=4, domain="com.microsoft")
    model = graph.bytes(graph.MatMulNBits(graph.input(x.shape), *constants, **attributes))
    assert f"ui8xi8/{dot}" in [Plan.of(op).dot for op in lowered_kernels(model, CPUS[0])]
    for cpu in CPUS:
        (actual,) = run_compiled(load(model), [x], jit_machine(cpu))
        np.testing.assert_allclose(actual, x[:, :128] * 256 * (nibble - zero), 1e-6)


def test_layers_with_different_extra_steps_share_their_code(monkeypatch):
    force(monkeypatch, 2)
    graph, emitted, emit_tile = Graph(), [], emission._ByConstants.emit_tile
    monkeypatch.setattr(emission._ByConstants, "emit_tile", lambda *both: emitted.append(both[0]) or emit_tile(*both))
    x, layers = graph.input([9, 256], np.uint8), [bell(18 + 4 * seed, 256, 64, seed=seed) for seed in range(3)]
    model = qfuse.compile(
        graph.bytes(*(graph.MatMulInteger(x, each) for each in layers)), target_cpu=CPUS[0], cache=False
    )
    rows = worst_inputs(layers[-1])[:9]
    np.testing.assert_array_equal(model(rows), rows @ np.int32(layers))
    assert len(set(emitted)) == 1
