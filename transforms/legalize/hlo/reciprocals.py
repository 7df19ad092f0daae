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


def serves_only_softmax(scores: ir.Value) -> bool:
    for _ in range(_MOST_MASKS):
        if len(scores.users) == 1 and isinstance(masked := scores.users[0], mhlo.AddOp | mhlo.SelectOp):
            scores = masked.result
    # The other user is the maximum.
    return len(scores.users) == 2 and any(shifted_scores(user) is scores for user in scores.users)


def reciprocal(builder: ir.Builder, divisor: ir.Value) -> ir.Value:
    return repeated(builder, 1 / (repeated_number(divisor) or 1), divisor.shape, ir.F32).value
