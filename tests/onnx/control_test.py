"""Subgraphs, functions, and shapes that data decides."""

import pickle

import numpy as np
import onnx
import onnx.parser
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qfuse
from tests.support.builds import count_builds
from tests.support.onnx_builder import Graph
from tests.support.running import load_free, run_everywhere, run_free

F = np.float32
X = F([[1, -2, 3], [0, 5, -6], [7, 0, 0], [2, 2, 2]])


def model(text):
    header = '<ir_version: 10, opset_import: ["" : 21, "my" : 1]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


BRANCHES = model("""main (float[n, 3] x) => (float[n, 3] y) {
    total = ReduceSum<keepdims = 0>(x)
    zero = Constant<value = float {0}>()
    positive = Greater(total, zero)
    y = If(positive) <
        then_branch = a () => (float[n, 3] r) { r = Mul(x, total) },
        else_branch = b () => (float[n, 3] r) { r = Relu(x) }>
}""")


def test_a_branch_on_data_is_part_of_one_program():
    first, second = run_free(BRANCHES, [[X], [-X[:3]]])
    np.testing.assert_array_equal(first[0], X * X.sum())
    np.testing.assert_array_equal(second[0], np.maximum(-X[:3], 0))


def test_a_branch_on_a_size_may_change_the_rank(monkeypatch):
    builds = count_builds(monkeypatch)
    squeezing = qfuse.compile(
        model("""main (float[n, 3] x) => (float[] y) <int64[1] one = {1}, int64[1] axis = {0}> {
            n = Shape<end = 1>(x)
            single = Equal(n, one)
            y = If(single) <
                then_branch = a () => (float[] r) { r = Squeeze(x, axis) },
                else_branch = b () => (float[] r) { r = Neg(x) }>
        }"""),
        cache=False,
    )
    for count in (1, 2, 3, 4, 1):
        np.testing.assert_array_equal(squeezing(X[:count]), X[0] if count == 1 else -X[:count], strict=True)
    assert len(builds) == 3 and squeezing.outputs[0].name == "y"


def loop(trips, going_on, carried="Add(sum, x)"):
    return model(f"""main (float[4, 3] x, int64 limit) => (float[] last, float[] rows)
        <bool yes = {{1}}, int64 three = {{3}}, int64 one = {{1}}> {{
        last, rows = Loop({trips}, yes, x)
            <body = step (int64 trip, bool going, float[] sum) => (bool on, float[] next, float row) {{
            on = {going_on}
            next = {carried}
            row = ReduceSum<keepdims = 0>(next)
        }}>
    }}""")


def test_a_counted_loop_stacks_its_rows():
    last, rows = run_everywhere(loop("three", "Identity(going)"), [X, np.array(0)], cpus=("host",))
    np.testing.assert_array_equal(last, 4 * X)
    np.testing.assert_array_equal(rows, X.sum() * F([2, 3, 4]))


@pytest.mark.parametrize(
    ("trips", "going_on", "more"), [("limit", "Identity(going)", 0), ('""', "Less(trip, limit)", 1)]
)
def test_data_may_end_a_loop(trips, going_on, more):
    compiled = qfuse.compile(loop(trips, going_on))
    for limit in (5, 2, 0, -4):
        (last, rows), count = compiled(X, np.array(limit)), max(limit, 0) + more
        np.testing.assert_array_equal(last, (count + 1) * X)
        np.testing.assert_array_equal(rows, X.sum() * np.arange(2, count + 2))


def test_a_carried_tensor_may_grow_in_a_counted_loop():
    growing = "Concat<axis = 0>(sum, x)"
    last, _ = qfuse.compile(loop("three", "Identity(going)", growing))(X, np.array(0))
    np.testing.assert_array_equal(last, np.tile(X, (4, 1)))
    with pytest.raises(qfuse.Error, match=r"unsupported carried values whose shapes differ: \[4, 3\] and \[8, 3\]"):
        qfuse.compile(loop("three", "Less(trip, limit)", growing))


def test_a_scan_takes_any_length():
    backward = model("""main (float[3, n] x, float[3] start) => (float[3] last, float[3, n] sums) {
        last, sums = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = step (float[3] sum, float[3] column) => (float[3] next, float[3] row) {
                next = Add(sum, column)
                row = Identity(next)
            }>
    }""")
    _, (last, sums) = run_free(backward, [[X[:2].T.copy(), X[0]], [X.T.copy(), X[0]]])
    np.testing.assert_array_equal(last, X[0] + X.sum(0))
    np.testing.assert_array_equal(sums.T, X[0] + X[::-1].cumsum(0)[::-1])


CALLER = "main (float[4, 3] x) => (float[4, 3] y) { half = my.Leak<slope = 0.5>(x)  y = my.Leak(half) }"
FUNCTION = '<domain: "my", opset_import: ["" : 21, "my" : 1]> Leak <slope: float = 0.25> (a) => (b) {{ b = {} }}'


def test_a_function_takes_attributes_and_their_defaults():
    leaking = qfuse.interpret(model(CALLER + FUNCTION.format("LeakyRelu<alpha: float = @slope>(a)")))
    np.testing.assert_array_equal(leaking(X), np.where(X < 0, X / 8, X))


@pytest.mark.parametrize(("body", "message"), [("my.Leak(a)", "limit of 200"), ("Det(a)", "operators: Det$")])
def test_a_bad_function_is_refused(body, message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.interpret(model(CALLER + FUNCTION.format(body)))


NESTED = model(
    """main (float[4, 3] x) => (float[3] y) <float[3] start = {1, 2, 3}, int64[1] k = {3}> {
        y = Scan(start, x) <num_scan_inputs = 1, body = step (float[3] sum, float[3] row) => (float[3] next) {
            most = ReduceMax<keepdims = 0>(row)
            flag = Cast<to = 9>(most)
            next = If(flag) <
                then_branch = a () => (float[3] r) { r = my.Leak<slope = 0.5>(row) },
                else_branch = b () => (float[3] r) { r, at = TopK(sum, k) }>
        }>
    }"""
    + FUNCTION.format("Celu<alpha: float = @slope>(a)")
)


@settings(max_examples=200)
@given(st.integers(0, len(NESTED) - 1), st.integers(0, 255))
def test_a_damaged_subgraph_or_function_runs_or_is_refused(place, byte):
    try:
        nested = qfuse.interpret(NESTED[:place] + bytes([byte]) + NESTED[place + 1 :])
        nested(*(np.ones(np.abs(spec.shape).astype(int), spec.dtype) for spec in nested.inputs))
    except qfuse.Error as error:
        assert str(error).startswith("<bytes>: ")


def test_subgraphs_and_functions_nest():
    np.testing.assert_array_equal(run_everywhere(NESTED, [X * F([[1], [1], [1], [0]])], cpus=("host",))[0], [7, 0, 0])


FILTER = model("""main (float[n, 3] x) => (float[] scaled, int64[] places) <int64 first = {0}> {
    doubled = Add(x, x)
    places = NonZero(x)
    rows = Gather(places, first)
    chosen = Gather(doubled, rows)
    most = ReduceMax<keepdims = 0>(chosen)
    scaled = Div(chosen, most)
}""")


def test_one_program_serves_all_counts_from_two_on(monkeypatch):
    builds = count_builds(monkeypatch)
    compiled = qfuse.compile(FILTER, cache=False)
    for x in (X, X[:2], X[1:], X[2:3], X * 0):
        rows = x[np.nonzero(x)[0]]
        scaled, places = compiled(x=x)
        np.testing.assert_array_equal(places, np.nonzero(x))
        np.testing.assert_array_equal(scaled, rows / rows.max(initial=1), strict=True)
    assert len(builds) == 4
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(compiled))(X).places, np.nonzero(X))
    with pytest.raises(qfuse.Error, match=r"data decides .count.*compiles and runs only in stages"):
        qfuse.compile(FILTER, max_sizes={"n": 8})


def test_a_detector_may_find_no_box():
    g, boxes = Graph(), F([[0, 0, 1, 1], [0, 0, 1, 1.1], [2, 2, 3, 3]])
    scores = g.input([3])
    passed = g.Greater(scores, F(0.5))
    scores, candidates = g.Compress(scores, passed), g.Compress(boxes, passed, axis=0)
    kept = g.NonMaxSuppression(g.Unsqueeze(candidates, [0]), g.Unsqueeze(scores, [0, 1]), [10], F([0.5]))
    found = g.Gather(candidates, g.Gather(kept, np.int64(2), axis=1))
    compiled = qfuse.compile(g.bytes(found, g.Compress(scores, g.Greater(scores, F(0.85)))))
    np.testing.assert_equal(tuple(compiled(F([0.6, 0.9, 0.7]))), (boxes[1:], F([0.9])))
    assert [each.shape for each in compiled(F([0.1, 0.2, 0.3]))] == [(0, 4), (0,)]


def test_a_model_in_stages_may_have_state():
    found = model("""main (float[3] x, float[n] seen) => (float[m] all, float total) {
        wanted = Cast<to = 9>(x)
        new = Compress(x, wanted)
        all = Concat<axis = 0>(seen, new)
        total = ReduceSum<keepdims = 0>(all)
    }""")
    collecting = qfuse.compile(found, state={"seen": "all"})
    assert [spec.name for spec in (*collecting.inputs, *collecting.outputs)] == ["x", "total"]
    assert [collecting(row) for row in X] == X.sum(1).cumsum().tolist()
    assert pickle.loads(pickle.dumps(collecting))(X[0]) == X.sum() + X[0].sum()
    collecting.reset()
    assert collecting(X[2]) == 7
    with pytest.raises(qfuse.Error, match="no output named 'al'"):
        qfuse.compile(found, state={"seen": "al"})
    places = model("main (float[3] x, float[1, n] seen) => (int64[1, m] places) { places = NonZero(x) }")
    with pytest.raises(qfuse.Error, match="'places' cannot follow the input 'seen'"):
        qfuse.compile(places, state={"seen": "places"})


def test_a_stage_comes_back_from_the_cache(monkeypatch):
    qfuse.compile(FILTER)(X)
    builds = count_builds(monkeypatch)
    np.testing.assert_array_equal(qfuse.compile(FILTER)(X).places, np.nonzero(X))
    assert not builds


def test_an_input_may_give_a_shape_or_an_axis():
    graph = Graph()
    reshaped = graph.Reshape(graph.input([4, 3]), graph.input([2], np.int64))
    compiled = qfuse.compile(graph.bytes(graph.ReduceSum(reshaped, graph.input([1], np.int64), keepdims=0)))
    for shape, axis in [((2, 6), 0), ((6, 2), 1), ((3, 4), 1), ((-1, 2), 0)]:
        np.testing.assert_array_equal(compiled(X, np.int64(shape), np.int64([axis])), X.reshape(shape).sum(axis))
    with pytest.raises(qfuse.Error, match="cannot reshape"):
        compiled(X, np.int64([5, 2]), np.int64([0]))


@pytest.mark.parametrize("load", [qfuse.interpret, qfuse.compile])
@pytest.mark.parametrize(
    "add",
    [
        lambda g, at: g.GatherElements(X, at),
        lambda g, at: g.GatherND(X, at),
        lambda g, at: g.ScatterElements(X, at, X[:1, :1]),
        lambda g, at: g.ScatterND(X, at, X[:1]),
    ],
)
def test_places_from_an_input_are_checked(load, add):
    graph = Graph()
    reading = load(graph.bytes(add(graph, graph.input([1, 1], np.int64))))
    np.testing.assert_array_equal(reading(np.int64([[-1]])), reading(np.int64([[3]])))
    for index in (4, -5, 2**32, -(2**63)):
        with pytest.raises(qfuse.Error):
            reading(np.int64([[index]]))


def test_sorting_and_scattering_agree_at_every_stage():
    graph, x = Graph(), np.random.default_rng(0).integers(-4, 4, (2, 19)).astype(F)
    name = graph.input(["rows", "length"])
    values, places = graph.TopK(name, [5], count=2)
    _, (_, found, rest) = run_free(
        graph.bytes(values, places, graph.ScatterElements(name, places, graph.Neg(values), axis=1, reduction="add")),
        [[x[:1, :6].copy()], [x]],
    )
    np.testing.assert_array_equal(found, np.argsort(-x, kind="stable")[:, :5])
    np.put_along_axis(x, found, 0, 1)
    np.testing.assert_array_equal(rest, x)


@pytest.mark.parametrize(
    ("length", "count", "dtype"),
    [(5000, 3, F), (1000, 15, np.int8), (700, 300, F), (200, 200, np.uint32), (90, 90, np.int32), (300, 9, np.float64)],
)
def test_each_way_of_sorting_is_stable(length, count, dtype):
    """By blocks twice, by blocks once, by radix twice, and with the heap twice."""
    graph, random = Graph(), np.random.default_rng(length)
    x = random.choice(random.integers(-(2**31), 2**31, length // 9), (3, length)).astype(dtype)
    x[2] = x.max() if x.dtype.kind != "f" else random.choice([np.nan, -np.nan, 0.0, -0.0, np.inf, -np.inf], length)
    name, ranks = graph.input(["rows", length], dtype), np.unique(x, return_inverse=True)[1].reshape(x.shape)
    places = qfuse.compile(graph.bytes(*(graph.TopK(name, [count], count=2, largest=each)[1] for each in (0, 1))))(x)
    np.testing.assert_array_equal(places, np.argsort([ranks, -ranks], kind="stable")[..., :count])


def test_many_of_a_free_length_are_selected_on_both_sides_of_the_radix_sort():
    graph, x = Graph(), np.random.default_rng(0).integers(0, 999, (2, 30_000)).astype(F)
    data = graph.bytes(graph.TopK(graph.input(["rows", "length"]), [40], count=2)[1])
    assert "mhlo.if" in str(load_free(data))
    for compiled in (qfuse.compile(data), qfuse.compile(data, max_sizes={"rows": 2, "length": 30_000})):
        for length in (40, 640, 641, 30_000):
            np.testing.assert_array_equal(compiled(x[:, :length]), np.argsort(-x[:, :length], kind="stable")[:, :40])


def test_the_count_and_the_length_of_a_selection_may_be_free():
    graph, x = Graph(), np.random.default_rng(0).integers(0, 99, (2, 700)).astype(F)
    name = graph.input([2, "length"])
    compiled = qfuse.compile(graph.bytes(*(graph.TopK(name, k, count=2)[1] for k in ([2], graph.input([1], np.int64)))))
    for length, count in [(700, 5), (33, 33), (9, 2)]:
        order, (few, some) = np.argsort(-x[:, :length], kind="stable"), compiled(x[:, :length], np.int64([count]))
        assert (few.tolist(), some.tolist()) == (order[:, :2].tolist(), order[:, :count].tolist())


def test_halves_are_rounded_once():
    graph = Graph()
    x, table = graph.input([2], np.float16), np.float16([[2048, 1], [1, 4096]])
    total = graph.Sub(graph.Add(x, row := graph.Gather(table, graph.input([], np.int64))), row)
    (result,) = run_everywhere(graph.bytes(total), [np.float16([0.5, 0.25]), np.array(0)], cpus=("host",))
    np.testing.assert_array_equal(result, np.float16([0.5, 0.25]), strict=True)


@pytest.mark.parametrize(
    ("indices", "is_valid"), [([1, 5], 1), ([[0, 1], [1, 2]], 1), ([1, 12], 0), ([[0, 3], [1, 2]], 0)]
)
def test_a_sparse_initializer(indices, is_valid):
    graph = Graph()
    proto = graph.model(graph.Add(graph.input([4, 3]), "sparse"))
    parts = onnx.numpy_helper.from_array(F([10, 20]), "sparse"), onnx.numpy_helper.from_array(np.int64(indices))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [4, 3]))
    if is_valid:
        assert (qfuse.interpret(proto.SerializeToString())(X) - X).ravel()[:6].tolist() == [0, 10, 0, 0, 0, 20]
    else:
        with pytest.raises(qfuse.Error, match="not those of a sparse"):
            qfuse.interpret(proto.SerializeToString())
