"""Stores a table of pairs of positions in linear memory, if only their distance matters, as in T5's bias of attention.

    pairs[i, j] = f(j - i)      a b c
                                z a b      becomes   line = y z a b c,   pairs[i, j] = line[j + (rows - 1 - i)]
                                y z a

Whatever reads the pairs then loads runs of that line.
"""

import functools
from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.builders import at, generate, loop_index
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty
from qfuse.transforms.fusion.body import BodyBuilder, inverse, is_elementwise
from qfuse.transforms.fusion.elementwise import has_two_lengths
from qfuse.transforms.fusion.reshapes import indices_before_reshapes

# How many loop nests to look back through.
_LONGEST_CHAIN = 8


def shrink_diagonals(function: ir.Operation) -> None:
    for op in reversed(list(function.regions[0].block)):
        if isinstance(op, linalg.GenericOp | tensor.ExpandShapeOp) and len(op.results) == 1 and op.is_used:
            pairs = op.results[0]
            if has_two_lengths(pairs) and pairs.shaped.is_static and _depends_on_distance(pairs):
                builder = ir.Builder.before(op)
                op.replace_with([_spread(builder, _line(builder, pairs), pairs.shape)])
    ir.erase_dead_ops(function)


class _Inlined:
    """One body for an element of the pairs, which computes again all that changes along the loops in `moving`."""

    def __init__(self, pairs: ir.Value, map: ir.AffineMap, moving: set[int], location: ir.Location) -> None:
        self.body, self._moving = BodyBuilder(location, linalg.IndexOp), moving
        self._element = functools.cache(self._inline)
        self.result = self._element(pairs, map, _LONGEST_CHAIN)

    def _inline(self, value: ir.Value, map: ir.AffineMap, depth: int) -> ir.Value:
        source, map = indices_before_reshapes(value, map)
        op = source.owner
        is_moving = any(self._is_position(index) for index in map.results)
        if not (depth and is_moving and isinstance(op, linalg.GenericOp) and is_elementwise(op)):
            return self.body.element(source, map)
        to_loops = inverse(op.indexing_maps[-1])
        assert to_loops
        return self.body.inline(op, to_loops.compose(map), lambda *read: self._element(*read, depth - 1))[0]

    def _is_position(self, index: ir.AffineExpr) -> bool:
        return not self._moving.isdisjoint(index.dimensions) or not ir.is_fixed(index.constant)


def _depends_on_distance(pairs: ir.Value) -> bool:
    """Whether a step down a diagonal leaves the element as it is, though it is computed from positions."""
    rank = len(pairs.shape)
    inlined = _Inlined(pairs, ir.AffineMap.identity(rank), moving := {rank - 2, rank - 1}, ir.Location())
    steps: dict[ir.Value, int | None] = {}
    for op in inlined.body.block:
        step = (
            int(op.dim in moving)
            if isinstance(op, linalg.IndexOp)
            else _step(op, [steps.get(each, 0) for each in op.operands])
        )
        steps.update(dict.fromkeys(op.results, step))
    reads_positions = any(moving & map.dimensions for _, map in inlined.body.operands)
    # Its steps would count as users of the tables that they read.
    for op in reversed(list(inlined.body.block)):
        op.erase()
    return not reads_positions and steps.get(inlined.result) == 0 and any(steps.values())


def _step(op: ir.Operation, steps: Sequence[int | None]) -> int | None:
    """What a step down a diagonal adds to the op's result, if that is always the same. Integers wrap around alike."""
    known = [step for step in steps if step is not None]
    if op.regions or len(known) < len(steps):
        return None
    if not any(known):
        return 0
    if isinstance(op, arith.AddiOp | arith.SubiOp):
        return known[0] + known[1] * (1 if isinstance(op, arith.AddiOp) else -1)
    if isinstance(op, arith.MuliOp):
        factors = [int(each.constant) for each in op.operands if each.constant is not None]
        return sum(known) * factors[0] if factors else None
    return known[0] if _is_counter(op.results[0]) else None


def _is_counter(value: ir.Value) -> bool:
    """In a type that holds every position."""
    if isinstance(op := value.owner, arith.IndexCastOp | arith.ExtsiOp):
        return value.type in (ir.I32, ir.I64) and _is_counter(op.operands[0])
    return isinstance(op, linalg.IndexOp)


def _line(builder: ir.Builder, pairs: ir.Value) -> ir.Value:
    """The last row, carried on past its end."""
    *outer, rows, columns = pairs.shape
    *samples, place = ir.dims(len(outer) + 1)
    inlined = _Inlined(
        pairs, ir.AffineMap.of(len(outer) + 1, [*samples, rows - 1, place]), {len(outer)}, builder.location
    )
    output = empty(builder, (*outer, ir.maximum(rows + columns - 1, 1)), pairs.shaped.element)
    return inlined.body.as_generic(builder, inlined.result, output, ir.AffineMap.identity(len(outer) + 1)).results[0]


def _spread(builder: ir.Builder, line: ir.Value, shape: Sequence[int]) -> ir.Value:
    def element(near: Scalar) -> Scalar:
        *outer, row, column = (loop_index(near, axis) for axis in range(len(shape)))
        return at(near.like(line), *outer, column + (row.like(shape[-2] - 1) - row))

    return generate(builder, shape, line.shaped.element, element)
