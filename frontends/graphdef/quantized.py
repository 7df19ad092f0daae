"""TensorFlow's FakeQuant ops, which become `quant.fake_quant`, and its Uniform ops, which stay in the tf dialect."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import products
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.quant import ops_gen as quant
from qfuse.dialects.tf import ops_gen as tf
from qfuse.dialects.tf import types, uniform
from qfuse.frontends.traced import Handler, Operators

OPERATORS = Operators()
_QINTS: dict[ir.Type, ir.Type] = {storage: qint for qint, storage in types.STORAGE.items()}


@OPERATORS.of("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(
    x: Tensor, min: Tensor | float = -6, max: Tensor | float = 6, *, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    low, high = (ir.DenseElements.of(x.like(end).known("min and max"), ir.F32) for end in (min, max))
    return x.emit(quant.FakeQuantOp(x.value, min=low, max=high, num_bits=num_bits, narrow_range=narrow_range))


def _uniform(cls: type[ir.Operation]) -> Handler:
    """The graph's qints are held as their storage integers, so the op stands between casts."""
    definition = cls.DEFINITION

    def typed(tensor: Tensor, allowed: Sequence[str]) -> ir.Type:
        is_qint = allowed[0].startswith("!")
        return ir.with_element(
            tensor.value.type, _QINTS.get(tensor.element, tensor.element) if is_qint else tensor.element
        )

    def cast(tensor: Tensor, type: ir.Type) -> Tensor:
        return tensor if tensor.value.type == type else tensor.emit(tf.CastOp(tensor.value, type, Truncate=False))

    def handler(*inputs: Tensor, **attributes: Any) -> Tensor:
        x, slots = inputs[0], definition.operands.values()
        operands = [
            cast(each, typed(each, slot.types.elements)).value for each, slot in zip(inputs, slots, strict=True)
        ]
        element = attributes["Tout" if "Tout" in attributes else "T"]
        op = cls.create(operands, [x.typed(x.shape, _QINTS.get(element, element))])
        op.location = x.builder.location
        for name in attributes.keys() & definition.attrs.keys():
            value = attributes[name]
            op.set_declared(name, ir.ArrayAttr(tuple(map(ir.IntegerAttr, value))) if isinstance(value, list) else value)
        ir.verify(op)
        op.results[0].type = x.typed(_result_shape(op, inputs), op.results[0].shaped.element)
        result = x.emit(op)
        return cast(result, types.storage_type(result.value.type))

    return handler


def _result_shape(op: ir.Operation, inputs: Sequence[Tensor]) -> Sequence[int]:
    lhs, rhs = inputs[:2]
    if isinstance(op, uniform.Convolution):
        if op.batch_group_count != 1:
            raise lhs.error("unsupported attribute: batch_group_count")
        return products.convolved_shape(lhs, rhs, *uniform.geometry_of(op), op.feature_group_count)
    if isinstance(op, tf.UniformQuantizedDotOp | tf.UniformQuantizedDotHybridOp):
        if (lhs.rank, rhs.rank) != (2, 2) or lhs.shape[1] != rhs.shape[0]:
            raise lhs.error(f"cannot multiply matrices of shapes {list(lhs.shape)} and {list(rhs.shape)}")
        return lhs.shape[0], rhs.shape[1]
    return np.broadcast_shapes(lhs.shape, rhs.shape) if isinstance(op, tf.UniformQuantizedAddOp) else lhs.shape


OPERATORS.update({cls.DEFINITION.name.removeprefix("tf."): _uniform(cls) for cls in uniform.OPS})
