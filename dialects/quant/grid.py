"""The levels that fake quantization rounds to, in the float32 arithmetic of TensorFlow's kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from qfuse import ir

# XLA's form of `quant.fake_quant`, whose operands are the input, min, max, num_bits and narrow_range.
CALL_TARGET = ir.StringAttr("fake_quant_with_min_max_vars")
# Adding this to a small float32 rounds it to a whole number, with ties to even.
_DROPS_FRACTION = np.float32(3 * 2**22)


def is_fake_quant(op: object) -> bool:
    if not isinstance(op, ir.Operation):
        return False
    is_call = op.name == "mhlo.custom_call" and op.attributes.get("call_target_name") == CALL_TARGET
    return op.name == "quant.fake_quant" or (is_call and all(value.constant is not None for value in op.operands[1:]))


class Grid:
    """The levels of the FakeQuant ops. Arrays broadcast against the input, and vary along their first axis at most."""

    def __init__(self, low: ir.Array, high: ir.Array, bits: int, narrow: bool, variant: str) -> None:
        self._bits, self._first, self._last, self._variant = bits, int(narrow), 2**bits - 1, variant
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
        trailing = op.operands[0].shape[-low.ndim :]
        along = (*trailing[:1], *[1] * (len(trailing) - 1))
        if low.shape != high.shape or low.shape not in ((), along) or not low.size:
            raise op.error("needs scalar limits, or one pair for each index along one axis")
        if bits.ndim or narrow.ndim or not 2 <= bits <= 16 or op.operands[0].shaped.element != ir.F32:
            raise op.error("needs an input of f32, and from 2 to 16 bits")
        variant = getattr(op, "variant", "VARS")
        cls = Grid if variant in ("VARS", "ARGS") else _SymmetricGrid
        with np.errstate(all="ignore"):
            grid = cls(low.astype(np.float32), high.astype(np.float32), int(bits), bool(narrow), variant)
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
            rank - self.scale.ndim if self.scale.ndim else None,
            None if limits == storage.limits else limits,
        )

    def levels(self, real: Any, floor: Callable[[Any], Any] = np.floor) -> Any:
        """How many levels above zero each value rounds to, as floats. `real` is an array or a traced tensor."""
        low, high = ((np.float32(end) - self._zero) * self.scale * ~self.is_empty for end in (self._first, self._last))
        inverse = np.float32(self._last - self._first) / self._width
        shifted = real.clip(low, high) - low
        # Of TensorFlow's three kernels, only that of FakeQuantWithMinMaxVars divides. They differ near ties.
        steps = shifted * inverse if self.scale.ndim or self._variant == "ARGS" else shifted / self.scale
        return floor(steps - np.floor(-low * inverse + np.float32(0.5)) + np.float32(0.5))


class _SymmetricGrid(Grid):
    """The levels of QuantizeAndDequantize: zero is the middle or the first, and the step is the least that fits."""

    def __init__(self, low: ir.Array, high: ir.Array, bits: int, narrow: bool, variant: str) -> None:
        zero = 2 ** (bits - 1) if variant == "SIGNED" else 0
        self._bits, self._first, self._last = bits, int(narrow and zero > 0), 2**bits - 1
        self._ends = least, most = np.float32(self._first - zero), np.float32(self._last - zero)
        from_low, from_high = (np.where(n * end > 0, n / end, np.inf) for n, end in ((least, low), (most, high)))
        self._inverse = np.minimum(from_low, from_high)
        self.scale = np.where(from_low < from_high, low / least, high / most)
        self._width = self.scale.astype(np.float64) * (self._last - self._first)
        self._zero, self.is_empty = np.full(low.shape, zero, np.float32), np.zeros(low.shape, bool)

    def levels(self, real: Any, floor: Callable[[Any], Any] = np.floor) -> Any:
        return (real * self._inverse).clip(*self._ends) + _DROPS_FRACTION - _DROPS_FRACTION
