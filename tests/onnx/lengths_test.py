"""One program for all values of the free sizes, against `onnx.reference` and against the code for a single shape."""

import contextlib
import pickle

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import qfuse
from qfuse.api import pipeline
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.dialects.kernel.parts import kernels_in
from tests.support.builds import count_builds
from tests.support.onnx_builder import Graph
from tests.support.quantized import product_types, quantized_module
from tests.support.running import CPUS, assert_same, load_free, lowered, run_free

RANDOM = np.random.default_rng(0)
END = np.iinfo(np.int64).max


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def ints(*values):
    return np.int64(values)


def size(g, x, axis):
    return g.Gather(g.Shape(x), np.int64(axis))


def shape_of(g, *sizes):
    return g.Concat(*(g.Unsqueeze(each, ints(0)) if isinstance(each, str) else ints(each) for each in sizes), axis=0)


def reference(data, *inputs):
    return ReferenceEvaluator(data).run(None, {f"x{index}": x for index, x in enumerate(inputs)})


@pytest.fixture
def builds(monkeypatch):
    return count_builds(monkeypatch)


def attention(g, x, mask, dense, rounded=lambda x: x):
    """Two heads over 16 features, with shapes spelled as PyTorch exports them."""

    def heads(order):
        y = dense(x)
        return g.Transpose(g.Reshape(y, shape_of(g, size(g, y, 0), size(g, y, 1), 2, 8)), perm=order)

    scores = g.Div(rounded(g.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1]))), np.float32(8**0.5))
    hidden = g.Mul(g.Sub(np.float32(1), g.Cast(g.Unsqueeze(mask, ints(1, 2)), to=1)), np.float32(-1e9))
    mixed = rounded(g.MatMul(rounded(g.Softmax(g.Add(scores, hidden), axis=3)), heads([0, 2, 1, 3])))
    return dense(g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), ints(0, -1, 16)))


def encoder(positions=600):
    g = Graph()
    tokens, mask = g.input(["batch", "n"], np.int64), g.input(["batch", "n"], np.int64)
    places = g.Slice(np.arange(positions)[None], ints(0), shape_of(g, size(g, tokens, 1)), ints(1))
    x = g.Add(g.Gather(normal(50, 16), tokens), g.Gather(normal(positions, 16), places))
    y = attention(g, x, mask, lambda x: g.Add(g.MatMul(x, normal(16, 16) / 4), normal(16)))
    y = g.LayerNormalization(g.Add(x, y), normal(16), normal(16))
    return g.bytes(y, g.ReduceMean(y, ints(1), keepdims=0))


def text(length, batch=1):
    return RANDOM.integers(0, 50, (batch, length)), np.int64(RANDOM.random((batch, length)) < 0.8) | (
        np.arange(length) == 0
    )


def test_one_program_serves_every_batch_and_length(builds):
    model = qfuse.compile(data := encoder(), cache=False)
    assert [spec.size_names for spec in model.inputs] == [("batch", "n")] * 2
    assert [spec.size_names for spec in model.outputs] == [("batch", "n", None), ("batch", None)]
    for length in (*range(1, 36), 63, 64, 65, 127, 128, 129, 300, 511, 512, 7):
        outputs = model(*(inputs := text(length, 1 + length % 3)))
        assert_same(outputs, reference(data, *inputs), f"at length {length}")
        assert all(each.flags.c_contiguous and each.base is None for each in outputs)
    assert builds == ["batch n"]


def test_a_table_of_positions_bounds_the_length(builds):
    model = qfuse.compile(data := encoder(positions=77), cache=False)
    with pytest.raises(qfuse.Error, match=r"'n' is 78, but the model needs .* <= 77.*do not broadcast"):
        model(*text(78))
    for length in (77, 2, 40):
        assert_same(model(*(inputs := text(length))), reference(data, *inputs), f"at length {length}")
    assert builds == ["batch n"]


def test_max_sizes_bound_the_calls_and_the_arena(builds):
    model = qfuse.compile(data := encoder(), max_sizes={"batch": 3, "n": 40}, cache=False)
    arena_bytes = model.arena_bytes
    for inputs in (text(1), text(40, 3), text(17, 2)):
        assert_same(model(*inputs), reference(data, *inputs), "within the bounds")
    for inputs, name in ((text(41), "'n' is 41"), (text(5, 4), "'batch' is 4")):
        with pytest.raises(qfuse.Error, match=name):
            model(*inputs)
    assert builds == ["batch n"] and model.arena_bytes == arena_bytes > 0
    with pytest.raises(qfuse.Error, match="'n' is 41"):
        pickle.loads(pickle.dumps(model))(*text(41))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (dict(max_sizes={"n": 9}), "needs a bound for 'batch' too"),
        (dict(max_sizes={"batch": 2, "length": 9}), "no free size named 'length'; it has 'batch', 'n'"),
        (dict(max_sizes={"batch": 0}), "a positive bound"),
        (dict(max_sizes=[2, 9]), "a positive bound"),
        (dict(max_sizes={"batch": 2}, input_shapes=[(1, 2)] * 2), "not both"),
    ],
)
def test_bad_bounds_are_refused(keywords, message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.compile(encoder(), **keywords)


def test_given_shapes_keep_all_code_static(builds):
    model = qfuse.compile(encoder(), input_shapes=[(1, 5)] * 2, cache=False)
    assert [model(*text(length))[0].shape for length in (5, 6)] == [(1, 5, 16), (1, 6, 16)]
    assert builds == ["", ""]


def test_a_bad_index_fails_its_call_alone():
    model, (tokens, mask) = qfuse.compile(encoder()), text(9)
    before = model(tokens, mask)
    with pytest.raises(qfuse.Error, match="out of range"):
        model(tokens + 50, mask)
    model(*text(100))
    assert_same(model(tokens, mask), before, "after other calls", 0)


def test_a_copy_finds_the_programs_in_the_cache(builds):
    model, inputs = qfuse.compile(encoder()), text(20)
    expected = model(*inputs)
    assert_same(pickle.loads(pickle.dumps(model))(x1=inputs[1], x0=inputs[0]), expected, "in the copy", 0)
    assert builds == ["batch n"]


@pytest.mark.parametrize("keywords", [dict(threads=2), dict(optimize="memory")])
def test_no_result_depends_on_the_goal(keywords):
    models = qfuse.compile(data := encoder(), **keywords), qfuse.compile(data)
    for inputs in map(text, (129, 333, 512)):
        assert_same(models[0](*inputs), models[1](*inputs), str(keywords), 0)


def test_every_stage_and_target_takes_the_smallest_and_odd_sizes():
    data, calls = encoder(), [text(19, 2), text(1), text(2, 3), text(67)]
    for outputs, inputs in zip(run_free(data, calls, CPUS), calls, strict=True):
        assert_same(outputs, reference(data, *inputs), "in the interpreter")


def expanded_mask(g, x):
    """`mask[:, None, :].expand(-1, n, -1)`."""
    wanted = g.Reshape(shape_of(g, -1, size(g, x, 1), -1), ints(-1))
    ones = g.ConstantOfShape(g.Shape(wanted), value=onnx.numpy_helper.from_array(ints(1)))
    return g.Expand(
        g.Unsqueeze(g.ReduceMax(x, ints(2), keepdims=0), ints(1)),
        g.Where(g.Equal(wanted, g.Mul(ones, np.int64(-1))), ones, wanted),
    )


def counting(g, x, start):
    return g.Range(np.int64(start), g.Add(size(g, x, 1), np.int64(start)), np.int64(1))


def dynamically_quantized(g, x):
    stored, scale, zero_point = g.DynamicQuantizeLinear(x, count=3)
    return g.Mul(g.Cast(g.MatMulInteger(stored, (normal(6, 5) * 40).astype(np.int8), zero_point), to=1), scale)


def integer_gram(g, x):
    stored = g.QuantizeLinear(x, np.float32(0.03), np.uint8(120))
    return g.MatMulInteger(g.Transpose(stored, perm=[0, 2, 1]), stored, np.uint8(120), np.uint8(120))


def rounded_three(g):
    grid = np.float32(0.5), np.uint8(0)
    return g.DequantizeLinear(g.QuantizeLinear(g.Cast(np.int64(3), to=1), *grid), *grid)


# Each takes a tensor of [2, length, 6].
ANY_LENGTH = {
    "first token": lambda g, x: g.Gather(x, np.int64(0), axis=1),
    "last token": lambda g, x: g.Gather(x, np.int64(-1), axis=1),
    "last two tokens": lambda g, x: g.Slice(x, ints(-2), ints(END), ints(1)),
    "rotated halves": lambda g, x: g.Concat(
        g.Neg(g.Slice(x, ints(3), ints(END), ints(2))), g.Slice(x, ints(0), ints(3), ints(2)), axis=2
    ),
    "split": lambda g, x: g.Mul(*g.Split(x, axis=2, num_outputs=2, count=2)),
    "reshaped slice": lambda g, x: g.Reshape(g.Slice(x, ints(1), ints(5), ints(2)), ints(2, -1, 2, 2)),
    "heads in the batch": lambda g, x: g.Reshape(
        g.Transpose(g.Reshape(x, ints(0, 0, 3, 2)), perm=[0, 2, 1, 3]), ints(6, -1, 2)
    ),
    "unit axes": lambda g, x: g.Squeeze(g.Transpose(g.Unsqueeze(x, ints(1, 3)), perm=[0, 2, 1, 4, 3]), ints(4)),
    "expanded mask": expanded_mask,
    "causal mask": lambda g, x: g.Trilu(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])), upper=0),
    "positions": lambda g, x: g.Add(x, g.Gather(normal(40, 6), counting(g, x, 2))),
    "distances": lambda g, x: g.Sub(g.Unsqueeze(counting(g, x, 0), ints(1)), counting(g, x, 0)),
    "filled": lambda g, x: g.ConstantOfShape(g.Shape(x)),
    "shape": lambda g, x: g.Shape(x),
    "shape in 32 bits": lambda g, x: g.Reshape(
        x, g.Cast(g.Concat(g.Slice(g.Cast(g.Shape(x), to=6), ints(0), ints(2)), np.int32([2, 3]), axis=0), to=7)
    ),
    "length as a number": lambda g, x: g.Div(
        x, g.Sqrt(g.Cast(g.Mul(size(g, x, 1), g.Add(size(g, x, 1), np.int64(3))), to=1))
    ),
    "mean of all": lambda g, x: g.ReduceMean(x),
    "softmax over the length": lambda g, x: g.Softmax(x, axis=1),
    "best token": lambda g, x: g.ArgMax(x, axis=1),
    "dynamic quantization": dynamically_quantized,
    "integers along the length": integer_gram,
    "last rows": lambda g, x: g.Slice(x, g.Neg(shape_of(g, size(g, x, 1))), ints(END), ints(1)),
    "cut at 128": lambda g, x: g.Slice(x, ints(0), ints(128), ints(1)),
    "first two tokens": lambda g, x: g.Slice(x, ints(0), ints(2), ints(1)),
    "size": lambda g, x: g.Size(x),
    "no past": lambda g, x: g.ConstantOfShape(
        shape_of(g, g.Add(size(g, x, 1), g.Sub(size(g, x, 1), size(g, x, 1))), 2)
    ),
    "relative positions": lambda g, x: g.Slice(
        normal(999, 2), *(shape_of(g, each(np.int64(499), size(g, x, 1))) for each in (g.Sub, g.Add))
    ),
    "marked size": lambda g, x: g.Reshape(x, shape_of(g, 2, -1, g.Cast(rounded_three(g), to=7))),
    "totals along the length": lambda g, x: g.CumSum(x, np.int64(1)),
    "totals from the end": lambda g, x: g.CumSum(g.Cast(x, to=6), np.int64(-2), exclusive=1, reverse=1),
    "totals across the length": lambda g, x: g.CumSum(x, np.int64(2), exclusive=1),
    "unchanged": lambda g, x: g.Identity(x),
    "merged": lambda g, x: g.Reshape(x, ints(-1, 6)),
    "flattened": lambda g, x: g.Flatten(x),
    "convolved": lambda g, x: g.Conv(g.Transpose(x, perm=[0, 2, 1]), normal(4, 6, 3), pads=[1, 1]),
    "pooled, rounding up": lambda g, x: g.MaxPool(
        g.Transpose(x, perm=[0, 2, 1]), kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1
    ),
    "padded": lambda g, x: g.Pad(x, ints(0, 1, 0, 0, -1, 0)),
    "lengthened": lambda g, x: g.Concat(normal(2, 1, 6), x, axis=1),
    "truncated": lambda g, x: g.Slice(x, ints(0), ints(4), ints(1)),
    "reversed": lambda g, x: g.Slice(x, ints(-1), ints(-END), ints(1), ints(-1)),
    "doubled": lambda g, x: g.ConstantOfShape(g.Mul(g.Shape(x), np.int64(2))),
    "looked up": lambda g, x: g.Gather(x, g.ArgMax(g.ReduceSum(x, ints(0, 2), keepdims=0)), axis=1),
    "unlike at one length": lambda g, x: g.ConstantOfShape(
        g.Where(g.Equal(g.Shape(x), np.int64(100)), np.int64(1), g.Shape(x))
    ),
}
FIXED_LENGTH = {"root": lambda g, x: g.ConstantOfShape(g.Cast(g.Sqrt(g.Cast(g.Shape(x), to=1)), to=7))}


@pytest.mark.parametrize("name", [*ANY_LENGTH, *FIXED_LENGTH])
def test_an_idiom_takes_any_length_or_compiles_for_each(name, builds):
    g = Graph()
    data = g.bytes((ANY_LENGTH | FIXED_LENGTH)[name](g, g.input([2, "n", 6])))
    model = qfuse.compile(data, cache=False)
    with contextlib.nullcontext() if name in ANY_LENGTH else pytest.warns(RuntimeWarning, match="each new shape"):
        for x in (normal(2, 3, 6), normal(2, 6, 6), normal(2, 37, 6)):
            assert_same([model(x)], reference(data, x), f"at {x.shape}")
    assert builds == (["n"] if name in ANY_LENGTH else [""] * 4)


def test_a_size_may_equal_a_number_that_it_is_compared_with():
    g = Graph()
    model = qfuse.compile(g.bytes(ANY_LENGTH["unlike at one length"](g, g.input([2, "n", 6]))))
    assert model(normal(2, 100, 6)).shape == (2, 1, 6)


def test_what_follows_from_constants_alone_is_computed_once():
    g = Graph()
    table = g.MatMul(g.LayerNormalization(normal(300, 256), normal(256)), normal(256, 8))
    data, x = g.bytes(g.MatMul(g.input(["n", 300]), table)), normal(5, 300)
    pipeline.lower(module := load_free(data), jit_machine().target, pipeline.Goal())
    assert not any(256 in op.bounds for op in kernels_in(module))
    assert_same([qfuse.compile(data)(x)], reference(data, x), "with its table folded")


def test_an_empty_batch_is_pooled_by_the_same_program(builds):
    g = Graph()
    x = g.MaxPool(g.input(["batch", 4, 6, 6]), kernel_shape=[2, 2])
    model = qfuse.compile(g.bytes(g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4)), cache=False)
    assert model(normal(0, 4, 6, 6)).shape == (0, 4, 5, 5) and builds == ["batch"]


def test_an_empty_batch_takes_any_length():
    g = Graph()
    x = g.Add(g.MatMul(g.input(["batch", "n", 6]), normal(6, 4)), normal(4))
    model = qfuse.compile(g.bytes(g.Softmax(x, axis=1), g.ReduceSum(x, ints(0))))
    weights, sums = model(normal(0, 5, 6))
    assert weights.shape == (0, 5, 4) and sums.tolist() == [[[0] * 4] * 5]


def test_an_empty_slice_keeps_the_length():
    g = Graph()
    model = qfuse.compile(g.bytes(g.Slice(g.input([2, "n", 6]), ints(0), ints(0), ints(2))))
    assert model(normal(2, 5, 6)).shape == (2, 5, 0)


def test_an_error_names_the_sizes_of_the_call():
    g = Graph()
    model = qfuse.compile(g.bytes(g.Add(g.input(["n"]), g.Squeeze(g.input(["m", 1]), ints(1)))))
    with pytest.raises(qfuse.Error, match=r"\[5\] and \[200\] do not broadcast"):
        model(normal(5), normal(200, 1))


def test_what_fails_within_a_table_may_work_beyond_it():
    g = Graph()
    x, y = g.input(["n"]), g.input(["m", 1])
    table = g.Slice(normal(3), ints(0), g.Shape(x))
    data = g.bytes(table, g.Add(g.Unsqueeze(g.Add(x, g.ReduceSum(table)), ints(1)), y))
    inputs = normal(5), normal(5, 1)
    assert_same(qfuse.compile(data)(*inputs), reference(data, *inputs), "past the table's end")


def test_inputs_of_one_shape_share_the_length_whatever_its_names(builds):
    g = Graph()
    model = qfuse.compile(g.bytes(g.Add(g.input(["a", "b"]), g.input([None, None]))), cache=False)
    for x in (normal(1, 5), normal(1, 9)):
        np.testing.assert_array_equal(model(x, x), x + x)
    assert builds == ["a b"]


def test_inputs_whose_lengths_disagree_compile_on_their_own(builds):
    g = Graph()
    model = qfuse.compile(g.bytes(g.Add(g.input(["n", 4]), g.input(["n", 4]))), cache=False)
    a, b = normal(5, 4), normal(1, 4)
    np.testing.assert_array_equal(model(a, b), a + b)
    with pytest.raises(qfuse.Error, match="do not broadcast"):
        model(a, a[:3])
    assert model(a[:0], a[:0]).shape == (0, 4) and builds == ["n", ""]


def test_quantized_kernels_fuse_as_they_do_on_static_shapes(builds):
    g = Graph()

    def rounded(x):
        return g.qdq(x, RANDOM.uniform(0.05, 0.08), np.int8(RANDOM.integers(-9, 9)))

    def dense(x):
        weights = g.DequantizeLinear(
            (normal(16, 16) * 30).astype(np.int8), np.float32(RANDOM.uniform(0.005, 0.01, 16)), axis=1
        )
        return rounded(g.Relu(g.Add(g.MatMul(x, weights), normal(16))))

    x, mask = rounded(g.input([1, "n", 16])), g.input([1, "n"], np.int64)
    y = rounded(g.Add(x, attention(g, x, mask, dense, rounded)))
    model = qfuse.compile(data := g.bytes(y, rounded(g.ReduceMean(y, ints(1)))), cache=False)
    for length in (2, 33):
        inputs = normal(1, length, 16), text(length)[1]
        expected = qfuse.compile(data, input_shapes=[x.shape for x in inputs], cache=False)(*inputs)
        assert_same(model(*inputs), expected, f"at length {length}", 0)
    assert builds == ["n", "", ""] and len(np.unique(expected[0])) > 20
    assert product_types(quantized_module(data, free_sizes=True)) == ["integers"] * 6
    run_free(data, [inputs])


@pytest.mark.parametrize(("threads", "batch"), [(1, 1), (2, 1), (3, 3)])
def test_long_attention_runs_in_bands_that_hold_a_part_of_the_scores(threads, batch):
    def arena_bytes(length):
        return qfuse.compile(data, max_sizes={"batch": batch, "n": length}, threads=threads).arena_bytes

    data = encoder(positions=5120)
    assert arena_bytes(5120) < 11 * arena_bytes(512)
    model = qfuse.compile(data, threads=threads, cache=False)
    for length in (130, 257):
        assert_same(model(*(inputs := text(length, batch))), reference(data, *inputs), f"at length {length}")


def test_the_maximum_of_no_quantized_numbers_is_below_all_their_levels():
    g = Graph()
    model = qfuse.compile(g.bytes(g.ReduceMax(g.qdq(g.input(["n", 4]), 0.5, np.int8(0)), keepdims=0)))
    assert [model(np.ones((rows, 4), np.float32)) for rows in (2, 0)] == [1, -np.inf]


def test_a_tile_of_a_convolution_stays_within_one_sample_of_a_free_batch():
    g = Graph()
    # The maximum of all samples, and the size of the weights, keep the batch in one run.
    x = g.Sub(x := g.input(["b", 384, 301]), g.ReduceMax(x))
    kernels = lowered(g.bytes(g.Conv(x, RANDOM.random((384, 384, 3), np.float32), strides=[2])), "znver4")
    assert [Plan.of(each.op).rows for each in kernels if Plan.of(each.op).dot] == [1]
