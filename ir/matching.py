"""What the functions that are generated from rules call."""

from collections.abc import Mapping
from typing import Any

from qfuse.ir.attributes import DenseElements, compact, scalar_attribute
from qfuse.ir.core import Operation, Value
from qfuse.ir.rewrite import Rewriter
from qfuse.ir.types import ShapedType, TensorType, Type, UnrankedType


def is_splat(value: Value, number: float) -> bool:
    """Whether a value is a constant with this number in every element."""
    constant = value.constant
    return constant is not None and bool((compact(constant) == number).all())


def can_be_constant(type: Type) -> bool:
    return type.is_static if isinstance(type, ShapedType) else not isinstance(type, UnrankedType)


def constant(rewriter: Rewriter, cls: type[Operation], value: Any, type: Type) -> Value:
    """Where the op holds only tensors, a scalar type stands for the tensor of rank 0."""
    name, kind = next(iter(cls.DEFINITION.attrs.items()))
    if kind.storage == "elements" and not isinstance(type, ShapedType):
        type = TensorType((), type)
    attribute = DenseElements(type, value) if isinstance(type, ShapedType) else scalar_attribute(value, type)
    return rewriter.value(cls.create([], [type], {name: attribute}))


def changed(rewriter: Rewriter, op: Operation, type: Type, fields: Mapping[str, Any]) -> Value:
    """The result of a copy of `op` that has these operands and attributes instead of its own."""
    operands = [
        fields[name] if name in fields else rewriter.converted(value)
        for name in op.DEFINITION.operands
        for value in op.group(name)
    ]
    copy = op.create(operands, [type], op.attributes, (region.clone({}) for region in op.regions))
    for name in fields.keys() & op.DEFINITION.attrs:
        copy.set_declared(name, fields[name])
    copy.location = op.location
    return rewriter.value(copy)
