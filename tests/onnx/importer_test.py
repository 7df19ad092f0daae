"""Reading ONNX files: shapes, external data and bad input."""

import hashlib
import importlib.util
import os
import pickle
import shutil

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qfuse
from tests.support.onnx_builder import Graph
from tests.support.running import run_everywhere

WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4)


def dense_model():
    graph = Graph()
    return graph.model(graph.Relu(graph.MatMul(graph.input(["batch", 3]), WEIGHTS)))


def test_a_symbolic_size_takes_any_value():
    model = qfuse.compile(dense_model().SerializeToString())
    assert model.inputs[0].shape == (-1, 3)
    for batch in (1, 5):
        x = np.arange(batch * 3, dtype=np.float32).reshape(batch, 3) - 4
        np.testing.assert_array_equal(model(x), np.maximum(x @ WEIGHTS, 0))


def test_a_fixed_size_cannot_be_changed():
    with pytest.raises(qfuse.Error, match=r"its shape is \[-1, 3\], and cannot be \[2, 4\]"):
        qfuse.interpret(dense_model().SerializeToString(), input_shapes=[(2, 4)])


def test_sizes_too_small_for_a_window_are_named():
    graph = Graph()
    data = graph.bytes(graph.MaxPool(graph.input([1, 1, "h", "w"]), kernel_shape=[2, 2]))
    with pytest.raises(qfuse.Error, match="the size 'w' is 1, but the model needs 2 <= w"):
        qfuse.interpret(data)(np.ones((1, 1, 2, 1), np.float32))
    assert qfuse.interpret(data)(np.float32([[[[1, 4], [2, 3]]]])) == 4


def test_shape_arithmetic_is_folded():
    graph = Graph()
    x = graph.input(["n", 2, 3])
    batch = graph.Unsqueeze(graph.Gather(graph.Shape(x), np.int64(0)), [0])
    data = graph.bytes(graph.Reshape(x, graph.Concat(batch, [-1], axis=0)))
    array = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    np.testing.assert_array_equal(run_everywhere(data, [array])[0], array.reshape(4, 6))


def test_inner_tensors_can_be_outputs():
    x = np.float32([[-1, -2, 0]])
    np.testing.assert_array_equal(qfuse.interpret(dense_model().SerializeToString(), outputs=["t0_0"])(x), x @ WEIGHTS)


@pytest.mark.parametrize("load", [qfuse.interpret, qfuse.compile])
def test_an_index_from_an_input_is_checked(load):
    graph = Graph()
    model = load(graph.bytes(graph.Gather(WEIGHTS.astype(np.uint8) + 200, graph.input([2], np.int64))))
    np.testing.assert_array_equal(model(np.int64([-1, 0])), WEIGHTS[[2, 0]] + 200)
    for index in (3, -4):
        with pytest.raises(qfuse.Error):
            model(np.int64([0, index]))


def saved_with_external_data(folder, **entries):
    model = dense_model()
    (weights,) = model.graph.initializer
    folder.mkdir()
    (folder / "my weights.bin").write_bytes(b"header" + weights.raw_data)
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    for key, value in ({"location": "my weights.bin", "offset": "6"} | entries).items():
        weights.external_data.add(key=key, value=value)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read(tmp_path):
    path, x = saved_with_external_data(tmp_path / "model"), np.float32([[1, 2, 3]])
    np.testing.assert_array_equal(qfuse.compile(path)(x), x @ WEIGHTS)
    with pytest.raises(qfuse.Error, match="pass the model's path"):
        qfuse.compile(path.read_bytes())


@pytest.mark.parametrize("load", [qfuse.interpret, qfuse.compile])
def test_the_weights_stay_whatever_happens_to_their_file(tmp_path, monkeypatch, load):
    path, x = saved_with_external_data(tmp_path / "model"), np.ones((200, 3), np.float32)
    monkeypatch.chdir(path.parent)
    model = load(path.name)
    (path.parent / "my weights.bin").write_bytes(bytes(54))
    np.testing.assert_array_equal(model(x[:2]), x[:2] @ WEIGHTS)
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(path.parent)
    for each in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(each(x), x @ WEIGHTS)


def move_and_link(file, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    file.rename(target)
    file.symlink_to(os.path.relpath(target, file.parent))
    return target


def in_download_cache(hub, shared):
    """Each file links to its repository's blobs, and those named in `shared` link on to the blobs of all."""
    (hub / "repository/snapshots").mkdir(parents=True)
    path = saved_with_external_data(hub / "repository/snapshots/main")
    for file in list(path.parent.iterdir()):
        key = hashlib.sha256(file.read_bytes()).hexdigest()
        blob = move_and_link(file, hub / "repository/blobs" / key)
        if file.suffix in shared:
            move_and_link(blob, hub / "blobs" / key[:2] / key)
    return path


@pytest.mark.parametrize("shared", [(), (".onnx",), (".bin",), (".onnx", ".bin")])
def test_a_download_cache_may_link_the_files(tmp_path, shared):
    x = np.float32([[1, 2, 3]])
    np.testing.assert_array_equal(qfuse.interpret(in_download_cache(tmp_path, shared))(x), x @ WEIGHTS)


@pytest.mark.parametrize("target", ["notes", "hub/notes", "hub/blobs/notes", "hub/repository/notes"])
def test_a_blob_cannot_link_to_an_unrelated_file(tmp_path, target):
    path = in_download_cache(tmp_path / "hub", (".onnx", ".bin"))
    move_and_link((path.parent / "my weights.bin").resolve(), tmp_path / target)
    with pytest.raises(qfuse.Error, match="outside the model's folder"):
        qfuse.interpret(path)


@pytest.mark.parametrize("location", ["../other.bin", "link.bin", "{absolute}"])
def test_external_data_stays_in_the_folder(tmp_path, location):
    (other := tmp_path / "other.bin").write_bytes(bytes(100))
    path = saved_with_external_data(tmp_path / "model", location=location.format(absolute=other))
    (path.parent / "link.bin").symlink_to(other)
    with pytest.raises(qfuse.Error, match="outside the model's folder"):
        qfuse.interpret(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent.bin"}, "missing"),
        ({"offset": "7"}, "does not hold 48 bytes"),
        ({"offset": "-1"}, "does not hold 48 bytes"),
        ({"length": "40"}, "does not hold 48 bytes"),
        ({"offset": "six"}, "malformed"),
    ],
)
def test_bad_external_data_is_refused(tmp_path, entries, message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.interpret(saved_with_external_data(tmp_path / "model", **entries))


BAD_GRAPHS = {
    "unsupported operators: Det, RandomNormalLike": lambda g, x: g.Det(g.RandomNormalLike(x)),
    "no tensor named 'absent'": lambda g, x: g.Add(x, "absent"),
    "cycle": lambda g, x: g.Add(x, "t0_0"),
    "do not broadcast": lambda g, x: g.Add(x, WEIGHTS),
    "expected elements of type f32": lambda g, x: g.Add(x, np.int64(1)),
    "cannot multiply": lambda g, x: g.MatMul(x, WEIGHTS.T),
    "cannot reshape": lambda g, x: g.Reshape(x, [4, -1]),
    "no axis 2": lambda g, x: g.Softmax(x, axis=2),
    "wrong kind": lambda g, x: g.Softmax(x, axis=1.5),
    "unsupported attributes: stash_type$": lambda g, x: g.LayerNormalization(x, x, stash_type=11, axis=-1),
    "cannot have 1 inputs": lambda g, x: g.Add(x),
    "'shape' must be a constant": lambda g, x: g.Reshape(x, g.input([100], np.int64)),
    "over the limit of 2.31 elements": lambda g, x: g.Expand(x, [2**40, 2, 3]),
    "rank 9": lambda g, x: g.Reshape(x, [1] * 8 + [6]),
    "out of range": lambda g, x: g.Gather(x, [2]),
    "must be finite": lambda g, x: g.QuantizeLinear(x, np.float32(np.nan)),
    "2 scales or zero points for an axis of size 3": lambda g, x: g.QuantizeLinear(x, np.float32([1, 2])),
    "unsupported element type FLOAT8E5M2": lambda g, x: g.Cast(x, to=onnx.TensorProto.FLOAT8E5M2),
    "unsupported output 1": lambda g, x: g.MaxPool(g.input([1, 1, 4]), kernel_shape=[2], storage_order=1, count=2)[1],
    "stride": lambda g, x: g.MaxPool(g.input([1, 1, 4]), kernel_shape=[2], strides=[0]),
}


@pytest.mark.parametrize("message", BAD_GRAPHS)
def test_a_bad_graph_is_refused_with_its_cause(message):
    graph = Graph()
    with pytest.raises(qfuse.Error, match=message):
        qfuse.interpret(graph.bytes(BAD_GRAPHS[message](graph, graph.input([2, 3]))))


def test_huge_constants_are_not_folded():
    graph = Graph()
    doubled = np.zeros(1024, np.float32)
    for _ in range(20):
        doubled = graph.Concat(doubled := graph.Identity(doubled), doubled, axis=0)
    total = graph.Add(doubled, graph.Neg(graph.ConstantOfShape([2**30])))
    assert qfuse.interpret(graph.bytes(total)).outputs[0].shape == (2**30,)


def test_a_missing_package_is_named(monkeypatch):
    data = dense_model().SerializeToString()
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "onnx" else find_spec(name))
    with pytest.raises(qfuse.Error, match=r"pip install 'qfuse\[onnx\]'"):
        qfuse.interpret(data)


def small_network():
    graph = Graph()
    weights = graph.DequantizeLinear(np.int8([[[[1, -2]]], [[[3, 4]]]]), np.float32([0.5, 0.25]), axis=0)
    x = graph.Conv(
        graph.qdq(graph.input([1, 1, 3, 4]), 0.1, np.uint8(3)), weights, np.float32([1, 2]), pads=[0, 1, 0, 0]
    )
    x = graph.AveragePool(graph.qdq(x, 0.2, np.int8(0)), kernel_shape=[2, 2], strides=[1, 2])
    return graph.bytes(graph.Softmax(graph.Reshape(graph.Transpose(x, perm=[0, 2, 3, 1]), [1, -1])))


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_file_runs_or_is_refused(data):
    damaged = bytearray(small_network())
    for _ in range(data.draw(st.integers(1, 2))):
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    try:
        model = qfuse.interpret(damaged[: data.draw(st.just(len(damaged)) | st.integers(0, len(damaged)))])
        result = model(*(np.ones(np.abs(spec.shape).astype(int), spec.dtype) for spec in model.inputs))
    except qfuse.Error as error:
        assert str(error).startswith("<bytes>: ")
    else:
        assert result.dtype == model.outputs[0].dtype


def test_a_name_that_is_not_text_is_reported():
    graph = Graph()
    data = graph.bytes(graph.Gelu(graph.input([1]), domain="com.microsoft", first=1, other=1))
    with pytest.raises(qfuse.Error, match="unsupported attributes"):
        qfuse.interpret(data.replace(b"other", b"\xffther"))
