"""ONNX Runtime as the quantizer of random networks, and as their oracle."""

import logging
import random
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantType

from tests.support.onnx_networks import float_network

# A seed's form. The length has no factor in common with that of the cycle of symbolic sizes.
FORMS = ("qdq", "float", "qoperator", "qdq", "dynamic")
_SYMBOLIC_EVERY = 6


def session(model, optimized=False):
    """Gives a function from inputs to all outputs. Optimized, it needs an option not to saturate without VNNI."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if optimized:
        options.add_session_config_entry("session.x64quantprecision", "1")
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # That one would round the float weights of a layer between marks, and so change the model.
    run = onnxruntime.InferenceSession(model, options, disabled_optimizers=["WeightBiasQuantization"])
    return lambda *inputs: run.run(None, {port.name: x for port, x in zip(run.get_inputs(), inputs, strict=True)})


def form_of(seed):
    return FORMS[seed % len(FORMS)]


def random_network(seed, form=None, symbolic=None):
    """The seed decides what is left as None."""
    form = form or form_of(seed)
    network = float_network(seed, seed % _SYMBOLIC_EVERY == _SYMBOLIC_EVERY - 1 if symbolic is None else symbolic)
    model = network.model if form == "float" else _quantized(network, form, random.Random(~seed).choice)
    return network._replace(model=model, description=f"{form} {network.description}")


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, network):
        self._samples = ({network.model.graph.input[0].name: network.inputs(seed)[0]} for seed in (1, 2))

    def get_next(self):
        return next(self._samples, None)


def _quantized(network, form, choose):
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
            onnx.save(network.model, source)
            if form == "dynamic":
                # Signed weights get 7 bits, since ONNX Runtime saturates on all 8 without VNNI.
                signed = dict(weight_type=QuantType.QInt8, reduce_range=True)
                quantization.quantize_dynamic(source, result, **choose([signed, dict(weight_type=QuantType.QUInt8)]))
            else:
                quantization.quantize_static(source, result, _Samples(network), **_static_options(form, choose))
            return onnx.load(result)
    finally:
        logging.disable(logging.NOTSET)


def _static_options(form, choose):
    options = dict(per_channel=choose([True, True, False]))
    if form == "qoperator":
        return options | dict(quant_format=quantization.QuantFormat.QOperator, activation_type=QuantType.QUInt8)
    activations = choose([QuantType.QUInt8] * 4 + [QuantType.QInt8] * 4 + [QuantType.QUInt16])
    extra = dict(ActivationSymmetric=choose([False, False, True]), QuantizeBias=choose([True, True, False]))
    return options | dict(activation_type=activations, extra_options=extra)


def rounded_tensors(model):
    """Those after which a last bit can grow: the results of a rounding, and the floats that a choice is made from."""
    names, resizes_bytes = [], any(node.op_type == "QLinearConv" for node in model.graph.node)
    for node in model.graph.node:
        if node.op_type.startswith(("QuantizeLinear", "QLinear", "QGemm", *["Resize"] * resizes_bytes)):
            names.append(node.output[0])
        elif node.op_type in ("DynamicQuantizeLinear", "ArgMax"):
            names.append(node.input[0])
    ports = {port.name for port in (*model.graph.input, *model.graph.output)}
    return [name for name in dict.fromkeys(names) if name not in ports]


def in_layers(model, dtypes):
    """Cuts a model at the tensors that `dtypes` names. Each becomes one more output, and its readers get an input."""
    cut = onnx.ModelProto()
    cut.CopyFrom(model)
    del cut.graph.value_info[:]
    for node in cut.graph.node:
        node.input[:] = [f"given {name}" if name in dtypes else name for name in node.input]
    for name, dtype in dtypes.items():
        type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        cut.graph.input.append(helper.make_tensor_value_info(f"given {name}", type, None))
        cut.graph.output.append(helper.make_tensor_value_info(name, type, None))
    return cut
