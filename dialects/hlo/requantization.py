"""Goes between floats, quantized types and one another, in ops on plain numbers.

Which arithmetic is used depends on types alone. Known ranges only drop steps that cannot change a result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.intervals import Range
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.ranges import range_of
from qfuse.dialects.hlo.shapes import inverse
from qfuse.dialects.tosa import builders as tosa

# `tosa.rescale` is defined for results below this.
_RESCALE_PEAK = 2**29
_LONGEST_SHIFT = 62


class Scaled(NamedTuple):
    """Integers that stand for `scales * (stored - zero_points)`, with `peak` a bound on the difference."""

    stored: Tensor
    scales: ir.Array
    zero_points: ir.Array
    axis: int | None
    peak: int

    @staticmethod
    def of(tensor: Tensor) -> Scaled:
        type = tensor.element
        assert isinstance(type, ir.QuantizedType)
        return Scaled(tensor.stored, scales_of(type, tensor), np.array(type.zero_points), type.axis, peak_of(type))

    def centred(self, element: ir.Type) -> Tensor:
        wide = self.stored.to(element)
        return wide - wide.spread(self.zero_points, self.axis) if self.zero_points.any() else wide

    def real(self, element: ir.Type) -> Tensor:
        steps = self.centred(integer_for(Range(0, self.peak))) if self.zero_points.any() else self.stored
        steps = steps.to(element)
        return steps * steps.spread(self.scales, self.axis)

    def ratios(self, type: ir.QuantizedType) -> tuple[ir.Array, int | None] | None:
        """How many steps of `type` one of these is, and along which axis; None if integers would round it wrongly."""
        axes = {self.axis, type.axis} - {None}
        if len(axes) > 1:
            return None
        own, other = np.broadcast_arrays(self.scales, scales_of(type, self.stored))
        return None if _has_ties(own, other) else (own / other, next(iter(axes), None))


def _odd_and_twos(numbers: ir.Array) -> tuple[ir.Array, ir.Array]:
    """Each float is an odd number times 2 to a power."""
    fractions, exponents = np.frexp(numbers.astype(float))
    whole = np.ldexp(fractions, 53).astype(np.int64)
    lowest = np.maximum(whole & -whole, 1)
    return whole // lowest, exponents - 54 + np.frexp(lowest)[1]


def _has_ties(above: ir.Array, below: ir.Array) -> bool:
    """Whether a ratio of round scales, like 1/4 or 5/6, puts results exactly halfway between two steps.

    The specification rounds those to even, and `tosa.rescale` up. With other scales, float32 rounding blurs any tie.
    """
    (top, top_twos), (bottom, twos) = _odd_and_twos(above), _odd_and_twos(below)
    # The denominator is 2^twos times an odd number.
    twos, odd = twos - top_twos, bottom // np.gcd(top, bottom)
    return bool(((top != 0) & (twos > 0) & (twos <= 24) & (odd < 256)).any())


def peak_of(type: ir.QuantizedType) -> int:
    return Range(*type.storage.limits).minus(Range(min(type.zero_points), max(type.zero_points))).peak


def scales_of(type: ir.QuantizedType, tensor: Tensor) -> ir.Array:
    """The scales as the expressed type holds them, once the type is seen to suit a tensor of this shape."""
    with np.errstate(over="ignore"):
        scales: ir.Array = np.array(type.scales, type.expressed.dtype).astype(np.float64)
    if type.axis is not None and not (
        0 <= type.axis < len(tensor.shape) and len(scales) in (1, tensor.shape[type.axis])
    ):
        fault = f"has no scale for each index along an axis of the shape {list(tensor.shape)}"
    elif not (scales.all() and np.isfinite(scales).all()):
        fault = f"has a scale that {type.expressed} cannot hold"
    elif not Range(min(type.zero_points), max(type.zero_points)).within(type.storage.limits):
        fault = "has a zero point that its storage cannot hold"
    else:
        return scales
    raise ir.Error(f"'{type}' {fault}", tensor.builder.location)


def integer_for(range: Range) -> ir.IntegerType:
    return ir.I32 if range.within(ir.I32.limits) else ir.I64


def quantize(real: Tensor, type: ir.QuantizedType) -> Tensor:
    steps = real / real.spread(scales_of(type, real), type.axis)
    if any(type.zero_points):
        steps += steps.spread(type.zero_points, type.axis)
    # The conversion saturates, and a narrower range is cut from integers, which hold its ends exactly.
    stored = steps.apply(mhlo.RoundNearestEvenOp).to(type.storage)
    return (stored.maximum(type.limits[0]).minimum(type.limits[1]) if type.narrowed else stored).bitcast(type)


def saturated_sum(terms: Sequence[Scaled], type: ir.QuantizedType, known: Range | None = None) -> Tensor:
    """The sum of terms that have the scales of `type`. `known` bounds each one's stored integers."""
    ranges = [known or range_of(term.stored.value) for term in terms]
    spans = [range.minus(Range.of_array(term.zero_points)) for term, range in zip(terms, ranges, strict=True)]
    spans.append(Range(min(type.zero_points), max(type.zero_points)))
    bounds = Range(*map(sum, zip(*spans, strict=True)))
    # Partial sums may wrap around, as long as the whole does not.
    wide = integer_for(bounds)
    first, *others = (term.centred(wide) for term in terms)
    total = sum(others, first)
    if any(type.zero_points):
        total += total.spread(type.zero_points, type.axis)
    total = total.maximum(type.limits[0]) if bounds.low < type.limits[0] else total
    total = total.minimum(type.limits[1]) if bounds.high > type.limits[1] else total
    return total.to(type.storage).bitcast(type)


def rescale(steps: Tensor, ratios: ir.Array, axis: int | None, type: ir.QuantizedType) -> Tensor:
    """Multiplies 32-bit steps into those of `type`. TOSA has multipliers along the last dimension only."""
    ratios, builder = ratios[:1] if len(set(ratios)) == 1 else ratios, steps.builder
    shifts = np.minimum(31 - np.frexp(ratios)[1], _LONGEST_SHIFT)
    multipliers = np.minimum(np.rint(np.ldexp(ratios, shifts)), 2**31 - 1)
    order = sorted(range(len(steps.shape)), key=lambda each: len(ratios) > 1 and each == axis)
    scaled = steps.holding(tosa.rescale(builder, steps.transpose(order).value, multipliers, shifts, "SINGLE_ROUND"))
    result = Scaled(scaled.transpose(inverse(order)), ratios, np.array([0]), None, _RESCALE_PEAK)
    return saturated_sum([result], type, Range(-_RESCALE_PEAK, _RESCALE_PEAK))


def requantize(steps: Scaled, type: ir.QuantizedType) -> Tensor:
    if found := steps.ratios(type):
        ratios, axis = found
        if (ratios == 1).all():
            return saturated_sum([steps], type)
        # The body of a reduction has rank 0, and no room for an op on whole tensors.
        if steps.stored.shape and steps.peak <= 2**31 and ratios.max() * steps.peak < _RESCALE_PEAK:
            return rescale(steps.centred(ir.I32), ratios, axis, type)
    return quantize(steps.real(ir.F64), type)


def cast(tensor: Tensor, element: ir.Type) -> Tensor:
    """The same real numbers in another element type, either of which may be quantized."""
    source = tensor.element
    if source == element:
        return tensor
    if isinstance(element, ir.QuantizedType):
        if isinstance(source, ir.QuantizedType):
            return requantize(Scaled.of(tensor), element)
        return quantize(tensor.to(element.expressed), element)
    return (Scaled.of(tensor).real(source.expressed) if isinstance(source, ir.QuantizedType) else tensor).to(element)
