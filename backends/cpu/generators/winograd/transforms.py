"""Winograd's minimal filtering for 3x3 windows, in integers: its matrices, and where it is exact and pays.

    scale * outputs = A [ sum over channels of (G w G') * (B x B') ] A'

The factors fit 16 bits. The sums may wrap around, since only the scaled result has to fit 32.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.targets import Target
from qfuse.transforms.analysis.products import Products

Matrix = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Transform:
    inputs: Matrix
    weights: Matrix
    outputs: Matrix
    scale: int

    @property
    def size(self) -> int:
        """The side of a tile of outputs."""
        return len(self.outputs)

    @property
    def positions(self) -> int:
        """Multiplications for each tile and pair of channels."""
        return len(self.inputs) ** 2

    @property
    def shift(self) -> int:
        """The scale's power of two. Its odd part is undone by multiplying with the inverse modulo 2^32."""
        return (self.scale & -self.scale).bit_length() - 1

    def transformed(self, weights: ir.Array) -> ir.Array:
        """[channel, 3, 3, input] as [channel, position, input]."""
        matrix = np.kron(self.weights, self.weights).astype(np.float32)
        return np.asarray(matrix @ weights.reshape(len(weights), 9, -1).astype(np.float32)).astype(np.int32)

    def is_exact(self, weights: ir.Array, largest_input: int) -> bool:
        gains = (max(sum(map(abs, row)) for row in matrix) ** 2 for matrix in (self.inputs, self.weights))
        magnitudes = np.abs(weights.reshape(len(weights), -1).astype(np.int32))
        factors_fit = all(
            gain * largest < 2**15 for gain, largest in zip(gains, (largest_input, magnitudes.max()), strict=True)
        )
        return factors_fit and int(magnitudes.sum(1).max()) * largest_input < 2 ** (31 - self.shift)


# Interpolation at 0, 1, -1 and infinity, and then at 2 and -2 too. The fractions of G are moved into A and the scale.
TRANSFORMS = {
    2: Transform(
        ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),
        ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
        ((1, 1, 1, 0), (0, 1, -1, -1)),
        2**2,
    ),
    4: Transform(
        (
            (4, 0, -5, 0, 1, 0),
            (0, -4, -4, 1, 1, 0),
            (0, 4, -4, -1, 1, 0),
            (0, -2, -1, 2, 1, 0),
            (0, 2, -1, -2, 1, 0),
            (0, 4, 0, -5, 0, 1),
        ),
        ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6)),
        ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 4)),
        24**2,
    ),
}


class WindowLoops(NamedTuple):
    """The loops of a convolution with a 3x3 window and no stride."""

    row: int
    column: int
    tap_row: int
    tap_column: int
    depth: int

    @staticmethod
    def of(products: Products) -> "WindowLoops | None":
        parts, loops = products.parts, ir.dims(len(products.parts.bounds))
        if len(parts.reduced_loops) != 3 or parts.parallel_loops < 3 or ir.DYNAMIC in parts.bounds[1:]:
            return None
        window = WindowLoops(parts.parallel_loops - 3, parts.parallel_loops - 2, *parts.reduced_loops)
        indices = [index - index.constant for index in products.activation.operand.map.results]
        sliding = [loops[window.row] + loops[window.tap_row], loops[window.column] + loops[window.tap_column]]
        others = [index for index in indices if index not in sliding]
        fits = len(others) == len(indices) - 2 and not any(
            index.dimensions & {*window[:4], products.channel_loop} for index in others
        )
        along_depth = indices[-1] == loops[window.depth] or (
            indices[-1].dimensions == {window.depth} and not indices[-1].is_linear
        )
        return (
            window
            if fits and along_depth and parts.bounds[window.tap_row] == parts.bounds[window.tap_column] == 3
            else None
        )


class Scratch(NamedTuple):
    """16-bit inputs as [position, block, tile, channel], then 32-bit sums as [position, tile, channel].

    Strides count elements. Those of positions are odd multiples of a cache line, so that they fall in different sets.
    """

    plane: int
    inputs: int
    channels: int
    sums: int
    sums_start: int
    bytes: int

    @staticmethod
    def of(plan: Plan, depth: int, target: Target) -> "Scratch":
        positions, tiles = TRANSFORMS[plan.winograd].positions, plan.strip + -plan.strip % plan.columns
        plane, channels = tiles * target.block, plan.blocks * target.block
        inputs, sums = (-(-depth // target.block * plane // 32) | 1) * 32, (-(-tiles * channels // 16) | 1) * 16
        return Scratch(plane, inputs, channels, sums, positions * inputs * 2, positions * (inputs * 2 + sums * 4))
