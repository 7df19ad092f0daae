"""A library that makes its own ONNX Runtime sessions, with one line added."""

import pydoc_data.topics
from pathlib import Path

import fastembed
import huggingface_hub
import numpy as np
from fastembed.common.model_description import ModelSource, PoolingType

import qfuse.onnxruntime
from tests.support.builds import count_builds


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
    monkeypatch.setattr("onnxruntime.InferenceSession", qfuse.onnxruntime.InferenceSession)
    assert (embeddings() * expected).sum(1).min() > 0.99 and builds
