"""`qfuse.quantize`, as its users see it."""

import functools
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import qfuse
from tests.support.float_models import FloatGraph, distance, drawn, encoder, operators, outputs_of, residual, unrolled
from tests.support.onnx_builder import Graph

EXAMPLES = Path(__file__).parents[2] / "examples"


def error_of(content, model, samples):
    original = model if isinstance(model, bytes) else model.SerializeToString()
    return distance(outputs_of(qfuse.interpret(content)), outputs_of(qfuse.interpret(original)), samples)


def rows(width=32, count=16, name="x0"):
    return drawn(lambda rng: {name: rng.normal(size=(1, width)).astype(np.float32)}, count)


@functools.cache
def dense():
    g = FloatGraph()
    return g.finish(**{g.dense(g.input(["batch", 32]), 32, 8): ["batch", 8]}).SerializeToString()


def test_names_sizes_and_metadata_are_kept_and_bytes_repeat():
    model, draw = encoder(opset=11)
    model.doc_string, model.graph.doc_string, model.producer_name, model.model_version = "model", "graph", "maker", 3
    helper.set_model_props(model, {"licence": "none"})
    for node in model.graph.node:
        helper.set_metadata_props(node, {"source": node.name})
    content = qfuse.quantize(model.SerializeToString(), iter(drawn(draw)))
    assert content == qfuse.quantize(model.SerializeToString(), drawn(draw))
    assert error_of(content, model, drawn(draw, 4, seed=1)) < 0.03
    new = onnx.load_from_string(content)
    assert (new.graph.input, new.graph.output) == (model.graph.input, model.graph.output)
    for field in ("doc_string", "producer_name", "model_version", "metadata_props"):
        assert getattr(new, field) == getattr(model, field)
    assert new.graph.doc_string == "graph"
    products = [node for node in new.graph.node if node.op_type == "MatMul"]
    assert {node.name for node in products} == {node.name for node in model.graph.node if node.op_type == "MatMul"}
    assert all(node.metadata_props[0].value == node.name for node in products)
    assert max(np.prod(each.dims) for each in new.graph.initializer if each.data_type == each.FLOAT) <= 100


def test_the_most_harmful_layer_leaves_integers_first():
    g = FloatGraph()
    x, loud, quiet = g.input([1, 4, 6, 6]), np.float32(1), np.float32(0.01)
    sides = [
        g.Mul(g.Tanh(g.conv(g.Sin(g.Mul(x, np.float32(n))), 4, 8)), f) for n, f in enumerate((quiet, loud, quiet), 1)
    ]
    model = g.finish(**{g.Sum(*sides): [1, 8, 6, 6]})
    samples = drawn(lambda rng: {"x0": rng.normal(size=(1, 4, 6, 6)).astype(np.float32)})
    plain, safe = (qfuse.quantize(model.SerializeToString(), samples, max_error=bound) for bound in (None, 1e-3))
    assert error_of(safe, model, samples) < 1e-3 < error_of(plain, model, samples)
    graph = onnx.load_from_string(safe).graph
    marked = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    convolutions = sorted(
        (int(node.name[4:]), node.input[0] in marked) for node in graph.node if node.op_type == "Conv"
    )
    assert [is_marked for _, is_marked in convolutions] == [True, False, True]


@pytest.mark.parametrize(("make", "weights", "bound"), [(residual, "int8", 0.008), (encoder, "int4", 0.01)])
def test_a_bound_holds(make, weights, bound):
    model, draw = make()
    samples = drawn(draw)
    loose, tight = (
        qfuse.quantize(model.SerializeToString(), samples, weights=weights, max_error=e) for e in (1, bound)
    )
    assert error_of(tight, model, samples[3::4]) <= bound < error_of(loose, model, samples[3::4])


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_weights_that_layers_share_are_stored_once(weights):
    model, draw = unrolled()
    graph = onnx.load_from_string(qfuse.quantize(model.SerializeToString(), drawn(draw), weights=weights)).graph
    assert [each.dims for each in graph.initializer].count([64, 64]) == 2


@pytest.mark.parametrize("is_gemm", [False, True])
def test_a_table_that_is_also_the_last_layer_is_stored_once(is_gemm):
    g = FloatGraph()
    table = g.Identity(g.weights(300, 32) * g.uneven(32, 0.3))
    x = g.Mul(g.Tanh(g.dense(g.Gather(table, tokens := g.input([4], np.int64)), 32, 32)), g.uneven(32))
    x = g.Add(x, g.Gather(table, g.Div(tokens, np.int64(2))))
    model = g.finish(**{g.Gemm(x, table, transB=1) if is_gemm else g.MatMul(x, g.Transpose(table)): [4, 300]})
    samples = drawn(lambda rng: {"x0": rng.integers(300, size=4)})
    content, exact = (qfuse.quantize(model.SerializeToString(), samples, max_error=each) for each in (None, 0.008))
    assert [np.prod(each.dims) for each in onnx.load_from_string(content).graph.initializer].count(300 * 32) == 1
    assert error_of(exact, model, samples[3::4]) <= 0.008 < error_of(content, model, samples) < 0.03


def test_data_files_and_functions_are_taken_in(tmp_path):
    g = FloatGraph()
    y = g.Layer(g.input([1, 32]), g.weights(32, 256), domain="own")
    model = g.finish(**{y: [1, 256]})
    body = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    model.functions.append(helper.make_function("own", "Layer", ["x", "w"], ["y"], body, model.opset_import))
    model.opset_import.append(helper.make_opsetid("own", 1))
    whole = model.SerializeToString()
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    content = qfuse.quantize(tmp_path / "m.onnx", rows())
    assert len(content) < 0.5 * len(whole) and error_of(content, whole, rows()) < 0.02


def test_a_model_in_stages_has_its_first_one_quantized():
    g = FloatGraph()
    hidden = g.dense(g.input([1, 32]), 32, 16)
    kept = g.Compress(g.Transpose(hidden), g.Greater(g.Squeeze(g.Slice("x0", [0], [16], [1])), np.float32(0)), axis=0)
    model = g.finish(**{g.dense(kept, 1, 3): ["found", 3]})
    content = qfuse.quantize(model.SerializeToString(), rows())
    assert operators(content).count("QuantizeLinear") == 1 and error_of(content, model, rows()) < 0.02


def test_other_readers_of_what_a_layer_takes_in_are_served():
    g = FloatGraph(opset=11)
    weights = g.Constant(value=numpy_helper.from_array(g.weights(32, 512)))
    sums = g.MatMul(x := g.input([1, 32]), weights)
    _, half = g.Split(g.Reshape(g.Add(sums, g.weights(512)), g.Shape(sums)), axis=1, count=2)
    judged, other = g.dense(half, 256, 8), g.MatMul(x, g.weights(32, 4))
    model = g.finish(
        **{(y := g.Add(g.Add(other, g.weights(4)), g.Slice(judged, [0], [4], [1]))): [1, 4], other: [1, 4]}
    )
    content = qfuse.quantize(model.SerializeToString(), rows(), outputs=[y])
    assert len(content) < 0.5 * model.ByteSize() and error_of(content, model, rows()) < 0.03
    names = [node.name for node in onnx.load_from_string(content).graph.node if node.name]
    assert len(set(names)) == len(names)


def test_an_output_of_classes_is_judged_by_those_that_differ():
    g = FloatGraph()
    model = g.model(g.ArgMax(g.dense(g.input([1, 32]), 32, 4), axis=1)).SerializeToString()
    quantized, original = map(qfuse.interpret, (qfuse.quantize(model, samples := rows(count=40)), model))
    assert np.mean([quantized(**sample) == original(**sample) for sample in samples]) > 0.9


def test_a_graphdef_becomes_stablehlo():
    graph = b"""
        node { name: "input" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "weights" op: "Const" attr { key: "value" value { tensor {
            dtype: DT_FLOAT tensor_shape { dim { size: 3 } dim { size: 2 } } float_val: [1, -1, 0.5, 2, 0.1, 0.25]
        } } } }
        node { name: "logits" op: "MatMul" input: ["input", "weights"] }
    """
    config = b"""
        feed { id { node_name: "input" } shape { dim { size: 1 } dim { size: 3 } } }
        fetch { id { node_name: "logits" } name: "scores" }
    """
    content = qfuse.quantize(graph, samples := rows(3, 64, name="input"), config=config)
    assert b"stablehlo.dot_general" in content and b"!quant.uniform<i8:f32:1" in content and b"mhlo" not in content
    quantized, original = qfuse.compile(content), qfuse.interpret(graph, config=config)
    assert (quantized.inputs, quantized.outputs) == (original.inputs, original.outputs)
    assert distance(outputs_of(quantized), outputs_of(original), samples) < 0.02


def test_stacks_are_samples_too():
    stack = np.concatenate([each["x0"] for each in rows()])
    forms = (rows(), stack, {"x0": stack[:, None], "labels": np.arange(16)}, list(stack[:, None]))
    assert len({qfuse.quantize(dense(), form) for form in forms}) == 1


def changed(array):
    return [*rows()[:4], {"x0": array}, *rows()[5:]]


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (changed(np.zeros((1, 31), np.float32)), r"sample 5: expected x0: float32\[-1, 32\], but got float32\[1, 31\]"),
        (changed(np.zeros((1, 32))), r"sample 5: expected x0: float32.*but got float64"),
        (changed([[0.0] * 32]), "sample 5: expected a NumPy array"),
        (changed(np.full((1, 32), np.nan, np.float32)), "sample 5: 'x0' has NaN"),
        (changed(np.full((1, 32), np.inf, np.float32)), "MatMul node 'MatMul0' meets NaN or infinity"),
        ([*rows()[:3], np.full((1, 32), np.inf, np.float32), *rows()[4:]], "meets NaN or infinity"),
        (rows(name="pixels"), "sample 1: expected the input x0.*but got 'pixels'"),
        (rows()[:1] * 20, "the 20 samples are all alike"),
        (rows()[:2] * 10, "the 20 samples are copies of only 2"),
        (rows()[:3], "expected at least 8 samples, and better 100, but got 3"),
        ([], "but got 0"),
        (np.zeros((20, 31), np.float32), r"along a first axis, but got float32\[20, 31\]"),
        ("samples.npz", "expected samples.*but got a str"),
    ],
)
def test_bad_samples_are_named(samples, message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.quantize(dense(), samples)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"weights": "int2"}, "'int8' or 'int4'"),
        ({"max_error": 0}, "a positive max_error"),
        ({"max_error": float("nan")}, "a positive max_error"),
        ({"max_error": 1e-12}, "unless every layer stays in float"),
    ],
)
def test_bad_keywords_are_named(keywords, message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.quantize(dense(), rows(), **keywords)


def test_models_that_cannot_gain_are_refused():
    for model in (qfuse.quantize(dense(), rows(), weights="int4"), EXAMPLES / "digits" / "digits_int8.tflite"):
        with pytest.raises(qfuse.Error, match="already quantized"):
            qfuse.quantize(model, rows())
    g = Graph()
    with pytest.raises(qfuse.Error, match="no convolution or matrix product"):
        qfuse.quantize(g.bytes(g.Relu(x := g.input([1, 32]))), rows())
    with pytest.raises(qfuse.Error, match=r"no layer can be quantized: MatMul .* neither operand is a constant"):
        qfuse.quantize(g.bytes(g.MatMul(x, g.Transpose(x))), rows())
