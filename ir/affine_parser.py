"""Parses affine maps and expressions."""

from collections.abc import Callable

from qfuse.ir import affine
from qfuse.ir.affine import AffineExpr, AffineMap
from qfuse.ir.scanner import Scanner

_OPERATORS: dict[str, Callable[[AffineExpr, AffineExpr], AffineExpr]] = {
    "*": AffineExpr.__mul__,
    "floordiv": AffineExpr.__floordiv__,
    "ceildiv": AffineExpr.ceildiv,
    "mod": AffineExpr.__mod__,
}


def parse_map(scanner: Scanner) -> AffineMap:
    """`<(d0, d1)[s0] -> (d0 + s0, d1 mod 2)>`"""
    scanner.expect("<")
    start = scanner.position
    dimensions = scanner.delimited("(", scanner.name, ")")
    symbols = scanner.delimited("[", scanner.name, "]") if scanner.at("[") else []
    names = dict(zip(dimensions + symbols, affine.dims(len(dimensions)) + affine.symbols(len(symbols)), strict=True))
    if len(names) != len(dimensions + symbols):
        raise scanner.error("redefinition of identifier", start)

    def variable() -> AffineExpr:
        start, name = scanner.position, scanner.name()
        if name not in names:
            raise scanner.error("use of undeclared identifier", start)
        return names[name]

    scanner.expect("->")
    results = scanner.delimited("(", lambda: _parse_expression(scanner, variable), ")")
    scanner.expect(">")
    return AffineMap(len(dimensions), tuple(results), len(symbols))


def _parse_expression(scanner: Scanner, variable: Callable[[], AffineExpr]) -> AffineExpr:
    """`variable` reads an operand that is not a number."""

    def checked(value: AffineExpr) -> AffineExpr:
        if any(
            type(number) is int and abs(number) > 2**63
            for number in (value.constant, *(factor for _, factor in value.terms))
        ):
            raise scanner.error("constant too large for index")
        return value

    def total() -> AffineExpr:
        parts = [product(atom())]
        while sign := scanner.accept("+") - scanner.accept("-"):
            parts.append(product(atom()) * sign)
        return checked(AffineExpr.sum(parts))

    def product(left: AffineExpr) -> AffineExpr:
        while operator := next(filter(scanner.accept, _OPERATORS), None):
            start, right = scanner.position, atom()
            if right.dimensions and (operator != "*" or left.dimensions):
                raise scanner.error(f"non-affine expression: '{operator}' needs a constant or symbolic operand", start)
            left = checked(_OPERATORS[operator](left, right))
            scanner.check_depth(left.depth)
        return left

    def atom() -> AffineExpr:
        if scanner.accept("-"):
            with scanner.nested():
                return atom() * -1
        if scanner.accept("("):
            with scanner.nested():
                value = total()
            scanner.expect(")")
            return value
        return AffineExpr.of(scanner.size()) if scanner.at(tuple("?0123456789")) else variable()

    return total()
