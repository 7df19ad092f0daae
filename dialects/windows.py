"""Padding, sliding windows and sums of products in NumPy, for the meaning of TOSA and HLO ops."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from qfuse import ir
from qfuse.dialects.arrays.geometry import Window, over_all_axes, spread


def pad(operand: ir.Array, fill: Any, amounts: Sequence[Sequence[int]]) -> ir.Array:
    """`amounts` has the low padding, the high padding and the step between elements of each axis."""
    shape, sources, targets = [], [], []
    for size, (low, high, step) in zip(operand.shape, amounts, strict=True):
        shape.append(max(0, low + spread(size, step) + high))
        first = max(0, -(low // step))
        end = max(first, min(size, (shape[-1] - 1 - low) // step + 1))
        sources.append(slice(first, end))
        targets.append(slice(low + first * step, low + end * step, step))
    result = np.full(shape, fill, operand.dtype)
    result[tuple(targets)] = operand[tuple(sources)]
    return result


def windows(operand: ir.Array, fill: Any, window: Window) -> ir.Array:
    """Every window: the axes of the output, and then those of the window."""
    padded = pad(operand, fill, [(axis.low, axis.high, axis.base_dilation) for axis in window])
    counts = [axis.output_size(size) for axis, size in zip(window, operand.shape, strict=True)]
    steps = [axis.stride for axis in window] + [axis.dilation for axis in window]
    shape = counts + [axis.size for axis in window]
    strides = [stride * step * (size > 1) for stride, step, size in zip(padded.strides * 2, steps, shape, strict=True)]
    return as_strided(padded, shape, strides, writeable=False)


def matrix_product(lhs: ir.Array, rhs: ir.Array) -> Any:
    """In float64 or int64. Integers too go through float64, which has BLAS, while every sum stays below 2^53."""
    if lhs.dtype.kind == "f":
        return lhs.astype(np.float64) @ rhs.astype(np.float64)
    peaks = (max(-int(side.min(initial=0)), int(side.max(initial=0))) for side in (lhs, rhs))
    wide = np.float64 if lhs.shape[-1] * math.prod(peaks) < 2**53 else np.int64
    return (lhs.astype(wide) @ rhs.astype(wide)).astype(np.int64)


def convolve(image: ir.Array, kernel: ir.Array, window: Window, groups: int) -> Any:
    """The channels are last. The kernel is [*taps, inputs of a group, outputs]."""
    views, depth, outputs = windows(image, 0, over_all_axes(window)), math.prod(kernel.shape[:-1]), kernel.shape[-1]
    pixels = views.shape[: image.ndim - 1]
    rows = views.reshape(math.prod(pixels), groups, depth).transpose(1, 0, 2)
    columns = np.moveaxis(kernel, -2, 0).reshape(depth, groups, outputs // groups).transpose(1, 0, 2)
    return matrix_product(rows, columns).transpose(1, 0, 2).reshape(*pixels, outputs)
