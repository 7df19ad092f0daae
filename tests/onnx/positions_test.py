"""A bias that depends on the distance between two positions takes memory that is linear in the length."""

import numpy as np
import pytest

import qfuse
from qfuse.api import pipeline
from tests.support.onnx_builder import Graph
from tests.support.running import CPUS, lowered, run_free

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.random((8, 4), np.float32)


def positions(g, x):
    return g.Range(0, g.Gather(g.Shape(x), 2), 1)


def biased_attention(distance, batch="b"):
    """Two layers share T5's kind of bias, to which a mask is added."""
    g = Graph()
    x, keys, mask = g.input([batch, 4, "n", 16]), g.input([batch, 4, "m", 16]), g.input([batch, 1, 1, "m"])
    distances = g.Cast(distance(g, g.Unsqueeze(positions(g, x), [1]), positions(g, keys)), to=1)
    buckets = g.Min(g.Cast(g.Sqrt(g.Abs(distances)), to=7), np.int64(7))
    bias = g.Add(g.Unsqueeze(g.Transpose(g.Gather(TABLE, buckets), perm=[2, 0, 1]), [0]), mask)
    for _ in range(2):
        x = g.MatMul(g.Softmax(g.Add(g.MatMul(x, g.Transpose(keys, perm=[0, 1, 3, 2])), bias)), keys)
    return g.bytes(x)


def inputs(batch, rows, columns):
    shapes = (batch, 4, rows, 16), (batch, 4, columns, 16), (batch, 1, 1, columns)
    return [RANDOM.standard_normal(shape, np.float32) for shape in shapes]


def plain(g, i, j):
    return g.Sub(j, i)


@pytest.mark.parametrize(
    "distance, is_linear",
    [
        (plain, True),
        (lambda g, i, j: g.Sub(g.Mul(g.Add(i, 5), 3), g.Mul(j, 3)), True),
        (lambda g, i, j: g.Sub(g.Mul(i, 2), j), False),
        (lambda g, i, j: g.Add(i, j), False),
        (lambda g, i, j: g.Sub(g.Div(j, 4), g.Div(i, 4)), False),
        (lambda g, i, j: g.Sub(*(g.Cast(g.Cast(each, to=3), to=7) for each in (i, j))), False),
    ],
)
def test_only_a_function_of_the_distance_becomes_a_line(distance, is_linear):
    model = biased_attention(distance)
    run_free(model, [inputs(2, 9, 21), inputs(1, 1, 1), inputs(1, 140, 3), inputs(1, 5, 150)], stages=is_linear)
    (finder,) = (each for each in lowered(model) if any(step.name == "math.sqrt" for step in each.op.walk()))
    assert (len(finder.bounds) == 2) == is_linear


@pytest.mark.parametrize("batch", ["b", 1])
def test_memory_is_linear_on_every_target(batch):
    model, others = biased_attention(plain, batch), {"b": 1} if batch == "b" else {}
    short, long = (qfuse.compile(model, max_sizes={"n": n, "m": n, **others}).arena_bytes for n in (512, 5120))
    assert long < 11 * short
    run_free(model, [inputs(1, 150, 83), inputs(1, 2, 5)], CPUS, goal=pipeline.Goal(threads=2), stages=False)


@pytest.mark.parametrize("shift, fits", [(0, True), (3, True), (4, False), (-1, False), (2**40, False)])
def test_a_shifted_run_is_checked_at_both_ends(shift, fits):
    text = """func.func @main(%x: tensor<40xf32>, %shift: tensor<i64>) -> tensor<37xf32> {
      %empty = tensor.empty() : tensor<37xf32>
      %y = linalg.generic {indexing_maps = [affine_map<(i) -> ()>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
          ins(%shift : tensor<i64>) outs(%empty : tensor<37xf32>) {
      ^bb0(%wide: i64, %unused: f32):
        %i = linalg.index 0 : index
        %by = arith.index_cast %wide : i64 to index
        %place = arith.addi %i, %by : index
        %element = tensor.extract %x[%place] : tensor<40xf32>
        linalg.yield %element : f32
      } -> tensor<37xf32>
      return %y : tensor<37xf32>
    }"""  # noqa: E501
    model, x = qfuse.compile(text.encode()), RANDOM.random(40, np.float32)
    if fits:
        np.testing.assert_array_equal(model(x, np.int64(shift)), x[shift : shift + 37])
    else:
        with pytest.raises(qfuse.Error, match="out of range"):
            model(x, np.int64(shift))
