"""A linalg op or a kernel, as tiling sees it: which part of each operand a tile of its loops touches.

A tile keeps the op's maps. So a loop can be cut only where moving its start moves each index by a fixed amount.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from qfuse import ir
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.linalg.interface import indexing_maps, is_structured, iterator_types
from qfuse.dialects.linalg.structure import loop_bounds, loop_sources, shape_of
from qfuse.ir.affine import Compound
from qfuse.transforms.tiling.indices import ZERO, Box, Expr, Indices, Span

# The span of each loop that is cut.
Tile = Mapping[int, Span]


@dataclass(frozen=True)
class Nest:
    op: ir.Operation
    maps: Sequence[ir.AffineMap]
    bounds: Sequence[int]
    parallel: Sequence[int]
    # The positions of the outputs among the operands.
    outputs: range

    @staticmethod
    def of(op: object) -> "Nest | None":
        """None also for an op whose body has effects or reads buffers, as its maps do not tell all that it does."""
        if not isinstance(op, ir.Operation) or not (isinstance(op, kernel.FusedOp) or is_structured(op)):
            return None
        if not all(
            ir.is_pure(inner) or inner is inner.parent.last for inner in op.walk() if inner is not op and inner.parent
        ):
            return None
        count = len(op.operands)
        if isinstance(op, kernel.FusedOp):
            return Nest(op, op.indexing_maps, op.bounds, range(op.parallel_loops), range(count - 1, count))
        outputs = range(len(op.group("inputs")), count)
        if not outputs or len(op.results) not in (0, len(outputs)):
            return None
        maps = indexing_maps(op)
        bounds = loop_bounds(maps, [shape_of(operand) for operand in op.operands])
        parallel = [loop for loop, kind in enumerate(iterator_types(op)) if kind == "parallel"]
        return Nest(op, maps, bounds, parallel, outputs)

    @property
    def sources(self) -> dict[int, tuple[int, int]]:
        return loop_sources(self.maps, [shape_of(operand) for operand in self.op.operands])

    def extent(self, indices: Indices, loop: int) -> Expr:
        if self.bounds[loop] != ir.DYNAMIC:
            return indices.of(self.bounds[loop])
        operand, axis = self.sources[loop]
        return indices.extent(self.op.operands[operand], axis)

    def granule(self, loop: int) -> int | None:
        """What the start of a tile must be a multiple of; None if the loop cannot be cut."""
        granule = 1
        for result in (result for map in self.maps for result in map.results if loop in result.dimensions):
            if not ir.is_fixed(result.constant, *(factor for _, factor in result.terms)):
                return None
            for term, factor in result.terms:
                if not isinstance(term, Compound):
                    if term.position == loop and factor < 0:
                        return None
                elif not _is_block(term) or factor < 0 or (term.kind == "mod" and result.terms != ((term, 1),)):
                    return None
                elif loop in term.lhs.dimensions:
                    granule = math.lcm(granule, term.rhs.constant)
        return granule

    def axis_of(self, position: int, loop: int) -> int | None:
        """The axis of an operand that is the loop's counter, if no other axis depends on the loop."""
        results = self.maps[position].results
        axes = [axis for axis, result in enumerate(results) if loop in result.dimensions]
        return axes[0] if len(axes) == 1 and results[axes[0]].dimension == loop else None

    def partitions(self, loop: int) -> bool:
        """Whether the loop can be cut, and different tiles of it write different boxes of every output."""
        if loop not in self.parallel or self.granule(loop) is None:
            return False
        counter = ir.dims(loop + 1)[-1]
        indexed = [counter, counter // (self.granule(loop) or 1)]
        return all(any(result in indexed for result in self.maps[output].results) for output in self.outputs)

    def box(self, indices: Indices, position: int, tile: Tile) -> Box:
        """What a tile touches of an operand. An axis that no cut loop moves is taken whole."""
        loops = range(len(self.bounds))
        starts = [tile[loop].start if loop in tile else ZERO for loop in loops]
        box = list(indices.whole(self.op.operands[position]))
        for axis, result in enumerate(self.maps[position].results):
            wraps = any(isinstance(term, Compound) and term.kind == "mod" for term, _ in result.terms)
            if wraps or result.dimensions.isdisjoint(tile):
                continue
            sizes = {loop: self.extent(indices, loop) for loop in result.dimensions}
            size = _greatest(result, sizes | {loop: span.size for loop, span in tile.items()}) + 1
            start = Expr.of(result.evaluate(starts)) - result.evaluate([0] * len(loops))
            # A tile may be empty, where its consumer reads only padding. A stride may then step past the operand's end.
            if not indices.at_most(-1, _greatest(result, sizes | dict.fromkeys(tile, ZERO))):
                size = indices.maximum(size, 0)
                start = indices.minimum(start, box[axis].size - size)
            box[axis] = Span(start, size)
        return tuple(box)

    def tile_for(self, indices: Indices, position: int, box: Box) -> dict[int, Span]:
        """The least tile that gives all of a box of an output."""
        tile = {}
        whole = indices.whole(self.op.operands[position])
        for loop in filter(self.partitions, self.parallel):
            axis = self.axis_of(position, loop)
            if axis is None or indices.covers(box[axis], whole[axis]):
                continue
            # A kernel's output may be longer than its loop.
            if ir.DYNAMIC in (self.bounds[loop], self.op.operands[position].shape[axis]) or (
                whole[axis].size == self.extent(indices, loop)
            ):
                granule = self.granule(loop) or 1
                start = box[axis].start // granule * granule
                tile[loop] = Span(start, box[axis].stop - start)
        return tile


def _is_block(term: Compound) -> bool:
    """Whether the term is the quotient or the remainder of an increasing linear expression by a constant."""
    increasing = term.lhs.is_linear and all(factor > 0 for _, factor in term.lhs.terms)
    return term.kind in ("floordiv", "mod") and increasing and not term.rhs.terms and term.rhs.constant > 0


def _greatest(index: Expr, sizes: Mapping[int, Expr]) -> Expr:
    """The greatest value of an index, when each loop runs from 0 to below its size."""
    total = Expr.of(index.constant)
    for term, factor in index.terms:
        if isinstance(term, Compound):
            total += _greatest(term.lhs, sizes) // term.rhs * factor
        elif factor > 0:
            total += (sizes[term.position] - 1) * factor
    return total
