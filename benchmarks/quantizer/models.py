"""The float models, and the samples of each."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from benchmarks.quantizer.samples import Sample, crops, paragraphs, passages

_BERT = functools.partial(paragraphs, "sentence-transformers/all-MiniLM-L6-v2")
# Each gives the samples of one half, 0 to calibrate on or 1 to judge on, up to a count.
SAMPLES: dict[str, Callable[[int, int], list[Sample]]] = {
    "resnet50": crops,
    "dinov2": crops,
    "minilm": _BERT,
    "distilbert": _BERT,
    "efficientnet": crops,
    "t5_encoder": functools.partial(paragraphs, "google-t5/t5-small"),
    "smollm2": functools.partial(passages, "HuggingFaceTB/SmolLM2-135M-Instruct"),
}


def samples_for(model: Path, half: int, count: int) -> list[Sample]:
    """With just the model's inputs. Those that are no text or image are a decoder's cache, which is empty."""
    shapes = {info.name: info.type.tensor_type.shape.dim for info in onnx.load(model).graph.input}

    def empty(name: str) -> np.ndarray:
        return np.zeros([1, *(size.dim_value for size in shapes[name][1:])], np.float32)

    samples = SAMPLES[model.name.partition(".")[0]](half, count)
    return [{name: sample[name] if name in sample else empty(name) for name in shapes} for sample in samples]
