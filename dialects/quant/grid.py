"""The levels that fake quantization rounds to, in the float32 arithmetic of TensorFlow's kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from qfuse import ir

# XLA's form of `quant.fake_quant`, whose operands are the input, min, max, num_bits and narrow_range.
CALL_TARGET = ir.StringAttr("fake_quant_with_min_max_vars")


def is_fake_quant(op: object) -> bool:
    if not isinstance(op, ir.Operation):
        return False
    is_call = op.name == "mhlo.custom_call" and op.attributes.get("call_target_name") == CALL_TARGET
    return op.name == "quant.fake_quant" or (is_call and all(value.constant is not None for value in op.operands[1:]))


class Grid:
    """Arrays have one entry, or one for each index along the last axis."""

    def __init__(self, low: ir.Array, high: ir.Array, bits: int, narrow: bool) -> None:
        self._bits, self._first, self._last = bits, int(narrow), 2**bits - 1
        # A range from 0 to 0 maps everything to zero. It borrows a scale, which then never matters.
        self.is_empty = (low == 0) & (high == 0)
        self._width = np.where(self.is_empty, (high - low).max() or 1, high - low).astype(np.float32)
        self.scale = self._width / np.float32(self._last - self._first)
        unrounded = (np.float32(self._first) - low / self.scale).clip(self._first, self._last)
        self._zero = np.floor(unrounded.astype(np.float64) + 0.5).astype(np.float32)

    @staticmethod
    def of(op: ir.Operation) -> Grid:
        given = [value.constant for value in op.operands[1:]] or [
            ir.numeric_value(op.attributes.get(name, ir.UNIT)) for name in ("min", "max", "num_bits", "narrow_range")
        ]
        parameters = [each for each in given if each is not None]
        if len(parameters) != 4 or [value.type for value in op.results] != [op.operands[0].type]:
            raise op.error("needs an input, min, max, num_bits and narrow_range, and gives the type of its input")
        low, high, bits, narrow = parameters
        if low.shape != high.shape or low.shape not in ((), op.operands[0].shape[-1:]) or not low.size:
            raise op.error("needs scalar limits, or one pair for each index along the last axis")
        if bits.ndim or narrow.ndim or not 2 <= bits <= 16 or op.operands[0].shaped.element != ir.F32:
            raise op.error("needs an input of f32, and from 2 to 16 bits")
        with np.errstate(all="ignore"):
            grid = Grid(low.astype(np.float32), high.astype(np.float32), int(bits), bool(narrow))
            if not (np.isfinite(grid.scale) & np.isfinite(1 / grid.scale) & (grid.scale > 0)).all():
                raise op.error("needs finite limits with min < max")
        return grid

    def spec(self, rank: int) -> ir.QuantizedType:
        """The levels as signed integers."""
        storage, middle = ir.I8 if self._bits <= 8 else ir.I16, 2 ** (self._bits - 1)
        limits = self._first - middle, self._last - middle
        return ir.QuantizedType(
            storage,
            ir.F32,
            tuple(float(width) / (self._last - self._first) for width in self._width.flat),
            tuple(int(zero) - middle for zero in self._zero.flat),
            rank - 1 if self.scale.ndim else None,
            None if limits == storage.limits else limits,
        )

    def levels(self, real: Any, floor: Callable[[Any], Any] = np.floor) -> Any:
        """How many levels above zero each value rounds to, as floats. `real` is an array or a traced tensor."""
        low, high = ((np.float32(end) - self._zero) * self.scale * ~self.is_empty for end in (self._first, self._last))
        inverse = np.float32(self._last - self._first) / self._width
        shifted = real.clip(low, high) - low
        # TensorFlow divides for a whole tensor, and multiplies for each channel.
        steps = shifted * inverse if self.scale.ndim else shifted / self.scale
        return floor(steps - np.floor(-low * inverse + np.float32(0.5)) + np.float32(0.5))
