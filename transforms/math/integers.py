"""Integer ops that are made of simpler ones."""

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.semantics import width_of
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.math import ops_gen as math


def _shifted(x: Scalar, amount: int) -> Scalar:
    return x.apply(arith.ShruiOp, amount)


def floor_divide(lhs: Scalar, rhs: Scalar) -> Scalar:
    return lhs / rhs - ((lhs % rhs).differs(0) & ((lhs ^ rhs) < 0)).to(lhs.element)


def ceil_divide(lhs: Scalar, rhs: Scalar) -> Scalar:
    return lhs / rhs + ((lhs % rhs).differs(0) & ((lhs ^ rhs) >= 0)).to(lhs.element)


def ceil_divide_unsigned(lhs: Scalar, rhs: Scalar) -> Scalar:
    return lhs.apply(arith.DivuiOp, rhs) + lhs.apply(arith.RemuiOp, rhs).differs(0).to(lhs.element)


def extended_product(lhs: Scalar, rhs: Scalar, unsigned: bool) -> tuple[Scalar, Scalar]:
    width, element = width_of(lhs.type), lhs.element
    if width <= 32:
        product = lhs.to(ir.I64, unsigned) * rhs.to(ir.I64, unsigned)
        return product.to(element), (product >> width).to(element)
    half, mask = width // 2, 2 ** (width // 2) - 1
    (a, b), (c, d) = ((_shifted(factor, half), factor & mask) for factor in (lhs, rhs))
    middle = a * d + _shifted(b * d, half)
    high = a * c + _shifted(middle, half) + _shifted(b * c + (middle & mask), half)
    # Read as unsigned, a negative factor is too large by 2^width.
    return lhs * rhs, high if unsigned else high - (lhs < 0).select(rhs, 0) - (rhs < 0).select(lhs, 0)


def trailing_zeros(x: Scalar) -> Scalar:
    return width_of(x.type) - (~x & (x - 1)).apply(math.CtlzOp)


def population_count(x: Scalar) -> Scalar:
    """Adds neighbouring fields of 1, 2, 4, ... bits."""
    width, field = width_of(x.type), 1
    while field < width:
        mask = sum(1 << bit for bit in range(width) if bit // field % 2 == 0)
        mask -= 2**width * (mask >> (width - 1))
        x, field = (x & mask) + (_shifted(x, field) & mask), 2 * field
    return x
