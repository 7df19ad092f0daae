import re
from pathlib import Path

import numpy as np
import pytest

import qfuse
from qfuse import ir
from qfuse.api import pipeline
from qfuse.api.reports.differences import difference
from qfuse.backends.cpu.generators import choice
from qfuse.dialects.scf import ops_gen as scf
from qfuse.tools.cli.main import main
from qfuse.transforms.analysis.products import Products
from tests.support.layers import lowered_kernels
from tests.support.onnx_builder import Graph
from tests.support.reported_models import NAMES, residual_block, samples


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(residual_block())
    np.save("x.npy", samples(3))


def verify(capsys, *flags):
    status = main(["verify", "m.tflite", *flags])
    return status, "".join(capsys.readouterr())


def first_to_differ(text):
    return re.findall(r"\('(\w+)'\)", re.search(r"first to differ (.*)", text)[1])


def break_generator(monkeypatch, name):
    """The code for one layer gets its last channel's weights wrong. The IR stays right."""
    weights = Products.weights.func

    def faulty(products):
        array = weights(products).copy()
        array[-1] = array[0]
        return array

    def wrapped(emit):
        def emit_kernel(nest):
            with monkeypatch.context() as patch:
                if name in nest.parts.op.location.name:
                    patch.setattr(Products, "weights", property(faulty))
                emit(nest)

        return emit_kernel

    for generator in choice._GENERATORS.values():
        monkeypatch.setattr(generator, "emit", wrapped(generator.emit))


def test_right_code_agrees(capsys):
    status, text = verify(capsys, "--input=x.npy")
    assert status == 0
    assert re.search(r"kernels on 3 samples.*\ntop classes +0 of 108 changed\nresult +all agree", text)


def test_float_sums_may_take_another_order(capsys):
    Path("m.tflite").write_bytes(residual_block(dtype=np.float32))
    assert verify(capsys)[0] == 0


@pytest.mark.parametrize("layers", [["widen"], ["window"], ["narrow", "residual"]])
def test_a_fault_in_generated_code_is_found_at_its_kernel(capsys, monkeypatch, layers):
    break_generator(monkeypatch, layers[0])
    status, text = verify(capsys, "--input=x.npy")
    assert (status, first_to_differ(text)) == (1, layers)
    assert int(re.search(r"top classes +(\d+) of 108", text)[1]) > 0


@pytest.mark.parametrize("goal", [pipeline.Goal(optimize="memory"), pipeline.Goal(threads=2)])
def test_kernels_inside_loops_are_checked(capsys, monkeypatch, goal):
    Path("m.tflite").write_bytes(residual_block(side=128))
    kernels = lowered_kernels("m.tflite", "host", goal)
    window = next(op for op in kernels if "window" in op.location.name)
    assert isinstance(window.parent_op, scf.ForOp | scf.ForallOp) or window.parent_op.name == "kernel.share"
    flags = f"--optimize={goal.optimize}", f"--threads={goal.threads}"
    assert verify(capsys, *flags)[0] == 0
    break_generator(monkeypatch, "window")
    status, text = verify(capsys, *flags)
    assert (status, first_to_differ(text)) == (1, ["window"])


@pytest.mark.parametrize("name", NAMES[:3])
def test_a_fault_in_a_pass_is_found_at_its_layer(capsys, monkeypatch, name):
    class NegateWeights(ir.Pass):
        FLAG, ANCHOR = "negate-weights", "func.func"

        def run(self, function):
            for op in function.walk():
                value = op.attributes.get("value")
                if name in op.location.name and isinstance(value, ir.DenseElements) and value.array.ndim > 1:
                    op.attributes["value"] = ir.DenseElements(value.type, -value.array)

    lowering = pipeline.lowering
    monkeypatch.setattr(pipeline, "lowering", lambda *settings: [NegateWeights(), *lowering(*settings)])
    status, text = verify(capsys)
    assert (status, first_to_differ(text)) == (1, [name])
    assert "-negate-weights changed the result" in text


def recording():
    model = qfuse.interpret("m.tflite", outputs=NAMES)
    columns = zip(*(model(sample[None]) for sample in samples(3)), strict=True)
    return dict(reversed(list(zip(NAMES, map(np.concatenate, columns), strict=True))))


def test_a_recording_names_its_earliest_wrong_tensor(capsys):
    tensors = recording()
    np.savez("golden.npz", x=samples(3), **tensors)
    assert verify(capsys, "--expected=golden.npz")[0] == 0
    tensors["window"][2, 1, 1, 7] ^= 1
    tensors["narrow"][0] ^= 1
    tensors["residual"][0, 0, 0] = np.roll(tensors["residual"][0, 0, 0], 1)
    np.savez("golden.npz", **tensors)
    status, text = verify(capsys, "--expected=golden.npz", "--input=x.npy")
    assert (status, first_to_differ(text)) == (1, ["window"])
    assert "1 of 2,592 values differ, by up to 1\n" in text and "1 of 108 changed" in text


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (dict(residual=samples(3)), "give the inputs"),
        (dict(x=samples(3)), "no output or inner tensor"),
        (dict(x=samples(3), nowhere=samples(3)), "no tensor named 'nowhere'"),
        (dict(x=samples(3), residual=samples(2)), "int8[2, 6, 6, 5] was expected"),
        (dict(x=samples(3), residual=np.float32(samples(3))), "float32[3, 6, 6, 5] was expected"),
        (dict(x=samples(3), residual=np.array("text")), "was expected"),
        (dict(x=np.float32(samples(3)), residual=samples(3)), "but got float32"),
    ],
)
def test_a_bad_recording_is_explained(capsys, tensors, message):
    np.savez("golden.npz", **tensors)
    status, text = verify(capsys, "--expected=golden.npz")
    assert status == 1 and message in text


def test_a_range_that_is_too_narrow_shows_against_the_float_model(capsys):
    def losses():
        status, text = verify(capsys, "--input=x.npy", "--float_model=float.tflite")
        rows = re.findall(r"([\d.]+)% +([-+][\d.]+)% +([\d.]+)% .*\('(\w+)'\)", text)
        assert status == 0 and [float(row[0]) for row in rows] == sorted((float(row[0]) for row in rows), reverse=True)
        return {name: tuple(map(float, figures)) for *figures, name in rows}

    Path("float.tflite").write_bytes(residual_block(names="abcd", dtype=np.float32))
    good = losses()
    assert set(good) == set(NAMES) and all(0 < error < 4 and saturated < 0.5 for error, _, saturated in good.values())
    Path("m.tflite").write_bytes(residual_block(scales=(0.04, 0.004, 0.04, 0.05)))
    bad = losses()
    assert bad["widen"] == good["widen"]
    assert max(bad, key=lambda name: bad[name][1]) == "window"
    assert bad["window"][0] > 40 and bad["window"][2] > 40


def test_what_counts_as_a_difference():
    floats = np.float32([1000, np.nan, np.inf, 0])
    assert difference(floats + np.float32(0.01), floats) is None
    assert "2 of 4 values" in difference(floats + 1, floats)
    assert "1 of 4 values" in difference(np.float32([1000, 0, np.inf, 0]), floats)
    assert difference(np.int64([2**62 + 1]), np.int64([2**62]))
    assert "by up to 255" in difference(np.int8([127]), np.int8([-128]))


def test_a_qdq_model_is_held_to_its_integer_layers(capsys):
    # Every other result is a tie, which the rounding errors of the float layers push one way or the other.
    graph, x = Graph(), np.arange(-64, 64, dtype=np.float32).reshape(1, 1, 8, 16)
    weights = graph.DequantizeLinear(np.int8([[[[1]]]]), np.float32(0.3))
    sums = graph.Conv(graph.qdq(graph.input(x.shape), 0.7, np.int8(0)), weights)
    Path("m.onnx").write_bytes(graph.bytes(graph.qdq(sums, 0.42, np.int8(0))))
    np.save("x.npy", x)
    np.testing.assert_array_equal(qfuse.compile("m.onnx")(x), qfuse.interpret("m.onnx")(x))
    assert main(["verify", "m.onnx", "--input=x.npy"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "all agree" in printed and "float definition t5_0: within 0.42" in printed
