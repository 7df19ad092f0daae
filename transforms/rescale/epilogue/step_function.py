"""Finds the edges of a rising step function of a 32-bit integer, such as a requantization.

    output    2                o--------        o, * = the inputs that are checked
              1       o-------*
              0  ----*                          input ->

Two rising functions are equal if they agree on both sides of each edge, and a result of 8 bits has at most 255 edges.
So about 512 inputs prove what would take 2^32. A cheaper form rises by construction. The original rises if each of its
ops does and none wraps around, and any wrapping would show at one of the two ends of the input's range.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.transforms.rescale.epilogue.idealized import CASTS, IDEAL, LIMITS, unclamped

Parameters = Mapping[ir.Value, ir.Array]

_SCALES = (tosa.ApplyScaleOp, arith.MulfOp, arith.MuliOp, arith.ShliOp)
# Channels are checked a few at a time, so that the arrays stay in cache, and need no fresh pages from the system.
_CHANNELS_AT_ONCE = 32
_KEPT_CHANNELS = 1024


class EdgeCases(NamedTuple):
    """The inputs that a cheaper form must get right, and their `values`, with a row for each of some channels.

    A row of `points` has the input before each edge, the input at each edge, and the least and the greatest input.
    Values and limits leave out the zero point. Roughly, a value is floor(x * slope + 0.5 + sign(x) * bias).
    """

    points: ir.Array
    values: ir.Array
    slope: ir.Array
    bias: ir.Array
    limits: tuple[int, int]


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


@dataclass(frozen=True)
class StepFunction:
    """`parameters` are columns with a row for each channel, and `ends` has each channel's least and greatest input."""

    chain: Chain
    parameters: Parameters
    ends: ir.Array
    slope: ir.Array
    limits: tuple[int, int]
    zero_point: int
    # The edge cases of the first channels, kept because each search starts again from the first channel.
    _kept: dict[int, EdgeCases | None] = field(default_factory=dict)

    @staticmethod
    def of(chain: Chain, parameters: Parameters, ends: ir.Array) -> "StepFunction | None":
        intercept = unclamped(chain.result, {**parameters, chain.source: 0})
        # For a huge input the intercept is lost in rounding, so the quotient is the slope to its last bit.
        slope = unclamped(chain.result, {**parameters, chain.source: 2.0**200}) * 2.0**-200
        slope = np.broadcast_to(np.where(slope < 2.0**-100, 0.0, slope), (len(ends), 1))
        if np.ptp(intercept) or not (slope * np.abs(ends) < 2**30).all() or not chain.is_monotone(ends, parameters):
            return None
        zero_point, reached = int(intercept.flat[0]), chain.evaluate(ends, parameters)
        limits = (int(reached.min()) - zero_point, int(reached.max()) - zero_point)
        return StepFunction(chain, parameters, ends, slope, limits, zero_point)

    def fit(self, search: Callable[[EdgeCases], ir.Array | None]) -> ir.Array | None:
        """What the search finds for each channel, unless it fails for any."""
        rows = []
        for start in range(0, len(self.ends), _CHANNELS_AT_ONCE):
            cases = self._kept[start] if start in self._kept else self._edge_cases(start)
            if start < _KEPT_CHANNELS:
                self._kept[start] = cases
            if cases is None or (found := search(cases)) is None:
                return None
            rows.append(found)
        return np.concatenate(rows)

    def _edge_cases(self, start: int) -> EdgeCases | None:
        channels = slice(start, start + _CHANNELS_AT_ONCE)
        parameters = {value: array[channels] for value, array in self.parameters.items()}
        slope, ends = self.slope[channels], self.ends[channels]
        bias = np.broadcast_to(self.chain.rounding_bias(parameters), slope.shape)
        levels = np.arange(self.limits[0] + 1, self.limits[1] + 1)
        with np.errstate(over="ignore"):
            edges = np.ceil((levels - 0.5 - np.where(levels > 0, bias, -bias)) / np.maximum(slope, 2.0**-100))
        least, most = ends[:, :1], ends[:, 1:]
        edges = edges.clip(least, most + 1).astype(np.int64)
        # An exact tie can put the estimate off by one.
        for _ in range(3):
            points = np.concatenate([np.maximum(edges - 1, least), np.minimum(edges, most), ends], axis=1)
            values = self.chain.evaluate(points, parameters).astype(np.int32) - self.zero_point
            count = len(levels)
            early = (values[:, count : 2 * count] < levels) & (edges <= most)
            late = (values[:, :count] >= levels) & (edges > least)
            if not (early | late).any():
                return EdgeCases(points, values, slope, bias, self.limits)
            edges = edges + early - late
        return None
