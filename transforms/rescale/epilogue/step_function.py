"""Fits `kernel.float_scale` to a monotone step function of a 32-bit integer, such as a requantization.

Two monotone functions with at most 255 steps are equal if they agree on both sides of each step's edge. The
candidate is monotone by construction. The reference is, because each of its ops is and none wraps around, which
for monotone ops shows at the two ends of the input's range.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.kernel.semantics import float_scale, round_down_to_float32
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.transforms.rescale.epilogue.idealized import CASTS, IDEAL, LIMITS, unclamped

Parameters = Mapping[ir.Value, ir.Array]

_SCALES = (tosa.ApplyScaleOp, arith.MulfOp, arith.MuliOp, arith.ShliOp)
# Where an edge falls within float32's error of a step, a slightly different constant can put it on the right side.
# Each pair moves the offset by units of 2^-24, and the slope by parts in 2^32.
_NUDGES = [(offset, slope) for slope in sorted(range(-6, 7), key=abs) for offset in sorted(range(-5, 6), key=abs)]
# Channels are checked a few at a time, so that the arrays stay in cache.
_CHANNELS_AT_ONCE = 32


class FloatScale(NamedTuple):
    """clip(float_scale(x, high, low, offset), *limits) + zero_point. `negative_offset` applies where x < 0."""

    high: ir.Array
    low: ir.Array
    offset: ir.Array
    negative_offset: ir.Array
    limits: tuple[int, int]
    zero_point: int


@dataclass(frozen=True)
class Chain:
    """Ops that each have one varying operand: scales first, then offsets, limits and casts in any order."""

    source: ir.Value
    ops: tuple[ir.Operation, ...]

    @staticmethod
    def ending_in(value: ir.Value, parameters: Parameters) -> "Chain | None":
        ops: list[ir.Operation] = []
        longest = None
        while isinstance(op := value.owner, ir.Operation):
            varying = [operand for operand in op.operands if operand.constant is None and operand not in parameters]
            scaled = any(isinstance(later, _SCALES) for later in ops)
            allowed = (*_SCALES, arith.SitofpOp) if scaled else (*_SCALES, *LIMITS, *CASTS, arith.AddiOp, arith.SubiOp)
            if len(varying) != 1 or not isinstance(op, allowed):
                break
            if varying[0] is not op.operands[0] and not op.has(ir.Trait.COMMUTATIVE):
                break
            ops.insert(0, op)
            value = varying[0]
            if value.type == ir.I32 and any(isinstance(each, tosa.ApplyScaleOp | arith.MulfOp) for each in ops):
                longest = Chain(value, tuple(ops))
        return longest

    @property
    def result(self) -> ir.Value:
        return self.ops[-1].results[0]

    def evaluate(self, x: ir.Array, parameters: Parameters) -> ir.Array:
        return Evaluator().evaluate(self.result, {**parameters, self.source: x.astype(np.int32)})

    def is_monotone(self, ends: ir.Array, parameters: Parameters) -> bool:
        known = {**parameters, self.source: ends.astype(np.int32)}
        for op in self.ops:
            operands = [Evaluator().evaluate(operand, known) for operand in op.operands]
            (known[op.results[0]],) = Evaluator().apply(op, operands)
            ideal = IDEAL[type(op)](*(operand.astype(np.float64) for operand in operands))
            fixed = (
                array
                for array, value in zip(operands, op.operands, strict=True)
                if value in parameters or value.constant is not None
            )
            if isinstance(op, _SCALES) and any((array < 0).any() for array in fixed):
                return False
            if not (np.abs(known[op.results[0]] - ideal) <= 1 + np.abs(ideal) * 2**-20).all():
                return False
        return True

    def rounding_bias(self, parameters: Parameters) -> Any:
        """How far from zero a double rounding pushes, in output steps."""
        last = next(op for op in reversed(self.ops) if isinstance(op, _SCALES))
        if not isinstance(last, tosa.ApplyScaleOp) or last.rounding_mode != "DOUBLE_ROUND":
            return 0.0
        shift = Evaluator().evaluate(last.shift, parameters).astype(np.float64)
        return np.where(shift > 31, 2.0 ** (30 - shift), 0.0)


def fit_float_scale(chain: Chain, parameters: Parameters, ends: ir.Array) -> FloatScale | None:
    """`parameters` are columns with a row for each channel, and `ends` has each channel's least and greatest input."""
    channels = len(ends)
    intercept = unclamped(chain.result, {**parameters, chain.source: 0})
    # A huge input drowns the intercept, and so keeps every bit of the slope.
    slope = np.broadcast_to(unclamped(chain.result, {**parameters, chain.source: 2.0**200}) * 2.0**-200, (channels, 1))
    slope = np.where(slope < 2.0**-100, 0.0, slope)
    if np.ptp(intercept) or not (slope * np.abs(ends) < 2**30).all() or not chain.is_monotone(ends, parameters):
        return None
    zero_point, reached = int(intercept.flat[0]), chain.evaluate(ends, parameters)
    limits = (int(reached.min()) - zero_point, int(reached.max()) - zero_point)
    bias = np.broadcast_to(chain.rounding_bias(parameters), (channels, 1))
    fitted = []
    for start in range(0, channels, _CHANNELS_AT_ONCE):
        rows = slice(start, start + _CHANNELS_AT_ONCE)
        own = {value: array[rows] for value, array in parameters.items()}
        edges = _find_edges(chain, own, slope[rows], bias[rows], ends[rows], limits, zero_point)
        constants = edges and _search(*edges, slope[rows], bias[rows], limits)
        if constants is None:
            return None
        fitted.append(constants)
    high, low, offset, negative_offset = np.concatenate(fitted).T
    return FloatScale(high, low, offset, negative_offset if limits[0] < 0 else offset, limits, zero_point)


def _find_edges(
    chain: Chain,
    parameters: Parameters,
    slope: ir.Array,
    bias: ir.Array,
    ends: ir.Array,
    limits: tuple[int, int],
    zero_point: int,
) -> tuple[ir.Array, ir.Array] | None:
    """Inputs on both sides of every edge, and the reference's values there less the zero point."""
    levels = np.arange(limits[0] + 1, limits[1] + 1)
    with np.errstate(over="ignore"):
        edges = np.ceil((levels - 0.5 - np.where(levels > 0, bias, -bias)) / np.maximum(slope, 2.0**-100))
    least, most = ends[:, :1], ends[:, 1:]
    edges = edges.clip(least, most + 1).astype(np.int64)
    # An exact tie can put the estimate off by one.
    for _ in range(3):
        points = np.concatenate([np.maximum(edges - 1, least), np.minimum(edges, most), ends], axis=1)
        values = chain.evaluate(points, parameters).astype(np.int32) - zero_point
        count = len(levels)
        early = (values[:, count : 2 * count] < levels) & (edges <= most)
        late = (values[:, :count] >= levels) & (edges > least)
        if not (early | late).any():
            return points, values
        edges = edges + early - late
    return None


def _search(
    points: ir.Array, values: ir.Array, slope: ir.Array, bias: ir.Array, limits: tuple[int, int]
) -> ir.Array | None:
    """For each channel: the two parts of the slope, and the offsets for either sign of the input."""
    found = np.empty((len(points), 4))
    pending = np.arange(len(points))
    # Negative inputs that all give the lower limit need no offset of their own.
    negative = (points < 0) & (limits[0] < 0)
    solved = np.zeros((len(points), 2), bool)
    last_slope_nudge = 0
    for offset_nudge, slope_nudge in _NUDGES:
        if slope_nudge != last_slope_nudge:
            solved[pending], last_slope_nudge = False, slope_nudge
        nudged = slope[pending] * (1 + slope_nudge * 2.0**-32)
        high = round_down_to_float32(nudged)
        low = round_down_to_float32(nudged - high)
        offsets = round_down_to_float32(0.5 + bias[pending] * (1, -1) + offset_nudge * 2.0**-24)
        offset = np.where(negative[pending], offsets[:, 1:], offsets[:, :1]) if limits[0] < 0 else offsets[:, :1]
        wrong = float_scale(points[pending], high, low, offset).clip(*limits) != values[pending]
        right = ~np.stack([(wrong & ~negative[pending]).any(1), (wrong & negative[pending]).any(1)], axis=1)
        found[pending] = np.hstack([high, low, np.where(solved[pending], found[pending, 2:], offsets)])
        solved[pending] |= right
        pending = pending[~solved[pending].all(1)]
        if not len(pending):
            return found
    return None
