"""Lowers `tosa.rescale` to a `linalg.generic` around `tosa.apply_scale`. Constant parameters become scalars."""

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar, constant, constant_tensor
from qfuse.dialects.linalg.builders import broadcast_sizes, elementwise
from qfuse.dialects.tensor.builders import reshape
from qfuse.dialects.tosa import elements
from qfuse.dialects.tosa import ops_gen as tosa

PATTERNS = ir.Patterns()


def _scales(builder: ir.Builder, op: tosa.RescaleOp) -> tuple[list[ir.Value], bool]:
    """The multiplier and the shift, and whether double rounding can differ from single: it needs a shift over 31."""
    multiplier, shift = op.multiplier.constant, op.shift.constant
    double_round = op.rounding_mode == "DOUBLE_ROUND"
    if multiplier is None or shift is None:
        return [_parameter(builder, op.multiplier), _parameter(builder, op.shift)], double_round
    multiplier, shift = np.where(shift.astype(np.uint8) > 63, 0, np.broadcast_arrays(multiplier, shift))
    scales = [
        constant(builder, array[0], type) if len(array) == 1 else constant_tensor(builder, array, type)
        for array, type in ((multiplier, ir.I32), (shift, ir.I8))
    ]
    return scales, double_round and bool((shift > 31).any())


def _parameter(builder: ir.Builder, value: ir.Value) -> ir.Value:
    return reshape(builder, value, ()) if value.shape == (1,) else value


@PATTERNS.on(tosa.RescaleOp)
def lower_rescale(op: tosa.RescaleOp, rewriter: ir.Rewriter) -> ir.Replacement:
    if op.rounding_mode == "INEXACT_ROUND":
        return None
    (source, target), element = elements.rescale_types(op), op.output.shaped.element
    wide = ir.IntegerType(max(source.values.width, 32))
    sizes = broadcast_sizes(rewriter, [op.input])
    scales, double_round = _scales(rewriter, op)
    zero_points = [value if value.constant is not None else _parameter(rewriter, value) for value in op.operands[3:]]
    varying = [value for value in scales if isinstance(value.type, ir.TensorType)]
    varying += [value for value in zero_points if value.constant is None]

    def rescale(value: Scalar, *rest: Scalar) -> Scalar:
        read = dict(zip(varying, rest, strict=True))

        def offset(zero_point: ir.Value, stored: ir.IntegerType, type: ir.Type) -> Scalar:
            if zero_point in read:
                return read[zero_point].to(type, stored.unsigned)
            return value.like(elements.zero_point(zero_point, stored), type)

        input_zp, output_zp = map(offset, zero_points, (source.zero_point, target.zero_point), (wide, ir.I32))
        multiplier, shift = (read.get(scale) or value.like(scale) for scale in scales)
        centred = value.to(ir.IntegerType(source.values.width)).to(wide, source.values.unsigned) - input_zp
        operands = centred.value, multiplier.to(ir.I32).value, shift.value
        scale = tosa.ApplyScaleOp(*operands, ir.I32, rounding_mode="DOUBLE_ROUND" if double_round else "SINGLE_ROUND")
        result = value.emit(scale) + output_zp
        low, high = map(result.like, target.limits)
        return high.minimum(low.maximum(result)).to(element)

    return elementwise(rewriter, [op.input, *varying], element, rescale, sizes)
