"""Sizes that are known only when a model is called: polynomials in named unknowns, their quotients and their extremes.

    batch * 12        past + length        (height + 1) // 2        min(length, 512)

A `FreeSize` stands wherever a number does, in a shape or an attribute, and arithmetic on it gives a plain `int` as soon
as the unknowns cancel. Two sizes are `==` if they are the same expression. An order such as `<` has an answer only if
that holds for all values that the unknowns may have. If not, or where a number is needed, `NeedsFixedSize` is raised.
"""

from __future__ import annotations

import functools
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from qfuse.ir.diagnostics import UNKNOWN, Error, Location

if TYPE_CHECKING:
    from qfuse.ir.unknowns import Unknowns

    # Shapes are annotated as tuples of `int`.
    _Number = int
else:
    _Number = object

# With more least or greatest values than this in one sum, trying each of their sides takes too long.
_MOST_EXTREMES = 3
# It also keeps the numbers within 64 bits.
_LONGEST_CYCLE = 1024


class NeedsFixedSize(Error):
    """One program cannot serve all values of these unknowns. One for each value may."""

    def __init__(self, message: str, names: Iterable[str], location: Location = UNKNOWN) -> None:
        super().__init__(message, location)
        self.names = frozenset(names)


class Atom(NamedTuple):
    """A factor of a term: an unknown, or a function of two sizes. Atoms are ordered by their text."""

    text: str
    kind: Literal["unknown", "//", "min", "max"]
    operands: tuple[Any, ...]


Monomial = tuple[Atom, ...]
Terms = Mapping[Monomial, Any]
F = TypeVar("F", bound=Callable[..., Any])


def remembered(function: F) -> F:
    """Caches a function of one or two sizes until the conditions on the unknowns change.

    A model asks the same of its few sizes again and again.
    """

    @functools.wraps(function)
    def recall(size: Any, *other: Any) -> Any:
        if type(size) is not FreeSize or (other and type(other[0]) not in (int, FreeSize)):
            return function(size, *other)
        key = function, size._text, other
        if (answer := size.unknowns.answers.get(key)) is None:
            answer = size.unknowns.answers[key] = function(size, *other)
        return answer

    return cast(F, recall)


class FreeSize(_Number):
    __slots__ = ("_text", "constant", "terms", "unknowns")
    # NumPy numbers on the left defer to the reflected operators.
    __array_priority__ = 1

    def __init__(self, unknowns: Unknowns, terms: Terms) -> None:
        self.unknowns, self.constant = unknowns, terms.get((), 0)
        self.terms: dict[Monomial, int] = {key: terms[key] for key in sorted(terms, key=_order) if key and terms[key]}
        self._text = _spell(self.terms, self.constant)

    @staticmethod
    def of(unknowns: Unknowns, kind: Any, *operands: Any) -> FreeSize:
        if kind == "unknown":
            text = operands[0] if operands[0].isidentifier() else repr(operands[0])
        elif kind == "//":
            text = "({} // {})".format(*(f"({each})" if " " in str(each) else each for each in operands))
        else:
            operands = tuple(sorted(operands, key=lambda each: (not isinstance(each, FreeSize), str(each))))
            text = f"{kind}({operands[0]}, {operands[1]})"
        return FreeSize(unknowns, {(Atom(text, kind, operands),): 1})

    @property
    def atom(self) -> Atom | None:
        """The atom that this is, if it is nothing more."""
        (monomial, factor), *others = self.terms.items()
        return None if others or self.constant or factor != 1 or len(monomial) > 1 else monomial[0]

    @property
    def name(self) -> str | None:
        return self.atom.operands[0] if self.atom and self.atom.kind == "unknown" else None

    @remembered
    def factored(self) -> tuple[int, FreeSize]:
        """`factor` and the simplest `core` for which this is `factor * core + constant`."""
        factors = list(self.terms.values())
        factor = math.gcd(*factors) * (1 if factors[0] > 0 else -1)
        if factor == 1 and not self.constant:
            return 1, self
        return factor, FreeSize(self.unknowns, {key: each // factor for key, each in self.terms.items()})

    def __repr__(self) -> str:
        return self._text[1:-1] if self.atom and self.atom.kind == "//" else self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FreeSize) and self._text == other._text

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __bool__(self) -> bool:
        """Like `!= 0`: it is not the number 0, though it may turn out to be."""
        return True

    def refuse(self, *_: object) -> NoReturn:
        raise NeedsFixedSize(f"it needs a number in place of the size {self}", names_in(self))

    __index__ = __int__ = __float__ = __truediv__ = __rtruediv__ = bit_length = refuse

    def _with(self, terms: Terms) -> int:
        return FreeSize(self.unknowns, terms) if any(key and terms[key] for key in terms) else terms.get((), 0)

    def _terms_of(self, other: object) -> Terms:
        if isinstance(other, FreeSize):
            return {**other.terms, (): other.constant}
        return {(): int(other)} if isinstance(other, numbers.Integral) else self.refuse()

    @remembered
    def __add__(self, other: Any) -> int:
        if not isinstance(other, FreeSize | numbers.Number):
            return NotImplemented
        return self._with(_sum(self._terms_of(self), self._terms_of(other)))

    @remembered
    def __mul__(self, other: Any) -> int:
        if not isinstance(other, FreeSize | numbers.Number):
            return NotImplemented
        return self._with(_product(self._terms_of(self), self._terms_of(other)))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: Any) -> int:
        return self + other * -1  # type: ignore[no-any-return]

    def __rsub__(self, other: Any) -> int:
        return -self + other  # type: ignore[no-any-return]

    def __floordiv__(self, other: Any) -> int:
        return _by_size(self, other) if isinstance(other, FreeSize) else _by_number(self, self._terms_of(other)[()])

    def __rfloordiv__(self, other: Any) -> int:
        return _by_size(self._terms_of(other)[()], self)

    def __mod__(self, other: Any) -> int:
        return self - self // other * other  # type: ignore[no-any-return]

    def __rmod__(self, other: Any) -> int:
        return other - other // self * self  # type: ignore[no-any-return]

    def __divmod__(self, other: Any) -> tuple[int, int]:
        return self // other, self % other

    def __abs__(self) -> int:
        return maximum(self, -self)

    def __le__(self, other: Any) -> bool:
        return _decided(other - self)

    def __ge__(self, other: Any) -> bool:
        return _decided(self - other)

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def __gt__(self, other: Any) -> bool:
        return not self <= other


def _order(monomial: Monomial) -> tuple[int, list[str]]:
    """Higher degrees first. Multiplying two monomials by a third keeps their order, as long division needs."""
    return -len(monomial), [atom.text for atom in monomial]


def _spell(terms: Terms, constant: int) -> str:
    parts = [(factor, [atom.text for atom in monomial]) for monomial, factor in terms.items()]
    parts = sorted(parts + [(constant, [])] * bool(constant), key=lambda part: part[0] < 0)
    texts = (
        ("- " if factor < 0 else "+ ") + " * ".join([str(abs(factor))] * (abs(factor) != 1 or not atoms) + atoms)
        for factor, atoms in parts
    )
    return re.sub(r"^- ", "-", " ".join(texts).removeprefix("+ "))


def _sum(first: Terms, second: Terms) -> Terms:
    return {key: first.get(key, 0) + second.get(key, 0) for key in {**first, **second}}


def _product(first: Terms, second: Terms) -> Terms:
    terms: dict[Monomial, Any] = {}
    for left, a in first.items():
        for right, b in second.items():
            key = tuple(sorted(left + right, key=lambda atom: atom.text)) if left and right else left or right
            terms[key] = terms.get(key, 0) + a * b
    return terms


def _is_by_number(atom: Atom) -> bool:
    return atom.kind == "//" and type(atom.operands[1]) is int


@remembered
def _by_number(size: int, divisor: int) -> int:
    if not isinstance(size, FreeSize):
        return size // divisor
    if divisor < 0:
        return _by_number(-size, -divisor)
    if all(factor < 0 for factor in size.terms.values()):
        return -_by_number(divisor - 1 - size, divisor)
    whole = size._with({key: factor // divisor for key, factor in size._terms_of(size).items()})
    rest = size - whole * divisor
    low, high = limits(rest)
    if not isinstance(rest, FreeSize) or low // divisor == high // divisor:
        return whole + low // divisor
    if (common := math.gcd(divisor, *rest.terms.values())) > 1:
        reduced = rest._with({key: factor // common for key, factor in rest._terms_of(rest).items()})
        return whole + _by_number(reduced, divisor // common)
    inner = rest - rest.constant
    if isinstance(inner, FreeSize) and inner.atom and _is_by_number(inner.atom):
        dividend, first = inner.atom.operands
        return whole + _by_number(dividend + rest.constant * first, first * divisor)
    return whole + _as_one_quotient(FreeSize.of(size.unknowns, "//", rest, divisor))


def _as_one_quotient(size: FreeSize) -> int:
    """`(a * x + b) // c`, if nested quotients and extremes of one unknown come to that, as after padding by strides."""
    assert size.atom
    is_nested = any(atom.kind != "unknown" for monomial in size.atom.operands[0].terms for atom in monomial)
    if not (is_nested and len(names := names_in(size)) == 1 and (cycle := _cycle(size))):
        return size
    (factor, divisor), tried = cycle.slope.as_integer_ratio(), np.arange(cycle.period)
    values = substitute(size, dict.fromkeys(names, tried), _ON_ARRAYS)
    offset = int(np.max(values * divisor - factor * tried))
    if np.any((factor * tried + offset) // divisor != values):
        return size
    return (FreeSize.of(size.unknowns, "unknown", *names) * factor + offset) // divisor


def _long_division(size: int, divisor: FreeSize) -> tuple[int, int]:
    quotient, rest, (leading, factor) = 0, size, next(iter(divisor.terms.items()))
    while isinstance(rest, FreeSize):
        monomial, multiple = next(iter(rest.terms.items()))
        if multiple % factor or any(monomial.count(atom) < leading.count(atom) for atom in leading):
            break
        atoms = list(monomial)
        for atom in leading:
            atoms.remove(atom)
        part = rest._with({tuple(atoms): multiple // factor})
        quotient, rest = quotient + part, rest - part * divisor
    return quotient, rest


def divides(divisor: int, size: int) -> bool:
    """Whether the quotient is a whole number, and the same one, for all values of the unknowns."""
    if not isinstance(divisor, FreeSize):
        return not isinstance(size, FreeSize) and size % divisor == 0
    quotient, rest = _long_division(size, divisor)
    return rest == 0 and not isinstance(quotient, FreeSize)


def _by_size(size: int, divisor: FreeSize) -> int:
    """Divides by a free size. Mostly nothing is left over, as when a reshape has -1 for one size."""
    quotient, rest = _long_division(size, divisor)
    if rest == 0:
        return quotient
    if not divisor.unknowns.require(divisor, 1, None):
        divisor.refuse()
    return FreeSize.of(divisor.unknowns, "//", size, divisor)


def minimum(first: int, second: int) -> int:
    low, high = limits(difference := second - first)
    if not isinstance(difference, FreeSize) or low >= 0 or high <= 0:
        return first if low >= 0 else second
    return FreeSize.of(difference.unknowns, "min", first, second)


def maximum(first: int, second: int) -> int:
    low, high = limits(difference := second - first)
    if not isinstance(difference, FreeSize) or low >= 0 or high <= 0:
        return second if low >= 0 else first
    return FreeSize.of(difference.unknowns, "max", first, second)


def _decided(size: int) -> bool:
    """Whether the size is at least 0. Raises `NeedsFixedSize` if that depends on the unknowns."""
    if isinstance(size, FreeSize) and not size.unknowns.settle(size):
        raise NeedsFixedSize(f"what it does depends on the sign of {size}", names_in(size))
    return limits(size)[0] >= 0


def names_in(*sizes: object) -> frozenset[str]:
    atoms = (atom for size in sizes if isinstance(size, FreeSize) for monomial in size.terms for atom in monomial)
    return frozenset().union(*(atom.operands if atom.kind == "unknown" else names_in(*atom.operands) for atom in atoms))


_FUNCTIONS: Mapping[str, Callable[[Any, Any], Any]] = {"//": lambda a, b: a // b, "min": minimum, "max": maximum}


_ON_ARRAYS = {**_FUNCTIONS, "min": np.minimum, "max": np.maximum}


def substitute(size: int, values: Mapping[str, Any], functions: Mapping[str, Any] = _FUNCTIONS) -> int:
    """The size with numbers, or other sizes, in place of some unknowns."""
    if not isinstance(size, FreeSize):
        return size

    def value(atom: Atom) -> Any:
        if atom.kind == "unknown":
            return values[atom.operands[0]] if atom.operands[0] in values else size._with({(atom,): 1})
        return functions[atom.kind](*(substitute(each, values, functions) for each in atom.operands))

    return sum((math.prod(map(value, key)) * factor for key, factor in size.terms.items()), size.constant)


@remembered
def limits(size: int) -> tuple[int, int]:
    """The least and the greatest value that it can have, as far as can be told."""
    if not isinstance(size, FreeSize):
        return size, size
    low, high = size.unknowns.required_of(size)
    return max(low, _least(size)), min(high, -_least(-size))


def _limits_of_atom(atom: Atom, unknowns: Unknowns) -> tuple[int, int]:
    low, high = unknowns.required_of(FreeSize(unknowns, {(atom,): 1}))
    if atom.kind == "unknown":
        return low, high
    first, second = map(limits, atom.operands)
    corners = [_FUNCTIONS[atom.kind](a, max(b, 1) if atom.kind == "//" else b) for a in first for b in second]
    return max(low, min(corners)), min(high, max(corners))


class _Cycle(NamedTuple):
    """When its one unknown grows by `period`, a size grows by `period * slope`. Its extremes lie near the ends."""

    period: int
    slope: Fraction


def _cycle(size: int) -> _Cycle | None:
    period, slope = 1, Fraction()
    for (atom, *others), factor in size.terms.items() if isinstance(size, FreeSize) else ():
        own = _Cycle(1, Fraction(1))
        if atom.kind != "unknown":
            first, second = map(_cycle, atom.operands)
            if not first or not second:
                return None
            if _is_by_number(atom):
                part = first.slope / atom.operands[1]
                own = _Cycle(math.lcm(first.period, part.denominator), part)
            elif atom.kind != "//" and first.slope == second.slope:
                own = _Cycle(math.lcm(first.period, second.period), first.slope)
            else:
                return None
        period, slope = math.lcm(period, own.period), slope + own.slope * factor
        if others or max(period, abs(factor), abs(size.constant)) > _LONGEST_CYCLE:  # type: ignore[attr-defined]
            return None
    return _Cycle(period, slope)


def _least(size: int) -> int:
    """A lower bound on the size: the best of several estimates, each of which is safe."""
    if not isinstance(size, FreeSize):
        return size
    terms, estimates = size._terms_of(size), []
    if len(size.terms) > 1 and len(names := names_in(size)) == 1 and (cycle := _cycle(size)):
        low, high = size.unknowns.required_of(FreeSize.of(size.unknowns, "unknown", *names))
        steps = np.arange(min(cycle.period, high - low + 1))
        tried = np.concatenate([low + steps, high - steps])
        estimates.append(int(np.min(substitute(size, dict.fromkeys(names, tried), _ON_ARRAYS))))
    single = [(key[0], factor) for key, factor in size.terms.items() if len(key) == 1]
    extremes = [(atom, factor) for atom, factor in single if atom.kind in ("min", "max")]
    if 0 < len(extremes) <= _MOST_EXTREMES and len(size.terms) > 1:
        atom, factor = extremes[0]
        rest = size._with({**terms, (atom,): 0})
        pick = min if (atom.kind == "min") == (factor > 0) else max
        estimates.append(pick(_least(rest + side * factor) for side in atom.operands))
    # A quotient is its exact value less a fraction, so that it can cancel against its dividend.
    relaxed = terms
    while quotients := [key[0] for key in relaxed if relaxed[key] and len(key) == 1 and _is_by_number(key[0])]:
        atom = max(quotients, key=lambda atom: len(atom.text))
        (dividend, divisor), factor = atom.operands, relaxed[atom,]
        exact = _product(size._terms_of(dividend), {(): Fraction(factor, divisor)})
        relaxed = _sum({**relaxed, (atom,): 0}, _sum(exact, {(): Fraction(max(factor, 0) * (1 - divisor), divisor)}))
    estimates += [_least_of_polynomial(each, size.unknowns) for each in [terms] + [relaxed] * (relaxed is not terms)]
    return max(estimates)


def _least_of_polynomial(terms: Terms, unknowns: Unknowns) -> int:
    """With each atom written as its least value plus an excess, only terms with negative factors can lower the sum."""
    ranges = {atom: _limits_of_atom(atom, unknowns) for key in terms for atom in key}
    shifted: Terms = {}
    for key, factor in terms.items():
        start: Terms = {(): factor}
        shifted = _sum(shifted, functools.reduce(_product, ({(a,): 1, (): ranges[a][0]} for a in key), start))
    lowered = (
        factor * math.prod(ranges[atom][1] - ranges[atom][0] for atom in key)
        for key, factor in shifted.items()
        if factor < 0 or not key
    )
    return math.ceil(sum(lowered))
