"""GraphDefs and programs of tf ops against TensorFlow, whose Python is named by $QFUSE_TENSORFLOW_PYTHON."""

import io
import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

import qfuse
from qfuse import ir
from qfuse.api.regions import fused_regions
from qfuse.dialects.registry import DIALECTS
from qfuse.dialects.tf import constants, types
from qfuse.transforms.legalize.tf import stage
from qfuse.transforms.legalize.tf.passes_gen import ConvertTfQuantTypes
from tests.support.quantized import product_types, quantized_module, steps_apart
from tests.support.shared import SHARED

GRAPHS, CASES = SHARED / "models/graphdef", SHARED / "mlir/cases/tf_quant"
# The programs that clip have bounds of a shape that TensorFlow's kernel refuses. The graph "uniform_clip" stands in.
PROGRAMS = sorted(path for path in [*CASES.glob("legalize_*"), *CASES.glob("ops_*")] if "clip" not in path.name)


def packed(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def unpacked(data):
    return np.load(io.BytesIO(data))


def type_name(value):
    element = ir.element_type(value.type)
    return str(element).partition(".")[2] if types.is_qint(element) else element.dtype.name


def plain(attribute):
    if isinstance(attribute, ir.ArrayAttr):
        return list(map(plain, attribute.items))
    return (
        attribute.value.encode("utf-8", "surrogateescape") if isinstance(attribute, ir.StringAttr) else attribute.value
    )


def exported(block):
    """The form that tensorflow_reference.py evaluates."""
    ops = []
    for op in block:
        name = op.name.partition(".")[2]
        attributes = {"value": packed(constants.elements_of(op).array)} if name == "Const" else {}
        attributes = attributes or {key: plain(value) for key, value in op.attributes.items()}
        values = list(map(id, op.operands)), list(map(id, op.results)), list(map(type_name, op.results))
        ops.append((name, *values, attributes, [exported(region.block) for region in op.regions]))
    return list(map(id, block.arguments)), ops


def parsed(path):
    # TensorFlow's kernels take matrices where these programs have vectors.
    text = path.read_text()
    text = text.replace("tensor<?x", "tensor<?x?x") if "Dot" in text and "?x?" not in text else text
    text = text.replace("?x", "2x") if "WhileRegion" in text else text
    return ir.parse(text, DIALECTS, str(path))


def arguments_of(module):
    """Integer scalars are 0, which ends the programs' loops."""
    random, function = np.random.default_rng(2), module.regions[0].block.first
    for value in function.body.block.arguments:
        shape, dtype = [2 if size < 0 else size for size in value.shape], types.storage_type(value.type).dtype
        yield value, np.asarray(random.uniform(-100, 150, shape) * bool(shape)).astype(dtype)


@pytest.fixture(scope="module")
def tensorflow(tmp_path_factory):
    """TensorFlow's answers for the programs, and its graphs with their inputs and outputs."""
    if not (python := os.environ.get("QFUSE_TENSORFLOW_PYTHON")):
        pytest.skip("set $QFUSE_TENSORFLOW_PYTHON to a Python that has TensorFlow")
    folder, programs = tmp_path_factory.mktemp("tensorflow"), {}
    for path in PROGRAMS:
        module = parsed(path)
        inputs = [(packed(array), type_name(value)) for value, array in arguments_of(module)]
        programs[path.stem] = exported(module.regions[0].block.first.body.block), inputs
    (folder / "programs").write_bytes(pickle.dumps(programs))
    script = Path(__file__).with_name("tensorflow_reference.py")
    subprocess.run([python, "-I", script, folder / "programs", folder / "answers"], check=True)
    return pickle.loads((folder / "answers").read_bytes())


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
@pytest.mark.parametrize("load", [qfuse.interpret, qfuse.compile])
def test_programs_agree_with_tensorflow(tensorflow, path, load):
    module, answers = parsed(path), tensorflow[0][path.stem]
    assert not isinstance(answers, str), answers
    inputs = [array for _, array in arguments_of(module)]
    step = step_of(module)
    ir.PassManager(stage.PASSES if load is qfuse.compile else [ConvertTfQuantTypes()]).run(module)
    outputs = load(str(module).encode(), input_shapes=[array.shape for array in inputs])(*inputs)
    for actual, expected in zip(outputs if len(answers) > 1 else [outputs], map(unpacked, answers), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        # TensorFlow's hybrid kernels quantize their float input too.
        allowed = 0.02 * np.abs(expected).max() if "Hybrid" in path.read_text() else step
        assert np.abs(actual - expected).max() <= allowed


def step_of(module):
    """That of the program's last op."""
    last = [op for op in module.walk() if op.name.startswith("tf.Uniform")][-1]
    return last.scales.constant.max() if last.name == "tf.UniformDequantize" else 1


# The graphs whose products cannot be in integers: their weights or inputs are floats.
FLOAT_PRODUCTS = ("float_weights", "transposed", "transposed_valid")


@pytest.mark.parametrize("load", [qfuse.interpret, qfuse.compile])
def test_graphs_agree_with_tensorflow(tensorflow, load, subtests):
    for name, (graph, x, y, step) in tensorflow[1].items():
        with subtests.test(name):
            x, y = unpacked(x), unpacked(y)
            actual = load(graph, outputs=["output"], input_shapes=[x.shape])(x)
            if step:
                apart = steps_apart(actual, y, step)
                assert apart.max() <= 1 and apart.mean() < 0.1
            else:
                np.testing.assert_allclose(actual, y, rtol=0, atol=1e-5 * np.abs(y).max())
            products = product_types(quantized_module(graph, outputs=["output"], inputs=[x]))
            assert set(products) <= {"floats" if name in FLOAT_PRODUCTS else "integers"}


@pytest.mark.parametrize("load", [qfuse.interpret, qfuse.compile])
def test_marks_give_every_bit_of_tensorflow_around_ties(tensorflow, load, subtests):
    for name, (graph, x, y) in tensorflow[2].items():
        with subtests.test(name):
            np.testing.assert_array_equal(load(graph, outputs=["output"])(unpacked(x)), unpacked(y))


@pytest.mark.parametrize("name", ["fakequant_cnn.pb", "fakequant_matmul.pbtxt", "uniform_quantized.pb"])
def test_models_are_within_a_step_in_integers(name):
    path = GRAPHS / name
    config, pairs = path.with_suffix(".config.pbtxt"), np.load(path.with_suffix(".npz"))
    module = quantized_module(path, config=config)
    assert set(product_types(module)) == {"integers"}
    (step,) = module.regions[0].block.first.body.block.terminator.operands[0].owner.operand.shaped.element.scales
    for model in (qfuse.interpret(path, config=config), qfuse.compile(path, config=config)):
        assert steps_apart(np.stack(list(map(model, pairs["input"]))), pairs["output"], step).max() <= 1


def test_the_fused_region_of_a_fake_quantized_sum():
    graph = SHARED / "mlir/kernel_fusion/tf2.3/fadd_quant.mlir.pbtxt"
    text = fused_regions(graph, graph.with_suffix(".config.pbtxt"))
    assert text.count('"quant.region"') == 1 and "mhlo.add %arg0, %arg1" in text
    assert 'logical_kernel = "generic.add"' in text
    assert text.count("!quant.uniform<i8:f32, 0.49803921568627452:-128>") == 3


def test_a_feed_cuts_off_an_unknown_op():
    folder, ones = SHARED / "mlir/graphdef/tf2.3", np.ones(1, np.int32)
    graph = folder / "test_graph_tfunknownop.pbtxt"
    for config in ("test_graph_tfunknownop2", "test_graph_tfunknownop3"):
        model = qfuse.compile(graph, config=folder / f"{config}.config.pbtxt")
        assert [y.item() for y in model(ones, ones * 2, ones * 5)] == [3, 6]
