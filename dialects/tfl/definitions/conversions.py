"""Ops that change a tensor's type."""

import numpy as np

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions.table import ANY, QUANTIZED, REALS, Definitions
from qfuse.dialects.tfl.fixed_point import Multiplier
from qfuse.dialects.tfl.formats import BOOL, FLOAT, INT32, Format, require
from qfuse.dialects.tfl.tensors import Held, elementwise

defines = Definitions()


@defines(REALS, tfl.QuantizeOp)
def quantize(_op: tfl.QuantizeOp, out: Format, x: Held) -> Held:
    scale, source = out.scale, x.format

    def from_float(value: Scalar) -> Scalar:
        # NaN becomes the least value.
        return out.store_whole((value / scale).apply(math.RoundOp).apply(arith.MaxnumfOp, -(2**31)))

    if source.is_float:
        require(out.held != ir.I32, "gives int32 only from integers")
        return elementwise(out, from_float, x)
    if (source.held, source.scale, source.zero_point) == (out.held, scale, out.zero_point):
        return x.viewed(out)
    return elementwise(out, lambda value: out.store(Multiplier.of(source.scale / scale)(source.centred(value))), x)


@defines((*QUANTIZED, "float16"), tfl.DequantizeOp)
def dequantize(_op: ir.Operation, _out: Format, x: Held) -> Held:
    element = x.format.element
    if not isinstance(element, ir.QuantizedType):
        return elementwise(FLOAT, lambda value: value.to(ir.F32), x)
    shape: list[int] = []
    if element.axis is not None:
        axis = x.axis(element.axis)
        shape = [len(x.format.scales_along(axis, x.shape[axis]))] + [1] * (x.rank - 1 - axis)
    scales = x.beside(np.reshape(element.scales, shape), FLOAT)
    zero_points = x.beside(np.reshape(element.zero_points, shape) - x.format.offset, INT32)
    return elementwise(
        FLOAT, lambda value, zero, scale: (value.to(ir.I32) - zero).to(ir.F32) * scale, x, zero_points, scales
    )


@defines((*ANY, "float16"), tfl.CastOp)
def cast(_op: tfl.CastOp, out: Format, x: Held) -> Held:
    """Converts the stored numbers, whatever their scale. Floats saturate, and NaN gives the greatest integer."""
    require(out.kind in ANY, f"does not support {out.kind} results")

    def formula(value: Scalar) -> Scalar:
        if x.format.offset:
            value = value.to(ir.I32) + x.format.offset
        if out == BOOL:
            return value.differs(0)
        if value.is_float and not out.is_float:
            value, (low, high) = value.to(ir.F32), (limit + out.offset for limit in out.limits)
            fits = value < float(high + 1)
            value = fits.select(fits.select(value.maximum(low), 0).to(ir.I64 if out.held == ir.I64 else ir.I32), high)
        return value.to(out.held) ^ -out.offset if out.offset else value.to(out.held)

    return elementwise(out, formula, x)
