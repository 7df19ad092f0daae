"""Folds HLO ops on constants. A broadcast stays a view of its source, so no constant grows to an activation's size."""

import math

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.arith.trace import constant_tensor
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import DotDimensions
from qfuse.dialects.hlo.declarations import ELEMENTWISE
from qfuse.dialects.hlo.shapes import is_elementwise
from qfuse.dialects.hlo.syntax import sole_combiner
from qfuse.dialects.hlo.weights import is_read_as_stored, widens_many
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.transforms.common.constants import is_worth_folding

PATTERNS = ir.Patterns()
_MOVES = ("transpose", "broadcast_in_dim", "reshape", "reverse", "slice", "pad", "concatenate", "gather")
# Exporters leave norms of weights and projections of position tables, which would otherwise run in every call.
_SUMS = ("reduce", "dot_general")
# About a tenth of a second.
_MOST_PRODUCTS = 2**32


def _can_fold(op: ir.Operation) -> bool:
    operands = [constant for value in op.operands if (constant := value.constant) is not None]
    if len(operands) < len(op.operands) or not op.results[0].shaped.is_fixed:
        return False
    if widens_many(op) and is_read_as_stored(op.results[0]):
        return False
    # These give views, or write out no more than their operands store.
    if isinstance(op, mhlo.BroadcastInDimOp | mhlo.TransposeOp | mhlo.ReverseOp | mhlo.SliceOp):
        return True
    stored = [ir.compact(array) for array in operands]
    if isinstance(op, mhlo.ReduceOp):
        return len(op.results) == 1 and sole_combiner(op) is not None and stored[0].size == operands[0].size
    if isinstance(op, mhlo.DotGeneralOp):
        depth = math.prod(op.lhs.shape[axis] for axis in DotDimensions.of(op).lhs_contracting_dimensions)
        if op.result.shaped.size * depth > _MOST_PRODUCTS:
            return False
    if is_elementwise(op) and np.broadcast(*stored).size == max(array.size for array in stored):
        return True
    return is_worth_folding([op.results[0].type], operands)


@PATTERNS.on(tosa.RescaleOp, *(mhlo.DIALECT.ops[f"mhlo.{name}"] for name in (*ELEMENTWISE, *_MOVES, *_SUMS)))
def fold(op: ir.Operation, builder: ir.Builder) -> ir.Value | None:
    if not _can_fold(op):
        return None
    operands = [np.asarray(value.constant) for value in op.operands]
    (result,) = Evaluator().apply(op, list(map(ir.compact, operands)) if is_elementwise(op) else operands)
    return Tensor.of(builder, np.broadcast_to(result, op.results[0].shape), op.results[0].shaped.element).value


def without_repeats(builder: ir.Builder, value: ir.Value) -> ir.Value:
    """A constant without the leading dimensions along which it only repeats, and with size 1 in other such ones."""
    if value.constant is None or not value.constant.size:
        return value
    array = ir.compact(value.constant)
    leading = next((axis for axis, size in enumerate(array.shape) if size > 1), array.ndim)
    if array.shape[leading:] == value.shape:
        return value
    return constant_tensor(builder, array.reshape(array.shape[leading:]), value.shaped.element)
