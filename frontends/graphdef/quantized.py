"""TensorFlow's fake quantization, which becomes quant ops, and its Uniform ops, which stay in the tf dialect."""

from collections.abc import Sequence
from inspect import Parameter
from typing import Any

from qfuse import ir
from qfuse.dialects.arrays import products
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.quant import ops_gen as quant
from qfuse.dialects.tf import ops_gen as tf
from qfuse.dialects.tf import types, uniform
from qfuse.frontends.handlers import with_parameters
from qfuse.frontends.traced import Handler, Operators

OPERATORS = Operators()
_KINDS: dict[str, Any] = {"int": int, "str": str}
_QINTS: dict[ir.Type, ir.Type] = {storage: qint for qint, storage in types.STORAGE.items()}


def _mark(x: Tensor, ends: Sequence[Tensor | float], inner_axes: int = 0, **attributes: Any) -> Tensor:
    """`inner_axes` come after the one along which the limits vary."""
    known = (x.like(end).known("min and max") for end in ends)
    low, high = (ir.DenseElements.of(end.reshape(end.shape + (1,) * inner_axes), ir.F32) for end in known)
    return x.emit(quant.FakeQuantOp(x.value, min=low, max=high, **attributes))


@OPERATORS.of("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(x: Tensor, low: Tensor, high: Tensor, *, num_bits: int = 8, narrow_range: bool = False) -> Tensor:
    return _mark(x, (low, high), num_bits=num_bits, narrow_range=narrow_range)


@OPERATORS.of("FakeQuantWithMinMaxArgs")
def fake_quant_by_attributes(
    x: Tensor, *, min: float = -6, max: float = 6, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    return _mark(x, (min, max), num_bits=num_bits, narrow_range=narrow_range, variant="ARGS")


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
    if not range_given or round_mode != "HALF_TO_EVEN" or not 2 <= num_bits <= 16:
        raise x.error("unsupported attributes: it needs range_given, HALF_TO_EVEN and from 2 to 16 bits")
    if input_min.rank != (axis != -1):
        raise x.error("it needs scalar limits, or one pair for each index along its axis")
    inner_axes, variant = x.rank - 1 - x.axis(axis) if axis != -1 else 0, "SIGNED" if signed_input else "UNSIGNED"
    return _mark(x, (input_min, input_max), inner_axes, num_bits=num_bits, narrow_range=narrow_range, variant=variant)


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
        if not (element := attributes.get("Tout") or attributes.get("T")):
            raise x.error("the type of its output is missing")
        op = cls.create(operands, [x.typed(x.shape, _QINTS.get(element, element))])
        op.location = x.builder.location
        for name in attributes.keys() & definition.attrs.keys():
            value = attributes[name]
            op.set_declared(name, ir.ArrayAttr(tuple(map(ir.IntegerAttr, value))) if isinstance(value, list) else value)
        ir.verify(op)
        op.results[0].type = x.typed(_result_shape(op, inputs), op.results[0].shaped.element)
        result = x.emit(op)
        return cast(result, types.storage_type(result.value.type))

    kinds = {
        name: str if kind.cases else _KINDS.get(kind.python_type, Sequence[int])
        for name, kind in definition.attrs.items()
    }
    kinds |= dict.fromkeys(("T", "Tout"), ir.Type)
    inputs = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in definition.operands]
    keywords = [Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind) for name, kind in kinds.items()]
    return with_parameters(handler, inputs + keywords)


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
    return lhs.common_shape(rhs) if isinstance(op, tf.UniformQuantizedAddOp) else lhs.shape


OPERATORS.update({cls.DEFINITION.name.removeprefix("tf."): _uniform(cls) for cls in uniform.OPS})
