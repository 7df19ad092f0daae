"""What the quant ops mean. The casts are ONNX's QuantizeLinear and DequantizeLinear."""

import numpy as np

from qfuse import ir
from qfuse.dialects.quant import ops_gen as quant
from qfuse.dialects.quant.grid import Grid
from qfuse.dialects.semantics import Frame, Semantics

SEMANTICS = Semantics()


def spec_of(value: ir.Value) -> ir.QuantizedType:
    spec = ir.element_type(value.type)
    assert isinstance(spec, ir.QuantizedType)
    return spec


def _parameters(spec: ir.QuantizedType, rank: int) -> tuple[ir.Array, ir.Array]:
    """The scales and zero points, shaped to broadcast."""
    shape = [-1 if axis == spec.axis else 1 for axis in range(rank)]
    return np.array(spec.scales, spec.expressed.dtype).reshape(shape), np.reshape(spec.zero_points, shape)


def steps(real: ir.Array, spec: ir.QuantizedType) -> ir.Array:
    """The stored values before they are clamped, as floats."""
    scale, zero_point = _parameters(spec, real.ndim)
    with np.errstate(all="ignore"):
        return np.asarray(np.rint(real / scale) + zero_point)


def quantize(real: ir.Array, spec: ir.QuantizedType) -> ir.Array:
    return np.asarray(np.nan_to_num(steps(real, spec), nan=spec.limits[0]).clip(*spec.limits), spec.dtype)


def centred(stored: ir.Array, spec: ir.QuantizedType) -> ir.Array:
    return np.asarray(stored - _parameters(spec, stored.ndim)[1])


def dequantize(stored: ir.Array, spec: ir.QuantizedType) -> ir.Array:
    return np.asarray(centred(stored, spec).astype(spec.expressed.dtype) * _parameters(spec, stored.ndim)[0])


SEMANTICS.of(quant.QcastOp)(lambda op, real: quantize(real, spec_of(op.result)))
SEMANTICS.of(quant.DcastOp)(lambda op, stored: dequantize(stored, spec_of(op.input)))
SEMANTICS.of(quant.ScastOp)(lambda op, stored: stored)
SEMANTICS.of(quant.FakeQuantOp)(lambda op, real: Grid.of(op).levels(real) * Grid.of(op).scale)


@SEMANTICS.with_frame(quant.RegionOp)
def region(frame: Frame, op: quant.RegionOp, *inputs: ir.Array) -> list[ir.Array]:
    return frame.run(op.body.block, inputs)
