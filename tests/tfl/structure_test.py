"""State, control flow, signatures, free sizes and folding."""

import numpy as np
import pytest

import qfuse
from qfuse.dialects.tfl import ops_gen as tfl
from tests.support import tflite_programs as programs
from tests.support import tflite_recipes as recipes
from tests.support.running import CPUS, load, run_everywhere
from tests.support.samples import runs_by_sample
from tests.support.tflite_builder import Graph, Tensor, constant, serialize
from tests.support.tflite_programs import floats, ints

both_ways = pytest.mark.parametrize("make", [qfuse.interpret, qfuse.compile])


@both_ways
def test_variables_persist_until_a_reset(make):
    model, step = make(serialize(programs.accumulator_graphs())), np.array([1, 2], np.float32)
    assert [model(step).tolist() for _ in range(2)] == [[11, 22], [12, 24]]
    model.reset()
    assert model(step).tolist() == [11, 22]


@both_ways
def test_an_lstm_remembers_until_a_reset(make):
    case = recipes.one_op("UNIDIRECTIONAL_SEQUENCE_LSTM", "int8", 0)
    model = make(case.model)
    first, second = model(*case.calls[0]), model(*case.calls[0])
    model.reset()
    assert not np.array_equal(first, second) and np.array_equal(model(*case.calls[0]), first)


def test_variables_that_another_signature_assigns_are_refused():
    (first, setup), (second, _) = programs.accumulator_graphs(), programs.accumulator_graphs()
    ports = {
        key: (index, dict(x=graph.inputs[0]), dict(y=graph.outputs[0]))
        for key, index, graph in (("a", 0, first), ("b", 2, second))
    }
    with pytest.raises(qfuse.Error, match="another signature"):
        qfuse.interpret(serialize([first, setup, second], ports), entry="a")


@pytest.mark.parametrize(("count", "expected"), [(0, [9, 11, 50]), (3, [2, 18, 255])])
def test_while(count, expected):
    inputs = [np.array([9, 11, 50], np.uint8), np.array(count, np.int32)]
    assert run_everywhere(programs.loop(), inputs, CPUS[:1])[0].tolist() == expected


def test_a_while_that_slices_by_its_counter_is_unrolled():
    (result,) = run_everywhere(programs.sequence_loop(3), [np.array([2, 3], np.float32)], CPUS[:1])
    assert result.tolist() == [2, 3, -2, -2, -3]
    with pytest.raises(qfuse.Error, match="at most 256"):
        qfuse.interpret(programs.sequence_loop(2**30))


@pytest.mark.parametrize(("condition", "expected"), [(True, [4, 9]), (False, [-2, -3])])
def test_if(condition, expected):
    inputs = [np.array([condition]), np.array([2, 3], np.float32)]
    assert run_everywhere(programs.branch(), inputs, CPUS[:1])[0].tolist() == expected


def test_a_composite_runs_as_its_decomposition():
    assert run_everywhere(programs.composite(), [np.array([2, 3], np.float32)], CPUS[:1])[0].tolist() == [-4, -9]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_sparse_weights_become_one_constant(dtype):
    model, matrix = programs.sparse_blocks(dtype)
    assert [op.name for op in load(model).walk() if op.name.startswith("tfl.")] == ["tfl.pseudo_const", "tfl.add"]
    np.testing.assert_array_equal(qfuse.interpret(model)(np.ones((6, 6), np.float32)), matrix + 1)


def test_signatures_give_names_and_order():
    model = qfuse.interpret(programs.two_signatures(), entry="difference")
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["a", "b", "b_minus_a"]
    assert model(a=np.ones((1, 2), np.float32), b=np.zeros((1, 2), np.float32)).tolist() == [[-1, -1]]
    with pytest.raises(qfuse.Error, match=r"difference.*negation"):
        qfuse.interpret(programs.two_signatures())


def test_inner_tensors_by_name_and_by_index():
    graph = Graph([floats(2)])
    inner = graph.add("NEG", graph.inputs, floats(2, name="inner"))
    model = graph.serialize([graph.add("SQUARE", [inner], floats(2))])
    results = qfuse.interpret(model, outputs=["inner", "#2"])(np.array([2, 3], np.float32))
    assert [each.tolist() for each in results] == [[-2, -3], [4, 9]]


def test_stored_shapes_of_results_are_ignored():
    graph = Graph([floats(2)])
    assert qfuse.interpret(graph.serialize([graph.add("NEG", graph.inputs, floats(7, 7))])).outputs[0].shape == (2,)


def test_float16_weights_are_folded():
    graph = Graph([floats(1, 2)])
    weights = graph.add("DEQUANTIZE", [constant([[0.5, 2]], np.float16)], floats(1, 2))
    model = graph.serialize([graph.add("FULLY_CONNECTED", [*graph.inputs, weights], floats(1, 1))])
    assert not any(isinstance(op, tfl.DequantizeOp) for op in load(model).walk())
    assert run_everywhere(model, [np.array([[4, 3]], np.float32)], CPUS[:1])[0].tolist() == [[8]]


def _axes(*axes):
    return constant(axes, np.int32)


def _looked_up(graph, x):
    return graph.add("GATHER", [constant(np.arange(24) ** 2, np.float32), graph.add("CAST", [x], ints())], floats())


def _upsampled(graph, x):
    image = graph.add("EXPAND_DIMS", [x, _axes(3)], floats())
    inputs = [programs.shape_with_batch(graph, x, 4, 6, 1), constant(np.ones((1, 2, 2, 1)), np.float32), image]
    return graph.add("TRANSPOSE_CONV", inputs, floats(), padding="SAME", stride_h=2, stride_w=2)


def _scaled_by_batch_size(graph, x):
    size = graph.add("REDUCE_PROD", [graph.add("SHAPE", [x], ints()), _axes(0)], ints())
    return graph.add("MUL", [x, graph.add("CAST", [size], floats())], floats())


@pytest.mark.parametrize(
    ("build", "batchwise"),
    [
        (lambda graph, x: graph.add("RESHAPE", [x, programs.shape_with_batch(graph, x, 6)], floats()), True),
        (lambda graph, x: graph.add("RESHAPE", [x, _axes(-1, 6)], floats()), True),
        (lambda graph, x: graph.add("SUM", [x, _axes(1)], floats()), True),
        (lambda graph, x: graph.add("SOFTMAX", [x], floats(), beta=1.0), True),
        (lambda graph, x: graph.add("CONCATENATION", [x, x], floats(), axis=-1), True),
        (_looked_up, True),
        (_upsampled, True),
        (lambda graph, x: graph.add("RESHAPE", [x, _axes(1, -1)], floats()), False),
        (lambda graph, x: graph.add("RESHAPE", [x, _axes(-1, 3)], floats()), False),
        (lambda graph, x: graph.add("SUM", [x, _axes(-3)], floats(), keep_dims=True), False),
        (lambda graph, x: graph.add("REVERSE_V2", [x, _axes(0)], floats()), False),
        (lambda graph, x: graph.add("PAD", [x, _axes([1, 0], [0, 0], [0, 0])], floats()), False),
        (lambda graph, x: graph.add("SLICE", [x, _axes(0, 0, 0), _axes(1, 2, 3)], floats()), False),
        (lambda graph, x: graph.add("ADD", [x, constant(np.ones((1, 1, 1, 3)), np.float32)], floats()), False),
        (_scaled_by_batch_size, False),
    ],
)
def test_only_independent_samples_are_batchwise(build, batchwise):
    graph = Graph([floats(1, 2, 3, signature=(-1, 2, 3))])
    model, batch = graph.serialize([build(graph, *graph.inputs)]), np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    assert runs_by_sample(model, batch) == batchwise


@both_ways
def test_an_infinite_pixel_reaches_only_its_own_outputs(make):
    graph, image = Graph([floats(1, 4, 4, 1)]), np.ones((1, 4, 4, 1), np.float32)
    inputs = [_axes(1, 9, 9, 2), constant(np.ones((2, 3, 3, 1)), np.float32), *graph.inputs]
    output = graph.add("TRANSPOSE_CONV", inputs, floats(), padding="VALID", stride_h=2, stride_w=2)
    image[0, 1, 2] = np.inf
    reached = ~np.isfinite(make(graph.serialize([output]))(image)[0, ..., 1])
    assert np.argwhere(reached).tolist() == [[row, column] for row in (2, 3, 4) for column in (4, 5, 6)]


@both_ways
@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(1, 2, "VALID"), (2, 3, "VALID"), (5, 3, "SAME"), (7, 2, "SAME")]
)
def test_an_infinite_pixel_meets_no_tap_that_the_filter_lacks(make, size, stride, padding):
    side = 3 * stride + (size if padding == "VALID" else 1)
    graph, image = Graph([floats(1, 4, 4, 1)]), np.ones((1, 4, 4, 1), np.float32)
    inputs = [_axes(1, side, side, 2), constant(np.ones((2, size, size, 1)), np.float32), *graph.inputs]
    output = graph.add("TRANSPOSE_CONV", inputs, floats(), padding=padding, stride_h=stride, stride_w=stride)
    image[0, 1, 2] = np.inf
    expected, low = np.zeros((3 * stride + size,) * 2, np.float32), (3 * stride + size - side) // 2
    for row, column in np.ndindex(4, 4):
        expected[row * stride :, column * stride :][:size, :size] += image[0, row, column, 0]
    result = make(graph.serialize([output]))(image)
    np.testing.assert_array_equal(result[0, ..., 1], expected[low:, low:][:side, :side])


@both_ways
def test_a_free_height_may_be_too_small_as_stored(make):
    graph = Graph([Tensor((1, 1, 1, 1), np.float32, signature=(1, -1, -1, 1))])
    options = dict(padding="VALID", stride_h=1, stride_w=1, filter_height=3, filter_width=3)
    model = make(graph.serialize([graph.add("MAX_POOL_2D", graph.inputs, floats(signature=(1, -1, -1, 1)), **options)]))
    assert model.outputs[0].shape == (1, -1, -1, 1)
    assert model(np.arange(12, dtype=np.float32).reshape(1, 3, 4, 1)).ravel().tolist() == [10, 11]
    with pytest.raises(qfuse.Error, match="does not fit"):
        model(np.zeros((1, 2, 2, 1), np.float32))
