"""Bounds on the elements of integer tensors, from the ops that define them."""

import math

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.intervals import Range
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions, DotDimensions
from qfuse.dialects.hlo.shapes import pick
from qfuse.ir.sizes import limits

_COPIES = mhlo.ConvertOp | mhlo.BitcastConvertOp | mhlo.TransposeOp | mhlo.ReshapeOp | mhlo.BroadcastInDimOp
# How far back to look. A sum, its bias and a residual lie well within it, and the work stays bounded.
_DEPTH = 24
_BINARY_COST = 4
# From here on, a bound on sums is worth a look at the weights themselves.
LARGE_SUM = 2**30
_FEWEST_TERMS = 2**12


def summed_axes(op: ir.Operation) -> tuple[int, ...]:
    """Those of the weights of a convolution or a dot."""
    if isinstance(op, mhlo.ConvolutionOp):
        return tuple(ConvDimensions.of(op).kernel[:-1])
    return tuple(DotDimensions.of(op).rhs_contracting_dimensions)


def most_terms(terms: int, peak: int) -> int:
    """The greatest number of terms in a sum, each of a magnitude up to `peak`.

    If that number is a free size, it is limited to what 32 bits can sum, so that the code needs no wider integers.
    """
    if not ir.is_fixed(terms) and (fitting := ir.I32.limits[1] // max(peak, 1)) >= _FEWEST_TERMS:
        ir.at_most(terms, fitting)
    return limits(terms)[1]


def sum_peak(op: ir.Operation, input: int, weights: int | ir.Array) -> int:
    """A bound on the sums of a convolution or a dot, from the largest magnitudes of its two factors.

    `weights` may be the weights themselves, which gives a tighter bound.
    """
    shape, axes = op.operands[1].shape, summed_axes(op)
    if isinstance(weights, int):
        return input * weights * most_terms(math.prod(pick(shape, axes)), input * weights)
    return input * int(np.broadcast_to(np.abs(weights, dtype=np.float64), shape).sum(axes).max(initial=0))


def range_of(value: ir.Value, depth: int = _DEPTH) -> Range:
    element = ir.storage_type(value.shaped.element)
    if not isinstance(element, ir.IntegerType):
        return Range(-(2**64), 2**64)
    found = _unwrapped_range(value, depth) if depth > 0 else None
    return found if found and found.within(element.limits) else Range(*element.limits)


def _unwrapped_range(value: ir.Value, depth: int) -> Range | None:
    op = value.owner
    if value.constant is not None and value.constant.size:
        return Range.of_array(ir.compact(value.constant))
    if isinstance(op, _COPIES) and (op.operand.shape == value.shape or not isinstance(op, mhlo.BitcastConvertOp)):
        return range_of(op.operand, depth - 1)
    if not isinstance(op, mhlo.AddOp | mhlo.SubtractOp | mhlo.ConvolutionOp | mhlo.DotGeneralOp):
        return None
    is_bounded = isinstance(op, mhlo.AddOp | mhlo.SubtractOp) or op.operands[1].shaped.is_fixed
    if any(operand.shaped.element != value.shaped.element for operand in op.operands) or not is_bounded:
        return None
    if isinstance(value.shaped.element, ir.QuantizedType):
        return None
    lhs, rhs = (range_of(operand, depth - _BINARY_COST) for operand in op.operands)
    if isinstance(op, mhlo.AddOp | mhlo.SubtractOp):
        return lhs.plus(rhs) if isinstance(op, mhlo.AddOp) else lhs.minus(rhs)
    peak, weights = sum_peak(op, lhs.peak, rhs.peak), op.operands[1].constant
    if peak >= LARGE_SUM and weights is not None:
        peak = sum_peak(op, lhs.peak, ir.compact(weights))
    return Range(-peak, peak)
