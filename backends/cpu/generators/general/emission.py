"""Generates any kernel, vectorized along its output's last loop, or along a reduction that runs through rows."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from qfuse.backends.cpu.codegen.body import Body
from qfuse.backends.cpu.codegen.epilogue import Epilogue
from qfuse.backends.cpu.codegen.function import Index, Value, constants, like
from qfuse.backends.cpu.codegen.lanes import Lanes
from qfuse.backends.cpu.codegen.loops import SHORT_VECTOR, Loops
from qfuse.backends.cpu.codegen.memory import Point
from qfuse.backends.cpu.codegen.nest import Nest, Tile, placed
from qfuse.backends.cpu.codegen.transposes import turning_loop
from qfuse.backends.cpu.generators.general.folding import folding_for
from qfuse.backends.cpu.generators.general.tiles import choose_tile
from qfuse.dialects.kernel.parts import Operand
from qfuse.dialects.linalg.structure import Reduction
from qfuse.ir.sizes import limits

# A reduction needs no loop if all its steps have this many ops.
_UNROLLED_OPS = 150
# A row whose term has at most so many ops is folded into `_CHAINS` vectors side by side.
_SHORT_TERM = 8
_CHAINS = 4
# A row of a free length may well be shorter than a tile of more pixels than this.
_LONG_TILE = 16


def emit_general(nest: Nest) -> None:
    if nest.has_blocked_operand:
        pixel_loops = nest.merge_loops(nest.parallel[:-1])
    else:
        *pixel_loops, nest.channel = nest.merge_loops(nest.parallel) or [nest.channel]
    reduced = nest.merge_loops(nest.reduced)
    if _reduces_rows(nest, reduced):
        nest.orders = [(0,)]
        Loops(nest).emit(pixel_loops, (1, 1, 1), False, _RowReduction(nest, reduced).emit_tile)
        return
    if (turning := turning_loop(nest, pixel_loops)) is not None:
        pixel_loops.sort(key=lambda loop: loop == turning)
    tile = choose_tile(nest, pixel_loops[-1] if pixel_loops else None, turning is not None)
    lanes = min(tile.width, nest.target.lanes)
    nest.orders = [tuple(range(start, start + lanes)) for start in range(0, tile.width, lanes)]
    generator, shape = _LoopNest(nest, reduced, tile.dense), (1, tile.pixels, tile.blocks)
    Loops(nest, short_spans=tile.pixels > _LONG_TILE).emit(pixel_loops, shape, tile.channels_outer, generator.emit_tile)


def _reduces_rows(nest: Nest, reduced: Sequence[int]) -> bool:
    """Whether the inputs run along the last reduced loop, and not along the channel."""
    if not reduced or not Reduction.of(nest.parts.op.reduction.block):
        return False
    along_row = [nest.stride(operand, reduced[-1]) for operand in nest.parts.inputs]
    single = nest.bounds[nest.channel] == Index.of(1)
    strided = single or any(nest.stride(operand, nest.channel) not in (0, 1) for operand in nest.parts.inputs)
    length = nest.bounds[reduced[-1]]
    long = bool(length.terms) or length.constant >= SHORT_VECTOR
    return strided and set(along_row) <= {0, 1} and long and not nest.has_blocked_operand


class _LoopNest:
    def __init__(self, nest: Nest, reduced: Sequence[int], dense: int = 0) -> None:
        self._nest, self._reduced, self._dense = nest, reduced, dense
        self._epilogue, self._body = Epilogue(nest), Body(nest, nest.parts.inputs)
        self._most_unrolled = _UNROLLED_OPS // len(list(nest.parts.op.reduction.block)) if nest.parts.init else 0
        reduction = Reduction.of(nest.parts.op.reduction.block) if nest.parts.init else None
        self._term = reduction.term if reduction else None
        self._folding = folding_for(reduction.combiner if reduction else nest.parts.op, self._body.scalars, nest.target)

    def emit_tile(self, tile: Tile) -> None:
        vectors, sums = self._vectors(tile), []
        if init := self._nest.parts.init:
            self._body.move_to(tile.point)
            first = [self._folding.enter(self._body.load(init, each)) for each in vectors]
            sums = list(map(self._folding.leave, self._reduce(tile.point, vectors, first)))
        self._epilogue.finish(tile, dict(enumerate(sums)), dict(enumerate(vectors)))

    def _vectors(self, tile: Tile) -> list[Lanes]:
        if not self._dense:
            return list(self._epilogue.lanes(tile).values())
        cells = list(itertools.product(tile.pixels, range(tile.valid)))
        count = min(self._dense, max(1 << (len(cells) - 1).bit_length(), self._nest.lanes))
        cells += cells[-1:] * (-len(cells) % count)
        cuts = (zip(*cells[start : start + count], strict=True) for start in range(0, len(cells), count))
        return [Lanes.of(pixels, self._nest.channel, steps, tile.valid) for pixels, steps in cuts]

    def _reduce(self, point: Point, lanes: Sequence[Lanes], sums: list[Value]) -> list[Value]:
        block = self._nest.parts.op.reduction.block

        def step(point: Point, sums: list[Value]) -> list[Value]:
            self._body.move_to(point)
            if not self._term:
                return self._body.evaluate(block.terminator.operands[0], lanes, {block.arguments[-1]: sums})
            terms = map(self._folding.enter, self._body.evaluate(self._term, lanes, {}))
            return list(map(self._folding.combine, sums, terms))

        bounds = [self._nest.bounds[loop] for loop in self._reduced]
        is_short = (
            not any(each.terms for each in bounds)
            and math.prod(each.constant for each in bounds) <= self._most_unrolled
        )
        if not is_short or any(self._gathers(each) for each in self._nest.parts.inputs):
            return self._over(self._reduced, point, sums, step)
        # Neighbouring windows then share their loads.
        for indices in np.ndindex(*(bound.constant for bound in bounds)):
            for loop, index in zip(self._reduced, indices, strict=True):
                point = placed(point, loop, Index.of(index))
            sums = step(point, sums)
        return sums

    def _gathers(self, operand: Operand) -> bool:
        """Whether a vector of its elements may take many loads."""
        return self._nest.stride(operand, self._nest.channel) not in (0, 1) and not self._nest.is_blocked(operand)

    def _over(
        self, loops: Sequence[int], point: Point, sums: list[Value], step: Callable[[Point, list[Value]], list[Value]]
    ) -> list[Value]:
        if not loops:
            return step(point, sums)
        loop, *rest = loops
        return self._nest.code.loop(
            self._nest.bounds[loop],
            lambda index, sums: self._over(rest, placed(point, loop, index), sums, step),
            sums,
        )


class _RowReduction(_LoopNest):
    """One output at a time. Each lane folds its share of a row, and the lanes are folded last."""

    def __init__(self, nest: Nest, reduced: Sequence[int]) -> None:
        super().__init__(nest, reduced)
        self._row = reduced[-1]
        # A short term is taken several vectors at a time, so that each step need not wait for the last.
        is_short = len(list(nest.parts.op.reduction.block)) <= _SHORT_TERM
        self._widest = nest.target.lanes * (_CHAINS if is_short and nest.target.packs else 1)

    def _reduce(self, point: Point, lanes: Sequence[Lanes], sums: list[Value]) -> list[Value]:
        return self._over(self._reduced[:-1], point, sums, self._add_row)

    def _add_row(self, point: Point, sums: list[Value]) -> list[Value]:
        """In vectors of the greatest width that the row reaches."""
        code, length, lanes = self._nest.code, self._nest.bounds[self._row], self._nest.target.lanes
        least, taken = limits(self._nest.sizes[self._row])[0] if length.terms else length.constant, Index()

        def add(width: int, _: Index, carried: list[Value]) -> list[Value]:
            return [self._folding.combine(carried[0], self._fold_row(point, width, carried[0]))]

        for width in sorted({lanes, min(SHORT_VECTOR, lanes), 1}, reverse=True):
            if least >= width:
                return code.loop(Index.of(1) - taken, functools.partial(add, width), sums)
            if length.terms:
                reached = code.minimum(length // width, 1)
                sums, taken = code.loop(reached - taken, functools.partial(add, width), sums), reached
        return sums

    def _fold_row(self, point: Point, width: int, so_far: Value) -> Value:
        """The last vector steps back to end with the row. Its lanes that another has taken must change nothing."""
        code, length, folding = self._nest.code, self._nest.bounds[self._row], self._folding
        chained = self._widest if width == self._nest.target.lanes > 1 else width
        many = length // chained if chained > width else Index()
        done, is_even = many * chained, length % width == Index()

        def whole(index: Index, carried: list[Value]) -> list[Value]:
            return [folding.combine(carried[0], self._terms(point, index * chained, chained))]

        def rest(index: Index, carried: list[Value]) -> list[Value]:
            wanted = done + index * width
            start = wanted if is_even else code.minimum(wanted, length - width)
            terms = self._terms(point, start, width)
            if not is_even and folding.identity is not None:
                repeated = code.splat(code.integer(wanted - start, "i32"), width)
                is_new = code.binary("icmp sge", constants(range(width), "i32"), repeated)
                terms = code.select(is_new, terms, like(folding.identity, terms))
            return [folding.combine(carried[0], terms)]

        first = so_far if folding.identity is None else like(folding.identity, so_far)
        total = code.shuffle([0] * (width if many == Index() else chained), first)
        total = self._halved(code.loop(many, whole, [total])[0], width)
        return self._halved(code.loop((length - done).ceildiv(width), rest, [total])[0], 1)

    def _terms(self, point: Point, start: Index, width: int) -> Value:
        assert self._term
        self._body.move_to(placed(point, self._row, start))
        lanes = Lanes((0,) * len(point), self._row, tuple(range(width)), width)
        return self._folding.enter(*self._body.evaluate(self._term, [lanes], {}))

    def _halved(self, value: Value, lanes: int) -> Value:
        shuffle = self._nest.code.shuffle
        while (half := value.lanes // 2) >= lanes:
            value = self._folding.combine(shuffle(range(half), value), shuffle(range(half, 2 * half), value))
        return value
