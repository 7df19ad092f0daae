"""Lowers convolutions and dots to sums of products that widen their factors and subtract zero points."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.arith.trace import Scalar, constant_tensor
from qfuse.dialects.arrays.geometry import Window, over_all_axes
from qfuse.dialects.arrays.movement import replaced
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import DotDimensions, integers, window_of
from qfuse.dialects.hlo.scalars import arithmetic
from qfuse.dialects.hlo.trace import rebuild, repeated_constant
from qfuse.dialects.hlo.weights import as_stored, is_deferred
from qfuse.dialects.linalg.builders import Body, filled, generic
from qfuse.dialects.linalg.layers import convolve, with_sides
from qfuse.transforms.analysis.products import sums_exactly
from qfuse.transforms.legalize.hlo.layouts import channels_last, is_unusual
from qfuse.transforms.legalize.hlo.movement import padded


class NarrowForm(NamedTuple):
    """An operand of a sum, as the narrow tensor that it was computed from: `widen(stored) - zero_point`.

    The sum then reads the narrow tensor, and widens each element in a register. Float weights may be
    `(widen(stored) - zero) * scale`. `sides` then has the tensors `zero` and `scale`, as "subtract" and "multiply".
    """

    stored: ir.Value
    zero_point: int = 0
    sides: Mapping[str, ir.Value] = {}

    def element(self, stored: Scalar, type: ir.Type, *sides: Scalar) -> Scalar:
        wide = (stored.to(ir.I32) if self.sides and self.stored.constant is None else stored).to(type)
        for name, side in zip(self.sides, sides, strict=True):
            wide = arithmetic(name, wide, side)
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


def _narrow_constant(builder: ir.Builder, value: ir.Value, array: ir.Array) -> NarrowForm:
    low, high = int(array.min()), int(array.max())
    for element in (ir.I8, ir.I16):
        least, most = element.limits
        # Zero must stay in reach, since it is what pads.
        if max(high, 0) - min(low, 0) <= most - least and element.dtype.itemsize < array.itemsize:
            zero_point = least - low if low < least else min(0, most - high)
            stored = array.astype(element.dtype) + element.dtype.type(zero_point)
            return NarrowForm(constant_tensor(builder, stored, element), zero_point)
    return NarrowForm(value)


def narrow(builder: ir.Builder, value: ir.Value) -> NarrowForm:
    """The narrowest form of an integer operand, or of a float64 one."""
    op = value.owner
    if isinstance(op, mhlo.ConvertOp) and (op.operand.shaped.element, value.shaped.element) == (ir.F32, ir.F64):
        return NarrowForm(op.operand)
    if value.type.dtype.kind != "i":
        return NarrowForm(value)
    if value.constant is not None:
        return _narrow_constant(builder, value, value.constant)
    if isinstance(op, mhlo.TransposeOp | mhlo.ReshapeOp | mhlo.ReverseOp):
        stored, zero_point, _ = narrow(builder, op.operand)
        if stored is not op.operand:
            type = value.shaped.with_element(stored.shaped.element)
            (moved,) = rebuild(builder, op, [stored, *op.operands[1:]], [type])
            return NarrowForm(moved.value, zero_point)
    if isinstance(op, mhlo.SubtractOp) and (source := _widened(op.lhs)):
        (stored, (least, most)), subtracted = source, repeated_constant(op.rhs)
        offsets = [] if subtracted is None else np.unique(subtracted).tolist()
        if len(offsets) == 1 and least <= offsets[0] <= most:
            return NarrowForm(stored, offsets[0])
    return NarrowForm(source[0]) if (source := _widened(value)) else NarrowForm(value)


def narrow_weights(builder: ir.Builder, value: ir.Value) -> NarrowForm:
    """Folding has left large weights narrow. If their arithmetic is not one that a sum can do, it is folded now."""
    if not is_deferred(value):
        return narrow(builder, value)
    weights, element = as_stored(value), value.shaped.element
    if weights and element == ir.F32:
        sides = {"subtract": weights.zero, "multiply": weights.scale}
        given = {name: constant_tensor(builder, each, element) for name, each in sides.items() if each is not None}
        return NarrowForm(constant_tensor(builder, weights.stored, weights.element), sides=given)
    if weights and len(zeros := np.unique(0 if weights.zero is None else weights.zero)) == 1:
        return NarrowForm(constant_tensor(builder, weights.stored, weights.element), int(zeros[0]))
    return narrow(builder, constant_tensor(builder, Evaluator().evaluate(value), element))


def _scaled_bytes(builder: ir.Builder, value: ir.Value, weights: NarrowForm, axis: int) -> NarrowForm | None:
    """Rows that are bytes times a scale for each run, if the weights, with their inputs along `axis`, are so too."""
    product = value.owner.operand.owner if isinstance(value.owner, mhlo.ReshapeOp) else None
    if not isinstance(product, mhlo.MultiplyOp) or product.result.shape[:-2] != value.shape[:-1]:
        return None
    wide, spread, shape = product.lhs.owner, product.rhs.owner, product.result.shape
    if not (isinstance(wide, mhlo.ConvertOp) and isinstance(spread, mhlo.BroadcastInDimOp) and weights.sides):
        return None
    are_bytes = wide.operand.shaped.element == ir.I8 and weights.stored.shaped.element in (ir.I8, ir.UI8)
    by_run = (
        list(integers(spread, "broadcast_dimensions")) == list(range(len(shape) - 1))
        and spread.operand.shape == shape[:-1]
    )
    if not (are_bytes and by_run and len(shape) == len(value.shape) + 1 and ir.is_fixed(*shape[-2:])):
        return None
    run = math.gcd(shape[-1], *(value.shape[-1] // side.shape[axis] for side in weights.sides.values()))
    zeros = weights.sides.get("subtract")
    if not sums_exactly(run, zeros.constant if zeros else None):
        return None
    return NarrowForm(Tensor(builder, wide.operand).reshape(value.shape).value, sides={"multiply": spread.operand})


def _multiply_add(*factors: NarrowForm) -> Body:
    def accumulate(*elements: Scalar) -> Scalar:
        count, total = 1 + len(factors[0].sides), elements[-1]
        own = zip(factors, (elements[:count], elements[count:-1]), strict=True)
        terms = [factor.element(stored, total.type, *sides) for factor, (stored, *sides) in own]
        return arithmetic("add", total, arithmetic("multiply", *terms))

    return accumulate


def _zeros(builder: ir.Builder, op: ir.Operation) -> ir.Value:
    return filled(builder, op.results[0].shape, 0, op.results[0].shaped.element)


def _unrepeated(builder: ir.Builder, value: ir.Value, axes: Sequence[int]) -> tuple[ir.Value, int] | None:
    """If each slice along the one axis stands there several times in a row: the value with each once, and how often.

    That is how grouped heads of attention share their keys and values.
    """
    op, x = value.owner, Tensor(builder, value)
    if not axes or not isinstance(op, ir.Operation):
        return None
    (axis,) = axes
    if isinstance(op, mhlo.ReshapeOp) and isinstance(spread := op.operand.owner, mhlo.BroadcastInDimOp):
        few, many = spread.operand.shape, spread.result.shape
        is_whole = list(integers(spread, "broadcast_dimensions")) == list(range(x.rank + 1))
        if is_whole and ir.is_fixed(count := many[axis + 1]) and few == replaced(many, axis + 1, 1) and count > 1:
            source = (
                spread.operand.owner.operand if isinstance(spread.operand.owner, mhlo.ReshapeOp) else spread.operand
            )
            if x.shape == (*many[:axis], many[axis] * count, *many[axis + 2 :]):
                return Tensor(builder, source).reshape(replaced(few, axis + 1)).value, count
    if isinstance(op, mhlo.TransposeOp):
        order = integers(op, "permutation")
        found = _unrepeated(builder, op.operand, [order[axis]])
        return found and (Tensor(builder, found[0]).transpose(order).value, found[1])
    return None


def dot_general(builder: ir.Builder, op: mhlo.DotGeneralOp) -> ir.Value:
    if 0 in op.lhs.shape:
        return _zeros(builder, op)
    numbers, rank = DotDimensions.of(op), op.result.shaped.rank
    loops, inputs = ir.dims(rank + len(numbers.lhs_contracting_dimensions)), []
    rhs, repeats = _unrepeated(builder, op.rhs, numbers.rhs_batching_dimensions[-1:]) or (op.rhs, 1)
    weights, is_by_rows = narrow_weights(builder, rhs), numbers.lhs_contracting_dimensions == (op.lhs.shaped.rank - 1,)
    rows = _scaled_bytes(builder, op.lhs, weights, numbers.rhs_contracting_dimensions[0]) if is_by_rows else None
    factors = rows or narrow(builder, op.lhs), weights
    for side, operand in enumerate(op.operands):
        batching, free, contracting = numbers.split(side, operand.shaped.rank)
        first = rank - len(free) if side else len(batching)
        used = (*loops[: len(batching)], *loops[first : first + len(free)], *loops[rank:])
        by_axis = dict(zip(batching + free + contracting, used, strict=True))
        if side and repeats > 1:
            by_axis[batching[-1]] //= repeats
        inputs += with_sides(
            factors[side].stored, [by_axis[axis] for axis in sorted(by_axis)], factors[side].sides.values()
        )
    return generic(builder, inputs, (_zeros(builder, op), loops[:rank]), _multiply_add(*factors), len(loops))


def pad_for(builder: ir.Builder, source: ir.Value, fill: ir.Value | float, window: Window) -> ir.Value:
    return padded(builder, source, fill, [(axis.low, axis.high, axis.base_dilation) for axis in window])


def convolution(builder: ir.Builder, op: mhlo.ConvolutionOp) -> ir.Value:
    if is_unusual(op):
        return channels_last(builder, op)
    if 0 in op.lhs.shape + op.rhs.shape:
        return _zeros(builder, op)
    window, image, weights = window_of(op), narrow(builder, op.lhs), narrow_weights(builder, op.rhs)
    source, body = pad_for(builder, *image[:2], over_all_axes(window)), _multiply_add(image, weights)
    axes, init = range(len(op.rhs.shape)), _zeros(builder, op)
    group_size = op.result.shape[-1] // op.feature_group_count if op.feature_group_count > 1 else None
    groups = group_size, op.batch_group_count
    return convolve(builder, source, weights.stored, axes, window, init, body, *groups, weights.sides.values())
