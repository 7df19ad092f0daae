"""Checks the tfl ops against their definitions. Stored shapes are never trusted."""

from __future__ import annotations

from qfuse import ir
from qfuse.dialects.arrays.tensor import Sketch
from qfuse.dialects.tfl import ops_gen as tfl


def verify_constant(op: tfl.PseudoConstOp) -> None:
    if (op.value.type.shape, op.value.type.dtype) != (op.output.shape, op.output.type.dtype):
        raise op.error(f"holds '{op.value.type}', which cannot be a '{op.output.type}'")


def infer_shapes(op: ir.Operation) -> list[tuple[int, ...]]:
    """The shapes of the results, once the operands have been checked."""
    # The definitions need the generated classes, whose module imports this one.
    from qfuse.dialects.tfl import definitions

    return [result.shape for result in definitions.apply_apart(op, Sketch(ir.Block(), location=op.location))]


def verify_operator(op: ir.Operation) -> None:
    for result, shape in zip(op.results, infer_shapes(op), strict=True):
        if len(result.shape) != len(shape) or not all(map(ir.agree, result.shape, shape)):
            raise op.error(f"expects its result to have shape {list(shape)}, but it has {list(result.shape)}")
