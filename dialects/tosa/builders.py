"""Builds TOSA ops, with the result types that their operands give."""

from collections.abc import Callable, Sequence
from typing import Any

from qfuse import ir
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.shapes import output_shape


def constant(builder: ir.Builder, array: Any, element: ir.Type) -> ir.Value:
    values = ir.DenseElements.of(array, element)
    return builder.value(tosa.ConstOp(values.type, values=values))


def shape_constant(builder: ir.Builder, sizes: Sequence[int]) -> ir.Value:
    """A dynamic size is written as -1."""
    values = ir.DenseElements.of([-1 if size == ir.DYNAMIC else size for size in sizes], ir.INDEX)
    return builder.value(tosa.ConstShapeOp(ir.OpaqueType(f"!tosa.shape<{len(sizes)}>"), values=values))


def apply(
    builder: ir.Builder,
    operator: Callable[..., ir.Operation],
    *operands: ir.Value | Sequence[int],
    element: ir.Type | None = None,
    **attrs: Any,
) -> ir.Value:
    """A list of sizes becomes a shape operand. `element` is by default that of the first operand."""
    values = [value if isinstance(value, ir.Value) else shape_constant(builder, value) for value in operands]
    element = element or values[0].shaped.element
    op = builder.add(operator(*values, ir.UnrankedType("tensor", element), **attrs))
    if (shape := output_shape(op)) is not None:
        op.results[0].type = ir.TensorType(shape, element)
    return op.results[0]


def reshape(builder: ir.Builder, value: ir.Value, shape: Sequence[int]) -> ir.Value:
    if value.shape == tuple(shape):
        return value
    if (
        value.constant is not None
        and not ir.has_free_sizes(tuple(shape))
        and not isinstance(value.shaped.element, ir.QuantizedType)
    ):
        return constant(builder, value.constant.reshape([max(size, -1) for size in shape]), value.shaped.element)
    return apply(builder, tosa.ReshapeOp, value, shape)


def rescale(
    builder: ir.Builder,
    sums: ir.Value,
    multipliers: ir.Array,
    shifts: ir.Array,
    rounding: str,
    zero_point: int = 0,
    element: ir.Type = ir.I32,
) -> ir.Value:
    """Scales 32-bit integers, by one multiplier or by one for each index of the last axis."""
    parameters = (multipliers, ir.I32), (shifts, ir.I8), ([0], ir.I32), ([zero_point], element)
    operands = [constant(builder, *each) for each in parameters]
    flags = dict(scale32=True, per_channel=len(multipliers) > 1, input_unsigned=False, output_unsigned=False)
    return apply(builder, tosa.RescaleOp, sums, *operands, element=element, rounding_mode=rounding, **flags)
