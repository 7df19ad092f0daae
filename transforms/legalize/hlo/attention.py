"""The conditions and the results of the rules for attention."""

from qfuse import ir
from qfuse.dialects.arrays import reductions
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import DotDimensions, integers
from qfuse.dialects.hlo.syntax import sole_combiner
from qfuse.dialects.hlo.trace import rebuild, repeated_number
from qfuse.dialects.math.hints import SOFTMAX_POWER


def may_move_factor(op: mhlo.DotGeneralOp, factor: ir.Value) -> bool:
    """On the keys, it would scale a whole cache again for each token. It must not make the queries overflow."""
    is_attention = op.result.shaped.element == ir.F32 and DotDimensions.of(op).rhs_batching_dimensions
    return bool(is_attention) and 0 < abs(repeated_number(factor) or 0) <= 1


def may_scale_first(heads: mhlo.ReshapeOp, factor: ir.Value) -> bool:
    """Before it is split into heads, the factor joins the epilogue of a projection."""
    is_alone = len(heads.result.uses) == len(heads.operand.uses) == 1 and heads.result.shaped.element == ir.F32
    ends_epilogue = isinstance(heads.operand.owner, mhlo.AddOp | mhlo.MultiplyOp)
    return is_alone and ends_epilogue and bool(repeated_number(factor))


def times(builder: ir.Builder, value: ir.Value, factor: ir.Value) -> ir.Value:
    return (Tensor(builder, value) * (repeated_number(factor) or 0)).value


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
    is_whole = fold.operands[0] is source and repeated_number(fold.operands[1]) == start
    return is_whole and list(integers(fold, "dimensions")) == [last] and isinstance(sole_combiner(fold), combiner)


def shifted_scores(op: object) -> ir.Value | None:
    """What the op lowers by the maximum of each row, if it is that first step of a softmax."""
    return op.lhs if isinstance(op, mhlo.SubtractOp) and _spreads_over_rows(op.rhs, mhlo.MaximumOp, op.lhs) else None


def weighs_by_softmax(op: mhlo.DotGeneralOp, weights: mhlo.DivideOp) -> bool:
    """Whether the product, and nothing else, sums over the rows of a softmax, or of one with zeros for its NaNs."""
    numbers, rank, powers = DotDimensions.of(op), op.lhs.shaped.rank, weights.lhs
    batching, free, _ = numbers.split(0, rank)
    if (*batching, *free) != tuple(range(rank - 1)) or op.result.shaped.element != ir.F32 or len(op.lhs.uses) != 1:
        return False
    if isinstance(guard := op.lhs.owner, mhlo.SelectOp):
        test = guard.operands[0].owner
        assert isinstance(test, mhlo.CompareOp)
        if (
            test.operands != [weights.result] * 2
            or repeated_number(guard.operands[1]) != 0
            or len(weights.result.uses) != 3
        ):
            return False
    assert isinstance(powers.owner, mhlo.ExponentialOp)
    return shifted_scores(powers.owner.operand.owner) is not None and _spreads_over_rows(
        weights.rhs, mhlo.AddOp, powers
    )


def divide_last(builder: ir.Builder, op: mhlo.DotGeneralOp, weights: mhlo.DivideOp) -> ir.Value:
    """A row's total is at least 1, or NaN. In a row with a NaN, all other powers are 0."""
    exact, is_guarded = weights.lhs.owner, op.lhs is not weights.result
    assert isinstance(exact, mhlo.ExponentialOp)
    (powers,) = rebuild(builder, exact, exact.operands, [exact.result.type], {SOFTMAX_POWER: ir.UNIT})
    powers = powers.compare("NE", powers).select(powers.like(0), powers) if is_guarded else powers
    totals = reductions.total(powers, [-1], False)
    (sums,) = rebuild(builder, op, [powers.value, op.rhs], [op.result.type])
    return (sums / (totals.maximum(1) if is_guarded else totals).broadcast_to(sums.shape, range(totals.rank))).value
