"""Attention in the forms that exporters write gives what its plain definition does."""

import numpy as np
import pytest

import qfuse
from qfuse.api import pipeline
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.dialects.kernel.parts import kernels_in
from qfuse.transforms.legalize.hlo.passes_gen import HloPropagateLayouts
from tests.support.onnx_builder import Graph
from tests.support.running import CPUS, assert_same, load, load_free, lowered, run_everywhere, run_free

RANDOM = np.random.default_rng(0)


def attention(heads=2, group=1, size=16, factor=0.25, fill=None, axis=-1, rows="n", gives_weights=False):
    g = Graph()
    q, k, v = g.input([1, heads, rows, size]), *(g.input([1, heads // group, "total", size]) for _ in "kv")
    mask = g.input([rows, "total"])
    if group > 1:
        k, v = (g.Reshape(g.Expand(g.Unsqueeze(x, [2]), [1, 1, group, 1, 1]), [1, heads, -1, size]) for x in (k, v))
    scores = g.MatMul(q, g.Mul(g.Transpose(k, perm=[0, 1, 3, 2]), np.float32(factor)))
    weights = g.Softmax(g.Add(scores, mask), axis=axis)
    weights = weights if fill is None else g.Where(g.IsNaN(weights), np.float32(fill), weights)
    return g.bytes(g.MatMul(weights, v), *[weights] * gives_weights)


def inputs(rows, total, heads=2, group=1, size=16):
    shapes = (1, heads, rows, size), *[(1, heads // group, total, size)] * 2, (rows, total)
    return [RANDOM.standard_normal(shape, np.float32) for shape in shapes]


@pytest.mark.parametrize(
    "options, divides_last",
    [
        ({}, True),
        ({"fill": 0}, True),
        ({"factor": 3}, True),
        ({"fill": 1}, False),
        ({"axis": 2}, False),
        ({"gives_weights": True}, False),
    ],
)
def test_the_weights_are_divided_last_only_where_that_is_the_same(options, divides_last):
    model, x = attention(**options), inputs(6, 21)
    x[3][0], x[3][1, 3], x[3][2, 4], x[3][3, 5:] = -np.inf, np.nan, np.inf, -np.inf
    run_everywhere(model, x, ["host"])
    qfuse.ir.PassManager([HloPropagateLayouts()]).run(module := load(model, x))
    (quotient,) = (op.results[0] for op in module.walk() if op.name == "mhlo.divide")
    assert quotient.shape[-1] == (16 if divides_last else 21)


@pytest.mark.parametrize(
    "heads, group, size, rows, cpus",
    [
        (6, 3, 32, "n", (*CPUS, "cortex-a72")),
        (8, 8, 16, "n", ["host"]),
        (4, 2, 16, 1, ["host"]),
        (2, 1, 20, "n", ["host"]),
    ],
)
def test_keys_are_turned_a_tile_at_a_time_for_a_group_of_heads(heads, group, size, rows, cpus):
    lengths = [(1, 3), (1, 64), (1, 1), (1, 83), *[(7, 15), (40, 150)] * (rows == "n")]
    model = attention(heads, group, size, rows=rows)
    run_free(model, [inputs(*each, heads, group, size) for each in lengths], cpus, goal=pipeline.Goal(threads=2))
    pipeline.lower(module := load_free(model), jit_machine("znver4").target, pipeline.Goal())
    plans = [Plan.of(op) for op in kernels_in(module) if Plan.of(op).dot]
    assert [plan.rows if rows == "n" else plan.columns for plan in plans] == [min(group, 4)] * 2


def test_a_query_gives_the_same_bits_alone_and_among_others():
    model, (q, k, v, mask) = qfuse.compile(attention(6, 3, 32)), inputs(50, 77, 6, 3, 32)
    assert_same([model(q[:, :, 9:10], k, v, mask[9:10])], [model(q, k, v, mask)[:, :, 9:10]], "alone", tolerance=0)


@pytest.mark.parametrize("options", [{}, {"heads": 6, "group": 3, "size": 32, "fill": 0}])
def test_the_scores_never_exist_whole(options):
    short, long = (qfuse.compile(attention(**options), max_sizes={"n": n, "total": n}).arena_bytes for n in (512, 5120))
    assert long < 11 * short


def test_a_causal_mask_that_layers_share_is_never_stored():
    g = Graph()
    x = g.input([1, 2, "n", 16])
    places = g.Range(0, g.Gather(g.Shape(x), 2), 1)
    mask = g.Where(g.LessOrEqual(places, g.Unsqueeze(places, [1])), np.float32(0), np.float32(-np.inf))
    for _ in range(2):
        x = g.MatMul(g.Softmax(g.Add(g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2])), mask)), x)
    model = g.bytes(x)
    short, long = (qfuse.compile(model, max_sizes={"n": n}).arena_bytes for n in (512, 5120))
    assert long < 11 * short
    run_free(model, [inputs(length, 1)[:1] for length in (70, 3)])


def test_an_image_of_free_sizes_is_no_mask_to_compute_again():
    g = Graph()
    powers = g.Exp(g.Transpose(g.input([1, "height", "width", 5]), perm=[0, 3, 1, 2]))
    module = load_free(g.bytes(g.Div(powers, g.ReduceSum(powers, [1])), g.Neg(powers)))
    pipeline.lower(module, jit_machine().target, pipeline.Goal())
    assert sum(any(step.name == "arith.shli" for step in op.walk()) for op in kernels_in(module)) == 1


@pytest.mark.parametrize("cpu", CPUS[::3])
def test_each_weight_is_near_its_exact_value_and_a_masked_one_is_zero(cpu):
    scores = np.float32([*-np.geomspace(1e-8, 103, 5000), -105, -200, -3e38, -np.inf])
    q, k, v, mask = inputs(len(scores), 2)
    q[...], v[..., 0, :], v[..., 1, :], mask[:, 0], mask[:, 1] = 0, 0, 1, 0, scores
    weights = qfuse.compile(attention(), target_cpu=cpu)(q, k, v, mask)[0, 0, :, 0]
    powers = np.exp(scores[:-4].astype(np.float64))
    assert (abs(weights[:-4] - powers / (1 + powers)) <= 3e-7 * powers * (1 - scores[:-4]) + 2**-149).all()
    assert not weights[-4:].any()


def encoder_layer(scaling):
    """Heads that are cut from projections, with the scaling and the transpose of the keys as PyTorch writes them."""
    g, factor = Graph(), np.float32(32**-0.25)
    x = g.input(["b", "n", 64])
    q, k, v = (g.Add(g.MatMul(x, RANDOM.normal(0, 0.2, (64, 64)).astype("f")), RANDOM.random(64, "f")) for _ in "qkv")
    q, k, v = (g.Transpose(g.Reshape(each, [0, 0, 2, 32]), perm=[0, 2, 1, 3]) for each in (q, k, v))
    batch, length = (g.Shape(x, start=axis, end=axis + 1) for axis in (0, 1))
    k = g.Transpose(g.Reshape(k, g.Concat([-1], length, [32], axis=0)), perm=[0, 2, 1])
    k = g.Reshape(k, g.Concat(batch, [2, 32], length, axis=0))
    scores = g.MatMul(g.Mul(q, factor), g.Mul(k, factor)) if scaling == "both" else g.Div(g.MatMul(q, k), factor**-2)
    return g.bytes(g.MatMul(g.Softmax(scores), v))


@pytest.mark.parametrize("scaling", ["both", "scores"])
def test_heads_are_scaled_without_a_division_or_a_copy(scaling):
    run_free(model := encoder_layer(scaling), [[RANDOM.standard_normal((2, n, 64), np.float32)] for n in (5, 70)])
    kernels = lowered(model)
    # Beside the products: at most one transpose of the keys, then the maximum, the powers and their sum.
    assert sum(not Plan.of(each.op).dot for each in kernels) <= 4
    steps = [step.name for each in kernels for step in each.op.walk()]
    assert steps.count("arith.divf") == steps.count("arith.shli") == 1


READERS_OF_A_QUOTIENT = {
    "alone": lambda g, q: [q],
    "beside_a_softmax": lambda g, q: [q, g.Softmax(q)],
    "less_its_maximum": lambda g, q: [g.Sub(q, g.ReduceMax(q, [-1]))],
    "maximum_of_a_softmax": lambda g, q: [most := g.ReduceMax(q, [-1]), g.Exp(g.Sub(q, most))],
}


@pytest.mark.parametrize("name", READERS_OF_A_QUOTIENT)
def test_a_quotient_that_more_than_a_softmax_reads_keeps_its_last_bit(name):
    g, x = Graph(), np.arange(1, 41, dtype=np.float32)[:, None] * 41
    quotient = g.Div(g.MatMul(g.input([40, 1]), np.float32([[1, 0]])), np.float32(41))
    assert (x * np.float32(1 / 41) != x / 41).any()
    model = g.bytes(*READERS_OF_A_QUOTIENT[name](g, quotient))
    result = qfuse.compile(model)(x)
    whole = result if isinstance(result, np.ndarray) else result[0]
    np.testing.assert_array_equal(abs(whole).max(1, keepdims=True), x / 41)


def test_a_softmax_of_exact_scores_divides_them_exactly():
    g, x = Graph(), RANDOM.normal(1e5, 3, (8, 40)).astype(np.float32)
    run_everywhere(g.bytes(g.Softmax(g.Div(g.input([8, 40]), np.float32(3)))), [x], ["host"])


@pytest.mark.parametrize("divisor", [1e-40, 0, np.inf])
def test_a_divisor_without_a_reciprocal_stays(divisor):
    g, x = Graph(), np.float32([0, 1e-40, -3e-41, 1, np.inf])
    run_everywhere(g.bytes(g.Erf(g.Div(g.input([5]), np.float32(divisor)))), [x], ["host"])


@pytest.mark.parametrize("merged, order", [([6, 4, 4], [0, 2, 1]), ([6, 4, 4], [1, 0, 2]), ([6, 2, 8], [0, 2, 1])])
def test_only_a_transpose_of_the_same_matrices_sheds_its_reshapes(merged, order):
    g, x = Graph(), RANDOM.random((2, 3, 4, 4), np.float32)
    model = g.bytes(g.Reshape(g.Transpose(g.Reshape(g.input(x.shape), merged), perm=order), list(x.shape)))
    np.testing.assert_array_equal(qfuse.compile(model)(x), x.reshape(merged).transpose(order).reshape(x.shape))


def test_a_band_has_one_head_even_if_the_result_has_its_heads_side_by_side():
    g = Graph()
    weights, v = g.Softmax(g.input(["b", 12, 149, 149])), g.Transpose(g.input(["b", 149, 12, 64]), perm=[0, 2, 1, 3])
    model = g.bytes(g.Transpose(g.MatMul(weights, v), perm=[0, 2, 1, 3]))
    _, queries, heads, _, _ = lowered(model, "znver4")[-1].bounds
    assert heads == 1 != queries


def test_heads_must_divide_the_features():
    g = Graph()
    y = g.Attention(g.input(["b", "n", 12]), np.ones((12, 36), np.float32), num_heads=5, domain="com.microsoft")
    with pytest.raises(qfuse.Error, match="cannot have 5 heads in 12 features"):
        qfuse.compile(g.bytes(y))
