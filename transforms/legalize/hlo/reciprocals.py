"""The conditions and the results of the rules that multiply in place of dividing."""

from qfuse import ir
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.trace import repeated, repeated_number
from qfuse.transforms.legalize.hlo.attention import shifted_scores

# How many masks and biases may lie between the scores and their softmax.
_MOST_MASKS = 3


def has_reciprocal(divisor: ir.Value) -> bool:
    """The product must not overflow where the quotient does not, nor the reciprocal lose digits."""
    return divisor.shaped.element == ir.F32 and 1 <= abs(repeated_number(divisor) or 0) <= 2**126


def scales_attention(op: mhlo.DivideOp) -> bool:
    """Whether it divides sums of products, which are rounded already, for nothing but the powers of a softmax."""
    scores = op.result
    for _ in range(_MOST_MASKS):
        if isinstance(masked := _sole_user(scores), mhlo.AddOp | mhlo.SelectOp):
            scores = masked.result
    shift = next((user for user in scores.users if shifted_scores(user) is scores), None)
    if not (isinstance(op.lhs.owner, mhlo.DotGeneralOp) and shift and len(scores.users) == 2):
        return False
    # The other user finds the maximum, which must lead nowhere else.
    step: ir.Operation | None = next(user for user in scores.users if user is not shift)
    while step and step is not shift:
        step = _sole_user(step.results[0])
    return step is shift and all(isinstance(user, mhlo.ExponentialOp) for user in shift.results[0].users)


def _sole_user(value: ir.Value) -> ir.Operation | None:
    return value.users[0] if len(value.users) == 1 else None


def reciprocal(builder: ir.Builder, divisor: ir.Value) -> ir.Value:
    return repeated(builder, 1 / (repeated_number(divisor) or 1), divisor.shape, ir.F32).value
