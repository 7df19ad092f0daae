"""Converts between real numbers and the integers that a quantized tensor stores."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from qfuse import ir

if TYPE_CHECKING:
    from qfuse.api.signature import TensorSpec


def quantize(spec: TensorSpec, real: ArrayLike) -> ir.Array:
    """round(real / scale) + zero_point, with ties to even, clamped to the type. A float tensor is only cast."""
    if spec.dtype.kind == "f":
        return np.asarray(real, spec.dtype)
    scale, zero_point = _parameters(spec)
    steps = np.rint(np.asarray(real, np.float64) / scale) + zero_point
    if np.isnan(steps).any():
        raise ir.Error(f"cannot quantize NaN for {spec}")
    limits = np.iinfo(spec.dtype)
    return np.asarray(np.clip(steps, limits.min, limits.max)).astype(spec.dtype)


def dequantize(spec: TensorSpec, stored: ArrayLike) -> ir.Array:
    """(stored - zero_point) * scale, as float32. A float tensor stays as it is."""
    array = np.asarray(stored)
    if spec.dtype.kind == "f":
        return array
    scale, zero_point = _parameters(spec)
    if array.dtype.kind not in "iu":
        raise ir.Error(f"expected the integers of {spec}, but got {array.dtype}")
    return np.asarray((array - zero_point) * scale, np.float32)


def _parameters(spec: TensorSpec) -> tuple[ir.Array, ir.Array]:
    """The scale and the zero point, shaped to broadcast."""
    if spec.scale is None:
        raise ir.Error(f"{spec} has no scale: it holds plain integers")
    scale, zero_point = np.array(spec.scale, np.float64), np.array(spec.zero_point, np.float64)
    if scale.size == 1:
        return scale.reshape(()), zero_point.reshape(())
    if spec.shape.count(scale.size) != 1:
        raise ir.Error(f"cannot tell which axis of {spec} its {scale.size} scales belong to")
    shape = [size if size == scale.size else 1 for size in spec.shape]
    return scale.reshape(shape), zero_point.reshape(shape)
