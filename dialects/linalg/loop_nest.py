"""Runs a structured op's loops all at once, on arrays that have one axis for each loop."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.linalg.structure import COMBINERS, Reduction
from qfuse.dialects.semantics import Frame
from qfuse.ir.affine import Compound


def _block_sizes(maps: Sequence[ir.AffineMap], bounds: Sequence[int]) -> dict[int, int]:
    """For each loop that some map divides into whole blocks, the size of one."""
    return {
        loop: term.rhs.constant
        for map in maps
        for result in map.results
        for term, _ in result.terms
        if isinstance(term, Compound) and term.kind in ("floordiv", "mod") and not term.rhs.terms
        if (loop := term.lhs.dimension) is not None and term.rhs.constant > 0 and bounds[loop] % term.rhs.constant == 0
    }


class LoopNest:
    """An array's axis has size 1 wherever its value does not depend on that loop.

    A loop that `maps` divide, as a grouped convolution does its channels, is split into the block and the place
    in it. Such maps are then linear, so that operands are views and no copy is made for each channel of a group.
    """

    def __init__(
        self, frame: Frame, bounds: Sequence[int], reduced: Sequence[int], maps: Sequence[ir.AffineMap] = ()
    ) -> None:
        blocks = _block_sizes(maps, bounds)
        places = {loop: len(bounds) + number for number, loop in enumerate(blocks)}
        self._frame, self._outer_counters = frame, frame.loop_indices
        self._bounds = (*(bound // blocks.get(loop, 1) for loop, bound in enumerate(bounds)), *blocks.values())
        self._reduced = tuple(axis for loop in reduced for axis in (loop, places.get(loop)) if axis is not None)
        self._indices = np.indices(self._bounds, sparse=True)
        axes = ir.dims(len(self._bounds))
        self._loops, self._parts = axes[: len(bounds)], dict[ir.AffineExpr, ir.AffineExpr]()
        for loop, size in blocks.items():
            self._loops[loop] = axes[loop] * size + axes[places[loop]]
            self._parts |= {axes[loop] // size: axes[loop], axes[loop] % size: axes[places[loop]]}
        self._counters = [loop.evaluate(self._indices) for loop in self._loops]

    def _split(self, map: ir.AffineMap) -> ir.AffineMap:
        """The map, from the axes of the arrays."""

        def split(result: ir.AffineExpr) -> Any:
            terms = ((ir.AffineExpr(((term, 1),)), factor) for term, factor in result.terms)
            parts = ((self._parts.get(term) or term.evaluate(self._loops)) * factor for term, factor in terms)
            return sum(parts, result.constant)

        return ir.AffineMap.of(len(self._bounds), [split(result) for result in map.results]) if self._parts else map

    def read(self, array: ir.Array, map: ir.AffineMap) -> ir.Array:
        map = self._split(map)
        if not all(result.is_linear for result in map.results):
            return np.asarray(array[tuple(map.evaluate(self._indices))])
        origin = map.evaluate([0] * len(self._bounds))
        steps = [np.subtract(map.evaluate(unit.tolist()), origin) for unit in np.eye(len(self._bounds), dtype=np.int64)]
        shape = [bound if step.any() else 1 for bound, step in zip(self._bounds, steps, strict=True)]
        strides = [int(np.dot(step, array.strides)) for step in steps]
        corner: Any = (*(slice(start, None) for start in origin), ...)
        return as_strided(array[corner], shape, strides)

    def write(self, array: ir.Array, map: ir.AffineMap, values: ir.Array) -> None:
        if all(result.is_linear for result in self._split(map).results):
            self.read(array, map)[...] = values
        else:
            array[tuple(map.evaluate(self._counters))] = values

    def map(self, body: ir.Block, arguments: Sequence[ir.Array]) -> list[ir.Array]:
        return self._run(body, arguments, self._counters)

    def _run(self, body: ir.Block, arguments: Sequence[ir.Array], counters: Sequence[ir.Array]) -> list[ir.Array]:
        self._frame.loop_indices = counters
        results = self._frame.run(body, arguments)
        self._frame.loop_indices = self._outer_counters
        return results

    def reduce(self, body: ir.Block, inputs: Sequence[ir.Array], inits: Sequence[ir.Array]) -> list[ir.Array]:
        """Folds the body, whose last arguments are the accumulators, over the reduced loops."""
        if not self._reduced:
            return self.map(body, [*inputs, *inits])
        # One value cannot be computed apart from the rest where regions use the block's values, or ops have effects.
        separable = all(op.has(ir.Trait.PURE) and not op.regions for op in body if op is not body.last)
        reduction = Reduction.of(body) if separable and not any(map(ir.has_free_sizes, inputs)) else None
        if reduction is None or (
            inits[0].dtype == bool and not isinstance(reduction.combiner, arith.AndiOp | arith.OriOp)
        ):
            return self._reduce_in_order(body, inputs, list(inits))
        self._frame.loop_indices = self._counters
        given = dict(zip(body.arguments, inputs, strict=False))
        if factors := reduction.factors:
            total = self._sum_of_products(*(self._spread(self._frame.evaluate(factor, given)) for factor in factors))
        else:
            terms = self._spread(self._frame.evaluate(reduction.term, given))
            wide = np.float64 if isinstance(reduction.combiner, arith.AddfOp | arith.MulfOp) else None
            total = COMBINERS[type(reduction.combiner)].reduce(terms, self._reduced, dtype=wide, keepdims=True)
        self._frame.loop_indices = self._outer_counters
        given = {body.arguments[-1]: inits[0], reduction.term: total.astype(inits[0].dtype)}
        return [self._frame.evaluate(reduction.combiner.results[0], given)]

    def _spread(self, array: ir.Array) -> ir.Array:
        """Gives every reduced axis its full size."""
        shape = [bound if loop in self._reduced else 1 for loop, bound in enumerate(self._bounds)]
        return np.broadcast_to(array, np.broadcast_shapes(array.shape, tuple(shape)))

    def _sum_of_products(self, lhs: ir.Array, rhs: ir.Array) -> Any:
        # float64 goes through BLAS, and is exact on integers while every sum stays below 2^53.
        integer = lhs.dtype.kind != "f"
        terms = math.prod(self._bounds[loop] for loop in self._reduced)
        exact = not integer or terms * math.prod(max(-int(side.min()), int(side.max())) for side in (lhs, rhs)) < 2**53
        operands: list[Any] = []
        for side in (lhs, rhs):
            operands += [
                side.squeeze().astype(np.float64 if exact else np.int64),
                np.flatnonzero(np.array(side.shape) > 1).tolist(),
            ]
        shape = [
            1 if loop in self._reduced else max(sizes)
            for loop, sizes in enumerate(zip(lhs.shape, rhs.shape, strict=True))
        ]
        total = np.einsum(*operands, [loop for loop, size in enumerate(shape) if size > 1], optimize=True).reshape(
            shape
        )
        return total.astype(np.int64) if integer else total

    def _reduce_in_order(
        self, body: ir.Block, inputs: Sequence[ir.Array], accumulators: list[ir.Array]
    ) -> list[ir.Array]:
        spread = [self._spread(array) for array in (*self._counters, *inputs)]
        for point in np.ndindex(*(self._bounds[loop] for loop in self._reduced)):
            chosen = dict(zip(self._reduced, point, strict=True))
            index = tuple(
                slice(chosen[loop], chosen[loop] + 1) if loop in chosen else slice(None)
                for loop in range(len(self._bounds))
            )
            at_point = [array[index] for array in spread]
            count = len(self._counters)
            accumulators = self._run(body, [*at_point[count:], *accumulators], at_point[:count])
        return accumulators
