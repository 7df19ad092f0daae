"""Winograd's minimal filtering along one axis, in floats: six products give four outputs of a window of three taps.

Inputs and weights are taken to six *positions*, multiplied there, and taken back. The positions stand for the points
0, a, -a, b, -b and infinity of a polynomial interpolation. With these a and b, a sum's rounding error is about 1.5
times that of the plain sum; with the usual 1 and 2 it is 2.3 times.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Value
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.targets import Target
from qfuse.transforms.analysis.products import Products

# Gives `total + factor * value`, from its arguments in this order. None is a total of nothing.
AddMultiple = Callable[[Value | None, float, Value], Value]
POSITIONS = 6
_A, _B = 11 / 16, 3 / 2


def transformed_weights(weights: ir.Array) -> ir.Array:
    """[channel, tap, input] as [channel, position, input]."""
    points, taps = np.array([0, _A, -_A, _B, -_B]), weights.shape[1]
    divisors = (np.subtract.outer(points, points) + np.eye(len(points))).prod(1, keepdims=True)
    matrix = np.vstack([np.vander(points, taps, increasing=True) / divisors, np.eye(taps)[-1]])
    return np.asarray(matrix @ weights).astype(np.float32)


def transformed_inputs(add: AddMultiple, x: Sequence[Value]) -> list[Value]:
    first, last = (add(add(x[at + 4], -(_A**2 + _B**2), x[at + 2]), (_A * _B) ** 2, x[at]) for at in (0, 1))
    middle = []
    for point, other in ((_A, _B), (_B, _A)):
        even, odd = add(x[4], -(other**2), x[2]), add(x[3], -(other**2), x[1])
        middle += [add(even, point, odd), add(even, -point, odd)]
    return [first, *middle, last]


def outputs_of(add: AddMultiple, sums: Sequence[Value], count: int) -> list[Value]:
    """Output i adds the sum at each point, times the point to the power of i."""
    pairs = [(add(sums[1], sign, sums[2]), add(sums[3], sign, sums[4])) for sign in (1, -1)]
    outputs = []
    for power in range(count):
        start = sums[0] if power == 0 else sums[5] if power == count - 1 else None
        at_a, at_b = pairs[power % 2]
        outputs.append(add(add(start, _A**power, at_a), _B**power, at_b))
    return outputs


class Slide(NamedTuple):
    """The last loop over pixels along which a window moves a step at a time, and the loop over the window's taps."""

    column: int
    tap: int
    taps: int

    @property
    def size(self) -> int:
        """The outputs in a tile."""
        return POSITIONS + 1 - self.taps

    @staticmethod
    def of(products: Products) -> "Slide | None":
        parts, loops = products.parts, ir.dims(len(products.parts.bounds))
        *indices, last = (index - index.constant for index in products.activation.operand.map.results)
        used = [loop for index in indices for loop in index.dimensions]
        is_deep = last.dimensions == {products.depth_loop} and (last.dimension is not None or not last.is_linear)
        slides = [
            Slide(column, tap, parts.bounds[tap])
            for column in range(1, products.channel_loop)
            for tap in parts.reduced_loops[:-1]
            if loops[column] + loops[tap] in indices and used.count(column) == used.count(tap) == 1
            if 2 < parts.bounds[tap] < POSITIONS
        ]
        return slides[-1] if slides and is_deep and products.channel_loop not in used else None

    def depth(self, products: Products) -> int:
        """The products at each position: the input's channels, times the window's taps along other axes."""
        return math.prod(products.parts.bounds[products.channel_loop + 1 :]) // self.taps


class Scratch(NamedTuple):
    """Inputs as [position, tile, depth], then sums as [tile, position, channel]. All of these count floats."""

    row: int
    inputs: int
    channels: int
    sums_start: int
    size: int

    @staticmethod
    def of(plan: Plan, depth: int, target: Target) -> "Scratch":
        tiles, channels = plan.strip + -plan.strip % plan.columns, plan.blocks * target.block
        # A row has room for a last vector that runs over. As an odd number of cache lines, rows fall in different sets.
        row = (-(-(depth + target.lanes - 1) // 16) | 1) * 16
        return Scratch(row, tiles * row, channels, POSITIONS * tiles * row, POSITIONS * tiles * (row + channels))
