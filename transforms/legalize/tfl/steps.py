"""The steps that tfl lowerings share, each as a few TOSA ops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.tfl import quantization as q
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.windows import Window


def constant(builder: ir.Builder, array: Any, element: ir.Type) -> ir.Value:
    values = ir.DenseElements.of(array, element)
    return builder.value(tosa.ConstOp(values.type, values=values))


def shape_constant(builder: ir.Builder, shape: Sequence[int]) -> ir.Value:
    type = ir.OpaqueType(f"!tosa.shape<{len(shape)}>")
    return builder.value(tosa.ConstShapeOp(type, values=ir.DenseElements.of(shape, ir.INDEX)))


def reshape(rewriter: ir.Rewriter, value: ir.Value, shape: Sequence[int]) -> ir.Value:
    value = rewriter.converted(value)
    if value.shape == tuple(shape):
        return value
    if value.constant is not None:
        return constant(rewriter, value.constant.reshape(shape), value.shaped.element)
    return rewriter.value(
        tosa.ReshapeOp(value, shape_constant(rewriter, shape), ir.TensorType(tuple(shape), value.shaped.element))
    )


def with_rank(rewriter: ir.Rewriter, value: ir.Value, rank: int) -> ir.Value:
    """TOSA broadcasts only between operands of equal rank."""
    return reshape(rewriter, value, (1,) * (rank - len(value.shape)) + value.shape)


def fit_window(rewriter: ir.Rewriter, image: ir.Value, window: Window) -> tuple[ir.Value, Window]:
    """TOSA needs the last window to end at the padded image's edge, so rows and columns past it are cut off."""
    image = rewriter.converted(image)
    pixels = window.output_size(image.shape)
    ends = [
        (count - 1) * stride + span - before
        for count, stride, span, before in zip(pixels, window.stride, window.span, window.before, strict=True)
    ]
    shape = (image.shape[0], *map(min, ends, image.shape[1:3]), image.shape[3])
    if shape != image.shape:
        image = rewriter.value(
            tosa.SliceOp(
                image,
                shape_constant(rewriter, (0,) * 4),
                shape_constant(rewriter, shape),
                ir.TensorType(shape, image.shaped.element),
            )
        )
    return image, window._replace(after=[end - size for end, size in zip(ends, shape[1:3], strict=True)])


def padding(window: Window) -> tuple[int, ...]:
    return window.before[0], window.after[0], window.before[1], window.after[1]


def rescale(
    builder: ir.Builder,
    value: ir.Value,
    multiplier: q.Multiplier,
    element: ir.Type,
    input_zp: int = 0,
    output_zp: int = 0,
) -> ir.Value:
    """LiteRT's double rounding is TOSA's, once a positive exponent has been applied as a shift."""
    significand, exponent = multiplier
    if value.shaped.element == ir.I32 and (exponent > 0).any():
        amounts = np.clip(exponent, 0, 31).reshape((1,) * (len(value.shape) - 1) + (-1,) * bool(value.shape))
        value = builder.value(tosa.LogicalLeftShiftOp(value, constant(builder, amounts, ir.I32), value.type))
        exponent = np.minimum(exponent, 0)
    return builder.value(
        tosa.RescaleOp(
            value,
            constant(builder, significand, ir.I32),
            constant(builder, 31 - exponent, ir.I8),
            constant(builder, [input_zp], value.shaped.element),
            constant(builder, [output_zp], element),
            value.shaped.with_element(element),
            scale32=True,
            rounding_mode="DOUBLE_ROUND",
            per_channel=len(significand) > 1,
            input_unsigned=False,
            output_unsigned=False,
        )
    )


def requantize(rewriter: ir.Rewriter, sums: ir.Value, multiplier: q.Multiplier, output: ir.Value) -> ir.Value:
    """Brings 32-bit sums to the quantization of a tfl op's output."""
    return rescale(
        rewriter,
        sums,
        multiplier,
        ir.element_type(rewriter.converted_type(output.type)),
        output_zp=q.zero_point(output),
    )


def activate(builder: ir.Builder, op: Any, value: ir.Value) -> ir.Value:
    """Applies the op's fused activation."""
    limits, element = q.activation_limits(op.output, op.fused_activation_function), value.shaped.element
    if limits == q.quantization(op.output).storage.limits:
        return value
    low, high = (ir.IntegerAttr(limit, element) for limit in limits)
    return builder.value(tosa.ClampOp(value, value.type, min_val=low, max_val=high))
