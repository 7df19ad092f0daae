"""The geometry of sliding windows over the height and width of NHWC images, and their views in NumPy."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qfuse import ir


class Window(NamedTuple):
    """Each field has an entry for the height and one for the width, after one for the depth of a volume."""

    size: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int] = (1, 1)
    before: Sequence[int] = (0, 0)
    after: Sequence[int] = (0, 0)

    @property
    def span(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation, strict=True)]

    def output_size(self, image: Sequence[int]) -> tuple[int, ...]:
        """The height and width that an image of this NHWC shape gives."""
        return tuple(
            size if size == ir.DYNAMIC else (size + before + after - span) // stride + 1
            for size, before, after, span, stride in zip(
                image[1:-1], self.before, self.after, self.span, self.stride, strict=True
            )
        )

    def view(self, image: ir.Array, fill: Any) -> ir.Array:
        """Every window of the padded image, as [n, out_h, out_w, c, kernel_h, kernel_w]."""
        padded = np.pad(image, [(0, 0), *zip(self.before, self.after, strict=True), (0, 0)], constant_values=fill)
        windows = sliding_window_view(padded, self.span, axis=tuple(range(1, image.ndim - 1)))
        return np.asarray(windows[tuple(slice(None, None, step) for step in (1, *self.stride, 1, *self.dilation))])

    def cell_counts(self, image: Sequence[int]) -> ir.Array:
        """How many cells of each window lie inside the image, as [1, out_h, out_w, 1]."""
        return np.asarray(self.view(np.ones((1, *image[1:3], 1), np.int8), 0).sum((4, 5), np.int32))


def matrix_product(lhs: ir.Array, rhs: ir.Array) -> ir.Array:
    """In float64 or int64. Integers too go through float64, which has BLAS, while every sum stays below 2^53."""
    floats = [side.astype(np.float64) for side in (lhs, rhs)]
    if lhs.dtype.kind == "f":
        return np.asarray(floats[0] @ floats[1])
    if lhs.shape[-1] * math.prod(max(side.max(initial=0), -side.min(initial=0)) for side in floats) < 2**53:
        return np.asarray(floats[0] @ floats[1]).astype(np.int64)
    return np.asarray(lhs.astype(np.int64) @ rhs.astype(np.int64))


def convolve(window: Window, image: ir.Array, weights: ir.Array, groups: int = 1) -> ir.Array:
    """Weights are [out_c, kernel_h, kernel_w, in_c / groups]."""
    windows, depth = window.view(image, 0), math.prod(weights.shape[1:])
    pixels = windows.shape[: image.ndim - 1]
    rows = windows.reshape(math.prod(pixels), groups, depth).transpose(1, 0, 2)
    columns = np.moveaxis(weights, -1, 1).reshape(groups, len(weights) // groups, depth).transpose(0, 2, 1)
    return matrix_product(rows, columns).transpose(1, 0, 2).reshape(*pixels, len(weights))
