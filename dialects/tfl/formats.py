"""How a tensor's elements stand for numbers.

Inside an op, uint8 is held as int8, less 128, so that there is one 8-bit form. Zero points and limits are as held.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.math.semantics import round_half_away

ACTIVATION_RANGES: dict[str, tuple[int | None, int | None]] = {
    "NONE": (None, None),
    "RELU": (0, None),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}


class UnfitError(Exception):
    """Why an op cannot take its operands. The text follows the op's name."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnfitError(reason)


@dataclass(frozen=True)
class Format:
    element: ir.Type

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, ir.FloatType)

    @property
    def is_quantized(self) -> bool:
        return isinstance(self.element, ir.QuantizedType)

    @property
    def kind(self) -> str:
        """Its name in messages and in the table of ops. "int8", "uint8" and "int16" are quantized."""
        dtype = self.element.dtype
        return f"plain {dtype}" if dtype.kind in "iu" and dtype.itemsize < 4 and not self.is_quantized else str(dtype)

    @property
    def stored(self) -> ir.Type:
        return self.element.storage if isinstance(self.element, ir.QuantizedType) else self.element

    @property
    def offset(self) -> int:
        """What is stored, less what is held."""
        return 128 if self.stored == ir.UI8 else 0

    @property
    def held(self) -> ir.Type:
        return ir.I8 if self.offset else self.stored

    @property
    def limits(self) -> tuple[int, int]:
        assert isinstance(self.held, ir.IntegerType)
        return self.held.limits

    @property
    def _quantized(self) -> ir.QuantizedType:
        if not isinstance(self.element, ir.QuantizedType):
            raise UnfitError(f"needs a quantized tensor in place of one of {self.kind}")
        return self.element

    @property
    def scale(self) -> float:
        require(self._quantized.axis is None, "needs one scale for a tensor that has one for each channel")
        return self._quantized.scales[0]

    @property
    def zero_point(self) -> int:
        """What is held for the number 0."""
        if not self.is_quantized:
            return -self.offset
        require(len(set(self._quantized.zero_points)) == 1, "needs one zero point for all channels of a tensor")
        return self._quantized.zero_points[0] - self.offset

    def scales_along(self, axis: int, channels: int) -> ir.Array:
        """One scale, or one for each channel."""
        scales = self._quantized.scales
        fits = self._quantized.axis is None or (self._quantized.axis, len(scales)) == (axis, channels)
        require(fits, f"needs one scale, or one for each of the {channels} channels along axis {axis}")
        return np.array(scales)

    def activation_limits(self, activation: str) -> tuple[int, int]:
        """The held integers that an activation lets through."""
        step = np.float32(self.scale if self.is_quantized else 1)
        low, high = (
            limit if real is None else int(np.clip(self.zero_point + round_half_away(real / step), *self.limits))
            for real, limit in zip(ACTIVATION_RANGES[activation], self.limits, strict=True)
        )
        return low, high

    def activate(self, value: Scalar, activation: str) -> Scalar:
        """Clamps a float, or a held integer of any width."""
        if activation == "NONE":
            return value
        low, high = ACTIVATION_RANGES[activation] if self.is_float else self.activation_limits(activation)
        value = value if low is None else value.maximum(low)
        return value if high is None else value.minimum(high)

    def centred(self, held: Scalar) -> Scalar:
        """The steps from the zero point, in 32 bits."""
        return held.to(ir.I32) - self.zero_point if self.zero_point else held.to(ir.I32)

    def store(self, steps: Scalar, activation: str = "NONE") -> Scalar:
        """The inverse of `centred`, which saturates."""
        low, high = self.activation_limits(activation)
        return (steps + self.zero_point if self.zero_point else steps).clip(low, high).to(self.held)

    def store_whole(self, steps: Scalar, activation: str = "NONE") -> Scalar:
        """`store` for a float that has no fraction."""
        low, high = (limit - self.zero_point for limit in self.activation_limits(activation))
        return (steps.clip(low, high).to(ir.I32) + self.zero_point).to(self.held)

    def hold(self, stored: ir.Array) -> ir.Array:
        return np.asarray(stored ^ np.uint8(128)).view(np.int8) if self.offset else stored


BOOL, FLOAT, INT8, INT16, INT32, INT64 = map(Format, (ir.I1, ir.F32, ir.I8, ir.I16, ir.I32, ir.I64))
