"""Sums of products in 48 bits reach a dot product, and stay exact with the worst inputs."""

import numpy as np
import pytest

from qfuse import ir
from qfuse.dialects.tosa import ops_gen as tosa
from tests.support.plans import general_products
from tests.support.running import CPUS, run_everywhere
from tests.support.tosa_cases import Program


@pytest.mark.parametrize("depth", [20, 511, 512, 513, 1500])
def test_the_largest_sums(depth):
    """512 products of the least numbers are the first that 32 bits cannot hold."""
    p, weights = Program(), np.random.default_rng(depth).integers(-128, 128, (5, 1, 1, depth))
    weights[0], weights[1] = -128, 127
    x = np.random.default_rng(0).integers(-(2**15), 2**15, (1, 2, 3, depth))
    x[0, 0, 0], x[0, 0, 1] = -(2**15), 2**15 - 1
    bias = np.int64([2**40, -5, 0, 7, -(2**33)])
    operands = p.given(x, ir.I16), p.constant(weights, ir.I8), p.constant(bias, ir.I48)
    window = dict(pad=(0,) * 4, stride=(1, 1), dilation=(1, 1), acc_type=ir.I48)
    p.add(tosa.Conv2dOp, *operands, p.zero_point(ir.I16), p.zero_point(ir.I8, 0), element=ir.I48, **window)
    (sums,) = run_everywhere(p.text(), p.inputs, CPUS)
    np.testing.assert_array_equal(sums, x @ weights[:, 0, 0].T + bias)
    assert not general_products(p.text(), p.inputs)
