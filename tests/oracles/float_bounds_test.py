"""The promise for floats: each op within 1e-5, and a whole model as near to a float64 run as its own runtime is."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference import ReferenceEvaluator

import qfuse
from tests.support import tflite_oracle as oracle
from tests.support.running import assert_same
from tests.support.shared import SHARED
from tests.support.tflite_random import patterns

TFLITE = ["tiny_ad01_float", "tiny_resnet_float", "tiny_vww_float"]
# Two orders of summing give errors of the same size, and not the same error. A few last bits are chance.
NEAR, CHANCE = 2, 2**-21
CODES = schema.BuiltinOperator


def windows(x, height, width, options):
    """[sample, row, column, channel, height, width]"""
    sizes, strides = np.array([height, width]), np.array([options.strideH, options.strideW])
    if options.padding == schema.Padding.SAME:
        total = np.maximum((-(-np.array(x.shape[1:3]) // strides) - 1) * strides + sizes - x.shape[1:3], 0)
        x = np.pad(x, [(0, 0), *zip(total // 2, total - total // 2, strict=True), (0, 0)])
    return sliding_window_view(x, (height, width), (1, 2))[:, :: strides[0], :: strides[1]]


IN_FLOAT64 = {
    CODES.ADD: lambda _, x, y: x + y,
    CODES.AVERAGE_POOL_2D: lambda o, x: windows(x, o.filterHeight, o.filterWidth, o).mean((4, 5)),
    CODES.CONV_2D: lambda o, x, w, b: np.tensordot(windows(x, *w.shape[1:3], o), w, [(3, 4, 5), (3, 1, 2)]) + b,
    CODES.DEPTHWISE_CONV_2D: lambda o, x, w, b: np.einsum("nyxchw,hwc->nyxc", windows(x, *w.shape[1:3], o), w[0]) + b,
    CODES.FULLY_CONNECTED: lambda _, x, w, b: x @ w.T + b,
    CODES.RESHAPE: lambda _, x, shape: x.reshape(shape.astype(int)),
    CODES.SOFTMAX: lambda _, x: np.exp(x - x.max()) / np.exp(x - x.max()).sum(),
}


def in_float64(model, x):
    """Every tensor, by its index."""
    (graph,) = model.subgraphs
    values = {graph.inputs[0]: x.astype(float)}
    for index, tensor in enumerate(graph.tensors):
        if (data := model.buffers[tensor.buffer].data) is not None:
            dtype = np.int32 if tensor.type == schema.TensorType.INT32 else np.float32
            values[index] = np.frombuffer(data, dtype).reshape(tensor.shape).astype(float)
    for op in graph.operators:
        code = model.operatorCodes[op.opcodeIndex]
        y = IN_FLOAT64[max(code.builtinCode, code.deprecatedBuiltinCode)](
            op.builtinOptions, *map(values.get, op.inputs)
        )
        values[op.outputs[0]] = np.maximum(y, 0) if getattr(op.builtinOptions, "fusedActivationFunction", 0) else y
    return values


def read(name):
    model = schema.ModelT.InitFromPackedBuf((SHARED / f"models/tflite/{name}.tflite").read_bytes())
    model.signatureDefs, graph = None, model.subgraphs[0]
    return model, graph, patterns(np.random.default_rng(0), graph.tensors[graph.inputs[0]].shape, np.float32)


def error(results, exact):
    return max(np.abs(got - wanted).max() / np.abs(wanted).max() for got, wanted in zip(results, exact, strict=True))


@pytest.mark.parametrize("name", TFLITE)
def test_each_float_operator_is_within_1e_5_of_litert(name):
    model, graph, inputs = read(name)
    exact = [in_float64(model, x) for x in inputs]
    # Each operator reads inputs of its own, so that it inherits no error.
    graph.outputs, sources = [op.outputs[0] for op in graph.operators], []
    computed, graph.inputs = {*graph.inputs, *graph.outputs}, []
    for op in graph.operators:
        op.inputs = list(op.inputs)
        for position, index in enumerate(op.inputs):
            if index in computed:
                op.inputs[position] = len(graph.tensors)
                graph.inputs.append(len(graph.tensors))
                graph.tensors.append(copy.copy(graph.tensors[index]))
                sources.append(index)
    calls, data = [[values[index].astype(np.float32) for index in sources] for values in exact], oracle.packed(model)
    compiled = qfuse.compile(data)
    for call, answer in zip(calls, oracle.litert(data, calls), strict=True):
        assert_same(compiled(*call), answer.outputs, "one operator at a time", tolerance=1e-5)


@pytest.mark.parametrize("name", TFLITE)
def test_a_float_tflite_model_is_as_near_to_float64_as_litert(name):
    model, graph, inputs = read(name)
    # A softmax would hide the error of its input.
    graph.outputs = [graph.operators[-2].outputs[0], *graph.outputs]
    exact = [in_float64(model, x)[index] for x in inputs for index in graph.outputs]
    data, theirs = oracle.packed(model), []
    for interpreter in (oracle.reference_interpreter(data), Interpreter(model_content=data)):
        interpreter.allocate_tensors()
        results = []
        for x in inputs:
            interpreter.set_tensor(graph.inputs[0], x)
            interpreter.invoke()
            results += map(interpreter.get_tensor, graph.outputs)
        theirs.append(error(results, exact))
    ours = error([y for outputs in map(qfuse.compile(data), inputs) for y in outputs], exact)
    print(f"{name}: qfuse {ours:.1e}, reference kernels {theirs[0]:.1e}, XNNPACK {theirs[1]:.1e}")
    assert ours <= NEAR * max(theirs) + CHANCE < 1e-3


@pytest.mark.parametrize("name", ["conv_pool_float", "feature_map_float"])
def test_a_float_onnx_model_is_as_near_to_float64_as_onnx_runtime(name):
    model = onnx.load(path := SHARED / f"models/exports/{name}.onnx")
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype(float), tensor.name))
    compiled = qfuse.compile(path)
    (spec,) = compiled.inputs
    x = np.random.default_rng(0).normal(size=np.abs(spec.shape)).astype(np.float32)
    exact = ReferenceEvaluator(model).run(None, {spec.name: x.astype(float)})
    assert exact[0].dtype == float
    ours, theirs = (
        error([compiled(x)], exact),
        error(onnxruntime.InferenceSession(path).run(None, {spec.name: x}), exact),
    )
    print(f"{name}: qfuse {ours:.1e}, ONNX Runtime {theirs:.1e}")
    assert ours <= NEAR * theirs + CHANCE < 1e-3
