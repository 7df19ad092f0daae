"""The counters of `scf.for`, `scf.parallel` and `scf.forall`, in one form."""

from __future__ import annotations

from typing import NamedTuple

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.scf import ops_gen as scf


class Counter(NamedTuple):
    lower: mixed.Size
    upper: mixed.Size
    step: mixed.Size


def ranges_of(loop: ir.Operation) -> list[Counter]:
    """One for each counter, which are the first arguments of the body. Other ops have none."""
    if isinstance(loop, scf.ForOp):
        return [Counter(loop.lower, loop.upper, loop.step)]
    if isinstance(loop, scf.ParallelOp):
        return list(map(Counter, loop.lower, loop.upper, loop.step))
    if isinstance(loop, scf.ForallOp):
        constants = loop.staticLowerBound, loop.staticUpperBound, loop.staticStep
        return list(map(Counter, *map(mixed.merge, constants, (loop.lower, loop.upper, loop.step))))
    return []
