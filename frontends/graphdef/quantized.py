"""TensorFlow's fake quantization, which becomes quant ops, and its Uniform ops, which stay in the tf dialect."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import products
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.quant import casts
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


@OPERATORS.of("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    x: Tensor,
    input_min: Tensor,
    input_max: Tensor,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Tensor:
    """Zero is stored as 0, and the step is the least with which both limits fit."""
    if not range_given or round_mode != "HALF_TO_EVEN" or not 2 <= num_bits <= 16:
        raise x.error("unsupported attributes: it needs range_given, HALF_TO_EVEN and from 2 to 16 bits")
    storage = ir.IntegerType(8 if num_bits <= 8 else 16, "i" if signed_input else "ui")
    least, most = ir.IntegerType(num_bits, storage.prefix).limits
    least += bool(signed_input and narrow_range)
    low, high = (x.like(end, ir.F32).known("input_min and input_max").ravel() for end in (input_min, input_max))
    steps = np.maximum(low / np.float32(least) if least else 0, high / np.float32(most))
    if not (np.isfinite(steps) & (steps > 0)).all():
        raise x.error("it needs finite limits that are not both zero")
    narrowed = None if (least, most) == storage.limits else (least, most)
    along = None if axis == -1 else x.axis(axis)
    if len(steps) != (1 if along is None else x.shape[along]):
        raise x.error("it needs scalar limits, or one pair for each index along its axis")
    spec = ir.QuantizedType(storage, ir.F32, tuple(steps.tolist()), (0,) * len(steps), along, narrowed)
    return casts.dcast(casts.qcast(x, spec))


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
