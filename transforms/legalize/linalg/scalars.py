"""What each arith and math op is in mhlo, on whole tensors."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import mnemonic

# For each mhlo op, those that do the same. One that ends in `ui` takes its integers to be unsigned.
_ALIKE = {
    "add": "addf addi",
    "subtract": "subf subi",
    "multiply": "mulf muli",
    "divide": "divf divsi divui",
    "remainder": "remf remsi remui",
    "maximum": "maximumf maxnumf maxsi maxui",
    "minimum": "minimumf minnumf minsi minui",
    "negate": "negf",
    "abs": "absf absi",
    "power": "powf",
    "and": "andi",
    "or": "ori",
    "xor": "xori",
    "shift_left": "shli",
    "shift_right_arithmetic": "shrsi",
    "shift_right_logical": "shrui",
    "count_leading_zeros": "ctlz",
    "popcnt": "ctpop",
    "round_nearest_afz": "round",
    "round_nearest_even": "roundeven",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "sine": "sin",
    "cosine": "cos",
    **{name: name for name in ("atan2", "cbrt", "ceil", "erf", "floor", "log", "rsqrt", "sqrt", "tan", "tanh")},
}
COUNTERPARTS: dict[str, Any] = {
    name: mhlo.DIALECT.ops[f"mhlo.{own}"] for own, names in _ALIKE.items() for name in names.split()
}
_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "select": Tensor.select,
    "fma": lambda a, b, c: a * b + c,
    "atan": lambda x: x.apply(mhlo.Atan2Op, 1),
    "exp2": lambda x: x.like(2).apply(mhlo.PowerOp, x),
    "log2": lambda x: x.apply(mhlo.LogOp) / math.log(2),
    "log10": lambda x: x.apply(mhlo.LogOp) / math.log(10),
    "trunc": lambda x: x.compare("LT", 0).select(x.apply(mhlo.CeilOp), x.apply(mhlo.FloorOp)),
}
_CASTS = ("extf", "truncf", "extsi", "trunci", "sitofp", "fptosi", "index_cast")
_UNSIGNED_CASTS = ("extui", "uitofp", "index_castui")
_OPPOSITES = {"ueq": "one", "une": "oeq", "ugt": "ole", "uge": "olt", "ult": "oge", "ule": "ogt", "uno": "ord"}


def refuse(op: ir.Operation, detail: str = "") -> NoReturn:
    raise ir.Error(f"StableHLO has no counterpart of '{op.name}'{detail}", op.location)


def element_of(value: ir.Value) -> ir.Type:
    """StableHLO has no `index`."""
    return ir.I64 if (element := ir.element_type(value.type)) == ir.INDEX else element


def compute(builder: ir.Builder, op: Any, *operands: Tensor) -> Tensor:
    """The operands have one shape."""
    name, element = mnemonic(op), element_of(op.results[0]) if len(op.results) == 1 else refuse(op)
    if name == "constant":
        return Tensor.of(builder, op.result.known, ir.I64 if op.result.constant is None else element).to(element)
    if name in COUNTERPARTS:
        first, *others = map(_unsigned, operands) if name.endswith("ui") else operands
        return first.apply(COUNTERPARTS[name], *others).bitcast(element)
    if name in _FORMULAS:
        return _FORMULAS[name](*operands)
    if name in ("bitcast", "unrealized_conversion_cast"):
        return operands[0].bitcast(element)
    if name in ("cmpf", "cmpi") and op.predicate not in ("true", "false"):
        return _compare(op.predicate, *operands)
    if name == "fptoui" and isinstance(element, ir.IntegerType):
        return operands[0].to(ir.IntegerType(element.width, "ui")).bitcast(element)
    if name in _UNSIGNED_CASTS:
        return _unsigned(operands[0]).to(element)
    if name not in _CASTS:
        refuse(op)
    # As a signed number, a true bit is -1.
    x = -operands[0].to(ir.I8) if operands[0].element == ir.I1 else operands[0]
    return (x.apply(mhlo.AndOp, 1) if name == "trunci" and element == ir.I1 else x).to(element)


def _unsigned(x: Tensor) -> Tensor:
    return x.bitcast(ir.IntegerType(x.element.width, "ui")) if x.element != ir.I1 else x  # type: ignore[attr-defined]


def _compare(predicate: str, lhs: Tensor, rhs: Tensor) -> Tensor:
    if lhs.is_float and predicate in _OPPOSITES:
        return _compare(_OPPOSITES[predicate], lhs, rhs).apply(mhlo.NotOp)
    if predicate == "ord":
        return lhs.compare("EQ", lhs).apply(mhlo.AndOp, rhs.compare("EQ", rhs))
    if predicate == "one":
        return lhs.compare("LT", rhs).apply(mhlo.OrOp, lhs.compare("GT", rhs))
    if predicate.startswith("u"):
        lhs, rhs = _unsigned(lhs), _unsigned(rhs)
    direction: Any = predicate[-2:].upper()
    return lhs.compare(direction, rhs)
