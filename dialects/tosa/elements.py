"""TOSA computes on stored numbers: a quantized element type stands for its storage, and zero points are operands."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from qfuse import ir


def storage(value: ir.Value) -> ir.Type:
    return ir.storage_type(ir.element_type(value.type))


def is_float(value: ir.Value) -> bool:
    return isinstance(storage(value), ir.FloatType)


def integer_type(value: ir.Value, unsigned: bool = False) -> ir.IntegerType:
    """The storage of an integer tensor, as an op that may have an `unsigned` flag for it reads it."""
    element = storage(value)
    assert isinstance(element, ir.IntegerType)
    return ir.IntegerType(element.width, "ui") if unsigned else element


def read_as(array: ir.Array, element: ir.Type) -> ir.Array:
    """The same bits as a type of the same width, which may differ in its sign."""
    if not isinstance(element, ir.IntegerType) or element.width == 64:
        return array.astype(element.dtype)
    low, _ = element.limits
    return np.asarray(((array.astype(np.int64) - low) & (2**element.width - 1)) + low)


def zero_point(value: ir.Value, element: ir.Type) -> Any:
    """A constant zero point for numbers of this type, or None if it is not constant."""
    return None if value.constant is None else read_as(value.constant, element).item()


class RescaleSide(NamedTuple):
    """How a rescale reads its input, or writes its output. For the values, the flag alone gives the sign."""

    values: ir.IntegerType
    zero_point: ir.IntegerType

    @property
    def limits(self) -> tuple[int, int]:
        """Those of the values, within the 32 bits that the result is computed in."""
        low, high = self.values.limits
        return max(low, -(2**31)), min(high, 2**31 - 1)


def rescale_types(op: Any) -> tuple[RescaleSide, RescaleSide]:
    def side(values: ir.Value, zero_point: ir.Value, flag: bool) -> RescaleSide:
        return RescaleSide(
            ir.IntegerType(integer_type(values).width, "ui" if flag else "i"), integer_type(zero_point, flag)
        )

    return side(op.input, op.input_zp, op.input_unsigned), side(op.output, op.output_zp, op.output_unsigned)


def extremum_start(element: ir.Type, largest: bool, nan_mode: str) -> float:
    """The value that leaves a maximum, or a minimum, as it is."""
    if isinstance(element, ir.IntegerType):
        return element.limits[not largest]
    return np.nan if nan_mode == "IGNORE" else -np.inf if largest else np.inf


def attribute_value(attribute: ir.Attribute, element: ir.Type) -> Any:
    """A number attribute, such as a bound of `clamp`, for numbers of this type."""
    return read_as(np.asarray(ir.numeric_value(attribute)), element).item()
