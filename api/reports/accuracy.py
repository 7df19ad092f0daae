"""Runs a quantized model beside the float model that it was made from, and measures what each layer loses."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qfuse import ir
from qfuse.api import quantization
from qfuse.api.reports.differences import changed_classes
from qfuse.api.reports.layers import Layer, Recorder, Sample, SourceModel
from qfuse.api.reports.verification import Progress
from qfuse.api.signature import TensorSpec


@dataclass(frozen=True)
class Loss:
    layer: str
    # The root mean square of the difference, over that of the float model's values.
    error: float
    # How much greater that is than for the worst of the layers that feed this one.
    added: float
    # The share of the float model's values that lie outside what the quantized tensor can hold.
    saturated: float


@dataclass(frozen=True)
class Accuracy:
    """`losses` has the worst first."""

    losses: list[Loss]
    changed_classes: int
    classes: int


def real_inputs(specs: Sequence[TensorSpec], sample: Sample) -> list[ir.Array]:
    return [_real(spec, array) for spec, array in zip(specs, sample, strict=True)]


def compare(
    quantized: SourceModel, real: SourceModel, samples: Sequence[Sample], progress: Progress = iter
) -> Accuracy:
    pairs = _matching_layers(quantized, real)
    if not pairs:
        raise ir.Error("the float model has no layer in common with the quantized one", real.function.location)
    run_quantized, run_real = Recorder(quantized), Recorder(real)
    # For each pair: the sums of squared differences and of squared values, the saturated values, and all values.
    sums, classes = np.zeros((len(pairs), 4)), np.zeros(2, int)
    for sample in progress(samples):
        outputs = zip(run_quantized(sample), run_real(real_inputs(quantized.signature.inputs, sample)), strict=False)
        classes += sum((np.array(changed_classes(*pair)) for pair in outputs), np.zeros(2, int))
        for row, (layer, twin) in zip(sums, pairs, strict=True):
            row += _measure(layer, run_quantized.values[layer], run_real.values[twin].astype(np.float64))
    errors = np.sqrt(sums[:, 0] / np.maximum(sums[:, 1], np.finfo(np.float32).tiny)).tolist()
    error_of = {layer.op: error for (layer, _), error in zip(pairs, errors, strict=True)}
    inherited = _inherited_errors(quantized, error_of)
    losses = [
        Loss(str(layer), error_of[layer.op], error_of[layer.op] - inherited[layer.op], saturated / max(count, 1))
        for (layer, _), (_, _, saturated, count) in zip(pairs, sums.tolist(), strict=True)
    ]
    return Accuracy(sorted(losses, key=lambda loss: -loss.error), *classes.tolist())


def _real(spec: TensorSpec, array: ir.Array) -> ir.Array:
    return array if spec.scale is None else quantization.dequantize(spec, array)


def _matching_layers(quantized: SourceModel, real: SourceModel) -> list[tuple[Layer, Layer]]:
    """Converters rename tensors and add casts, so layers are aligned by their order, kind and shape."""
    left = list(quantized.layers.values())
    right = [layer for layer in real.layers.values() if layer.result.type.dtype.kind == "f"]
    kinds = ([(layer.op.name, layer.result.shape) for layer in side] for side in (left, right))
    blocks = difflib.SequenceMatcher(None, next(kinds), next(kinds), autojunk=False).get_matching_blocks()
    return [(left[block.a + step], right[block.b + step]) for block in blocks for step in range(block.size)]


def _measure(layer: Layer, stored: ir.Array, wanted: ir.Array) -> ir.Array:
    element, got, saturated = layer.result.shaped.element, stored.astype(np.float64), 0
    if isinstance(element, ir.QuantizedType):
        shape = [-1 if axis == element.axis else 1 for axis in range(stored.ndim)]
        scale, zero_point = (np.reshape(each, shape) for each in (element.scales, element.zero_points))
        got, steps = (got - zero_point) * scale, np.rint(wanted / scale) + zero_point
        saturated = int(np.count_nonzero(steps != np.clip(steps, *element.limits)))
    return np.array([np.square(got - wanted).sum(), np.square(wanted).sum(), saturated, wanted.size])


def _inherited_errors(model: SourceModel, error_of: dict[ir.Operation, float]) -> dict[ir.Operation, float]:
    """For each op, the worst error among the nearest measured layers before it."""
    inherited: dict[ir.Operation, float] = {}
    for op in model.function.body.block:
        producers = [value.owner for value in op.operands if isinstance(value.owner, ir.Operation)]
        inherited[op] = max((error_of.get(each, inherited[each]) for each in producers), default=0.0)
    return inherited
