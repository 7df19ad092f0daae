"""ONNX Runtime's operators on weights of few bits, against ONNX Runtime."""

import numpy as np
import pytest

import qfuse
from tests.support import packed_weights
from tests.support.running import assert_same

pytest.importorskip("onnxruntime")
from tests.support.onnx_oracle import session


@pytest.mark.parametrize(
    "bits, zeros", [(4, None), (4, "packed"), (4, "float"), (8, None), (8, "packed"), (2, None), (2, "packed")]
)
def test_matmul_n_bits(bits, zeros):
    model, _ = packed_weights.matmul_n_bits([2, 3, 200], 170, bits, 32, zeros)
    x = np.random.default_rng(0).normal(size=(2, 3, 200)).astype(np.float32)
    assert_same([qfuse.compile(model)(x)], session(model)(x), "against ONNX Runtime")


@pytest.mark.parametrize("bits, zeros", [(4, None), (4, "packed"), (8, None)])
def test_matmul_n_bits_on_bytes_is_as_near_to_floats(bits, zeros):
    model, real = packed_weights.matmul_n_bits([2, 9, 256], 170, bits, 32, zeros, accuracy_level=4)
    x = np.random.default_rng(0).normal(size=(2, 9, 256)).astype(np.float32)
    ours, theirs = (np.linalg.norm(y - x @ real[:-1] - real[-1]) for y in (qfuse.compile(model)(x), *session(model)(x)))
    assert ours < 1.01 * theirs


@pytest.mark.parametrize("case", packed_weights.GATHERS)
def test_gather_block_quantized(case):
    (model, *_), indices = packed_weights.gather(*case), np.int64([[0, 6, -1], [3, 5, -7]])
    assert_same([qfuse.compile(model)(indices)], session(model)(indices), "against ONNX Runtime")
