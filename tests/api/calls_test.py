"""What a call accepts, what it gives, and what it says about mistakes. Compiled and interpreted models act alike."""

import ctypes
import gc
import io
import pickle
import sys
import weakref

import numpy as np
import pytest

import qfuse
from tests.support.layers import Layers
from tests.support.tflite_builder import Graph, Tensor, serialize

both = pytest.mark.parametrize("make", [qfuse.compile, qfuse.interpret])


@pytest.fixture(scope="module")
def case():
    layers = Layers(4)
    x = layers.input((1, 4, 6, 3))
    x.name = "image"
    return layers.case([layers.conv(x, 5, size=3)])


def subtraction(signatures=False):
    graph = Graph()
    lhs, rhs = (graph.input(Tensor((3,), np.int8, 1.0, name=name)) for name in "ab")
    graph.outputs = [
        graph.add(name, [lhs, rhs], Tensor((3,), np.int8, 1.0, name=f"{name}/0")) for name in ("SUB", "ADD")
    ]
    ports = dict(y=rhs, x=lhs), dict(sum=graph.outputs[1], difference=graph.outputs[0])
    return serialize([graph], dict(serving=(0, *ports)) if signatures else None)


A, B = np.array([5, 6, 7], np.int8), np.array([1, 3, 9], np.int8)


@both
def test_any_layout_of_the_same_values_gives_the_same_answer(make, case):
    model, (x,) = make(case.model), case.calls[0]
    expected = qfuse.interpret(case.model)(x)
    read_only = np.frombuffer(x.tobytes(), np.int8).reshape(x.shape)
    strided, reversed_twice = np.repeat(x, 2, axis=3)[..., ::2], x[:, ::-1].copy()[:, ::-1]
    for same in (
        x,
        read_only,
        strided,
        reversed_twice,
        np.asfortranarray(x),
        pickle.loads(pickle.dumps(x)),
        np.ma.array(x),
    ):
        np.testing.assert_array_equal(model(same), expected)
    np.testing.assert_array_equal(model(image=x), expected)


@both
@pytest.mark.parametrize(
    ("arguments", "named", "message"),
    [
        ([np.zeros((1, 4, 6, 4), np.int8)], {}, r"expected image: int8\[1, 4, 6, 3\], but got int8\[1, 4, 6, 4\]"),
        ([np.zeros((4, 6, 3), np.int8)], {}, r"expected image: int8\[1, 4, 6, 3\], but got int8\[4, 6, 3\]"),
        ([np.zeros((1, 4, 6, 3), np.uint8)], {}, r"expected image: int8\[1, 4, 6, 3\], but got uint8"),
        ([[1, 2]], {}, "expected a NumPy array for image"),
        ([], {}, r"expected the inputs \(image: int8\[1, 4, 6, 3\]\), but got 0 by position"),
        ([A, A], {}, "but got 2 by position"),
        ([], dict(picture=A), "but got 0 by position, 'picture'"),
    ],
)
def test_a_mistake_shows_what_was_expected(make, case, arguments, named, message):
    with pytest.raises(qfuse.Error, match=message):
        make(case.model)(*arguments, **named)


@both
def test_several_outputs_are_a_named_tuple_in_the_files_order(make):
    result = make(subtraction())(A, b=B)
    assert (result.SUB_0.tolist(), result[1].tolist()) == ([4, 3, -2], [6, 9, 16])


@both
def test_look_alike_inputs_of_a_signature_go_by_name(make):
    model = make(subtraction(signatures=True))
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["y", "x", "sum", "difference"]
    assert model(x=A, y=B).difference.tolist() == [4, 3, -2]
    with pytest.raises(qfuse.Error, match="by name"):
        model(A, B)


@both
def test_free_sizes_take_any_value(make):
    text = b"""func.func @main(%x: tensor<?x?xi32>) -> tensor<?x?xi32> {
      %y = tosa.add %x, %x : (tensor<?x?xi32>, tensor<?x?xi32>) -> tensor<?x?xi32>
      return %y : tensor<?x?xi32>
    }"""
    model = make(text)
    assert model.inputs[0].shape == (-1, -1)
    for shape in ((1, 1), (4, 1), (2, 5), (3, 5), (1, 1)):
        x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        np.testing.assert_array_equal(model(x), 2 * x)


RUNNING_SUM = b"""
func.func @main(%x: tensor<2xi32>, %sum: tensor<2xi32> {qfuse.state = dense<[10, 20]> : tensor<2xi32>})
    -> (tensor<2xi32>, tensor<2xi32>) {
  %next = tosa.add %x, %sum : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
  return %sum, %next : tensor<2xi32>, tensor<2xi32>
}"""


@both
def test_state_persists_until_a_reset_and_goes_with_a_copy(make):
    model, x = make(RUNNING_SUM), np.array([1, 2], np.int32)
    assert [model(x).tolist() for _ in range(3)] == [[10, 20], [11, 22], [12, 24]]
    copy = pickle.loads(pickle.dumps(model))
    model.reset()
    assert (model(x).tolist(), copy(x).tolist()) == ([10, 20], [13, 26])


def test_calls_give_fresh_outputs_and_leak_no_references():
    model = qfuse.compile(subtraction())
    first, counts = model(A, B), (sys.getrefcount(A), sys.getrefcount(A.dtype))
    for _ in range(100):
        model(B, A)
    assert first[0].tolist() == [4, 3, -2]
    assert (sys.getrefcount(A), sys.getrefcount(A.dtype)) == counts
    output = weakref.ref(first[0])
    del first
    assert output() is None


def test_a_dropped_model_frees_its_code(case):
    model = qfuse.compile(case.model)
    executable = weakref.ref(model.__call__.__self__[-1])
    del model
    gc.collect()
    assert executable() is None


def test_the_callers_rounding_mode_neither_matters_nor_changes(case):
    libm, model, upward = ctypes.CDLL("libm.so.6"), qfuse.compile(case.model), 0x800
    expected, tiny = model(*case.calls[0]), np.array([2.0**-30], np.float32)
    assert (1 - tiny)[0] == 1
    if libm.fesetround(upward) == 0:
        try:
            actual, rounded = model(*case.calls[0]), 1 + tiny
        finally:
            libm.fesetround(0)
        assert rounded[0] > 1
        np.testing.assert_array_equal(actual, expected)


@both
def test_a_missing_or_foreign_file_is_named(make, tmp_path):
    with pytest.raises(qfuse.Error, match=r"no such\.tflite: cannot read the file"):
        make(tmp_path / "no such.tflite")
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(qfuse.Error, match=r"notes\.txt: this is not a model"):
        make(tmp_path / "notes.txt")


@both
def test_a_tensor_keeps_its_value_while_the_same_array_is_updated_as_a_buffer(make):
    text = b"""func.func @main(%buffer: memref<4xi32>, %x: tensor<4xi32>) -> tensor<4xi32> {
      %nine = arith.constant 9 : i32
      linalg.fill ins(%nine : i32) outs(%buffer : memref<4xi32>)
      %y = tosa.add %x, %x : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
      return %y : tensor<4xi32>
    }"""
    array = np.arange(4, dtype=np.int32)
    assert make(text)(array, array).tolist() == [0, 2, 4, 6]
    assert array.tolist() == [9] * 4


@both
def test_a_short_integer_input_is_data_and_not_a_shape(make):
    text = b"""func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
      %y = stablehlo.concatenate %x, %x, dim = 0 : (tensor<?xi32>, tensor<?xi32>) -> tensor<?xi32>
      return %y : tensor<?xi32>
    }"""
    assert make(text)(np.array([4, 5], np.int32)).tolist() == [4, 5, 4, 5]


@both
def test_an_input_may_be_named_self(make):
    text = b'func.func @main(%x: tensor<3xi8> {qfuse.name = "self"}) -> tensor<3xi8> { return %x : tensor<3xi8> }'
    assert make(text)(self=A).tolist() == A.tolist()


@both
def test_any_byte_but_zero_is_true(make):
    text = b"""func.func @main(%x: tensor<4xi1>) -> tensor<4xi32> {
      %y = stablehlo.convert %x : (tensor<4xi1>) -> tensor<4xi32>
      return %y : tensor<4xi32>
    }"""
    assert make(text)(np.array([0, 1, 2, 128], np.uint8).view(bool)).tolist() == [0, 1, 1, 1]


@both
def test_real_numbers_for_a_quantized_input_get_a_hint(make, case):
    model, (x,) = make(case.model), case.calls[0]
    with pytest.raises(qfuse.Error, match=r"but got float32.*quantize\(x\)"):
        model(x.astype(np.float32))
    with pytest.raises(qfuse.Error, match=r"but got int16\[1, 4, 6, 3\]$"):
        model(x.astype(np.int16))


@both
@pytest.mark.parametrize("shapes", [(1, 4, 6, 3), [(1.5, 4, 6, 3)], "1,4,6,3"])
def test_input_shapes_must_be_lists_of_integers(make, case, shapes):
    with pytest.raises(qfuse.Error, match="expected a shape for each input"):
        make(case.model, input_shapes=shapes)


@both
def test_a_source_must_be_a_path_or_bytes(make, case):
    with pytest.raises(qfuse.Error, match="expected a path or bytes, but got a BytesIO"):
        make(io.BytesIO(case.model))
