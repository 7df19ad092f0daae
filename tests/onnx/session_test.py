"""The stand-in for ONNX Runtime's Python interface."""

import array

import numpy as np
import onnx
import pytest

import qfuse
import qfuse.onnxruntime as ort
from tests.support.onnx_builder import Graph

X, IDS = np.float32([[1, -2], [3, 4], [-5, 6]]), np.int64([2, 0])


def model_bytes():
    graph = Graph()
    x = graph.input(["rows", 2])
    model = graph.model(graph.Relu(x), graph.Gather(x, graph.input([2], np.int64)))
    model.producer_name = "tests"
    onnx.helper.set_model_props(model, {"names": "cat, dog"})
    return model.SerializeToString()


@pytest.fixture(scope="module")
def session():
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_mem_pattern = 1, False
    return ort.InferenceSession(model_bytes(), options, providers=ort.get_available_providers())


def test_it_describes_the_model(session):
    assert session.get_inputs() == [("x0", "tensor(float)", ["rows", 2]), ("x1", "tensor(int64)", [2])]
    assert [each.shape for each in session.get_outputs()] == [["rows", 2], [2, 2]]
    assert session.get_modelmeta().custom_metadata_map == {"names": "cat, dog"}
    assert session.get_modelmeta().producer_name == "tests"


def test_it_gives_the_outputs_that_are_asked_for(session):
    np.testing.assert_equal(session.run(None, {"x1": IDS, "x0": X}), [np.maximum(X, 0), X[IDS]])
    np.testing.assert_equal(session.run(["t1_0"], {"x0": X.tolist(), "x1": ort.OrtValue(IDS)}), [X[IDS]])


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {"x0": X}, "'x1' is missing"),
        (None, {"x0": X, "x1": IDS, "x2": X}, "'x2' is missing or unknown"),
        (["y"], {"x0": X, "x1": IDS}, "'y' is missing or unknown"),
        (None, {"x0": X.astype(float), "x1": IDS}, "but got float64"),
        (None, {"x0": X, "x1": IDS + 1}, "out of range"),
    ],
)
def test_a_bad_run_is_an_invalid_argument(session, names, feed, message):
    with pytest.raises(ort.InvalidArgument, match=message):
        session.run(names, feed)


def test_a_bad_model_raises_what_onnx_runtime_does(tmp_path):
    graph = Graph()
    for source, kind in [
        (tmp_path / "absent.onnx", ort.NoSuchFile),
        (b"no model", ort.InvalidProtobuf),
        (model_bytes()[:-9], ort.InvalidProtobuf),
        (graph.bytes(graph.Det(graph.input([2, 2]))), ort.Fail),
    ]:
        with pytest.raises(kind):
            ort.InferenceSession(source)
    with pytest.warns(UserWarning, match="not on CUDAExecutionProvider"):
        ort.InferenceSession(model_bytes(), providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])


def test_a_binding_reads_and_fills_buffers(session):
    binding, target = session.io_binding(), np.zeros((2, 2), np.float32)
    binding.bind_input("x0", "cpu", 0, onnx.TensorProto.FLOAT, X.shape, X.ctypes.data)
    binding.bind_cpu_input("x1", IDS)
    binding.bind_output("t1_0", "cpu", 0, np.float32, target.shape, target.ctypes.data)
    binding.bind_output("t0_0")
    session.run_with_iobinding(binding)
    np.testing.assert_equal([target, *binding.copy_outputs_to_cpu()], [X[IDS], X[IDS], np.maximum(X, 0)])


class Foreign:
    """A tensor of another library."""

    __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__


def test_a_call_takes_dlpack_and_buffers():
    model = qfuse.compile(model_bytes(), threads=np.int64(1))
    np.testing.assert_equal(model(Foreign(), array.array("q", IDS))[1], X[IDS])
