"""The regions of named ops, which their text leaves out."""

import operator
from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.named import NAMED
from qfuse.dialects.math import ops_gen as math


def _add(lhs: Scalar, rhs: Scalar) -> Scalar:
    return lhs | rhs if lhs.type == ir.I1 else lhs + rhs


# Each takes the inputs' elements, already in the output's type, and then the output's.
_FOLDS: dict[str, Callable[..., Scalar]] = {
    "products": lambda lhs, rhs, total: _add(total, lhs * rhs),
    "centred_products": lambda lhs, rhs, lhs_zero, rhs_zero, total: total + (lhs - lhs_zero) * (rhs - rhs_zero),
    "sum": lambda value, total: _add(total, value),
    "max": lambda value, total: total.maximum(value),
    "min": lambda value, total: total.minimum(value),
}
_OPS: dict[str, Callable[..., ir.Operation]] = {
    **dict(exp=math.ExpOp, log=math.LogOp, abs=math.AbsfOp, ceil=math.CeilOp, floor=math.FloorOp, round=math.RoundOp),
    **dict(sqrt=math.SqrtOp, rsqrt=math.RsqrtOp, tanh=math.TanhOp, erf=math.ErfOp, powf=math.PowfOp),
    **dict(negf=arith.NegfOp, div_unsigned=arith.DivuiOp, select=arith.SelectOp),
}
_FORMULAS: dict[str, Callable[..., Scalar]] = {
    "add": _add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "reciprocal": lambda value: 1 / value,
    "square": lambda value: value * value,
    **dict.fromkeys(("max", "max_signed"), Scalar.maximum),
    **dict.fromkeys(("min", "min_signed"), Scalar.minimum),
    "max_unsigned": lambda lhs, rhs: lhs.apply(arith.MaximumfOp if lhs.is_float else arith.MaxuiOp, rhs),
    "min_unsigned": lambda lhs, rhs: lhs.apply(arith.MinimumfOp if lhs.is_float else arith.MinuiOp, rhs),
}


def implicit_body(mnemonic: str, elements: Sequence[ir.Type], unsigned: bool, location: ir.Location) -> ir.Region:
    """`elements` has a type for each operand. `unsigned` says how integer inputs are converted."""
    block = ir.Block(elements)
    builder = ir.Builder(block, location=location)
    *inputs, output = (Scalar(builder, argument) for argument in block.arguments)
    if mnemonic != "select":
        # A pool's second input has only a shape.
        inputs = [value.to(output.type, unsigned) for value in inputs[: 1 if mnemonic.startswith("pooling") else None]]
    if mnemonic in NAMED:
        result = _FOLDS[NAMED[mnemonic].body](*inputs, output)
    elif mnemonic in _OPS:
        result = inputs[0].apply(_OPS[mnemonic], *inputs[1:])
    else:
        result = _FORMULAS[mnemonic](*inputs) if mnemonic in _FORMULAS else inputs[0]
    builder.add(linalg.YieldOp([result.value]))
    return ir.Region(block)
