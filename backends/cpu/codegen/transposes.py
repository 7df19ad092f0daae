"""Loads a tile of an operand whose elements lie side by side along the tile's pixels, and not along its lanes.

Each lane's run of pixels is one load. Zipping the first half of the runs with the second, again and again, turns them:

    a0 a1 | b0 b1 | c0 c1 | d0 d1   ->   a0 c0 | a1 c1 | b0 d0 | b1 d1   ->   a0 b0 | c0 d0 | a1 b1 | c1 d1
"""

from collections.abc import Sequence

from qfuse.backends.cpu.codegen.function import Function, Value
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.dialects.kernel.parts import Operand

# Lanes that lie at most this far apart come from a few loads and one shuffle.
_NEAR = 4


def is_turned(nest: Nest, operand: Operand, pixel_loop: int) -> bool:
    extent = nest.bounds[nest.channel]
    is_far = (nest.stride(operand, nest.channel) or 0) > _NEAR and (bool(extent.terms) or extent.constant > _NEAR)
    return is_far and nest.stride(operand, pixel_loop) == 1


def turning_loop(nest: Nest, pixel_loops: Sequence[int]) -> int | None:
    """The loop along which a tile should have its pixels, if the kernel transposes."""
    if nest.target.lanes < _NEAR or nest.parts.init:
        return None
    return next((loop for loop in pixel_loops for each in nest.parts.extras if is_turned(nest, each, loop)), None)


def transposed(code: Function, runs: Sequence[Value]) -> list[Value]:
    """A vector for each place in the runs. Their number and their length are powers of two."""
    count, together = len(runs), max(len(runs) // runs[0].lanes, 1)
    parts = [code.concatenate(runs[start : start + together]) for start in range(0, count, together)]
    width = parts[0].lanes
    zips = [[start + lane // 2 + lane % 2 * width for lane in range(width)] for start in (0, width // 2)]
    for _ in range(count.bit_length() - 1):
        parts = [
            code.shuffle(picks, *pair) for pair in zip(parts, parts[len(parts) // 2 :], strict=False) for picks in zips
        ]
    return [code.shuffle(range(start, start + count), part) for part in parts for start in range(0, width, count)]
