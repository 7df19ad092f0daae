"""What the TOSA operators mean."""

from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.semantics import constant, unsigned
from qfuse.dialects.semantics import Semantics
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.geometry import window_of
from qfuse.dialects.windows import convolve

SEMANTICS = Semantics()
SEMANTICS.of(tosa.ConstOp, tosa.ConstShapeOp)(constant)
SEMANTICS.plain(
    {
        tosa.AddOp: np.add,
        tosa.LogicalLeftShiftOp: np.left_shift,
        tosa.SliceOp: lambda input, start, size: input[tuple(map(slice, start, start + size))],
        tosa.ReshapeOp: lambda input, shape: input.reshape(shape.tolist()),
    }
)


@SEMANTICS.of(tosa.ApplyScaleOp)
def apply_scale(op: tosa.ApplyScaleOp | tosa.RescaleOp, value: ir.Array, multiplier: ir.Array, shift: ir.Array) -> Any:
    shift = shift.astype(np.int64)
    scaled = value * multiplier.astype(np.int64) + ((1 << shift) >> 1)
    if op.rounding_mode == "DOUBLE_ROUND":
        nudge = np.where(shift > 31, 1 << 30, 0)
        scaled += np.where(value >= 0, nudge, -nudge)
    return (scaled >> shift).astype(np.int32)


@SEMANTICS.of(tosa.RescaleOp)
def rescale(
    op: tosa.RescaleOp, input: ir.Array, multiplier: ir.Array, shift: ir.Array, input_zp: ir.Array, output_zp: ir.Array
) -> Any:
    if op.input_unsigned:
        input, input_zp = unsigned(input, op.input), unsigned(input_zp, op.input_zp)
    if op.output_unsigned:
        output_zp = unsigned(output_zp, op.output_zp)
    element = op.output.shaped.element
    assert isinstance(element, ir.IntegerType)
    limits = ir.IntegerType(element.width, "ui" if op.output_unsigned else "i").limits
    scaled = apply_scale(op, input.astype(np.int64) - input_zp, multiplier, shift)
    return (scaled + output_zp.astype(np.int32)).clip(*limits).reshape(input.shape)


@SEMANTICS.of(tosa.Conv2dOp, tosa.DepthwiseConv2dOp)
def convolution(
    op: tosa.Conv2dOp | tosa.DepthwiseConv2dOp,
    input: ir.Array,
    weight: ir.Array,
    bias: ir.Array,
    input_zp: ir.Array,
    weight_zp: ir.Array,
) -> Any:
    wide, groups = np.float64 if input.dtype.kind == "f" else np.int64, 1
    if isinstance(op, tosa.DepthwiseConv2dOp):
        weight, groups = weight.reshape(*weight.shape[:2], -1, 1).transpose(2, 0, 1, 3), input.shape[3]
    return convolve(window_of(op), input.astype(wide) - input_zp, weight.astype(wide) - weight_zp, groups) + bias


@SEMANTICS.of(tosa.MaxPool2dOp)
def max_pool(op: tosa.MaxPool2dOp, input: ir.Array) -> Any:
    return window_of(op).view(input, -np.inf if input.dtype.kind == "f" else np.iinfo(input.dtype).min).max((4, 5))


@SEMANTICS.of(tosa.ClampOp)
def clamp(op: tosa.ClampOp, input: ir.Array) -> Any:
    return np.clip(input, ir.numeric_value(op.min_val), ir.numeric_value(op.max_val))
