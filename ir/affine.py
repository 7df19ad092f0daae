"""Affine expressions and maps. Expressions are kept as sums of terms, so equal ones compare equal."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from qfuse.ir.attributes import integer
from qfuse.ir.sizes import FreeSize, limits, maximum, minimum
from qfuse.ir.types import Attribute, size_text


class Variable(NamedTuple):
    kind: Literal["d", "s"]
    position: int

    def __str__(self) -> str:
        return f"{self.kind}{self.position}"


class Compound(NamedTuple):
    """A term that is not linear."""

    kind: Literal["floordiv", "ceildiv", "mod", "*"]
    lhs: AffineExpr
    rhs: AffineExpr

    def extremes(self, bounds: Sequence[int]) -> list[int]:
        lhs, rhs = self.lhs.limits(bounds), self.rhs.limits(bounds)
        if self.kind != "*" and rhs[0] < 1:
            return [-(2**63), 2**63]
        if self.kind == "mod":
            return list(lhs) if lhs[0] >= 0 and limits(rhs[0] - lhs[1])[0] > 0 else [0, rhs[1] - 1]
        if rhs[0] == rhs[1] and rhs[0] >= 0:
            return [_combine(self.kind, left, rhs[0]) for left in lhs]
        corners = [_combine(self.kind, left, right) for left in lhs for right in rhs]
        return [functools.reduce(pick, corners) for pick in (minimum, maximum)]

    def __str__(self) -> str:
        lhs, rhs = (f"({side})" if " " in side else side for side in (str(self.lhs), str(self.rhs)))
        return f"{lhs} {self.kind} {rhs}"


def _combine(kind: str, lhs: Any, rhs: Any) -> Any:
    if kind == "ceildiv":
        return lhs.ceildiv(rhs) if isinstance(lhs, AffineExpr) else -(-lhs // rhs)
    return lhs * rhs if kind == "*" else lhs // rhs if kind == "floordiv" else lhs % rhs


@dataclass(frozen=True)
class AffineExpr:
    terms: tuple[tuple[Variable | Compound, int], ...] = ()
    constant: int = 0

    @staticmethod
    def of(value: AffineExpr | int) -> AffineExpr:
        return value if isinstance(value, AffineExpr) else AffineExpr((), integer(value))

    @cached_property
    def dimension(self) -> int | None:
        """The position of the dimension that this expression is, if it is nothing more."""
        match self:
            case AffineExpr(((Variable("d", position), 1),), 0):
                return position
        return None

    @cached_property
    def dimensions(self) -> frozenset[int]:
        found: set[int] = set()
        for term, _ in self.terms:
            if isinstance(term, Compound):
                found |= term.lhs.dimensions | term.rhs.dimensions
            elif term.kind == "d":
                found.add(term.position)
        return frozenset(found)

    @cached_property
    def depth(self) -> int:
        """How many terms that are not linear lie inside one another."""
        compounds = (term for term, _ in self.terms if isinstance(term, Compound))
        return max((1 + max(term.lhs.depth, term.rhs.depth) for term in compounds), default=0)

    @property
    def is_linear(self) -> bool:
        return all(isinstance(term, Variable) for term, _ in self.terms)

    def evaluate(self, dimensions: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
        """The value at a point, whose coordinates may be integers, arrays or other expressions."""
        total: Any = self.constant
        for term, factor in self.terms:
            if isinstance(term, Variable):
                value = (dimensions if term.kind == "d" else symbols)[term.position]
            else:
                value = _combine(term.kind, *(side.evaluate(dimensions, symbols) for side in (term.lhs, term.rhs)))
            total = total + value * factor
        return total

    def limits(self, bounds: Sequence[int]) -> tuple[int, int]:
        """An interval that holds every value, when each dimension runs from 0 to below its bound."""
        low = high = self.constant
        for term, factor in self.terms:
            ends = [0, bounds[term.position] - 1] if isinstance(term, Variable) else term.extremes(bounds)
            least, most = ends if factor >= 0 else ends[::-1]
            low, high = low + least * factor, high + most * factor
        return low, high

    @staticmethod
    def sum(parts: Sequence[AffineExpr]) -> AffineExpr:
        factors: dict[Variable | Compound, int] = {}
        for term, factor in (item for part in parts for item in part.terms):
            factors[term] = factors.get(term, 0) + factor
        terms = [item for item in factors.items() if item[1]]
        if len(terms) > 1:
            terms.sort(key=lambda item: _order(item[0]))
        return AffineExpr(tuple(terms), sum(part.constant for part in parts))

    def __add__(self, other: AffineExpr | int) -> AffineExpr:
        if not isinstance(other, AffineExpr):
            return AffineExpr(self.terms, self.constant + integer(other)) if other else self
        return AffineExpr.sum((self, other))

    def __mul__(self, other: AffineExpr | int) -> AffineExpr:
        if type(other) is int and other == 1:
            return self
        other = AffineExpr.of(other)
        if other.terms:
            return _term(Compound("*", self, other)) if self.terms else other * self
        terms = tuple((term, factor * other.constant) for term, factor in self.terms if other.constant)
        return AffineExpr(terms, self.constant * other.constant)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: AffineExpr | int) -> AffineExpr:
        return self + other * -1

    def __floordiv__(self, other: AffineExpr | int) -> AffineExpr:
        return self._divide("floordiv", AffineExpr.of(other))

    def __mod__(self, other: AffineExpr | int) -> AffineExpr:
        return self._divide("mod", AffineExpr.of(other))

    def ceildiv(self, other: AffineExpr | int) -> AffineExpr:
        return self._divide("ceildiv", AffineExpr.of(other))

    def _divide(self, kind: Literal["floordiv", "ceildiv", "mod"], divisor: AffineExpr) -> AffineExpr:
        size = divisor.constant
        if divisor.terms or isinstance(size, FreeSize) or size < 1 or any(factor % size for _, factor in self.terms):
            return _term(Compound(kind, self, divisor))
        terms = () if kind == "mod" else tuple((term, factor // size) for term, factor in self.terms)
        return AffineExpr(terms, _combine(kind, self.constant, size))

    def __str__(self) -> str:
        text = ""
        for term, factor in self.terms:
            spelled = f"({term})" if isinstance(term, Compound) and factor != 1 else str(term)
            if isinstance(factor, FreeSize):
                text += f"{' + ' * bool(text)}{spelled} * {size_text(factor)}"
            elif text:
                text += f" {'-' if factor < 0 else '+'} {spelled}" + (f" * {abs(factor)}" if abs(factor) != 1 else "")
            else:
                text = {1: spelled, -1: f"-{spelled}"}.get(factor, f"{spelled} * {factor}")
        if isinstance(self.constant, FreeSize):
            return " + ".join(filter(None, (text, size_text(self.constant))))
        if text and self.constant:
            return f"{text} {'-' if self.constant < 0 else '+'} {abs(self.constant)}"
        return text or str(self.constant)


def _order(term: Variable | Compound) -> tuple[str, int, str]:
    return (term.kind, term.position, "") if isinstance(term, Variable) else ("t", 0, str(term))


@functools.cache
def _dimension(position: int) -> AffineExpr:
    return _term(Variable("d", position))


def _term(term: Variable | Compound) -> AffineExpr:
    return AffineExpr(((term, 1),))


def dims(count: int) -> list[AffineExpr]:
    return list(map(_dimension, range(count)))


def symbols(count: int) -> list[AffineExpr]:
    return [_term(Variable("s", position)) for position in range(count)]


@dataclass(frozen=True, repr=False)
class AffineMap(Attribute):
    dimension_count: int
    results: tuple[AffineExpr, ...]
    symbol_count: int = 0

    @staticmethod
    def of(dimension_count: int, results: Iterable[AffineExpr | int]) -> AffineMap:
        return AffineMap(dimension_count, tuple(map(AffineExpr.of, results)))

    @staticmethod
    def identity(rank: int) -> AffineMap:
        return AffineMap.of(rank, dims(rank))

    @cached_property
    def dimensions(self) -> frozenset[int]:
        return frozenset().union(*(result.dimensions for result in self.results))

    def evaluate(self, dimensions: Sequence[Any], symbols: Sequence[Any] = ()) -> list[Any]:
        return [result.evaluate(dimensions, symbols) for result in self.results]

    def compose(self, inner: AffineMap) -> AffineMap:
        """The map that applies `inner` first."""
        return AffineMap.of(inner.dimension_count, self.evaluate(inner.results))

    def __str__(self) -> str:
        head = f"({', '.join(map(str, dims(self.dimension_count)))})"
        if self.symbol_count:
            head += f"[{', '.join(map(str, symbols(self.symbol_count)))}]"
        return f"affine_map<{head} -> ({', '.join(map(str, self.results))})>"
