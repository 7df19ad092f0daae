"""The conditions of the rules in `simplify_spec`."""

from qfuse import ir
from qfuse.dialects.tosa import elements
from qfuse.dialects.tosa import ops_gen as tosa


def is_static(op: ir.Operation) -> bool:
    types = (value.type for value in (*op.operands, *op.results) if not isinstance(value.type, ir.OpaqueType))
    return all(isinstance(type, ir.TensorType) and type.is_static for type in types)


def allows_all(op: tosa.ClampOp) -> bool:
    element = elements.storage(op.input)
    bounds = tuple(elements.attribute_value(bound, element) for bound in (op.min_val, op.max_val))
    return isinstance(element, ir.IntegerType) and bounds == element.limits


def only_widens(op: object) -> bool:
    """Whether an op is a rescale that gives `input - input_zp`, in 32 bits."""
    if not isinstance(op, tosa.RescaleOp) or op.per_channel or op.input_unsigned or op.output_unsigned:
        return False
    multiplier, shift, input_zp, output_zp = (value.constant for value in op.operands[1:])
    if multiplier is None or shift is None or input_zp is None or output_zp is None or not is_static(op):
        return False
    widens = op.input.shaped.element in (ir.I8, ir.I16) and op.output.shaped.element == ir.I32
    return widens and shift.item() >= 0 and multiplier.item() == 2 ** shift.item() and op.input.shaped.size != 0
