"""Where TOSA's convolutions, pools and resizes read, given their attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qfuse import ir
from qfuse.dialects.windows import Window


def window_of(op: Any) -> Window:
    if "kernel" in op.DEFINITION.attrs:
        return Window(op.kernel, op.stride, (1, 1), op.pad[0::2], op.pad[1::2])
    size = op.weight.shape[:2] if op.name == "tosa.depthwise_conv2d" else op.weight.shape[1:-1]
    return Window(size, op.stride, op.dilation, op.pad[0::2], op.pad[1::2])


def reciprocal_scale(counts: ir.Array) -> tuple[ir.Array, ir.Array]:
    """The multipliers and the shifts with which an integer `avg_pool2d` divides by these counts."""
    bits = np.frexp(counts - 1)[1].astype(np.int64)
    return ((2**30 + 1) << bits) // counts, 30 + bits


class Samples(NamedTuple):
    """Along one axis, each output of a resize lies `remainder / unit` of the way from input `first` to `second`."""

    first: ir.Array
    second: ir.Array
    remainder: ir.Array
    unit: int

    @staticmethod
    def along(axis: int, size: int, scale: Sequence[int], offset: Sequence[int], border: Sequence[int]) -> Samples:
        unit, step = scale[2 * axis : 2 * axis + 2]
        positions = np.arange(offset[axis], (size - 1) * unit + border[axis] + 1, step)
        cells, remainder = np.divmod(positions, unit)
        return Samples(cells.clip(0, size - 1), (cells + 1).clip(0, size - 1), remainder, unit)

    @property
    def nearest(self) -> ir.Array:
        return np.where(2 * self.remainder >= self.unit, self.second, self.first)

    def weights(self, floats: bool) -> tuple[ir.Array, ir.Array]:
        """Of the first input and of the second. Integer ones add up to `unit`."""
        if not floats:
            return self.unit - self.remainder, self.remainder
        fraction = (self.remainder / self.unit).astype(np.float32)
        return 1 - fraction, fraction
