"""Generates `kernel.note_extremes`, at three integer instructions for each vector of results.

Among the bits of floats, the greatest signed integer is the greatest positive float, and the greatest unsigned one is
the least negative float. If all have the same sign, the least signed integer is the other extreme. A NaN is one of the
first two. So the extremes of all are those of these three.
"""

import functools
from collections.abc import Sequence

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Function, Value, constant

# Each instruction, and what changes nothing under it.
_FOLDS = {"smax": ir.I32.limits[0], "smin": ir.I32.limits[1], "umax": 0}


class Extremes:
    """The three stay on the stack until `finish`, so that no loop has to carry them."""

    def __init__(self, code: Function, lanes: int) -> None:
        self._code, self._lanes = code, lanes
        self._slots = {fold: code.alloca(f"[{lanes} x i32]", 4 * lanes) for fold in _FOLDS}
        for fold, slot in self._slots.items():
            code.store(constant(_FOLDS[fold], "i32", lanes), slot)

    def note(self, vectors: Sequence[tuple[Value, Sequence[int | None]]]) -> None:
        """Each comes with its lanes' places in the output. A lane without one holds garbage."""
        code, terms = self._code, []
        for vector, places in vectors:
            real = [lane for lane, place in enumerate(places) if place is not None]
            for start in range(0, len(real), self._lanes):
                picks = (real[start : start + self._lanes] * self._lanes)[: self._lanes]
                terms.append(code.shuffle(picks, code.cast("bitcast", vector, "i32")))
        for fold, slot in self._slots.items() if terms else ():
            combine = functools.partial(code.overloaded, fold)
            code.store(combine(functools.reduce(combine, terms), self._load(fold)), slot)

    def _load(self, fold: str) -> Value:
        return self._code.load(self._slots[fold], "i32", self._lanes, reuse=False)

    def finish(self, least: Value, greatest: Value) -> None:
        """Other threads may be doing the same."""
        code, loaded = self._code, {fold: self._load(fold) for fold in _FOLDS}
        found = [
            code.intrinsic(f"vector.reduce.{fold}.{own.suffix}", Value("", "i32"), own) for fold, own in loaded.items()
        ]
        # Not if there were no results.
        with code.when(code.binary("icmp sge", found[0], found[1])):
            floats = [code.cast("bitcast", each, "float") for each in found]
            for extreme, pointer in (("minimum", least), ("maximum", greatest)):
                own = functools.reduce(functools.partial(code.overloaded, extreme), floats)
                code.effect(f"atomicrmw f{extreme} {pointer}, {own} monotonic, align 4", "float")
