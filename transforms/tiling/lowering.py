"""Named linalg ops to generics, affine ops to arith, and the sizes of results to those of operands."""

import functools

from qfuse import ir
from qfuse.dialects.affine import ops_gen as affine
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.trace import Scalar, constant
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.interface import generalize, is_structured
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.ir.affine import Compound
from qfuse.transforms.tiling.emitter import Emitter
from qfuse.transforms.tiling.indices import AffineOp, Indices


def generalize_named_ops(root: ir.Operation) -> None:
    for op in reversed(list(root.walk())):
        if is_structured(op) and not isinstance(op, linalg.GenericOp):
            op.replace_with(generalize(ir.Builder.before(op), op).results)


def resolve_dims(root: ir.Operation) -> None:
    for op in list(root.walk()):
        if isinstance(op, tensor.DimOp) and isinstance(op.source.owner, ir.Operation):
            resolve_dim(op)


def resolve_dim(op: tensor.DimOp) -> None:
    indices = Indices()
    size = indices.of(op.result)
    if indices.atom_of(size) is not op.result:
        op.replace_with([Emitter(ir.Builder.before(op), indices).value(size)])


def lower_affine(root: ir.Operation) -> None:
    for op in list(root.walk()):
        if isinstance(op, AffineOp):
            results = (_expand(ir.Builder.before(op), op, result) for result in op.map.results)
            extreme = Scalar.maximum if isinstance(op, affine.MaxOp) else Scalar.minimum
            op.replace_with([functools.reduce(extreme, results).value])


def _expand(builder: ir.Builder, op: AffineOp, expression: ir.AffineExpr) -> Scalar:
    parts = []
    for term, factor in expression.terms:
        if isinstance(term, Compound):
            part = _combine(term.kind, _expand(builder, op, term.lhs), _expand(builder, op, term.rhs))
        else:
            part = Scalar(builder, op.operands[term.position + (op.map.dimension_count if term.kind == "s" else 0)])
        parts.append(part if factor == 1 else part * factor)
    if expression.constant or not parts:
        parts.append(Scalar(builder, constant(builder, expression.constant, ir.INDEX)))
    return sum(parts[1:], parts[0])


def _combine(kind: str, lhs: Scalar, rhs: Scalar) -> Scalar:
    """A divisor is positive. The remainder has the dividend's sign, and so shows which way the quotient was rounded."""
    if kind == "*":
        return lhs * rhs
    remainder = lhs.apply(arith.RemsiOp, rhs)
    if kind == "mod":
        return (remainder < 0).select(remainder + rhs, remainder)
    quotient = lhs / rhs
    if kind == "floordiv":
        return (remainder < 0).select(quotient - 1, quotient)
    return (remainder > 0).select(quotient + 1, quotient)
