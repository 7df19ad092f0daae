"""Which points of a loop nest the lanes of a vector hold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qfuse.backends.cpu.codegen.memory import Delta


class Lanes(NamedTuple):
    """Each lane lies `delta` from the tile's point, and then its entry of `steps` along one loop.

    Where the lanes belong to several pixels, `delta` has a tuple for some loops, with an entry for each lane.
    A step of `valid` or more lies outside the operands, so that lane repeats the last one inside.

    With the loops (row, column, channel), 4 channels of a second pixel are `Lanes((0, 1, 0), 2, (0, 1, 2, 3), 4)`.
    """

    delta: tuple[int | tuple[int, ...], ...]
    loop: int
    steps: tuple[int, ...]
    valid: int

    @staticmethod
    def of(pixels: Sequence[Delta], loop: int, steps: Sequence[int], valid: int) -> "Lanes":
        delta = tuple(column if len(set(column)) > 1 else column[0] for column in zip(*pixels, strict=True))
        return Lanes(delta, loop, tuple(steps), valid)

    @property
    def loops(self) -> frozenset[int]:
        """Those along which the lanes may differ."""
        return frozenset(loop for loop, step in enumerate(self.delta) if loop == self.loop or isinstance(step, tuple))

    @property
    def first(self) -> "Lanes":
        """One lane, for what is the same in all."""
        return Lanes(tuple(step[0] if isinstance(step, tuple) else step for step in self.delta), self.loop, (0,), 1)

    @property
    def existing(self) -> Sequence[int]:
        return self.steps if max(self.steps) < self.valid else [min(step, self.valid - 1) for step in self.steps]

    def points(self, clipped: bool = True) -> list[Any]:
        """For each loop, how far the lanes lie from the tile's point: a number, or an array."""
        points = [np.array(step) if isinstance(step, tuple) else step for step in self.delta]
        points[self.loop] = points[self.loop] + np.array(self.existing if clipped else self.steps)
        return points
