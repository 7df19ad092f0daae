"""A function's unknowns, and the conditions that they must meet. These are checked when the function is called."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from qfuse.ir import limits as most
from qfuse.ir.attributes import quote
from qfuse.ir.diagnostics import Error
from qfuse.ir.sizes import Atom, FreeSize, limits, maximum, minimum, names_in, remembered, substitute
from qfuse.ir.types import Attribute

_NO_LIMIT = 2**512
# A greater limit comes from the range of a type, and not from the model.
_OWN_LIMIT = 2**20
_MOST_STEPS = 4096
_LINE = re.compile(r"(?:(?P<low>-?\d{1,40}) <= )?(?P<size>.+) (?P<relation>~|<=|>=|==) (?P<number>-?\d{1,40})")
_OPERATORS: dict[object, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.USub: operator.neg,
    "min": minimum,
    "max": maximum,
}


class Condition(NamedTuple):
    """`low <= size <= high`. None stands for no limit."""

    size: int
    low: int | None
    high: int | None

    def holds_for(self, values: Mapping[str, int]) -> bool:
        value = substitute(self.size, values)
        return (self.low is None or self.low <= value) and (self.high is None or value <= self.high)

    def __str__(self) -> str:
        if self.low == self.high:
            return f"{self.size} == {self.low}"
        if self.high is None:
            return f"{self.size} >= {self.low}"
        return " <= ".join(str(part) for part in (self.low, self.size, self.high) if part is not None)


class Unknowns(Attribute):
    """The unknowns of one function, with their conditions.

    Conditions are only ever added, so whatever was simplified because of one stays true. `solved` has the unknowns that
    turned out to follow from others. Declaring such a one gives its expression.
    """

    def __init__(self, greatest: Mapping[str, int] = {}, solved: Mapping[str, int] = {}) -> None:
        self.greatest, self.solved, self._given = greatest, dict(solved), solved
        # For each unknown, in the order in which they were declared: the value that code is tuned for.
        self.typical: dict[str, int] = {}
        # What `remembered` functions gave. It holds only until a condition or a typical value changes.
        self.answers: dict[object, Any] = {}
        self._ranges: dict[FreeSize, tuple[int, int]] = {}

    def declare(self, name: str, typical: int = 1) -> int:
        if name in self._given:
            return self.parse(str(self._given[name]))
        size = FreeSize.of(self, "unknown", name)
        if name not in self.typical or typical > self.typical[name]:
            self.typical[name], self.answers = max(typical, 0), {}
        self._ranges.setdefault(size, (0, min(self.greatest.get(name, most.ELEMENTS), most.ELEMENTS)))
        return size

    def parse(self, text: str) -> int:
        """The size that prints as this text."""

        def value(node: ast.expr) -> Any:
            match node:
                case ast.Name(name) | ast.Constant(str(name)):
                    return self.declare(name)
                case ast.Constant(int(number)):
                    return number
                case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                    return _OPERATORS[type(op)](value(left), value(right))
                case ast.UnaryOp(ast.USub(), operand):
                    return -value(operand)
                case ast.Call(ast.Name("min" | "max" as function), [first, second], []):
                    return _OPERATORS[function](value(first), value(second))
            raise SyntaxError

        try:
            return value(ast.parse(text.strip(), mode="eval").body)  # type: ignore[no-any-return]
        except (SyntaxError, ValueError, ZeroDivisionError, RecursionError):
            raise Error(f"{text!r} is not a size: a sum of products of names, numbers, //, min and max") from None

    def lines(self) -> list[str]:
        return [
            *(f"{self.declare(name)} ~ {value}" for name, value in self.typical.items()),
            *map(str, self.conditions),
        ]

    def read(self, lines: Iterable[str]) -> Unknowns:
        """Adds what `lines` gave. Its unknowns then have the order that they had."""
        names = []
        for line in lines:
            if not (found := _LINE.fullmatch(line)):
                raise Error(f"{line!r} is neither a condition on a size nor its typical value")
            size, relation, number = self.parse(found["size"]), found["relation"], int(found["number"])
            if not isinstance(size, FreeSize):
                # The conditions before it imply it.
                continue
            if relation == "~" and size.name:
                self.declare(size.name, number)
                names.append(size.name)
            elif relation == "<=":
                self.require(size, int(found["low"]) if found["low"] else None, number)
            else:
                self.require(size, number, number if relation == "==" else None)
        self.typical = {name: self.typical[name] for name in names} | self.typical
        return self

    def __str__(self) -> str:
        return f"unknowns<{', '.join(map(quote, self.lines()))}>"

    @property
    def conditions(self) -> list[Condition]:
        """In an order in which no condition divides by a size before an earlier one has shown that it is positive."""
        ends = ((size, low, high) for size, (low, high) in self._ranges.items())
        found = [
            Condition(size, low if low > -_NO_LIMIT else None, high if high < _NO_LIMIT else None)
            for size, low, high in ends
        ]
        return sorted(found, key=lambda condition: str(condition.size).count("//"))

    def is_bounded(self, name: str) -> bool:
        """Whether the caller or the model has set a limit on it, beyond the one on all tensors."""
        return name in self.greatest or limits(self.declare(name))[1] <= _OWN_LIMIT

    def values_from(self, sizes: Iterable[tuple[int, int]]) -> dict[str, int]:
        """Each pair is a size as a function states it and as a call has it. An unknown is read at its first place."""
        found = {size.name: actual for size, actual in reversed(list(sizes)) if isinstance(size, FreeSize)}
        return {name: found[name] for name in self.typical}

    def broken_by(self, values: Mapping[str, int]) -> str | None:
        """What to say of the first condition that these values break, if any."""
        for condition in self.conditions:
            if not condition.holds_for(values):
                given = " and ".join(f"{name!r} is {values[name]}" for name in sorted(names_in(condition.size)))
                return f"the size {given}, but the model needs {condition}"
        return None

    def greatest_values(self) -> dict[str, int]:
        return {name: limits(self.declare(name))[1] for name in self.typical}

    def example_values(self) -> dict[str, int]:
        """Values that meet the conditions, if a short search finds any: small ones, or large ones under bounds."""
        ends = {name: limits(self.declare(name)) for name in self.typical}
        start = {name: high if self.greatest else min(max(low, 1), high) for name, (low, high) in ends.items()}
        values, conditions = dict(start), self.conditions
        for _ in range(_MOST_STEPS):
            if (broken := next((each for each in conditions if not each.holds_for(values)), None)) is None:
                return values
            # The one that has moved least is next.
            name = min(sorted(names_in(broken.size)), key=lambda name: abs(values[name] - start[name]))
            values[name] += -1 if self.greatest else 1
        return start

    def required_of(self, size: FreeSize) -> tuple[int, int]:
        """The limits that conditions set on this very expression."""
        factor, core = size.factored()
        low, high = (end * factor + size.constant for end in self._ranges.get(core, (-_NO_LIMIT, _NO_LIMIT)))
        return min(low, high), max(low, high)

    def require(self, size: FreeSize, low: int | None, high: int | None) -> bool:
        """Makes it a condition that the size lies within limits. False if it cannot."""
        least, greatest = limits(size)
        if (low is not None and greatest < low) or (high is not None and least > high):
            return False
        low, high = None if low is None or low <= least else low, None if high is None or high >= greatest else high
        if low is None and high is None:
            return True
        factor, core = size.factored()
        low, high = (None if end is None else end - size.constant for end in (low, high))
        if factor < 0:
            factor, low, high = -factor, high and -high, low and -low
        low, high = low and -(-low // factor), high and high // factor
        if (atom := core.atom) and atom.kind in ("min", "max") and (sides := _sides_to_limit(atom, low, high)):
            return all(self.require(side, low, high) for side in sides)
        if atom and atom.kind == "//" and type(divisor := atom.operands[1]) is int:
            ends = low and low * divisor, None if high is None else (high + 1) * divisor - 1
            return self.require(atom.operands[0], *ends)
        if high is not None and not core.name and min(core.terms.values()) > 0:
            # No term of a sum is greater than the sum.
            for term in (FreeSize(self, {key: factor}) for key, factor in core.terms.items() if len(key) == 1):
                if term.factored()[1].name and not self.require(term, None, high - limits(core - term)[0]):
                    return False
        old = self._ranges.get(core, (-_NO_LIMIT, _NO_LIMIT))
        new = old[0] if low is None else max(old[0], low), old[1] if high is None else min(old[1], high)
        if new[0] > new[1]:
            return False
        self._ranges[core], self.answers = new, {}
        if limits(core)[0] == limits(core)[1]:
            self._solve(core - limits(core)[0])
        return True

    def settle(self, size: FreeSize) -> bool:
        """Whether the size is known to be negative, or known not to be.

        Few tensors are empty. So if it would decide the sign, this adds the condition that an unknown is at least 1.
        """

        def is_known() -> bool:
            return limits(size)[0] >= 0 or limits(size)[1] < 0

        names = [name for name in self.typical if name in names_in(size)]
        for chosen in [[], *([name] for name in names), names]:
            before = dict(self._ranges)
            if all(at_most(1, self.declare(name)) for name in chosen) and is_known():
                return True
            if self._ranges != before:
                self._ranges, self.answers = before, {}
        return False

    def _solve(self, zero: int) -> None:
        """Notes the last unknown that follows from the others, given that a size is 0."""
        zero = substitute(zero, self.solved)
        for name in reversed(self.typical) if isinstance(zero, FreeSize) else ():
            for rest in (sign * zero + self.declare(name) for sign in (1, -1) if name not in self.solved):
                is_sum = not isinstance(rest, FreeSize) or min(rest.terms.values()) > 0
                if is_sum and name not in names_in(rest):
                    self.solved = {each: substitute(size, {name: rest}) for each, size in self.solved.items()}
                    self.solved[name] = rest
                    return


def _sides_to_limit(extreme: Atom, low: int | None, high: int | None) -> list[FreeSize]:
    """The operands that must each be within one limit for their least or greatest to be. Empty if that is not so."""
    if None not in (low, high):
        return []
    ends = [limits(side) for side in extreme.operands]
    meets = [(low is not None and least >= low) or (high is not None and most <= high) for least, most in ends]
    fails = [(low is not None and most < low) or (high is not None and least > high) for least, most in ends]
    needs_both = (extreme.kind == "min") == (low is not None)
    skipped = meets if needs_both else fails
    sides = [side for side, is_skipped in zip(extreme.operands, skipped, strict=True) if not is_skipped]
    return sides if (needs_both or len(sides) == 1) and all(isinstance(side, FreeSize) for side in sides) else []


def at_most(first: int, second: int) -> bool:
    """`first <= second`, which becomes a condition if that depends on unknowns. False only if it cannot hold."""
    room = second - first
    return room.unknowns.require(room, 0, None) if isinstance(room, FreeSize) else room >= 0


def agree(first: int, second: int) -> bool:
    """`first == second`, which becomes a condition if that depends on unknowns. False only if it cannot hold."""
    if first == second or not isinstance(difference := first - second, FreeSize):
        return first == second
    return difference.unknowns.require(difference, 0, 0)


def simplest(*sizes: int) -> int:
    """Picks from sizes that are known to be equal: a number if there is one, and else the shortest expression."""
    return min(sizes, key=lambda size: len(str(size)) if isinstance(size, FreeSize) else 0)


@remembered
def typical(size: int) -> int:
    """The value that code is tuned for. A model that needs a large least value mostly gets a good deal more."""
    if not isinstance(size, FreeSize):
        return size
    ranges = {name: limits(size.unknowns.declare(name)) for name in names_in(size)}
    values = {
        name: min(max(size.unknowns.typical[name], 4 * low * (low > 1), low), high)
        for name, (low, high) in ranges.items()
    }
    return max(substitute(size, values), limits(size)[0])
