"""The discrete Fourier transform, as matrix products. The last axis has a real part, and maybe an imaginary one."""

import math

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.products import einsum
from qfuse.dialects.arrays.tensor import Tensor

# The most samples that one product sums.
_DEPTH = 64
# The tables take some 50 bytes a sample.
_LONGEST = 2**24


def _rotations(turns: ir.Array) -> ir.Array:
    """With two more axes: the part of a complex number that goes in, and the part that comes out."""
    cosine, sine = np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)
    return np.moveaxis(np.array([[cosine, -sine], [sine, cosine]]), (0, 1), (-2, -1))


def _times(x: Tensor, factors: ir.Array) -> Tensor:
    """By complex constants."""
    real, *imaginary = movement.split_evenly(x, x.shape[-1], -1)
    y = real * np.stack([factors.real, factors.imag], -1)
    return y + imaginary[0] * np.stack([-factors.imag, factors.real], -1) if imaginary else y


def resized(x: Tensor, length: int) -> Tensor:
    """With the samples cut to a length, or filled up with zeros."""
    x = movement.cut(x, [*[slice(None)] * (x.rank - 2), slice(length), slice(None)])
    return movement.pad(x, [*[(0, 0)] * (x.rank - 2), (0, length - x.shape[-2]), (0, 0)], 0)


def transform(x: Tensor, count: int) -> Tensor:
    """The first frequencies of [..., n, parts].

    With sample a * inner + b and frequency k + l * outer, the angle is a * k / outer + b * k / n + b * l / inner.
    """
    rows, length, parts = x.shape[:-2], int(x.shape[-2]), int(x.shape[-1])
    if not (0 < length <= _LONGEST and parts in (1, 2)):
        raise x.error(f"unsupported Fourier transform of {length} numbers in {parts} parts")
    outer = max(each for each in range(1, min(math.isqrt(2 * length), _DEPTH) + 1) if length % each == 0)
    inner, rounds = length // outer, -(-int(count) // outer)
    if outer == 1 and inner > 2 * _DEPTH:
        return resized(_by_chirp(x, length), count)
    a, k = np.ogrid[:outer, :outer]
    samples, first = x.reshape([math.prod(rows), outer, inner, parts]), x.like(_rotations(a * k / outer)[:, :, :parts])
    if inner <= 2 * _DEPTH:
        b, k, later = np.ogrid[:inner, :outer, :rounds]
        second = x.like(_rotations(b * (k + later * outer) / length))
        y = einsum([samples, first, second], ["mabp", "akpq", "bklqr"], "mlkr")
    else:
        k, b = np.ogrid[:outer, :inner]
        turned = _times(einsum([samples, first], ["mabp", "akpq"], "mkbq"), np.exp(-2j * np.pi * k * b / length))
        y = transform(turned, rounds).transpose([0, 2, 1, 3])
    return resized(y.reshape([*rows, rounds * outer, 2]), count)


def inverse(x: Tensor, count: int) -> Tensor:
    conjugate = [1, -1]
    return transform(x * conjugate if x.shape[-1] == 2 else x, count) * conjugate / x.shape[-2]


def _by_chirp(x: Tensor, length: int) -> Tensor:
    """Bluestein's way, for a length without small factors: as 2 a k = a^2 + k^2 - (k - a)^2, it is a convolution."""
    size, chirp = 2 ** (2 * length).bit_length(), np.exp(-1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    weights = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = transform(resized(_times(x, chirp), size), size)
    return _times(inverse(_times(spectrum, np.fft.fft(weights)), length), chirp)
