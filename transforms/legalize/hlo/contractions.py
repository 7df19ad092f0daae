"""Lowers convolutions and dots to sums of products that widen and centre their factors themselves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar, constant_tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import DotDimensions, WindowAxis, window_of
from qfuse.dialects.hlo.scalars import arithmetic
from qfuse.dialects.hlo.trace import rebuild, repeated_constant
from qfuse.dialects.linalg.builders import filled, generic
from qfuse.transforms.legalize.hlo.layouts import channels_last, is_unusual
from qfuse.transforms.legalize.hlo.movement import padded

Indices = Sequence[ir.AffineExpr | int]


class Factor(NamedTuple):
    """An operand that is `stored`, widened, less `zero_point`."""

    stored: ir.Value
    zero_point: int = 0

    def element(self, stored: Scalar, type: ir.Type) -> Scalar:
        wide = stored.to(type)
        return arithmetic("subtract", wide, wide.like(self.zero_point)) if self.zero_point else wide


def _widened(value: ir.Value) -> tuple[ir.Value, tuple[int, int]] | None:
    """The narrower integers that a value was converted from, and their limits."""
    if isinstance(op := value.owner, mhlo.ConvertOp):
        source, target = op.operand.shaped.element, value.shaped.element
        if (
            isinstance(source, ir.IntegerType)
            and isinstance(target, ir.IntegerType)
            and 1 < source.width < target.width
        ):
            return op.operand, source.limits
    return None


def _narrow_constant(builder: ir.Builder, value: ir.Value, array: ir.Array) -> Factor:
    low, high = int(array.min()), int(array.max())
    for element in (ir.I8, ir.I16):
        least, most = element.limits
        # Zero must stay in reach, since it is what pads.
        if max(high, 0) - min(low, 0) <= most - least and element.dtype.itemsize < array.itemsize:
            zero_point = least - low if low < least else min(0, most - high)
            return Factor(constant_tensor(builder, array.astype(np.int64) + zero_point, element), zero_point)
    return Factor(value)


def narrow(builder: ir.Builder, value: ir.Value) -> Factor:
    """The narrowest form of an integer operand, or of a float64 one."""
    op = value.owner
    if isinstance(op, mhlo.ConvertOp) and (op.operand.shaped.element, value.shaped.element) == (ir.F32, ir.F64):
        return Factor(op.operand)
    if value.type.dtype.kind != "i":
        return Factor(value)
    if value.constant is not None:
        return _narrow_constant(builder, value, value.constant)
    if isinstance(op, mhlo.TransposeOp | mhlo.ReshapeOp | mhlo.ReverseOp):
        stored, zero_point = narrow(builder, op.operand)
        if stored is not op.operand:
            type = value.shaped.with_element(stored.shaped.element)
            (moved,) = rebuild(builder, op, [stored, *op.operands[1:]], [type])
            return Factor(moved.value, zero_point)
    if isinstance(op, mhlo.SubtractOp) and (source := _widened(op.lhs)):
        (stored, (least, most)), subtracted = source, repeated_constant(op.rhs)
        offsets = [] if subtracted is None else np.unique(subtracted).tolist()
        if len(offsets) == 1 and least <= offsets[0] <= most:
            return Factor(stored, offsets[0])
    return Factor(source[0]) if (source := _widened(value)) else Factor(value)


def _sum_of_products(
    builder: ir.Builder, op: ir.Operation, factors: Sequence[tuple[Factor, Indices]], loops: int
) -> ir.Value:
    type = op.results[0].shaped

    def accumulate(lhs: Scalar, rhs: Scalar, total: Scalar) -> Scalar:
        product = arithmetic(
            "multiply", factors[0][0].element(lhs, type.element), factors[1][0].element(rhs, type.element)
        )
        return arithmetic("add", total, product)

    inputs = [(factor.stored, indices) for factor, indices in factors]
    return generic(builder, inputs, (_zeros(builder, op), ir.dims(type.rank)), accumulate, loops)


def _zeros(builder: ir.Builder, op: ir.Operation) -> ir.Value:
    return filled(builder, op.results[0].shape, 0, op.results[0].shaped.element)


def dot_general(builder: ir.Builder, op: mhlo.DotGeneralOp) -> ir.Value:
    if 0 in op.lhs.shape:
        return _zeros(builder, op)
    numbers, rank = DotDimensions.of(op), op.result.shaped.rank
    loops, factors = ir.dims(rank + len(numbers.lhs_contracting_dimensions)), []
    for side, operand in enumerate(op.operands):
        batching, free, contracting = numbers.split(side, operand.shaped.rank)
        first = rank - len(free) if side else len(batching)
        used = (*loops[: len(batching)], *loops[first : first + len(free)], *loops[rank:])
        by_axis = dict(zip(batching + free + contracting, used, strict=True))
        factors.append((narrow(builder, operand), [by_axis[axis] for axis in sorted(by_axis)]))
    return _sum_of_products(builder, op, factors, len(loops))


def pad_for(builder: ir.Builder, source: ir.Value, fill: ir.Value | float, window: Sequence[WindowAxis]) -> ir.Value:
    return padded(builder, source, fill, [(axis.low, axis.high, axis.base_dilation) for axis in window])


def convolution(builder: ir.Builder, op: mhlo.ConvolutionOp) -> ir.Value:
    """A depthwise convolution has no loop over its one input channel."""
    if is_unusual(op):
        return channels_last(builder, op)
    if 0 in op.lhs.shape + op.rhs.shape:
        return _zeros(builder, op)
    window, rank, (depth, channels) = window_of(op), op.result.shaped.rank, op.rhs.shape[-2:]
    depthwise = depth == 1 and op.feature_group_count > 1
    loops = ir.dims(rank + len(window) + (not depthwise))
    (batch, *pixel, channel), taps = loops[:rank], loops[rank : rank + len(window)]
    source: ir.AffineExpr | int = 0 if depthwise else loops[-1]
    weight_indices = (*taps, source, channel)
    if op.feature_group_count > 1:
        source = channel // (channels // op.feature_group_count) * depth + source
    if op.batch_group_count > 1:
        batch = channel // (channels // op.batch_group_count) * op.result.shape[0] + batch
    places = (at * axis.stride + tap * axis.dilation for at, tap, axis in zip(pixel, taps, window, strict=True))
    image = narrow(builder, op.lhs)
    image = image._replace(stored=pad_for(builder, *image, [WindowAxis(1), *window, WindowAxis(1)]))
    factors = [(image, (batch, *places, source)), (narrow(builder, op.rhs), weight_indices)]
    return _sum_of_products(builder, op, factors, len(loops))
