"""Finds where an expansion may use fused multiply-adds, and puts them in.

They round once, so their results differ from those of a CPU without them. After a sum of float32 numbers, results
differ among CPUs anyway. Anywhere else they must not.
"""

from collections.abc import Collection, Iterator

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.structure import Reduction
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tensor import ops_gen as tensor

# A concatenation is not among them, since a state that grows in place has none.
_PASSING_ON = (linalg.GenericOp, tensor.CollapseShapeOp, tensor.ExpandShapeOp, tensor.ExtractSliceOp)


def after_float_sums(function: ir.Operation) -> Iterator[linalg.GenericOp]:
    """The loop nests that read what follows from such a sum through floats alone."""
    following: set[ir.Value] = set()
    for op in function.walk():
        if not isinstance(op, _PASSING_ON):
            continue
        follows = not following.isdisjoint(op.operands)
        if follows and isinstance(op, linalg.GenericOp):
            yield op
        if follows or _is_float_sum(op):
            following.update(value for value in op.results if value.shaped.element == ir.F32)


def _is_float_sum(op: ir.Operation) -> bool:
    reduction = isinstance(op, linalg.GenericOp) and "reduction" in op.iterator_types and Reduction.of(op.body.block)
    return bool(reduction and isinstance(reduction.combiner, arith.AddfOp) and reduction.term.type == ir.F32)


def fuse_multiply_adds(steps: Collection[ir.Operation]) -> None:
    """Of each of these float32 additions and subtractions, with one of these products that nothing else reads."""
    for op in steps:
        if not isinstance(op, arith.AddfOp | arith.SubfOp) or op.result.type != ir.F32:
            continue
        for term, other in ((op.rhs, op.lhs), (op.lhs, op.rhs))[: 1 + isinstance(op, arith.AddfOp)]:
            if isinstance(product := term.owner, arith.MulfOp) and product in steps and len(term.uses) == 1:
                builder = ir.Builder.before(op)
                factor = builder.value(arith.NegfOp(product.rhs)) if isinstance(op, arith.SubfOp) else product.rhs
                op.replace_with([builder.value(math.FmaOp(product.lhs, factor, other))])
                product.erase()
                break
