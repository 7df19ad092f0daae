"""The conditions and the results of the rules for attention."""

from qfuse import ir
from qfuse.dialects.arrays import reductions
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import DotDimensions, integers
from qfuse.dialects.hlo.syntax import sole_combiner
from qfuse.dialects.hlo.trace import rebuild, repeated_constant


def _number(value: ir.Value) -> float | None:
    """The one that all elements of a constant hold."""
    array = repeated_constant(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def may_move_factor(op: mhlo.DotGeneralOp, factor: ir.Value) -> bool:
    """On the keys, it would scale a whole cache again for each token. It must not make the queries overflow."""
    is_attention = op.result.shaped.element == ir.F32 and DotDimensions.of(op).rhs_batching_dimensions
    return bool(is_attention) and 0 < abs(_number(factor) or 0) <= 1


def times(builder: ir.Builder, value: ir.Value, factor: ir.Value) -> ir.Value:
    return (Tensor(builder, value) * (_number(factor) or 0)).value


def _spreads_over_rows(value: ir.Value, combiner: type[ir.Operation], source: ir.Value) -> bool:
    """Whether each row of the value repeats the reduction of that row of `source`."""
    if not isinstance(spread := value.owner, mhlo.BroadcastInDimOp):
        return False
    kept, last = spread.operand, len(source.shape) - 1
    in_order = list(integers(spread, "broadcast_dimensions")) == list(range(len(kept.shape)))
    fold = kept.owner.operand.owner if isinstance(kept.owner, mhlo.ReshapeOp) else kept.owner
    if not (in_order and kept.shape[:last] == source.shape[:last] and isinstance(fold, mhlo.ReduceOp)):
        return False
    start = 0 if combiner is mhlo.AddOp else -float("inf")
    is_whole = fold.operands[0] is source and _number(fold.operands[1]) == start
    return is_whole and list(integers(fold, "dimensions")) == [last] and isinstance(sole_combiner(fold), combiner)


def weighs_by_softmax(op: mhlo.DotGeneralOp, weights: mhlo.DivideOp) -> bool:
    """Whether the product, and nothing else, sums over the rows of a softmax, or of one with zeros for its NaNs."""
    numbers, rank, powers = DotDimensions.of(op), op.lhs.shaped.rank, weights.lhs
    batching, free, _ = numbers.split(0, rank)
    if (*batching, *free) != tuple(range(rank - 1)) or op.result.shaped.element != ir.F32 or len(op.lhs.uses) != 1:
        return False
    if isinstance(guard := op.lhs.owner, mhlo.SelectOp):
        test = guard.operands[0].owner
        assert isinstance(test, mhlo.CompareOp)
        if test.operands != [weights.result] * 2 or _number(guard.operands[1]) != 0 or len(weights.result.uses) != 3:
            return False
    assert isinstance(powers.owner, mhlo.ExponentialOp)
    shifted = powers.owner.operand.owner
    is_shifted = isinstance(shifted, mhlo.SubtractOp) and _spreads_over_rows(shifted.rhs, mhlo.MaximumOp, shifted.lhs)
    return is_shifted and _spreads_over_rows(weights.rhs, mhlo.AddOp, powers)


def divide_last(builder: ir.Builder, op: mhlo.DotGeneralOp, weights: mhlo.DivideOp) -> ir.Value:
    """A row's total is at least 1, or NaN. In a row with a NaN, all other powers are 0."""
    powers, is_guarded = Tensor(builder, weights.lhs), op.lhs is not weights.result
    powers = powers.compare("NE", powers).select(powers.like(0), powers) if is_guarded else powers
    totals = reductions.total(powers, [-1], False)
    (sums,) = rebuild(builder, op, [powers.value, op.rhs], [op.result.type])
    return (sums / (totals.maximum(1) if is_guarded else totals).broadcast_to(sums.shape, range(totals.rank))).value
