"""ONNX models against onnx.reference, the onnx package's node tests, and ONNX Runtime."""

import ast
import collections
import pydoc_data.topics
import warnings

import huggingface_hub
import numpy as np
import onnx
import pytest
import tokenizers
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import qfuse
from tests.support import onnx_oracle
from tests.support.builds import count_builds
from tests.support.onnx_builder import Graph
from tests.support.quantized import product_types, quantized_module, steps_apart
from tests.support.running import assert_same
from tests.support.shared import SHARED

MODELS = SHARED / "models/onnx"


def session(model, optimized=False):
    run = onnx_oracle.session(model, optimized)
    return lambda *inputs: run(*inputs)[0]


def output_step(path):
    graph = onnx.load(path).graph
    (last,) = (node for node in graph.node if graph.output[0].name in node.output)
    return next(onnx.numpy_helper.to_array(each) for each in graph.initializer if each.name == last.input[1])


@pytest.mark.parametrize("name", ["small_cnn_qdq", "small_cnn_qoperator"])
def test_small_models_are_within_two_steps_in_integers(name):
    path, images = MODELS / f"{name}.onnx", np.random.default_rng(0).uniform(-1, 1, (40, 1, 3, 32, 32)).astype("f4")
    actual, expected = (np.stack(list(map(run, images))) for run in (qfuse.compile(path), session(path, "qop" in name)))
    assert steps_apart(actual, expected, output_step(path)).max() <= 2
    assert product_types(quantized_module(path)) == ["integers"] * 5


def test_resnet_finds_the_macaw_in_integers():
    path, parrot = MODELS / "resnet18_qdq.onnx", np.load(SHARED / "models/inputs/parrot_224_nchw_float.npy")
    scores = qfuse.compile(path)(parrot)
    apart = steps_apart(scores, session(path)(parrot), output_step(path))
    assert scores.argmax() == 88 and apart.max() <= 6 and apart.mean() < 1.25
    assert product_types(quantized_module(path)) == ["integers"] * 21


def test_minilm_embeds_texts_of_any_length_with_one_program(monkeypatch):
    builds = count_builds(monkeypatch)
    path, vocabulary = (
        huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
        for name in ("onnx/model_quantized.onnx", "tokenizer.json")
    )
    tokenizer = tokenizers.Tokenizer.from_file(vocabulary)
    tokenizer.padding = tokenizer.truncation = None
    encoder, passages = tokenizer.compile(), sorted(pydoc_data.topics.topics.values(), key=len)[-40:]
    model, runtime, cosines = qfuse.compile(path, cache=False), session(path), []
    # From 3 to 512 tokens, all different, and closer together where they are short.
    lengths = np.arange(40) + np.geomspace(3, 512 - 39, 40).round().astype(int)
    for passage, length in zip(passages, lengths, strict=True):
        *text, end = encoder.encode(passage).ids
        tokens = np.int64([[*text[: length - 1], end]])
        assert tokens.shape == (1, length)
        inputs = tokens, np.ones_like(tokens), np.zeros_like(tokens)
        actual, expected = (run(*inputs)[0].mean(0) for run in (model, runtime))
        cosines.append(actual @ expected / np.linalg.norm(actual) / np.linalg.norm(expected))
    print(f"cosines of at least {min(cosines):.4f}, and {np.mean(cosines):.4f} on average")
    assert min(cosines) >= 0.99 and np.mean(cosines) >= 0.998
    assert builds == ["batch_size sequence_length"]


@pytest.mark.parametrize("name", ["if_on_a_size", "lstm_dynamic", "detector_nms"])
def test_exports_with_branches_loops_and_counts(name):
    path = SHARED / f"models/exports/{name}.onnx"
    x = np.random.default_rng(0).standard_normal(ast.literal_eval(onnx.load(path).doc_string), np.float32)
    expected, actual = onnx_oracle.session(path, optimized=True)(x), qfuse.compile(path)(x)
    assert expected[0].size > 50
    assert_same(actual if len(expected) > 1 else [actual], expected, "against ONNX Runtime")


@pytest.mark.parametrize("seed", range(12))
def test_standard_integer_operators_give_every_bit(seed):
    random, graph = np.random.default_rng(seed), Graph()
    x_type, w_type, y_type = (np.dtype(name) for name in random.choice(["int8", "uint8"], 3))

    def integers(dtype, *shape):
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)

    # Every other seed has scales that are powers of two, and so has ties.
    def scale(exponent, *shape):
        return np.asarray(2.0**exponent * (random.uniform(1, 2, shape) if seed % 2 else np.ones(shape)), np.float32)

    x, channels = integers(x_type, 2, 4, 7, 6), (6,) if seed % 3 else ()
    x_zero, w_zero, y_zero = integers(x_type), integers(w_type, *channels), integers(y_type)
    w, matrix, name = integers(w_type, 6, 2, 3, 2), integers(w_type, 6, 6), graph.input(x.shape, x_type)
    window = dict(group=2, pads=[1, 0, 2, 1], strides=[seed % 2 + 1, 1], dilations=[1, seed % 3 + 1])
    left, right = (name, scale(-4), x_zero), (scale(-5, *channels), w_zero, scale(-1), y_zero)
    model = graph.model(
        graph.QLinearConv(*left, w, *right, integers(np.int16, 6).astype(np.int32), **window),
        graph.QLinearMatMul(*left, matrix, *right),
        graph.ConvInteger(name, w, x_zero, w_zero, **window),
        graph.MatMulInteger(name, matrix, x_zero, w_zero),
        *graph.DynamicQuantizeLinear(graph.DequantizeLinear(*left), count=3),
    )
    expected = ReferenceEvaluator(model).run(None, {name: x})
    for load in (qfuse.interpret, qfuse.compile):
        for actual, wanted in zip(load(model.SerializeToString())(x), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)


def weights(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32) / 4


FLOAT_LAYERS = {
    "QLinearAdd": lambda g, x: g.Add(x, weights(4, 1, 6)),
    "QLinearMul": lambda g, x: g.Mul(x, x),
    "QLinearSigmoid": lambda g, x: g.Sigmoid(x),
    "QLinearLeakyRelu": lambda g, x: g.LeakyRelu(x, alpha=0.2),
    "QLinearSoftmax": lambda g, x: g.Softmax(x, axis=1),
    "QLinearConcat": lambda g, x: g.Concat(x, weights(2, 1, 5, 6), axis=1),
    "QLinearAveragePool": lambda g, x: g.AveragePool(x, kernel_shape=[3, 2], pads=[1, 0, 1, 1]),
    "QLinearGlobalAveragePool": lambda g, x: g.GlobalAveragePool(g.Sigmoid(x)),
    "QGemm": lambda g, x: g.Gemm(g.Flatten(x), weights(120, 9), weights(9)),
}


class Samples(quantization.CalibrationDataReader):
    def __init__(self, x):
        self._rest = iter([{"x0": x}])

    def get_next(self):
        return next(self._rest, None)


@pytest.mark.parametrize("operator", FLOAT_LAYERS)
def test_operators_of_the_quantizer_are_within_a_step(operator, tmp_path):
    graph, path = Graph(17), tmp_path / "quantized.onnx"
    x = np.random.default_rng(3).normal(size=(2, 4, 5, 6)).astype(np.float32)
    model = graph.model(FLOAT_LAYERS[operator](graph, graph.input(x.shape)))
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    form, unsigned = quantization.QuantFormat.QOperator, quantization.QuantType.QUInt8
    quantization.quantize_static(model, path, Samples(x), form, per_channel=True, activation_type=unsigned)
    assert operator in [node.op_type for node in onnx.load(path).graph.node]
    assert steps_apart(qfuse.compile(path)(x), session(path, optimized=True)(x), output_step(path)).max() <= 1


def test_operators_of_the_optimizer_agree():
    graph, x = Graph(17), np.random.default_rng(4).normal(size=(2, 4, 5, 6)).astype(np.float32)
    name, matrix, microsoft = graph.input(x.shape), (weights(6, 3) * 90).astype(np.int8), dict(domain="com.microsoft")
    stored, scale, zero_point = graph.DynamicQuantizeLinear(name, count=3)
    scales, bias, parameters = np.float32([0.1, 0.2, 0.3]), weights(3), (np.float32(0.03), np.uint8(120))
    pooled = graph.QLinearAveragePool(stored, *parameters * 2, kernel_shape=[3, 3], channels_last=1, **microsoft)
    for output in (
        graph.DynamicQuantizeMatMul(graph.Gelu(name, **microsoft), matrix, scales, "", bias, **microsoft),
        graph.MatMulIntegerToFloat(stored, matrix, scale, scales, zero_point, "", bias, **microsoft),
        graph.DequantizeLinear(pooled, *parameters),
    ):
        expected = session(graph.bytes(output), optimized=True)(x)
        np.testing.assert_allclose(qfuse.compile(graph.bytes(output))(x), expected, atol=1e-5 * abs(expected).max())


def run_node_case(case, load):
    inputs = [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in case.data_sets[0][0]]
    return load(case.model.SerializeToString())(*inputs)


def test_each_node_test_passes_or_is_refused_by_name():
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases()
    counts = collections.Counter()
    for index, case in enumerate(cases):
        try:
            outputs = run_node_case(case, qfuse.compile if index % 12 == 0 else qfuse.interpret)
        except qfuse.Error as error:
            assert "unsupported" in str(error) or "cannot be expanded" in str(error), case.name
            counts["refused"] += 1
            continue
        counts["passed"] += 1
        for actual, wanted in zip(
            outputs if isinstance(outputs, tuple) else [outputs], case.data_sets[0][1], strict=True
        ):
            wanted = onnx.numpy_helper.to_array(wanted) if isinstance(wanted, onnx.TensorProto) else wanted
            if wanted.dtype.kind in "iub":
                np.testing.assert_array_equal(actual, wanted, case.name, strict=True)
                continue
            assert actual.dtype == wanted.dtype, case.name
            # The reference rounds 16-bit floats after each operator.
            error = {"float16": 2**-10, "bfloat16": 2**-7}.get(wanted.dtype.name, 1e-5)
            actual, wanted = np.asarray(actual, float), np.asarray(wanted, float)
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(actual, wanted, case.rtol, error * largest, err_msg=case.name, strict=True)
    print(counts)
    assert counts["passed"] >= 1800
