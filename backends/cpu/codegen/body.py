"""Evaluates a kernel's region on the vectors of a tile."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Value, constant, element_name
from qfuse.backends.cpu.codegen.gather import gather, load_run
from qfuse.backends.cpu.codegen.memory import Cursor, Delta, Point
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.backends.cpu.codegen.scalars import ScalarEmitter
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import Operand
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.analysis.ranges import Range, Ranges
from qfuse.transforms.bufferize.buffers import layout_of


class Lanes(NamedTuple):
    """The points that a vector holds: `delta` from the tile's, and then `steps` along one loop.

    Steps from `valid` on lie outside the operands, and repeat the last one that does not.
    """

    delta: Delta
    loop: int
    steps: tuple[int, ...]
    valid: int

    @property
    def existing(self) -> Sequence[int]:
        return self.steps if max(self.steps) < self.valid else [min(step, self.valid - 1) for step in self.steps]


class Body:
    def __init__(self, nest: Nest, operands: Sequence[Operand]) -> None:
        self._nest, self._code = nest, nest.code
        self._operands = {operand.argument: operand for operand in operands}
        self.ranges = Ranges.in_kernel(nest.parts)
        self.scalars = ScalarEmitter(nest.code, nest.target, self.ranges)
        self._varying_along: dict[int, set[ir.Value]] = {}
        self._point: Point = ()
        self._cursors: dict[Operand, Cursor] = {}
        for op in nest.parts.op.walk():
            if isinstance(op, kernel.IndexOp) and nest.parts.bounds[op.dim] != ir.DYNAMIC:
                self.ranges.assume(op.result, Range(0, nest.parts.bounds[op.dim] - 1))

    def move_to(self, point: Point) -> None:
        self._point, self._cursors = point, {}

    def load(self, operand: Operand, lanes: Lanes) -> Value:
        if operand.value.constant is not None and not operand.map.dimensions:
            number = operand.value.constant[tuple(index.constant for index in operand.map.results)].item()
            return constant(number, element_name(operand.value.type), len(lanes.steps))
        if not isinstance(operand.value.type, ir.MemRefType):
            return self._code.splat(self._nest.arguments[operand.value], len(lanes.steps))
        if operand not in self._cursors:
            self._cursors[operand] = self._nest.cursor(operand, self._point)
        return self._cursors[operand].load(
            lanes.delta, lanes.loop, lanes.steps if self._nest.access(operand).places else lanes.existing
        )

    def evaluate(
        self, value: ir.Value, vectors: Sequence[Lanes], given: Mapping[ir.Value, Sequence[Value]]
    ) -> list[Value]:
        """Op by op for all the vectors, since a core looks too few instructions ahead to overlap long chains.

        What is the same in all lanes is computed in one.
        """
        known, pending, varying = dict(given), [value], self._varying(vectors[0].loop)
        single = [lanes._replace(steps=(0,)) for lanes in vectors]
        while pending:
            current = pending[-1]
            operands = [] if current in known else self._inputs_of(current)
            if missing := [each for each in operands if each not in known]:
                pending += reversed(missing)
            elif pending.pop() not in known:
                columns = zip(vectors if current in varying else single, *map(known.__getitem__, operands), strict=True)
                known[current] = [self._emit(current, inputs, lanes) for lanes, *inputs in columns]
        return [self._spread(each, len(lanes.steps)) for each, lanes in zip(known[value], vectors, strict=True)]

    def _inputs_of(self, value: ir.Value) -> list[ir.Value]:
        if not isinstance(value.owner, ir.Operation) or value in self._nest.arguments:
            return []
        return [each for each in value.owner.operands if not isinstance(each.type, ir.MemRefType)]

    def _varying(self, loop: int) -> set[ir.Value]:
        """The values that may change along a loop."""
        if loop not in self._varying_along:
            found = self._varying_along[loop] = set()
            for block in (block for region in self._nest.parts.op.regions for block in region.blocks):
                fixed = (
                    argument for argument, operand in self._operands.items() if self._nest.stride(operand, loop) == 0
                )
                found |= set(block.arguments).difference(fixed)
                for op in block:
                    if found.intersection(op.operands) or (isinstance(op, kernel.IndexOp) and op.dim == loop):
                        found.update(op.results)
        return self._varying_along[loop]

    def _spread(self, value: Value, count: int) -> Value:
        if value.lanes == count or not value.name.startswith("%"):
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
            steps = ", ".join(f"i64 {step}" for step in lanes.existing)
            return self._code.binary("add", index, Value(f"<{steps}>", "i64", count)) if op.dim == lanes.loop else index
        if isinstance(op, memref.LoadOp) and self._loads_a_run(op, lanes.loop):
            return load_run(
                self._nest, self.ranges, op, [*operands[:-1], self._counter(lanes.loop, lanes, 1)], lanes.existing
            )
        operands = [self._spread(operand, count) for operand in operands]
        if isinstance(op, memref.LoadOp):
            return gather(self._nest, self.ranges, op, operands, count)
        if op.regions or len(op.results) != 1:
            raise op.error("cannot be compiled inside a kernel")
        return self.scalars.emit(op, operands, count)

    def _counter(self, loop: int, lanes: Lanes, count: int) -> Value:
        return self._code.splat(self._code.integer(self._point[loop] + lanes.delta[loop]), count)

    def _loads_a_run(self, op: memref.LoadOp, loop: int) -> bool:
        """Whether the last index is the loop's counter, within bounds, and no other changes with it."""
        if not op.indices or self._varying(loop).intersection(op.indices[:-1]) or layout_of(op.memref).strides[-1] != 1:
            return False
        last = op.indices[-1]
        is_counter = isinstance(last.owner, kernel.IndexOp) and last.owner.dim == loop
        return is_counter and self.ranges.of(last).within((0, op.memref.shape[-1] - 1))
