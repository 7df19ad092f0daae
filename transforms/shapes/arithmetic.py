"""Works out the short lists of integers from which shapes are made, with free sizes among them."""

import math

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator

# Enough for the padding on both sides of each axis, or for a table of such lists.
_MOST_SIZES = 64


def fold_sizes(op: ir.Operation) -> list[ir.Array] | None:
    """The results of an op on known lists, some of which have free sizes, if the results are such lists too."""
    types = [value.type for value in (*op.operands, *op.results)]
    shapes = [getattr(type, "shape", ()) for type in types]
    if not all(ir.is_fixed(*shape) and math.prod(shape) <= _MOST_SIZES for shape in shapes):
        return None
    known = [array for value in op.operands if (array := value.known) is not None]
    if len(known) < len(op.operands) or not any(map(ir.has_free_sizes, known)):
        return None
    if any(isinstance(ir.element_type(type), ir.FloatType | ir.QuantizedType) for type in types):
        return None
    try:
        return Evaluator().apply(op, known)
    except ir.NeedsFixedSize:
        # It is no expression in the unknowns, so each call computes it.
        return None
