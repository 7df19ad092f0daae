"""`state=` gives the bits of a caller that passes the state by hand, and a cache grows in place."""

import pickle

import numpy as np
import pytest

import qfuse
from qfuse.api import pipeline
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.dialects.kernel.parts import kernels_in
from qfuse.ir.sizes import names_in
from tests.support.builds import count_builds
from tests.support.onnx_builder import Graph
from tests.support.running import assert_same, load_free

RANDOM = np.random.default_rng(0)
# Of a head.
SIZE = 32


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def decoder():
    """Four heads in two groups, with a cache of keys and one of values, and a state of a fixed size."""
    g = Graph()
    x, *caches = g.input(["batch", "n", 16]), *(g.input(["batch", 2, "past", SIZE]) for _ in range(2))
    total = g.input(["batch", 16])

    def heads(count):
        return g.Transpose(g.Reshape(g.MatMul(x, normal(16, SIZE * count) / 4), [0, 0, count, SIZE]), perm=[0, 2, 1, 3])

    def shared(cache):
        return g.Reshape(g.Expand(g.Unsqueeze(cache, [2]), [1, 1, 2, 1, 1]), [0, 4, -1, SIZE])

    keys, values = (g.Concat(cache, heads(2), axis=2) for cache in caches)
    scores = g.MatMul(heads(4), g.Mul(g.Transpose(shared(keys), perm=[0, 1, 3, 2]), np.float32(0.3)))
    y = g.MatMul(g.Softmax(scores), shared(values))
    following = g.Add(total, g.ReduceSum(x, [1], keepdims=0))
    state = dict(zip((*caches, total), (keys, values, following), strict=True))
    return g.bytes(y, g.Tanh(total), *state.values()), state


def fused_decoder():
    """As onnxruntime-genai's builder writes one, with a name for the size of a head."""
    g = Graph()
    x, last, mask = g.input(["batch", "n", 8 * SIZE]), g.input(["batch"], np.int32), g.input(["batch", "total"])
    caches = [g.input(["batch", 2, "past", "size"]) for _ in range(2)]
    total = g.Cast(g.Gather(g.Shape(mask), 1), to=6)
    options = {"num_heads": 4, "kv_num_heads": 2, "domain": "com.microsoft", "count": 3}
    y, *present = g.GroupQueryAttention(x, "", "", *caches, last, total, **options)
    return g.bytes(y, *present), dict(zip(caches, present, strict=True))


MODEL, STATE = decoder()


def by_hand(model, calls):
    batch = len(calls[0])
    state = [normal(batch, 2, 0, SIZE), normal(batch, 2, 0, SIZE), np.zeros((batch, 16), np.float32)]
    for x in calls:
        y, z, *state = model(x, *state)
        yield y, z


@pytest.mark.parametrize("make", [qfuse.compile, qfuse.interpret])
def test_the_state_is_that_of_a_caller_who_passes_it(make):
    model = make(MODEL, state=STATE)
    assert [spec.name for spec in model.inputs] == ["x0"] and len(model.outputs) == 2
    for batch in (1, 3):
        calls = [normal(batch, length, 16) for length in (5, 1, 1, 58, 1, 40, 1)]
        for x, expected in zip(calls, by_hand(make(MODEL), calls), strict=True):
            assert_same(model(x), expected, "by hand", tolerance=0)
        model.reset()


def test_grouped_heads_agree_with_the_definition():
    calls = [normal(2, length, 16) for length in (19, 1)]
    for actual, expected in zip(
        *(by_hand(make(MODEL), calls) for make in (qfuse.compile, qfuse.interpret)), strict=True
    ):
        assert_same(actual, expected, "compiled")


def test_one_program_serves_the_prompt_and_the_tokens(monkeypatch):
    builds = count_builds(monkeypatch)
    model = qfuse.compile(MODEL, state=STATE, cache=False)
    for length in (30, *[1] * 100):
        model(normal(1, length, 16))
    assert len(builds) == 1


@pytest.mark.parametrize("model, state", [(MODEL, STATE), fused_decoder()])
def test_no_cache_is_copied(model, state):
    pipeline.lower(module := load_free(model, state=tuple(state.items())), jit_machine().target, pipeline.Goal())
    by_past = [op for op in kernels_in(module) if "past" in names_in(*op.bounds) and 0 not in op.bounds]
    assert [Plan.of(op).generator for op in by_past if SIZE in op.bounds] == ["contraction"] * 2


@pytest.mark.parametrize("make", [qfuse.compile, qfuse.interpret])
def test_a_fused_attention_writes_each_sample_after_its_own_past(make):
    source, state = fused_decoder()
    model, plain, caches = make(source, state=state), make(source), [normal(2, 2, 0, SIZE)] * 2
    for length, ends in ((5, [5, 3]), (1, [6, 4]), (1, [7, 5]), (70, [77, 75]), (1, [78, 76])):
        inputs = normal(2, length, 8 * SIZE), np.int32(ends) - 1, np.ones((2, max(ends)), np.float32)
        expected, *caches = plain(*inputs, *caches)
        assert_same([model(*inputs)], [expected], "by hand", tolerance=0)
    with pytest.raises(qfuse.Error, match=r"out of range|takes .* elements at"):
        model(normal(2, 1, 8 * SIZE), np.int32([78, 79]), np.ones((2, 79), np.float32))
    inputs = normal(2, 1, 8 * SIZE), np.int32([78, 76]), np.ones((2, 79), np.float32)
    assert_same([model(*inputs)], plain(*inputs, *caches)[:1], "after the error", tolerance=0)


def test_a_failed_call_leaves_the_state():
    bounded = qfuse.compile(MODEL, state=STATE, max_sizes={"batch": 2, "n": 8, "past": 10})
    calls = [normal(1, length, 16) for length in (8, 2)]
    for model, bad, message in (
        (bounded, normal(1, 3, 16), "'past' is 8, but the model needs n . past <= 10"),
        (qfuse.compile(MODEL, state=STATE), normal(2, 1, 16), "'batch'"),
    ):
        model(calls[0])
        with pytest.raises(qfuse.Error, match=message):
            model(bad)
        assert_same(model(calls[1]), list(by_hand(qfuse.compile(MODEL), calls))[1], "after the error", 1e-6)


def test_a_pickle_goes_on_from_the_state():
    model, x = qfuse.compile(MODEL, state=STATE), normal(2, 3, 16)
    assert_same(pickle.loads(pickle.dumps(model))(x), model(x), "from the start", 0)
    assert_same(pickle.loads(pickle.dumps(model))(x), model(x), "after a call", 0)


def test_a_window_that_slides_is_fed_back():
    g = Graph()
    x, past = g.input(["n"]), g.input(["past"])
    joined = g.Concat(past, x, axis=0)
    last = g.Slice(joined, [-3], [99])
    model = qfuse.compile(g.bytes(g.ReduceSum(joined), last), state={past: last})
    assert [model(np.float32(x)).item() for x in ([1, 2], [4, 8], [16])] == [3, 15, 30]


def test_a_cache_starts_with_the_length_that_an_input_gives_it():
    g = Graph()
    x, mask, past = g.input(["n"]), g.input(["past"]), g.input(["past"])
    joined = g.Concat(past, x, axis=0)
    model = qfuse.compile(g.bytes(g.Neg(joined), g.Neg(mask), joined), state={past: joined})
    assert model(np.float32([1]), normal(2))[0].tolist() == [0, 0, -1]
    assert model(memoryview(np.float32([2])), normal(3))[0].tolist() == [0, 0, -1, -2]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"cache": STATE["x1"]}, "names the input 'cache', but the model has .'x0'"),
        ({"x1": "present"}, "names the output 'present'"),
        ({"x3": STATE["x1"]}, "cannot follow the input 'x3'"),
        (dict.fromkeys(["x1", "x2"], STATE["x1"]), "an output of its own"),
        (["x1"], "an output of its own"),
    ],
)
def test_bad_pairs_are_refused(state, message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.compile(MODEL, state=state)
