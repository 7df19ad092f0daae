"""Rounds weights: to bytes with a scale for each output, or to blocks of 4 bits with error compensation."""

from typing import NamedTuple

import numpy as np

from qfuse import ir

BLOCK = 32
LARGEST = 127
_LARGEST_NIBBLE = 15
# A block's range is tried at these fractions of its weights'.
_FRACTIONS = (1, 0.94, 0.88, 0.82)
# This share of the mean energy of a channel is added to each, so that the samples are not fitted too closely.
_DAMPING = 0.02
_ROWS_AT_ONCE = 64


class Stored(NamedTuple):
    """(integers - zero points) * scales. Those have the rank of the integers, and vary along `axis`.

    Bytes have no zero points. With them, the integers have 4 bits, and each scale serves a block along `axis`.
    """

    integers: ir.Array
    scales: ir.Array
    axis: int
    zero_points: ir.Array | None = None


def _usable(scales: ir.Array) -> ir.Array:
    """Weights that are all but zero get a scale that no product of scales underflows with."""
    return np.maximum(scales, max(scales.max() * 2**-20, 2**-60))


def to_bytes(weights: ir.Array, summed: tuple[int, ...]) -> tuple[ir.Array, ir.Array]:
    """Whole numbers as floats, and their scales."""
    peaks = np.maximum(weights.max(summed, keepdims=True), -weights.min(summed, keepdims=True))
    whole = weights / (scales := _usable(peaks / LARGEST))
    return np.rint(whole, out=whole), scales


def to_blocks(weights: ir.Array, gram: ir.Array) -> tuple[ir.Array, ir.Array, ir.Array]:
    """The integers, scales and zero points for a matrix of [channels, outputs], whose inputs have this Gram matrix.

    Channels are rounded one by one, the strongest first, and later ones take up the errors so far, as far as the inputs
    are correlated. That is GPTQ (Frantar et al.), in the form of Chee et al. that needs no inverse.
    """
    energies = gram.diagonal()
    scales, zero_points = _block_grids(weights, energies)
    order = np.argsort(-energies, kind="stable")
    damped = gram[np.ix_(order, order)] + np.eye(len(gram)) * (_DAMPING * energies.mean() or 1)
    # damped = upper @ upper.T, and an error of channel i moves a later one, j, by feedback[j, i] times as much.
    upper = np.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1]
    feedback = (upper / upper.diagonal()).T.astype(np.float32, order="C")
    errors, integers = np.empty(weights.shape, np.float32), np.empty(weights.shape, np.uint8)
    for start in range(0, len(order), _ROWS_AT_ONCE):
        channels = order[start : start + _ROWS_AT_ONCE]
        wanted = weights[channels] + feedback[start : start + len(channels), :start] @ errors[:start]
        for at, (channel, row) in enumerate(zip(channels, wanted, strict=True), start):
            scale, zero = scales[channel // BLOCK], zero_points[channel // BLOCK]
            integers[channel] = whole = _nibbles(row + feedback[at, start:at] @ errors[start:at], scale, zero)
            errors[at] = weights[channel] - (whole - zero) * scale
    return integers, scales, zero_points.astype(np.uint8)


def _nibbles(weights: ir.Array, scales: ir.Array, zero_points: ir.Array) -> ir.Array:
    return np.asarray((np.rint(weights / scales) + zero_points).clip(0, _LARGEST_NIBBLE))


def _block_grids(weights: ir.Array, energies: ir.Array) -> tuple[ir.Array, ir.Array]:
    blocks = weights.reshape(-1, BLOCK, weights.shape[1])
    low, high = blocks.min(1, keepdims=True, initial=0), blocks.max(1, keepdims=True, initial=0)
    full = _usable((high - low) / _LARGEST_NIBBLE)
    zero_points = np.rint(-low / full)

    def noise(scales: ir.Array) -> ir.Array:
        errors = (_nibbles(blocks, scales, zero_points) - zero_points) * scales - blocks
        return np.asarray(energies.reshape(-1, 1, BLOCK) @ errors**2)

    best = np.argmin([noise(full * fraction) for fraction in _FRACTIONS], 0)
    return (full * np.array(_FRACTIONS, np.float32)[best])[:, 0], zero_points[:, 0]
