"""Ranks sentences by how near their meaning is to that of the first, with a quantized all-MiniLM-L6-v2.

usage: python embed.py QUERY SENTENCE ...

It needs the packages `tokenizers`, from 1.0 on, and `huggingface_hub`, and downloads the model.
"""

import sys
from collections.abc import Sequence

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import qfuse

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def embed(texts: Sequence[str]) -> NDArray[np.float32]:
    """A vector of length 1 for each text."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    model = qfuse.compile(hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx"))
    rows = [tokenizer.encode(text, padding=None).ids for text in texts]
    ids = np.array([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows], np.int64)
    mask = np.array([np.arange(ids.shape[1]) < len(row) for row in rows], np.int64)
    states = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
    sums = (states * mask[..., None]).sum(1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    query, *others = embed(sys.argv[1:])
    for cosine, text in sorted(zip(np.array(others) @ query, sys.argv[2:], strict=True), reverse=True):
        print(f"{cosine:.3f}  {text}")
