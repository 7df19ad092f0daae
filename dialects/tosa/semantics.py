"""What the TOSA operators mean. Integers wrap around where the specification leaves overflow open."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.extremes import Extreme, maximum, minimum
from qfuse.dialects.arith.semantics import constant, divide_toward_zero, divide_up, unsigned
from qfuse.dialects.arrays.geometry import over_all_axes
from qfuse.dialects.math.semantics import error_function, in_float64, leading_zeros
from qfuse.dialects.semantics import Semantics
from qfuse.dialects.tosa import elements
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.geometry import window_of
from qfuse.dialects.tosa.shapes import shape_rank
from qfuse.dialects.windows import convolve, matrix_product, windows

SEMANTICS = Semantics()
SEMANTICS.of(tosa.ConstOp)(constant)
SEMANTICS.plain(
    {
        tosa.IdentityOp: np.asarray,
        **dict.fromkeys((tosa.AddOp, tosa.AddShapeOp), np.add),
        tosa.SubOp: lambda lhs, rhs: lhs ^ rhs if lhs.dtype == bool else lhs - rhs,
        tosa.IntdivOp: divide_toward_zero,
        **dict.fromkeys((tosa.BitwiseAndOp, tosa.LogicalAndOp), np.bitwise_and),
        **dict.fromkeys((tosa.BitwiseOrOp, tosa.LogicalOrOp), np.bitwise_or),
        **dict.fromkeys((tosa.BitwiseXorOp, tosa.LogicalXorOp), np.bitwise_xor),
        **dict.fromkeys((tosa.BitwiseNotOp, tosa.LogicalNotOp), np.invert),
        tosa.LogicalLeftShiftOp: np.left_shift,
        tosa.EqualOp: np.equal,
        tosa.GreaterOp: np.greater,
        tosa.GreaterEqualOp: np.greater_equal,
        tosa.SelectOp: np.where,
        tosa.AbsOp: np.abs,
        tosa.CeilOp: np.ceil,
        tosa.FloorOp: np.floor,
        tosa.ReciprocalOp: np.reciprocal,
        tosa.PowOp: np.float_power,
        tosa.ExpOp: in_float64(np.exp),
        tosa.LogOp: in_float64(np.log),
        tosa.RsqrtOp: in_float64(lambda value: 1 / np.sqrt(value)),
        tosa.SinOp: in_float64(np.sin),
        tosa.CosOp: in_float64(np.cos),
        tosa.ErfOp: in_float64(error_function),
        tosa.SigmoidOp: in_float64(lambda value: 1 / (1 + np.exp(-value))),
        tosa.TanhOp: in_float64(np.tanh),
        tosa.ReshapeOp: lambda input, shape: input.reshape(shape.tolist()),
        tosa.TileOp: lambda input, multiples: np.tile(input, multiples.tolist()),
        tosa.ConcatShapeOp: lambda *shapes: np.concatenate([np.zeros(0, np.int64), *shapes]),
        tosa.SubShapeOp: np.subtract,
        tosa.MulShapeOp: np.multiply,
        tosa.DivFloorShapeOp: np.floor_divide,
        tosa.DivCeilShapeOp: divide_up,
        tosa.ModShapeOp: np.mod,
        tosa.MaxShapeOp: np.maximum,
        tosa.MinShapeOp: np.minimum,
    }
)

# For each operator that has a `nan_mode`: its function if NaNs propagate, and if they are ignored.
_EXTREMA: dict[type[ir.Operation], tuple[Extreme, np.ufunc]] = {
    **dict.fromkeys((tosa.MaximumOp, tosa.ReduceMaxOp, tosa.MaxPool2dOp, tosa.ArgmaxOp), (maximum, np.fmax)),
    **dict.fromkeys((tosa.MinimumOp, tosa.ReduceMinOp), (minimum, np.fmin)),
}
_REDUCTIONS: dict[type[ir.Operation], Callable[..., Any]] = {
    tosa.ReduceAllOp: np.all,
    tosa.ReduceAnyOp: np.any,
    tosa.ReduceSumOp: np.sum,
    tosa.ReduceProductOp: np.prod,
}


def _extremum(op: Any) -> Extreme | np.ufunc:
    return _EXTREMA[type(op)][op.nan_mode == "IGNORE"]


def _centred(array: ir.Array, zero_point: ir.Array, operand: ir.Value) -> Any:
    """Wide enough for any sum."""
    wide = np.float64 if elements.is_float(operand) else np.int64
    return array.astype(wide) - elements.read_as(zero_point, elements.storage(operand))[0]


def _saturated(array: ir.Array, zero_point: ir.Array, element: ir.IntegerType) -> Any:
    return np.clip(array + elements.read_as(zero_point, element)[0], *element.limits)


def scale(value: ir.Array, multiplier: ir.Array, shift: ir.Array, double_round: bool = False) -> Any:
    """A shift outside 0..63, which the specification does not allow, gives zero."""
    shift = shift.astype(np.uint8).astype(np.int64)
    scaled = value * multiplier.astype(np.int64) + np.where(shift > 0, 1 << (shift - 1), 0)
    if double_round:
        scaled = scaled + np.where(shift > 31, np.where(value >= 0, 1 << 30, -1 << 30), 0)
    return np.where(shift > 63, 0, scaled >> shift)


@SEMANTICS.of(tosa.ApplyScaleOp)
def apply_scale(op: tosa.ApplyScaleOp | tosa.RescaleOp, value: ir.Array, multiplier: ir.Array, shift: ir.Array) -> Any:
    return scale(value, multiplier, shift, op.rounding_mode == "DOUBLE_ROUND")


@SEMANTICS.of(tosa.RescaleOp)
def rescale(
    op: tosa.RescaleOp, input: ir.Array, multiplier: ir.Array, shift: ir.Array, input_zp: ir.Array, output_zp: ir.Array
) -> Any:
    source, target = elements.rescale_types(op)
    centred = elements.read_as(input, source.values) - elements.read_as(input_zp, source.zero_point)
    centred = centred.astype(np.int32 if source.values.width <= 32 else np.int64)
    shifted = apply_scale(op, centred, multiplier, shift) + elements.read_as(output_zp, target.zero_point)
    return shifted.astype(np.int32).astype(np.int64).clip(*target.limits).reshape(input.shape)


@SEMANTICS.of(tosa.CastOp)
def cast(op: tosa.CastOp, input: ir.Array) -> Any:
    target = elements.storage(op.output)
    if target == ir.I1:
        return input != 0
    if not (elements.is_float(op.input) and isinstance(target, ir.IntegerType)):
        return input
    low, high = target.limits
    whole = np.rint(np.nan_to_num(input.astype(np.float64)))
    return np.where(whole >= high, high, np.maximum(whole, low).astype(target.dtype))


@SEMANTICS.of(tosa.TableOp)
def table(op: tosa.TableOp, input: ir.Array, table: ir.Array) -> Any:
    if input.dtype == np.int8:
        return table[input.astype(np.int32) + 128]
    index, fraction = np.divmod(input.astype(np.int32) + 32768, 128)
    return table[index] * (128 - fraction) + table[index + 1] * fraction


@SEMANTICS.of(tosa.MulOp)
def multiply(op: tosa.MulOp, lhs: ir.Array, rhs: ir.Array, shift: ir.Array) -> Any:
    if elements.storage(op.input1) == ir.I32:
        return scale(lhs, rhs, shift[0])
    return np.multiply(lhs, rhs, dtype=op.output.type.dtype)


@SEMANTICS.of(tosa.MaximumOp, tosa.MinimumOp)
def extremum(op: ir.Operation, lhs: ir.Array, rhs: ir.Array) -> Any:
    return _extremum(op)(lhs, rhs)


@SEMANTICS.of(tosa.LogicalRightShiftOp)
def logical_right_shift(op: tosa.LogicalRightShiftOp, value: ir.Array, amount: ir.Array) -> Any:
    return unsigned(value, op.input1) >> unsigned(amount, op.input2)


@SEMANTICS.of(tosa.ArithmeticRightShiftOp)
def arithmetic_right_shift(op: tosa.ArithmeticRightShiftOp, value: ir.Array, amount: ir.Array) -> Any:
    return (value >> amount) + np.where(op.round & (amount != 0), (value >> (amount - 1)) & 1, 0)


@SEMANTICS.of(tosa.ClampOp)
def clamp(op: tosa.ClampOp, input: ir.Array) -> Any:
    low, high = (elements.attribute_value(bound, elements.storage(op.input)) for bound in (op.min_val, op.max_val))
    return minimum((np.fmax if op.nan_mode == "IGNORE" else maximum)(input, low), high)


@SEMANTICS.of(tosa.NegateOp)
def negate(op: tosa.NegateOp, input: ir.Array, input_zp: ir.Array, output_zp: ir.Array) -> Any:
    if elements.is_float(op.input1):
        return -input
    return _saturated(-_centred(input, input_zp, op.input1), output_zp, elements.integer_type(op.output))


@SEMANTICS.of(tosa.ClzOp)
def count_leading_zeros(op: tosa.ClzOp, input: ir.Array) -> Any:
    return leading_zeros(input, op.input1)


@SEMANTICS.of(tosa.Conv2dOp, tosa.Conv3dOp, tosa.DepthwiseConv2dOp)
def convolution(op: Any, input: ir.Array, weight: ir.Array, bias: ir.Array, *zero_points: ir.Array) -> Any:
    input, weight = map(_centred, (input, weight), zero_points, op.operands)
    depthwise = isinstance(op, tosa.DepthwiseConv2dOp)
    kernel = weight.reshape(*weight.shape[:2], 1, -1) if depthwise else np.moveaxis(weight, 0, -1)
    window = [axis._replace(size=size) for axis, size in zip(window_of(op), kernel.shape, strict=False)]
    return convolve(input, kernel, window, input.shape[3] if depthwise else 1) + bias


@SEMANTICS.of(tosa.TransposeConv2dOp)
def transpose_convolution(
    op: tosa.TransposeConv2dOp, input: ir.Array, weight: ir.Array, bias: ir.Array, *zero_points: ir.Array
) -> Any:
    input, weight = map(_centred, (input, weight), zero_points, op.operands)
    height, width = ((size - 1) * stride + 1 for size, stride in zip(input.shape[1:3], op.stride, strict=True))
    sums = np.zeros((len(input), height + weight.shape[1] - 1, width + weight.shape[2] - 1, len(weight)), input.dtype)
    for row, column in np.ndindex(weight.shape[1:3]):
        reached = sums[:, row : row + height : op.stride[0], column : column + width : op.stride[1]]
        reached += matrix_product(input, weight[:, row, column].T)
    sums = np.pad(sums, np.maximum([(0, 0), op.out_pad[:2], op.out_pad[2:], (0, 0)], 0))
    top, bottom, left, right = (max(-amount, 0) for amount in op.out_pad)
    return sums[:, top : sums.shape[1] - bottom, left : sums.shape[2] - right] + bias


@SEMANTICS.of(tosa.MatmulOp)
def matmul(op: tosa.MatmulOp, a: ir.Array, b: ir.Array, a_zp: ir.Array, b_zp: ir.Array) -> Any:
    return matrix_product(_centred(a, a_zp, op.a), _centred(b, b_zp, op.b))


@SEMANTICS.of(tosa.MaxPool2dOp)
def max_pool(op: tosa.MaxPool2dOp, input: ir.Array) -> Any:
    lowest = elements.extremum_start(elements.storage(op.input), True, op.nan_mode)
    return _extremum(op).reduce(windows(input, lowest, over_all_axes(window_of(op))), (4, 5, 6, 7))


@SEMANTICS.of(tosa.AvgPool2dOp)
def average_pool(op: tosa.AvgPool2dOp, input: ir.Array, input_zp: ir.Array, output_zp: ir.Array) -> Any:
    terms = _centred(input, input_zp, op.input), np.ones((1, *input.shape[1:3], 1), np.int64)
    sums, counts = (windows(each, 0, over_all_axes(window_of(op))).sum((4, 5, 6, 7)) for each in terms)
    if elements.is_float(op.input):
        return sums / counts
    bits = np.frexp(counts - 1)[1].astype(np.int64)
    means = scale(sums, ((2**30 + 1) << bits) // counts, 30 + bits)
    return _saturated(means, output_zp, elements.integer_type(op.output))


@SEMANTICS.of(tosa.ResizeOp)
def resize(op: tosa.ResizeOp, input: ir.Array, scales: ir.Array, offsets: ir.Array, borders: ir.Array) -> Any:
    for axis, (unit, step), offset, border in zip((1, 2), scales.reshape(2, 2), offsets, borders, strict=True):
        cells, rest = np.divmod(np.arange(offset, (input.shape[axis] - 1) * unit + border + 1, step), unit)
        first, second = (input.take(each, axis, mode="clip") for each in (cells, cells + 1))
        rest = rest.reshape(-1, *[1] * (3 - axis))
        if op.mode == "NEAREST_NEIGHBOR":
            input = np.where(2 * rest >= unit, second, first)
        elif elements.is_float(op.input):
            fraction = (rest / unit).astype(np.float32)
            input = first * (1 - fraction) + second * fraction
        else:
            input = first * (unit - rest) + second * rest
    return input


@SEMANTICS.of(*_REDUCTIONS)
def reduce(op: Any, input: ir.Array) -> Any:
    return _REDUCTIONS[type(op)](input, op.axis, keepdims=True)


@SEMANTICS.of(tosa.ReduceMaxOp, tosa.ReduceMinOp)
def reduce_extremum(op: Any, input: ir.Array) -> Any:
    start = elements.extremum_start(elements.storage(op.input), not isinstance(op, tosa.ReduceMinOp), op.nan_mode)
    return _extremum(op).reduce(input, op.axis, keepdims=True, initial=start)


@SEMANTICS.of(tosa.ArgmaxOp)
def argmax(op: tosa.ArgmaxOp, input: ir.Array) -> Any:
    peak = reduce_extremum(op, input)
    return ((input == peak) | (np.isnan(input) & np.isnan(peak))).argmax(op.axis)


@SEMANTICS.of(tosa.ConcatOp)
def concat(op: tosa.ConcatOp, *inputs: ir.Array) -> Any:
    return np.concatenate(inputs, op.axis)


@SEMANTICS.of(tosa.PadOp)
def pad(op: tosa.PadOp, input: ir.Array, padding: ir.Array, fill: ir.Array) -> Any:
    return np.pad(input, padding.reshape(-1, 2), constant_values=fill[0]) if input.ndim else input


@SEMANTICS.of(tosa.ReverseOp)
def reverse(op: tosa.ReverseOp, input: ir.Array) -> Any:
    return np.flip(input, op.axis)


@SEMANTICS.of(tosa.SliceOp)
def box(op: tosa.SliceOp, input: ir.Array, start: ir.Array, size: ir.Array) -> Any:
    return input[tuple(map(slice, start, np.where(size < 0, input.shape, start + size).astype(np.int64)))]


@SEMANTICS.of(tosa.TransposeOp)
def transpose(op: tosa.TransposeOp, input: ir.Array) -> Any:
    return input.transpose(op.perms)


def _rows(op: ir.Operation, values: ir.Array, indices: ir.Array) -> tuple[ir.Array, ir.Array]:
    if ((indices < 0) | (indices >= values.shape[1])).any():
        raise op.error(f"has an index outside a tensor of shape {list(values.shape)}")
    return np.arange(len(indices))[:, None], indices


@SEMANTICS.of(tosa.GatherOp)
def gather(op: tosa.GatherOp, values: ir.Array, indices: ir.Array) -> Any:
    return values[_rows(op, values, indices)]


@SEMANTICS.of(tosa.ScatterOp)
def scatter(op: tosa.ScatterOp, values: ir.Array, indices: ir.Array, updates: ir.Array) -> Any:
    result = values.copy()
    result[_rows(op, values, indices)] = updates
    return result


@SEMANTICS.of(tosa.ConstShapeOp)
def constant_shape(op: tosa.ConstShapeOp) -> ir.Array:
    return op.values.array[: shape_rank(op.output)]


@SEMANTICS.of(tosa.DimOp)
def dimension(op: tosa.DimOp, input: ir.Array) -> ir.Array:
    return np.array([input.shape[op.axis]])
