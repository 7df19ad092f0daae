"""Infinities and NaN in operators that pick among their inputs."""

import numpy as np
import pytest

import qfuse
from tests.support.onnx_examples import example

INFINITE = np.full((1, 1, 2, 2), np.inf, np.float32)


@pytest.mark.parametrize(
    "node",
    [
        example("GridSample", INFINITE, np.float32([[[[5, 0], [0, -5]]]])),
        example("DeformConv", INFINITE, np.ones((1, 1, 1, 1), np.float32), np.full((1, 2, 2, 2), 7.5, np.float32)),
        example("RoiAlign", INFINITE, np.float32([[5, 5, 7, 7]]), np.int64([0]), sampling_ratio=2),
    ],
    ids=str,
)
def test_samples_outside_an_image_are_0_whatever_its_edge_holds(node):
    np.testing.assert_array_equal(qfuse.compile(node.bytes())(INFINITE), 0)


def test_unique_counts_all_nans_as_one_value():
    x = np.float32([np.nan, 2, -np.nan, np.inf, 2, np.nan])
    expected = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
    for actual, wanted in zip(qfuse.compile(example("Unique", x, count=4).bytes())(x), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)
