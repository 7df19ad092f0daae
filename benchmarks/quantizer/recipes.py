"""Each quantizer, set up as its documentation advises. A recipe reads one file and writes another."""

import functools
import importlib
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime import quantization

import qfuse
from benchmarks.quantizer.samples import Sample

# Importing NNCF sends a usage report, unless this package is missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

Recipe = Callable[[Path, Sequence[Sample], Path], object]
# ONNX Runtime holds every tensor of this many samples at once, and its histograms need them to have one shape.
_STRIDE = 1


def keep_to_one_thread() -> None:
    """The quantizers make sessions of their own. Idle threads of those would spin, which counts as CPU time."""
    create = onnxruntime.InferenceSession.__init__

    def on_one_thread(session: Any, model: Any, sess_options: Any = None, *rest: Any, **keywords: Any) -> None:
        options = sess_options or onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        create(session, model, options, *rest, **keywords)

    onnxruntime.InferenceSession.__init__ = on_one_thread


def _prepared(source: Path) -> onnx.ModelProto:
    """A scale for each channel needs operator set 13. ONNX Runtime rejects the shapes that PyTorch notes."""
    model = onnx.load(source)
    del model.graph.value_info[:]
    return onnx.version_converter.convert_version(model, 13) if model.opset_import[0].version < 13 else model


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def set_range(self, start_index: int, end_index: int) -> None:
        self._rest = iter(self._samples[start_index:end_index])

    def get_next(self) -> Sample | None:
        return next(self._rest, None)


def _static(source: Path, samples: Sequence[Sample], target: Path, **options: Any) -> None:
    extra = {"CalibStridedMinMax": _STRIDE}
    quantization.quantize_static(_prepared(source), target, _Reader(samples), extra_options=extra, **options)


def _by_channel(method: str) -> Recipe:
    """Only the layers with weights, in a transformer: marks on its masks and its softmax ruin it."""

    def recipe(source: Path, samples: Sequence[Sample], target: Path) -> None:
        types = ["Conv", "MatMul", "Gemm", "Gather"] if _is_transformer(onnx.load(source)) else None
        options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8, "op_types_to_quantize": types}
        _static(source, samples, target, calibrate_method=quantization.CalibrationMethod[method], **options)

    return recipe


def _dynamic(source: Path, _: Sequence[Sample], target: Path, **options: Any) -> None:
    quantization.quantize_dynamic(_prepared(source), target, **options)


def _is_transformer(model: onnx.ModelProto) -> bool:
    return sum(node.op_type == "Softmax" for node in model.graph.node) > 1


def _nncf(source: Path, samples: Sequence[Sample], target: Path) -> None:
    nncf, model = importlib.import_module("nncf"), _prepared(source)
    importlib.import_module("nncf.common.logging.logger").disable_logging()
    kind = nncf.ModelType.TRANSFORMER if _is_transformer(model) else None
    onnx.save(nncf.quantize(model, nncf.Dataset(samples), subset_size=len(samples), model_type=kind), target)


def _nearest(source: Path, _: Sequence[Sample], target: Path, symmetric: bool) -> None:
    module = importlib.import_module("onnxruntime.quantization.matmul_nbits_quantizer")
    quantizer = module.MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=symmetric)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def _qfuse(source: Path, samples: Sequence[Sample], target: Path, **options: Any) -> None:
    target.write_bytes(qfuse.quantize(source, samples, **options))


EIGHT_BITS: dict[str, Recipe] = {
    "ort_static": _static,
    "ort_dynamic": _dynamic,
    "ort_minmax_by_channel": _by_channel("MinMax"),
    "ort_entropy_by_channel": _by_channel("Entropy"),
    "ort_percentile_by_channel": _by_channel("Percentile"),
    "ort_dynamic_by_channel": functools.partial(_dynamic, per_channel=True),
    "nncf": _nncf,
    "qfuse": _qfuse,
    # As the others, this does not run the model that it has made.
    "qfuse_unchecked": functools.partial(_qfuse, max_error=math.inf),
}
FOUR_BITS: dict[str, Recipe] = {
    "ort_nearest": functools.partial(_nearest, symmetric=True),
    "ort_nearest_zero_points": functools.partial(_nearest, symmetric=False),
    "qfuse": functools.partial(_qfuse, weights="int4"),
}
