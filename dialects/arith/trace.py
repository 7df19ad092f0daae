"""Lets a scalar computation be written as arithmetic. Each operator on a `Scalar` inserts one op.

    (x.to(I32) - zero_point).clip(low, high).to(I8)

Python numbers take the type of the other operand. Operators are signed. `clip` and the operators read the same
on NumPy arrays, so a formula can serve both an op's semantics and its lowering. A vector or a tensor of static shape
can stand for a scalar.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.builtin import ops_gen as builtin

BinaryOp = Callable[[ir.Value, ir.Value], ir.Operation]


def constant(builder: ir.Builder, value: Any, type: ir.Type) -> ir.Value:
    """A scalar constant, or one that fills a vector or a tensor."""
    if isinstance(type, ir.ShapedType):
        return builder.value(arith.ConstantOp(value=ir.DenseElements(type, value)))
    if isinstance(value, ir.FreeSize) and isinstance(type, ir.FloatType):
        return Scalar(builder, constant(builder, value, ir.I64)).to(type).value
    return builder.value(arith.ConstantOp(value=ir.scalar_attribute(value, type)))


def as_value(builder: ir.Builder, size: int | ir.Value) -> ir.Value:
    """A size as an index value, whether or not it is a constant."""
    return size if isinstance(size, ir.Value) else constant(builder, size, ir.INDEX)


def constant_tensor(builder: ir.Builder, array: Any, element: ir.Type) -> ir.Value:
    return builder.value(arith.ConstantOp(value=ir.DenseElements.of(array, element)))


def _operator(
    on_integers: BinaryOp, on_floats: BinaryOp | None = None, reflected: bool = False
) -> Callable[[Scalar, Operand], Scalar]:
    def apply(self: Scalar, other: Operand) -> Scalar:
        build = on_floats if on_floats and self.is_float else on_integers
        operands = (self.value, self.like(other).value)
        return self.emit(build(*(operands[::-1] if reflected else operands)))

    return apply


def _comparison(on_integers: Any, on_floats: Any) -> Callable[[Scalar, Operand], Scalar]:
    return _operator(
        lambda lhs, rhs: arith.CmpiOp(lhs, rhs, predicate=on_integers),
        lambda lhs, rhs: arith.CmpfOp(lhs, rhs, predicate=on_floats),
    )


@dataclass(frozen=True, eq=False)
class Scalar:
    builder: ir.Builder
    value: ir.Value

    # NumPy numbers on the left defer to the reflected operators.
    __array_ufunc__ = None

    @property
    def type(self) -> ir.Type:
        return self.value.type

    @property
    def element(self) -> ir.Type:
        return ir.element_type(self.type)

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, ir.FloatType)

    def emit(self, op: ir.Operation) -> Scalar:
        return Scalar(self.builder, self.builder.value(op))

    def apply(self, op: Callable[..., ir.Operation], *others: Operand) -> Scalar:
        """Any op whose result type is inferred, such as `x.apply(math.RoundOp)`."""
        return self.emit(op(self.value, *(self.like(other).value for other in others)))

    def like(self, other: Operand, type: ir.Type | None = None) -> Scalar:
        """`other` as a scalar. A number gets `type`, or else this one's."""
        if isinstance(other, Scalar):
            return other
        if isinstance(other, ir.Value):
            return Scalar(self.builder, other)
        return Scalar(self.builder, constant(self.builder, other, ir.with_element(self.type, type or self.element)))

    __add__ = __radd__ = _operator(arith.AddiOp, arith.AddfOp)
    __mul__ = __rmul__ = _operator(arith.MuliOp, arith.MulfOp)
    __sub__ = _operator(arith.SubiOp, arith.SubfOp)
    __rsub__ = _operator(arith.SubiOp, arith.SubfOp, reflected=True)
    __truediv__ = _operator(arith.DivsiOp, arith.DivfOp)
    __rtruediv__ = _operator(arith.DivsiOp, arith.DivfOp, reflected=True)
    __mod__ = _operator(arith.RemsiOp, arith.RemfOp)
    __lshift__ = _operator(arith.ShliOp)
    __rlshift__ = _operator(arith.ShliOp, reflected=True)
    __rshift__ = _operator(arith.ShrsiOp)
    __and__ = _operator(arith.AndiOp)
    __or__ = _operator(arith.OriOp)
    __xor__ = _operator(arith.XoriOp)
    __lt__ = _comparison("slt", "olt")
    __le__ = _comparison("sle", "ole")
    __gt__ = _comparison("sgt", "ogt")
    __ge__ = _comparison("sge", "oge")
    equals = _comparison("eq", "oeq")
    differs = _comparison("ne", "une")
    maximum = _operator(arith.MaxsiOp, arith.MaximumfOp)
    minimum = _operator(arith.MinsiOp, arith.MinimumfOp)

    def __neg__(self) -> Scalar:
        return self.apply(arith.NegfOp) if self.is_float else 0 - self

    def __invert__(self) -> Scalar:
        return self ^ (1 if self.element == ir.I1 else -1)

    def is_nan(self) -> Scalar:
        return self.differs(self)

    def bitcast(self, type: ir.Type) -> Scalar:
        return self.emit(arith.BitcastOp(self.value, ir.with_element(self.type, type)))

    def clip(self, low: Operand, high: Operand) -> Scalar:
        return self.maximum(low).minimum(high)

    def select(self, if_true: Operand, if_false: Operand) -> Scalar:
        """Chooses by this condition. One of the two must be a `Scalar`."""
        typed = if_true if isinstance(if_true, Scalar) else if_false
        assert isinstance(typed, Scalar)
        return self.apply(arith.SelectOp, typed.like(if_true), typed.like(if_false))

    def to(self, type: ir.Type, unsigned: bool = False) -> Scalar:
        """Converts the value. An integer counts as unsigned if its type or the flag says so, or if it is `i1`."""
        source, type = self.element, ir.element_type(type)
        if source == type:
            return self
        if isinstance(source, ir.IntegerType) and source.prefix != "i":
            return self._reinterpret(ir.IntegerType(source.width)).to(type, unsigned or source.unsigned)
        if isinstance(type, ir.IntegerType) and type.prefix != "i":
            return self.to(ir.IntegerType(type.width), unsigned or (self.is_float and type.unsigned))._reinterpret(type)
        if type == ir.INDEX and (unsigned or source == ir.I1) and source != ir.I64:
            return self.to(ir.I64, unsigned=True).to(type)
        return self.emit(_cast(source, type, unsigned or source == ir.I1)(self.value, ir.with_element(self.type, type)))

    def _reinterpret(self, type: ir.Type) -> Scalar:
        return self.emit(builtin.UnrealizedConversionCastOp([self.value], [ir.with_element(self.type, type)]))


Operand = Scalar | ir.Value | int | float


def applying(op: Callable[..., ir.Operation]) -> Callable[..., Scalar]:
    """The formula that is this one op."""
    return lambda first, *others: first.apply(op, *others)


def _cast(source: ir.Type, target: ir.Type, unsigned: bool) -> Callable[[ir.Value, ir.Type], ir.Operation]:
    match source, target:
        case ir.IntegerType(width), ir.IntegerType(new_width):
            return arith.TrunciOp if new_width < width else arith.ExtuiOp if unsigned else arith.ExtsiOp
        case ir.FloatType(_, width), ir.FloatType(_, new_width):
            return arith.TruncfOp if new_width < width else arith.ExtfOp
        case ir.IntegerType(), ir.FloatType():
            return arith.UitofpOp if unsigned else arith.SitofpOp
        case ir.FloatType(), ir.IntegerType():
            return arith.FptouiOp if unsigned else arith.FptosiOp
    return arith.IndexCastOp
