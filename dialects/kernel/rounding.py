"""Which ops depend on the processor's rounding mode. A kernel has one mode from start to end."""

from qfuse import ir
from qfuse.dialects.kernel import ops_gen as kernel


def rounds_to_nearest(op: ir.Operation) -> bool:
    """Whether this is ordinary scalar float arithmetic."""
    if op.name in ("arith.constant", "arith.select") or not op.name.startswith(("arith.", "math.")):
        return False
    return any(isinstance(value.type, ir.FloatType) for value in (*op.operands, *op.results))


def rounds_down(op: ir.Operation) -> bool:
    return isinstance(op, kernel.FloatScaleOp | kernel.BitsScaleOp)
