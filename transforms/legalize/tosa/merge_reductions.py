"""A reduction over several axes is, in TOSA, a chain of reductions over one. This makes one loop nest of each chain."""

from typing import Any

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.builders import reduce
from qfuse.dialects.tosa import elements
from qfuse.transforms.legalize.tosa import reductions
from qfuse.transforms.legalize.tosa.simplify_steps import is_static, only_widens

_MERGES = ir.Patterns()


def merge_reductions(function: ir.Operation) -> None:
    ir.rewrite_greedily(function, _MERGES)


def _continues(op: Any, producer: object) -> bool:
    """Whether a reduction alone reads another of its kind."""
    return (
        isinstance(producer, type(op))
        and getattr(op, "nan_mode", None) == getattr(producer, "nan_mode", None)
        and len(op.input.uses) == 1
        and op.input.owner is producer
    )


@_MERGES.on(*reductions.REDUCTIONS)
def _merge(op: Any, rewriter: ir.Rewriter) -> ir.Replacement:
    """A chain of reductions, with a rescale before it that only widens, becomes one loop nest on the narrow input."""
    if any(type(user) is type(op) and _continues(user, op) for user in op.output.users):
        return None
    chain = [op]
    while _continues(chain[-1], chain[-1].input.owner):
        chain.append(chain[-1].input.owner)
    source, element = chain[-1].input, op.output.type.element
    widens = only_widens(source.owner)
    if not all(map(is_static, chain)) or isinstance(element, ir.QuantizedType) or (len(chain) == 1 and not widens):
        return None
    zero_point = elements.zero_point(source.owner.input_zp, source.owner.input.shaped.element) if widens else 0
    start, combine = reductions.fold_of(op)

    def body(value: Scalar, total: Scalar) -> Scalar:
        return combine(value.to(element) - zero_point if zero_point else value.to(element), total)

    axes = {each.axis for each in chain}
    return reduce(rewriter, [source.owner.input if widens else source], axes, start, element, body)
