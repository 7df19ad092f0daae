"""The regions of named ops, which their text leaves out."""

import operator
from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.named import NAMED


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
_BINARY: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "add": _add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "max": Scalar.maximum,
    "min": Scalar.minimum,
}


def implicit_body(mnemonic: str, elements: Sequence[ir.Type], unsigned: bool, location: ir.Location) -> ir.Region:
    """`elements` has a type for each operand. `unsigned` says how integer inputs are converted."""
    block = ir.Block(elements)
    builder = ir.Builder(block, location=location)
    *inputs, output = (Scalar(builder, argument) for argument in block.arguments)
    # A pool's second input has only a shape.
    inputs = [value.to(output.type, unsigned) for value in (inputs[:1] if mnemonic.startswith("pooling") else inputs)]
    if mnemonic in NAMED:
        result = _FOLDS[NAMED[mnemonic].body](*inputs, output)
    else:
        result = _BINARY[mnemonic](*inputs) if mnemonic in _BINARY else inputs[0]
    builder.add(linalg.YieldOp([result.value]))
    return ir.Region(block)
