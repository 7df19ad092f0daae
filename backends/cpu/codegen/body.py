"""Evaluates a kernel's region on the vectors of a tile."""

from collections.abc import Mapping, Sequence

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Value, constant, constants, element_name
from qfuse.backends.cpu.codegen.gather import gather, load_run
from qfuse.backends.cpu.codegen.lanes import Lanes
from qfuse.backends.cpu.codegen.memory import Cursor, Delta, Point, from_stored
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.backends.cpu.codegen.scalars import ScalarEmitter
from qfuse.backends.cpu.codegen.transposes import is_turned, transposed
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.intervals import Range
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import Operand
from qfuse.dialects.memref import ops_gen as memref
from qfuse.ir.sizes import limits
from qfuse.transforms.analysis.ranges import Ranges
from qfuse.transforms.bufferize.buffers import layout_of


class Body:
    def __init__(self, nest: Nest, operands: Sequence[Operand]) -> None:
        self._nest, self._code = nest, nest.code
        self._operands = {operand.argument: operand for operand in operands}
        self.ranges = Ranges(nest.extremes)
        self.scalars = ScalarEmitter(nest.code, nest.target, self.ranges)
        self._varying_along: dict[frozenset[int], set[ir.Value]] = {}
        self._point: Point = ()
        self._pixels: Sequence[Delta] = ()
        self._cursors: dict[Operand, Cursor] = {}
        self._loaded: dict[object, Value] = {}
        self._loops = {operand: operand.map.dimensions for operand in nest.parts.operands}
        for op in nest.parts.op.walk():
            if isinstance(op, kernel.IndexOp) and nest.parts.bounds[op.dim] != ir.DYNAMIC:
                self.ranges.assume(op.result, Range(0, limits(nest.parts.bounds[op.dim])[1] - 1))

    def move_to(self, point: Point, pixels: Sequence[Delta] = ()) -> None:
        """`pixels` are those of the tile, if all of them will be asked for."""
        self._point, self._pixels, self._cursors, self._loaded = point, pixels, {}, {}

    def load(self, operand: Operand, lanes: Lanes) -> Value:
        """Most operands depend on few loops, so most of a tile's vectors find theirs loaded."""
        key = self._key(operand, lanes)
        if key not in self._loaded:
            self._loaded[key] = self._load(operand, lanes)
        return self._loaded[key]

    def _key(self, operand: Operand, lanes: Lanes) -> object:
        return operand, lanes.steps, lanes.valid, *(lanes.delta[loop] for loop in self._loops[operand])

    def _load(self, operand: Operand, lanes: Lanes) -> Value:
        if operand.value.constant is not None and not operand.map.dimensions:
            self._nest.has_read_contents |= operand.value.constant.size > 1
            number = operand.value.constant[tuple(int(index.constant) for index in operand.map.results)].item()
            return constant(number, element_name(operand.value.type), len(lanes.steps))
        if not isinstance(operand.value.type, ir.MemRefType):
            return self._code.splat(self._nest.arguments[operand.value], len(lanes.steps))
        if operand.value.constant is not None and len(lanes.loops) > 1 and (known := self._known(operand, lanes)):
            return known
        if operand not in self._cursors:
            self._cursors[operand] = self._nest.cursor(operand, self._point)
        cursor = self._cursors[operand]
        if self._is_turned(operand, lanes):
            starts = cursor.offsets(lanes._replace(delta=self._pixels[0]).points())
            vectors = transposed(self._code, [cursor.read(start, len(self._pixels)) for start in starts])
            for pixel, vector in zip(self._pixels, vectors, strict=True):
                element = from_stored(self._code, vector, ir.element_type(operand.value.type))
                self._loaded[self._key(operand, lanes._replace(delta=pixel))] = element
            return self._loaded[self._key(operand, lanes)]
        return cursor.load(lanes.points(clipped=not self._nest.access(operand).places))

    def _is_turned(self, operand: Operand, lanes: Lanes) -> bool:
        """Whether to load all the tile's pixels at once and transpose them: see `transposes`."""
        counts = len(self._pixels), len(lanes.steps)
        if min(counts) < 2 or any(count & count - 1 for count in counts) or lanes.delta not in self._pixels:
            return False
        loops = [loop for loop, step in enumerate(self._pixels[-1]) if step]
        return len(loops) == 1 and is_turned(self._nest, operand, *loops)

    def _known(self, operand: Operand, lanes: Lanes) -> Value | None:
        """A constant's elements, if the tile's place in it is known. Loading them would take a shuffle."""
        address, array = self._nest.address(operand), operand.value.constant
        if array is None or any(self._point[loop].terms for loop in address.dimensions):
            return None
        points = [index.constant + steps for index, steps in zip(self._point, lanes.points(), strict=False)]
        offsets = np.broadcast_to(address.evaluate(points), len(lanes.steps))
        self._nest.has_read_contents = True
        return constants(array.ravel().take(offsets, mode="clip").tolist(), element_name(operand.value.type))

    def evaluate(
        self, value: ir.Value, vectors: Sequence[Lanes], given: Mapping[ir.Value, Sequence[Value]]
    ) -> list[Value]:
        """Emits each op for all the vectors before the next op, so that independent instructions lie close together.

        A value that is the same in all lanes is computed in one, and broadcast.
        """
        known, pending, varying = (
            dict(given),
            [value],
            self._varying(frozenset().union(*(lanes.loops for lanes in vectors))),
        )
        single = [lanes.first for lanes in vectors]
        while pending:
            current = pending[-1]
            operands = [] if current in known else self._inputs_of(current, vectors[0].loop)
            if missing := [each for each in operands if each not in known]:
                pending += reversed(missing)
            elif pending.pop() not in known:
                columns = zip(vectors if current in varying else single, *map(known.__getitem__, operands), strict=True)
                known[current] = [self._emit(current, inputs, lanes) for lanes, *inputs in columns]
        return [self._spread(each, len(lanes.steps)) for each, lanes in zip(known[value], vectors, strict=True)]

    def _inputs_of(self, value: ir.Value, loop: int) -> list[ir.Value]:
        if not isinstance(value.owner, ir.Operation) or value in self._nest.arguments:
            return []
        if isinstance(value.owner, memref.LoadOp) and (shift := self._shift_of_run(value.owner, loop)) is not None:
            return [*value.owner.indices[:-1], *shift]
        return [each for each in value.owner.operands if not isinstance(each.type, ir.MemRefType)]

    def _varying(self, loops: frozenset[int]) -> set[ir.Value]:
        """The values that may change along these loops."""
        if loops not in self._varying_along:
            found = self._varying_along[loops] = set()
            fixed = [
                argument
                for argument, operand in self._operands.items()
                if not loops & self._nest.address(operand).dimensions
            ]
            for block in (block for region in self._nest.parts.op.regions for block in region.blocks):
                found |= set(block.arguments).difference(fixed)
                for op in block:
                    if found.intersection(op.operands) or (isinstance(op, kernel.IndexOp) and op.dim in loops):
                        found.update(op.results)
        return self._varying_along[loops]

    def _spread(self, value: Value, count: int) -> Value:
        if value.lanes == count or value.name.startswith("splat"):
            return value._replace(lanes=count)
        return self._code.shuffle([0] * count, value)

    def _emit(self, value: ir.Value, operands: list[Value], lanes: Lanes) -> Value:
        op, count = value.owner, len(lanes.steps)
        if value in self._operands:
            return self.load(self._operands[value], lanes)
        if value in self._nest.arguments:
            return self._code.splat(self._nest.arguments[value], count)
        assert isinstance(op, ir.Operation)
        if isinstance(op, kernel.IndexOp):
            index = self._counter(op.dim, lanes, count)
            return self._code.binary("add", index, constants(lanes.existing, "i64")) if op.dim == lanes.loop else index
        if isinstance(op, memref.LoadOp) and (shift := self._shift_of_run(op, lanes.loop)) is not None:
            start = self._counter(lanes.loop, lanes, 1)
            start = self._code.binary("add", start, operands[-1]) if shift else start
            return load_run(self._nest, self.ranges, op, [*operands[: len(op.indices) - 1], start], lanes.existing)
        operands = [self._spread(operand, count) for operand in operands]
        if isinstance(op, memref.LoadOp):
            return gather(self._nest, self.ranges, op, operands, [step < lanes.valid for step in lanes.steps])
        if op.regions or len(op.results) != 1:
            raise op.error("cannot be compiled inside a kernel")
        return self.scalars.emit(op, operands, count)

    def _counter(self, loop: int, lanes: Lanes, count: int) -> Value:
        step = lanes.delta[loop]
        assert isinstance(step, int), "a kernel that reads its counters has one pixel in a vector"
        return self._code.splat(self._code.integer(self._point[loop] + step), count)

    def _shift_of_run(self, op: memref.LoadOp, loop: int) -> list[ir.Value] | None:
        """If the lanes read neighbours: what the last index adds to the loop's counter, if anything."""
        if not op.indices or layout_of(op.memref).strides[-1] != 1:
            return None
        *others, last = op.indices
        counter, *shift = last.owner.operands if isinstance(last.owner, arith.AddiOp) else [last]
        is_counter = isinstance(counter.owner, kernel.IndexOp) and counter.owner.dim == loop
        return shift if is_counter and self._varying(frozenset({loop})).isdisjoint((*others, *shift)) else None
