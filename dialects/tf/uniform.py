"""What each `tf.Uniform*` op is in mhlo, where scales and zero points are part of a tensor's type.

Operands and results stay storage integers, with a bitcast to or from the quantized type on each side.
"""

import math
from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects.arrays import geometry, products
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.chlo import ops_gen as chlo
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions
from qfuse.dialects.tf import ops_gen as tf
from qfuse.dialects.tf import protos, types

Convolution = tf.UniformQuantizedConvolutionOp | tf.UniformQuantizedConvolutionHybridOp


def is_uniform(op: object) -> bool:
    return isinstance(op, ir.Operation) and op.name.startswith("tf.Uniform")


def quantized_type(op: ir.Operation, prefix: str, value: ir.Value) -> ir.Type:
    """The type of `value` with the quantization that the op's operands and attributes of this prefix give."""
    scales, zero_points = (op.group(prefix + name)[0].constant for name in ("scales", "zero_points"))
    if scales is None or zero_points is None:
        raise op.error(f"needs constants for '{prefix}scales' and '{prefix}zero_points'")
    axis, low, high = (getattr(op, f"{prefix}quantization_{name}") for name in ("axis", "min_val", "max_val"))
    storage, shape = types.STORAGE[value.shaped.element], value.shape
    if not -1 <= axis < len(shape):
        raise op.error(f"cannot quantize along axis {axis} of a tensor of rank {len(shape)}")
    wanted = () if axis == -1 else (scales.size if shape[axis] == ir.DYNAMIC else shape[axis],)
    if not scales.shape == zero_points.shape == wanted or not scales.size:
        raise op.error(f"expects '{prefix}scales' and '{prefix}zero_points' of shape {list(wanted)}")
    if not all(0 < scale < math.inf for scale in scales.flat):
        raise op.error("needs positive, finite scales")
    if not storage.limits[0] <= low < high <= storage.limits[1]:
        raise op.error(f"cannot store the range from {low} to {high} in {storage}")
    if not storage.limits[0] <= zero_points.min() <= zero_points.max() <= storage.limits[1]:
        raise op.error(f"cannot store its zero points in {storage}")
    element = ir.QuantizedType(
        storage,
        ir.F32,
        tuple(map(float, scales.flat)),
        tuple(map(int, zero_points.flat)),
        None if axis == -1 else axis,
        None if (low, high) == storage.limits else (low, high),
    )
    return ir.with_element(value.type, element)


class Equivalent:
    """Builds one op's equivalent. `stored` gives the storage integers of an operand."""

    def __init__(self, builder: ir.Builder, op: ir.Operation, stored: Callable[[ir.Value], ir.Value]) -> None:
        self._builder, self._op, self._stored = builder, op, stored

    def build(self) -> ir.Value:
        result = self._builder.value(_BUILDERS[type(self._op)](self, self._op))
        storage = types.storage_type(self._op.results[0].type)
        return result if result.type == storage else self._builder.value(mhlo.BitcastConvertOp(result, storage))

    def _operand(self, value: ir.Value, prefix: str | None) -> ir.Value:
        if prefix is None or not types.is_qint(value.type):
            return self._stored(value)
        type, stored = quantized_type(self._op, prefix, value), self._stored(value)
        if (array := _constant_behind(stored)) is not None:
            return Tensor.of(self._builder, array, ir.element_type(type)).value
        return self._builder.value(mhlo.BitcastConvertOp(stored, type))

    def _result(self, prefix: str = "output_") -> ir.Type:
        result = self._op.results[0]
        return quantized_type(self._op, prefix, result) if types.is_qint(result.type) else result.type

    def _binary(self) -> tuple[ir.Value, ir.Value, ir.Type]:
        lhs, rhs = self._op.operands[:2]
        return self._operand(lhs, "lhs_"), self._operand(rhs, "rhs_"), self._result()

    def quantize(self, op: tf.UniformQuantizeOp) -> ir.Operation:
        return mhlo.UniformQuantizeOp(self._stored(op.input), self._result(""))

    def dequantize(self, op: tf.UniformDequantizeOp) -> ir.Operation:
        return mhlo.UniformDequantizeOp(self._operand(op.input, ""), self._result())

    def requantize(self, op: tf.UniformRequantizeOp) -> ir.Operation:
        return mhlo.UniformQuantizeOp(self._operand(op.input, "input_"), self._result())

    def dot(self, op: ir.Operation) -> ir.Operation:
        return mhlo.DotOp(*self._binary())

    def convolution(self, op: Convolution) -> ir.Operation:
        return products.convolution_op(*self._binary(), *geometry_of(op), op.feature_group_count, op.batch_group_count)

    def add(self, op: tf.UniformQuantizedAddOp) -> ir.Operation:
        return chlo.BroadcastAddOp(*self._binary(), broadcast_dimensions=_last_axes(op.lhs, op.rhs))

    def clip(self, op: tf.UniformQuantizedClipByValueOp) -> ir.Operation:
        # A bound has one value for each scale. It lacks the axis that a per-axis type would name, but all three tensors
        # share their scales, so their integers will do.
        per_axis, rank = op.quantization_axis != -1, len(op.operand.shape)
        prefix = None if per_axis and not len(op.min.shape) == len(op.max.shape) == rank else ""
        operand, low, high = (self._operand(value, prefix) for value in (op.operand, op.min, op.max))
        axes = (op.quantization_axis,) if per_axis else None
        raised = self._builder.value(chlo.BroadcastMaximumOp(operand, low, operand.type, broadcast_dimensions=axes))
        return chlo.BroadcastMinimumOp(raised, high, operand.type, broadcast_dimensions=axes)


_BUILDERS: dict[type[ir.Operation], Callable[..., ir.Operation]] = {
    tf.UniformQuantizeOp: Equivalent.quantize,
    tf.UniformDequantizeOp: Equivalent.dequantize,
    tf.UniformRequantizeOp: Equivalent.requantize,
    tf.UniformQuantizedDotOp: Equivalent.dot,
    tf.UniformQuantizedDotHybridOp: Equivalent.dot,
    tf.UniformQuantizedConvolutionOp: Equivalent.convolution,
    tf.UniformQuantizedConvolutionHybridOp: Equivalent.convolution,
    tf.UniformQuantizedAddOp: Equivalent.add,
    tf.UniformQuantizedClipByValueOp: Equivalent.clip,
}
OPS = tuple(_BUILDERS)


def _constant_behind(stored: ir.Value) -> ir.Array | None:
    """What was once a cast to qints may stand between a constant and its use."""
    while isinstance(source := stored.owner, mhlo.ConvertOp) and source.operand.type == stored.type:
        stored = source.operand
    return stored.constant


def _last_axes(lhs: ir.Value, rhs: ir.Value) -> tuple[int, ...] | None:
    lower, higher = sorted((len(lhs.shape), len(rhs.shape)))
    return tuple(range(higher - lower, higher)) if 0 < lower < higher else None


def _integers(op: ir.Operation, name: str) -> Sequence[int]:
    listed = op.attributes.get(name, ir.ArrayAttr(()))
    if not isinstance(listed, ir.ArrayAttr) or not all(isinstance(item, ir.IntegerAttr) for item in listed.items):
        raise op.error(f"attribute '{name}' must be a list of integers")
    return [item.value for item in listed.items if isinstance(item, ir.IntegerAttr)]


def _layout(op: Convolution) -> ConvDimensions:
    rank = len(op.lhs.shape)
    layout = ConvDimensions.channels_first(rank)
    if op.dimension_numbers:
        given = protos.parse("DimensionNumbers", op.dimension_numbers.encode("utf-8", "surrogateescape"), op.location)
        layout = ConvDimensions(
            (given.input_batch, *given.input_spatial, given.input_feature),
            (*given.kernel_spatial, given.kernel_input, given.kernel_output),
            (given.output_batch, *given.output_spatial, given.output_feature),
        )
    if not 2 < rank == len(op.rhs.shape) or any(sorted(order) != list(range(rank)) for order in layout):
        raise op.error("needs operands of one rank, and dimension numbers that name each of their axes once")
    return layout


def geometry_of(op: Convolution) -> tuple[geometry.Window, ConvDimensions]:
    layout, pads = _layout(op), _integers(op, "explicit_padding")
    if bool(pads) != (op.padding == "EXPLICIT"):
        raise op.error("needs 'explicit_padding' if, and only if, its padding is EXPLICIT")
    sizes = [op.rhs.shape[axis] for axis in layout.kernel[:-2]]
    window = geometry.window(sizes, _integers(op, "window_strides"), _integers(op, "rhs_dilation"), pads, op.location)
    spread = geometry.window(sizes, _integers(op, "lhs_dilation"), (), (), op.location)
    window = [axis._replace(base_dilation=other.stride) for axis, other in zip(window, spread, strict=True)]
    if op.padding != "SAME":
        return window, layout
    image = [op.lhs.shape[axis] for axis in layout.input[1:-1]]
    if any(size == ir.DYNAMIC and axis.stride > 1 for size, axis in zip(image, window, strict=True)):
        raise op.error("needs static spatial sizes for SAME padding with a stride")
    return geometry.padded_same(window, [max(size, 1) for size in image]), layout
