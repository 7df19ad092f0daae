"""A library that makes its own ONNX Runtime sessions, with one line added."""

import pickle
import pydoc_data.topics
from pathlib import Path

import fastembed
import huggingface_hub
import numpy as np
import onnxruntime
import pytest
from fastembed.common.model_description import ModelSource, PoolingType
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import qfuse.onnxruntime
from tests.support.builds import count_builds
from tests.support.onnx_builder import Graph


def patch(monkeypatch):
    """Until the test ends."""
    for name in vars(onnxruntime).keys() & qfuse.onnxruntime.__all__:
        monkeypatch.setattr(onnxruntime, name, getattr(onnxruntime, name))
    qfuse.onnxruntime.patch(onnxruntime)


def test_a_library_may_make_its_own_binding_and_catch_the_usual_errors(monkeypatch):
    """As sentence-transformers does, through Optimum."""
    patch(monkeypatch)
    graph, first_provider = Graph(), onnxruntime.get_available_providers()[0]
    session = onnxruntime.InferenceSession(graph.bytes(graph.Neg(graph.input([2]))), providers=[first_provider])
    binding = onnxruntime.IOBinding(session)
    binding.bind_output("t0_0")
    with pytest.raises(InvalidArgument, match="'x0' is missing") as caught:
        session.run_with_iobinding(binding)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    binding.bind_ortvalue_input("x0", onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([1, -2])))
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == [-1, 2] and first_provider == "CPUExecutionProvider"


def test_fastembed_gives_its_usual_embeddings(monkeypatch):
    names = (
        "onnx/model_quantized.onnx",
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
    )
    folder = Path([huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in names][-1]).parent
    source, pooling = ModelSource(hf="Xenova/all-MiniLM-L6-v2"), PoolingType.MEAN
    fastembed.TextEmbedding.add_custom_model("minilm", pooling, True, source, 384, names[0])
    texts = [text[:length] for text, length in zip(pydoc_data.topics.topics.values(), (20, 300, 900), strict=False)]

    def embeddings():
        return np.stack([*fastembed.TextEmbedding("minilm", threads=1, specific_model_path=str(folder)).embed(texts)])

    expected, builds = embeddings(), count_builds(monkeypatch)
    patch(monkeypatch)
    assert (embeddings() * expected).sum(1).min() > 0.99 and builds
