"""Lowers `tosa.rescale` to a `linalg.generic` around `tosa.apply_scale`."""

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.builders import broadcast_sizes, elementwise
from qfuse.dialects.tensor.builders import reshape
from qfuse.dialects.tosa import ops_gen as tosa

PATTERNS = ir.Patterns()


@PATTERNS.on(tosa.RescaleOp)
def lower_rescale(op: tosa.RescaleOp, rewriter: ir.Rewriter) -> ir.Replacement:
    source, element = op.input.shaped.element, op.output.shaped.element
    if not (isinstance(source, ir.IntegerType) and isinstance(element, ir.IntegerType)):
        return None
    wide = ir.I32 if source.width <= 32 else ir.I48
    limits = ir.IntegerType(element.width, "ui" if op.output_unsigned else "i").limits

    def rescale(value: Scalar, multiplier: Scalar, shift: Scalar, input_zp: Scalar, output_zp: Scalar) -> Scalar:
        centred = value.to(wide, op.input_unsigned) - input_zp.to(wide, op.input_unsigned)
        scaled = value.emit(
            tosa.ApplyScaleOp(
                centred.value, multiplier.to(ir.I32).value, shift.value, ir.I32, rounding_mode=op.rounding_mode
            )
        )
        return (scaled + output_zp.to(ir.I32, op.output_unsigned)).clip(*limits).to(element)

    parameters = [reshape(rewriter, value, ()) if value.shape == (1,) else value for value in op.operands[1:]]
    return elementwise(rewriter, [op.input, *parameters], element, rescale, broadcast_sizes(rewriter, [op.input]))
