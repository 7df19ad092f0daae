"""What can be read off a structured op: the sizes of its loops, and the form of its reduction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.dialects.arith import extremes
from qfuse.dialects.arith import ops_gen as arith

COMBINERS: dict[type[ir.Operation], np.ufunc | extremes.Extreme] = {
    **dict.fromkeys((arith.AddiOp, arith.AddfOp), np.add),
    **dict.fromkeys((arith.MuliOp, arith.MulfOp), np.multiply),
    **dict.fromkeys((arith.MaxsiOp, arith.MaximumfOp), extremes.maximum),
    **dict.fromkeys((arith.MinsiOp, arith.MinimumfOp), extremes.minimum),
    arith.AndiOp: np.bitwise_and,
    arith.OriOp: np.bitwise_or,
    arith.MaxnumfOp: np.fmax,
    arith.MinnumfOp: np.fmin,
}


def shape_of(value: ir.Value) -> tuple[int, ...]:
    """A scalar operand counts as rank 0."""
    return value.type.shape if isinstance(value.type, ir.ShapedType) else ()


def loop_sources(maps: Sequence[ir.AffineMap], shapes: Sequence[Sequence[int]]) -> dict[int, tuple[int, int]]:
    """For each loop, an (operand, axis) that it indexes alone, and so has its size. Static sizes are preferred."""
    sources: dict[int, tuple[int, int]] = {}
    for operand, (map, shape) in enumerate(zip(maps, shapes, strict=True)):
        for axis, result in enumerate(map.results):
            if result.dimension is not None and (result.dimension not in sources or shape[axis] != ir.DYNAMIC):
                sources[result.dimension] = operand, axis
    return dict(sorted(sources.items()))


def loop_bounds(maps: Sequence[ir.AffineMap], shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    return tuple(shapes[operand][axis] for operand, axis in loop_sources(maps, shapes).values())


class Reduction(NamedTuple):
    """A body of the form `combiner(accumulator, term)`, in which the order of the terms does not matter."""

    combiner: ir.Operation
    term: ir.Value

    @staticmethod
    def of(body: ir.Block) -> "Reduction | None":
        """The accumulator is the last argument."""
        accumulator, yielded = body.arguments[-1], body.terminator.operands
        combiner = yielded[0].owner
        if len(yielded) != 1 or not isinstance(combiner, ir.Operation) or type(combiner) not in COMBINERS:
            return None
        if accumulator not in combiner.operands or len(accumulator.uses) != 1 or len(yielded[0].uses) != 1:
            return None
        lhs, rhs = combiner.operands
        return Reduction(combiner, rhs if lhs is accumulator else lhs)

    @property
    def factors(self) -> tuple[ir.Value, ir.Value] | None:
        """The two sides, if this is a sum of products."""
        product = self.term.owner
        if isinstance(self.combiner, arith.AddiOp | arith.AddfOp) and isinstance(product, arith.MuliOp | arith.MulfOp):
            return product.lhs, product.rhs
        return None
