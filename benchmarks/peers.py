"""LiteRT, ONNX Runtime and OpenVINO, each set up as its users would and then reduced to its barest call."""

import functools
import importlib
import multiprocessing
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from qfuse import ir

# Importing OpenVINO sends a usage report, unless this package is missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
openvino = importlib.import_module("openvino")

_PRODUCTS = {"Convolution", "GroupConvolution", "Deconvolution", "FullyConnected", "MatMul"}


class Peer(NamedTuple):
    """`invoke` runs on inputs that are already in place. `outputs` reads its results, in the file's order."""

    invoke: Callable[[], object]
    outputs: Callable[[], list[ir.Array]]
    int8_layers: str = ""


def file_order(path: Path, names: Sequence[str], side: str) -> list[int]:
    """For each of the file's "inputs" or "outputs", its position among `names`, which may be a signature's."""
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    signatures: Mapping[str, Any] = interpreter._get_full_signature_list()
    if not signatures:
        return list(range(len(names)))
    tensors = [next(iter(signatures.values()))[side][name] for name in names]
    details = interpreter.get_input_details() if side == "inputs" else interpreter.get_output_details()
    return [tensors.index(detail["index"]) for detail in details]


def litert(path: Path, inputs: Sequence[ir.Array], threads: int, resolver: Any = OpResolverType.AUTO) -> Peer:
    """By default, with XNNPACK."""
    interpreter = Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    invoke = interpreter._interpreter.Invoke

    def set_inputs() -> None:
        for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], array)

    def outputs() -> list[ir.Array]:
        interpreter.reset_all_variables()
        set_inputs()
        invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]

    set_inputs()
    return Peer(invoke, outputs)


def reference(path: Path, inputs: Sequence[ir.Array]) -> list[ir.Array]:
    """The right answer: that of LiteRT's reference kernels."""
    return litert(path, inputs, 1, OpResolverType.BUILTIN_REF).outputs()


def onnx_session(source: Path | bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(source, options)


def onnx_runtime(data: bytes, inputs: Sequence[ir.Array], threads: int) -> Callable[[], object]:
    session = onnx_session(data, threads)
    feeds = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
    return functools.partial(session.run, None, feeds)


def openvino_onnx(data: bytes, inputs: Sequence[ir.Array], threads: int) -> Callable[[], object] | None:
    """None if it lacks an operator, or if the model crashes it in a process of its own."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    trial = context.Process(target=_openvino_onnx, args=(data, inputs, threads))
    trial.start()
    trial.join()
    return None if trial.exitcode else _openvino_onnx(data, inputs, threads)


def _openvino_onnx(data: bytes, inputs: Sequence[ir.Array], threads: int) -> Callable[[], object] | None:
    """Without the hint, it would compute float layers in bfloat16."""
    try:
        return openvino_cpu(data, inputs, threads, INFERENCE_PRECISION_HINT="f32").invoke
    except (RuntimeError, openvino.frontend.OpConversionFailure):
        return None


def openvino_cpu(source: Path | bytes, inputs: Sequence[ir.Array], threads: int, **hints: str) -> Peer:
    core = openvino.Core()
    model = core.read_model(source)
    # With a free batch size, OpenVINO would choose its slower kernels for dynamic shapes.
    model.reshape({index: list(array.shape) for index, array in enumerate(inputs)})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, **hints}
    compiled = core.compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    for index, array in enumerate(inputs):
        request.get_input_tensor(index).data[...] = array
    # The base class's method, with shared outputs, skips the Python wrapper and every copy.
    invoke = functools.partial(super(openvino.InferRequest, request).infer, {}, True, False)

    def outputs() -> list[ir.Array]:
        invoke()
        return [np.array(tensor.data) for tensor in request.output_tensors]

    return Peer(invoke, outputs, _int8_layers(compiled))


def _int8_layers(compiled: Any) -> str:
    """How many of its convolutions and products OpenVINO runs on 8-bit integers. It takes the others in floats."""
    layers = [op.get_rt_info() for op in compiled.get_runtime_model().get_ordered_ops()]
    precisions = [info["runtimePrecision"].astype(str) for info in layers if info["layerType"].astype(str) in _PRODUCTS]
    return f"{sum(precision in ('u8', 'i8') for precision in precisions)} of {len(precisions)}"
