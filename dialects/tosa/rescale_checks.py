"""The verifier of `tosa.rescale`. Its messages are mlir-opt's, so that the same tests serve both."""

from __future__ import annotations

from qfuse import ir
from qfuse.dialects.shaped import compatible
from qfuse.dialects.tosa import checks, elements
from qfuse.dialects.tosa import ops_gen as tosa


def verify_rescale(op: tosa.RescaleOp) -> None:
    for position, types in ((1, (ir.I16, ir.I32)), (2, (ir.I8,))):
        type = op.operands[position].type
        if not (isinstance(type, ir.TensorType) and type.rank == 1 and type.element in types):
            expected = " or ".join(f"{element.width}-bit signless integer" for element in types)
            raise op.error(f"operand #{position} must be 1D tensor of {expected} values, but got '{type}'")
    for name, value in (("input", op.input), ("output", op.output)):
        if elements.is_float(value):
            raise op.error(f"expect {name} to have integer element type, got '{elements.storage(value)}'")
    _check_zero_point(op, "input", op.input_unsigned)
    _check_zero_point(op, "output", op.output_unsigned)
    _check_scales(op)
    checks.verify_shape(op)


def _check_zero_point(op: tosa.RescaleOp, name: str, unsigned: bool) -> None:
    value = checks.check_zero_point_type(op, name)
    element = elements.integer_type(value, unsigned)
    zero_point = elements.zero_point(value, element)
    if not zero_point or element.width == 8:
        return
    if not (element.width == 16 and unsigned):
        raise op.error(f"expect {name}_zp of 0, got {zero_point}")
    if zero_point != 32768:
        raise op.error(f"expect {name}_zp of 0 or 32768 for unsigned int16 {name}, got {zero_point}")


def _check_scales(op: tosa.RescaleOp) -> None:
    expected, actual = ir.I32 if op.scale32 else ir.I16, op.multiplier.shaped.element
    if actual != expected:
        raise op.error(
            f"expect {expected} element type for multiplier for scale32={str(op.scale32).lower()}, got '{actual}'"
        )
    shape = op.input.shape if isinstance(op.input.type, ir.TensorType) else (ir.DYNAMIC,)
    if op.per_channel and not shape:
        raise op.error("requires input to be at least rank 1 when per_channel is true, but got rank 0")
    channels = shape[-1] if op.per_channel else 1
    for name, value in (("multiplier", op.multiplier), ("shift", op.shift)):
        if not compatible(value.shape, [channels]):
            raise op.error(f"expect shape of {{ {channels} }} for {name} input, got {{ {value.shape[0]} }}")
