"""Takes out of packed weights what could overflow 16 bits, and multiplies that afterwards: see `planning/bursts.py`."""

from collections.abc import Callable, Sequence

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Index, Value
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.backends.cpu.planning.bursts import overflow, what_fits

_CHECKED_AT_ONCE = 2**17


def take_excess(packed: ir.Array, burst: int) -> tuple[ir.Array, ir.Array]:
    """Cuts [panel, chunk, step, weight] down to what fits, in place.

    Gives the panel, chunk and step of each extra step, in the order of the panels, and its weights.
    """
    places, excess = [np.empty((0, 3), np.int64)], [np.empty((0, packed.shape[-1]), packed.dtype)]
    count = max(_CHECKED_AT_ONCE // max(packed[0].size, 1), 1)
    for first in range(0, packed.shape[2], burst):
        bursts = packed[:, :, first : first + burst]
        found = np.concatenate([overflow(bursts[at : at + count]) for at in range(0, len(bursts), count)])
        whole = bursts[found]
        bursts[found] = fitting = what_fits(whole)
        steps = range(first, first + bursts.shape[2])
        where = np.column_stack([np.argwhere(found).repeat(len(steps), 0), np.resize(steps, len(whole) * len(steps))])
        rest = (whole - fitting).reshape(-1, packed.shape[-1])
        while (left := rest.any(1)).any():
            where, rest = where[left], rest[left]
            places.append(where)
            excess.append(what_fits(rest[:, None])[:, 0])
            rest = rest - excess[-1]
    order = np.argsort(np.concatenate(places)[:, 0], kind="stable")
    return np.concatenate(places)[order], np.concatenate(excess)[order].astype(np.int8)


class ExtraSteps:
    """Each is a record of its weights and of where its inputs lie. Those of a panel follow each other."""

    def __init__(self, nest: Nest, panels: int, owners: ir.Array, weights: ir.Array, places: ir.Array) -> None:
        records = np.hstack([weights, places.view(np.int8)])
        records = np.pad(records, [(0, 0), (0, -records.shape[1] % nest.target.vector_bytes)])
        self._code, self._size, self._place = nest.code, records.shape[1], weights.shape[1]
        self._firsts = nest.constant(np.searchsorted(owners, range(panels + 1)).astype(np.int32))
        self._records = nest.constant_apart(records)
        self.facts = self._size, self._firsts, self._records

    def add(
        self, panel: Index, sums: Sequence[Value], step: Callable[[Value, Value, list[Value]], Sequence[Value]]
    ) -> list[Value]:
        """`step` gets the addresses of a step's weights and of its place, and the sums so far."""
        code = self._code
        bounds = (code.load(code.offset(self._firsts, (panel + each) * 4), "i32") for each in range(2))
        first, end = (code.index(code.resize(bound, "i64")) for bound in bounds)

        def turn(index: Index, carried: list[Value]) -> Sequence[Value]:
            record = code.offset(self._records, (first + index) * self._size)
            return step(record, code.offset(record, self._place), carried)

        return code.loop(end - first, turn, sums)
