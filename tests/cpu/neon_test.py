"""AArch64's plans, on the definitions of their instructions."""

import numpy as np
import pytest

from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from tests.cpu.generators_test import assert_exact, convolution_by, force
from tests.support.layers import Layers, awkward_network, lowered_kernels
from tests.support.tflite_builder import constant

DOTS = {"cortex-a53": "i8xi8/pairs", "cortex-a76": "i8xi8", "neoverse-v1": "i8xi8/matrix"}


def dots(case, cpu):
    return [Plan.of(op).dot for op in lowered_kernels(case.model, cpu) if op.inputs]


@pytest.mark.parametrize("cpu", DOTS)
@pytest.mark.parametrize("excess", [-1, 0, 1])
def test_a_contraction_one_under_at_and_one_over_its_tile(monkeypatch, cpu, excess):
    force(monkeypatch, rows=1, columns=3, blocks=1)
    weights = np.random.default_rng(0).integers(-127, 128, (16 + excess, 2, 2, 16 + excess))
    case = convolution_by(weights, (1, 2, 6 + excess, 16 + excess), 3)
    assert dots(case, cpu) == [DOTS[cpu]]
    assert_exact(case, jit_machine(cpu))


def test_awkward_layers():
    assert_exact(awkward_network(), jit_machine("neoverse-v1"))


@pytest.mark.parametrize(
    ("usual", "extremes", "dot"), [(127, 0, "i8xi8/pairs"), (-127, 3, "i8xi8/pairs"), (-127, 32, "i16xi16")]
)
def test_two_products_are_summed_in_16_bits_only_where_they_fit(usual, extremes, dot):
    weights = np.full((4, 1, 1, 32), usual)
    weights[..., :extremes] = -128
    # With this zero point, the least input gives an output that does not saturate, and so shows a wrap.
    case = convolution_by(weights, (1, 2, 2, 32), -128)
    assert dots(case, "cortex-a53") == [dot]
    assert_exact(case, jit_machine("cortex-a53"))


@pytest.mark.parametrize("weight", [-128, -127, -85, 28, 127])
def test_a_depthwise_window_of_extreme_weights(weight):
    layers = Layers(1)
    x = layers.input((1, 4, 5, 17))
    x.zero_point = -128
    inputs = [x, constant(np.full((1, 3, 3, 17), weight), np.int8, scale=0.01), None]
    options = dict(padding="SAME", stride_h=1, stride_w=1, dilation_h_factor=1, dilation_w_factor=1)
    assert_exact(layers.case([layers.add("DEPTHWISE_CONV_2D", inputs, x.shape, **options)]), jit_machine("cortex-a53"))
