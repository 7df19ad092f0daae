"""Fourier transforms against NumPy's, which are more exact than ONNX Runtime's."""

import numpy as np
import pytest

import qfuse
from tests.support.onnx_examples import example, floats


# One product, two, three, a prime, and a large prime as a factor.
@pytest.mark.parametrize("length", [1, 7, 400, 2**14, 131, 6 * 131])
def test_any_length(length):
    x = floats(3, length, 2)
    y = qfuse.compile(example("DFT", x).bytes(["batch", length, 2]))(x)
    np.testing.assert_allclose(y.view(np.complex64), np.fft.fft(x.view(np.complex64), axis=1), atol=3e-6 * length**0.5)


@pytest.mark.parametrize("length", [4, 7, 8, 11])
def test_a_real_signal_from_half_a_spectrum(length):
    x = floats(2, 5, 2)
    y = qfuse.interpret(example("DFT", x, length, inverse=1, onesided=1).bytes())(x)
    np.testing.assert_allclose(y, np.fft.irfft(x.view(np.complex64), length, axis=1), atol=1e-6)
