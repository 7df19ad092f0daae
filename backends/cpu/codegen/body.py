"""Evaluates a kernel's region on the vectors of a tile."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Value, constant, element_name
from qfuse.backends.cpu.codegen.memory import Cursor, Delta, Point, stored_name
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.backends.cpu.codegen.scalars import ScalarEmitter
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import Operand
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.analysis.ranges import Range, Ranges
from qfuse.transforms.bufferize.buffers import layout_of

OUT_OF_BOUNDS = 1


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

    def evaluate(self, value: ir.Value, lanes: Lanes, given: Mapping[ir.Value, Value]) -> Value:
        known, pending = dict(given), [value]
        while pending:
            current = pending[-1]
            op = current.owner
            inside = isinstance(op, ir.Operation) and current not in self._nest.arguments and current not in known
            operands = (
                [each for each in op.operands if not isinstance(each.type, ir.MemRefType)]
                if inside and isinstance(op, ir.Operation)
                else []
            )
            if missing := [each for each in operands if each not in known]:
                pending += reversed(missing)
            elif pending.pop() not in known:
                known[current] = self._emit(current, [known[each] for each in operands], lanes)
        return known[value]

    def _emit(self, value: ir.Value, operands: list[Value], lanes: Lanes) -> Value:
        op, count = value.owner, len(lanes.steps)
        if value in self._operands:
            return self.load(self._operands[value], lanes)
        if value in self._nest.arguments:
            return self._code.splat(self._nest.arguments[value], count)
        assert isinstance(op, ir.Operation)
        if isinstance(op, kernel.IndexOp):
            index = self._code.splat(self._code.integer(self._point[op.dim] + lanes.delta[op.dim]), count)
            steps = ", ".join(f"i64 {step}" for step in lanes.existing)
            return self._code.binary("add", index, Value(f"<{steps}>", "i64", count)) if op.dim == lanes.loop else index
        if isinstance(op, memref.LoadOp):
            return self._gather(op, operands, count)
        if op.regions or len(op.results) != 1:
            raise op.error("cannot be compiled inside a kernel")
        return self.scalars.emit(op, operands, count)

    def _gather(self, op: memref.LoadOp, indices: list[Value], count: int) -> Value:
        """An index that is out of bounds reads element 0 instead, and fails the run."""
        code, buffer = self._code, op.memref
        if not buffer.shaped.is_static or not buffer.shaped.size:
            raise op.error("cannot be compiled on an empty buffer, or one with dynamic sizes")
        offset = constant(0, "i32", count)
        for index, source, size, stride in zip(
            indices, op.indices, buffer.shape, layout_of(buffer).strides, strict=True
        ):
            if not self.ranges.of(source).within((0, size - 1)):
                inside = code.binary("icmp ult", index, size)
                with code.when(
                    code.binary("xor", code.intrinsic(f"vector.reduce.and.v{count}i1", Value("", "i1"), inside), 1)
                ):
                    code.store(constant(OUT_OF_BOUNDS, "i32"), self._nest.status)
                index = code.select(inside, index, constant(0, "i64", count))
            offset = code.binary("add", offset, code.binary("mul", code.resize(index, "i32"), stride))
        element, table = stored_name(buffer.type), buffer.constant
        if table is None:
            start = self._nest.arguments[buffer]
        else:
            # Vector gathers exist only for 32-bit and wider elements.
            table, element = (
                (table.astype(np.int32), "i32")
                if table.dtype.kind != "f" and table.itemsize < 4 and table.size <= 2**16
                else (table, element)
            )
            start = self._nest.constant(table)
        pointers = code.pure(f"getelementptr {element}, {start}, {offset}", "ptr", count)
        result = Value("poison", element, count)
        loaded = code.intrinsic(
            f"masked.gather.{result.suffix}.v{count}p0", result, pointers, constant(1, "i1", count), result
        )
        return code.cast("trunc", loaded, element_name(buffer.type))
