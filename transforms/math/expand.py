"""Math and arith ops in; only those that are instructions out. No expansion branches, so each one vectorizes."""

from collections.abc import Callable
from math import inf
from typing import Any

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.semantics import width_of
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.math.hints import SOFTMAX_POWER
from qfuse.transforms.math import exponentials, floats, integers, trigonometry
from qfuse.transforms.math.fusing import after_float_sums, fuse_multiply_adds

Expansions = dict[type[ir.Operation], Callable[..., Scalar]]


@floats.in_float64
def _remainder(x: Scalar, y: Scalar) -> Scalar:
    """Long division of f32 numbers, 28 bits at a step, each of which is exact in f64."""
    rest = x
    for exponent in range(252, -1, -28):
        divisor = y * 2.0**exponent
        rest -= floats.truncate(rest / divisor) * divisor
    return ((floats.magnitude(y).equals(inf)) & (floats.magnitude(x) < inf)).select(x, floats.copysign(rest, x))


# These get their accuracy from f64, which has no wider type to lean on.
_UP_TO_F32: Expansions = {
    math.SinOp: trigonometry.sin,
    math.CosOp: trigonometry.cos,
    math.TanOp: trigonometry.tan,
    math.FmaOp: floats.in_float64(lambda a, b, c: a * b + c),
    arith.RemfOp: _remainder,
}
_FLOATS: Expansions = {
    math.ExpOp: exponentials.exp,
    math.Exp2Op: exponentials.exp2,
    math.Expm1Op: exponentials.expm1,
    math.TanhOp: exponentials.tanh,
    math.LogOp: exponentials.log,
    math.Log2Op: exponentials.log2,
    math.Log10Op: exponentials.log10,
    math.Log1pOp: exponentials.log1p,
    math.PowfOp: exponentials.power,
    math.CbrtOp: exponentials.cube_root,
    math.AtanOp: trigonometry.atan,
    math.Atan2Op: trigonometry.atan2,
    math.ErfOp: trigonometry.erf,
    math.RsqrtOp: lambda x: 1 / x.apply(math.SqrtOp),
    math.CopysignOp: floats.copysign,
    math.TruncOp: floats.truncate,
    **_UP_TO_F32,
}
_INTEGERS: Expansions = {
    arith.FloordivsiOp: integers.floor_divide,
    arith.CeildivsiOp: integers.ceil_divide,
    arith.CeildivuiOp: integers.ceil_divide_unsigned,
    math.CttzOp: integers.trailing_zeros,
    math.CtpopOp: integers.population_count,
}
_OTHERS: list[type[ir.Operation]] = [arith.MulsiExtendedOp, arith.MuluiExtendedOp, arith.IndexCastuiOp]
_PATTERNS = ir.Patterns()


def expand_math(function: ir.Operation, fma: bool) -> None:
    written = {op: set(op.body.block) for op in after_float_sums(function)} if fma else {}
    names = {op.DEFINITION.name for op in (*_FLOATS, *_INTEGERS, *_OTHERS)}
    ir.convert(function, ir.ConversionTarget(illegal=names), _PATTERNS)
    for op, own in written.items():
        fuse_multiply_adds(dict.fromkeys(step for step in op.body.block if step not in own))


def _operands(op: ir.Operation, builder: ir.Builder) -> list[Scalar]:
    type = op.operands[0].type
    if isinstance(type, ir.UnrankedType) or (isinstance(type, ir.ShapedType) and not type.is_static):
        raise op.error(f"can be expanded only for scalars and static shapes, not '{type}'")
    return [Scalar(builder, operand) for operand in op.operands]


@_PATTERNS.on(*_FLOATS)
def _expand_on_floats(op: ir.Operation, rewriter: ir.Rewriter) -> ir.Replacement:
    element = ir.element_type(op.results[0].type)
    if width_of(element) > (32 if type(op) in _UP_TO_F32 else 64):
        raise op.error(f"cannot be expanded for '{element}'")
    operands = (operand.to(ir.F64 if element == ir.F64 else ir.F32) for operand in _operands(op, rewriter))
    is_weight = isinstance(op, math.ExpOp) and element == ir.F32 and SOFTMAX_POWER in op.attributes
    return (exponentials.softmax_power if is_weight else _FLOATS[type(op)])(*operands).to(element).value


@_PATTERNS.on(*_INTEGERS)
def _expand_on_integers(op: ir.Operation, rewriter: ir.Rewriter) -> ir.Replacement:
    return _INTEGERS[type(op)](*_operands(op, rewriter)).value


@_PATTERNS.on(arith.MulsiExtendedOp, arith.MuluiExtendedOp)
def _expand_product(op: Any, rewriter: ir.Rewriter) -> ir.Replacement:
    lhs, rhs = _operands(op, rewriter)
    if width_of(lhs.type) > 32 and width_of(lhs.type) % 2:
        return None
    return [half.value for half in integers.extended_product(lhs, rhs, isinstance(op, arith.MuluiExtendedOp))]


@_PATTERNS.on(arith.IndexCastuiOp)
def _expand_index_cast(op: arith.IndexCastuiOp, rewriter: ir.Rewriter) -> ir.Replacement:
    (operand,) = _operands(op, rewriter)
    return operand.to(op.result.type, unsigned=True).value
