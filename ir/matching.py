"""What the functions that are generated from rules call."""

from collections.abc import Mapping, Sequence
from typing import Any

from qfuse.ir.attributes import DenseElements, StringAttr, compact, scalar_attribute
from qfuse.ir.core import Block, Operation, Region, Value, types_of
from qfuse.ir.rewrite import Rewriter
from qfuse.ir.types import Attribute, ShapedType, TensorType, Type, UnrankedType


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


def inputs_of(ops: Sequence[Operation]) -> list[Value]:
    """What some ops take from elsewhere. A value that they use twice is there twice."""
    return [value for op in ops for value in op.operands if value.owner not in ops]


def outlined(
    rewriter: Rewriter,
    cls: type[Operation],
    ops: Sequence[Operation],
    end: type[Operation],
    attributes: Mapping[str, Attribute | str],
) -> Sequence[Value]:
    inputs, results = inputs_of(ops), ops[-1].results
    inner = rewriter.inside(Block(types_of(inputs)))
    arguments, copies = iter(inner.block.arguments), dict[Value, Value]()
    for op in ops:
        copy = inner.add(op.clone(copies))
        for position, value in enumerate(op.operands):
            if value.owner not in ops:
                copy.set_operand(position, next(arguments))
    inner.add(end.create(copies[value] for value in results))
    given = {name: StringAttr(value) if isinstance(value, str) else value for name, value in attributes.items()}
    return rewriter.add(cls.create(inputs, types_of(results), given, [Region(inner.block)])).results
