"""Runs a lowered function on the interpreter and as compiled code, and compares the two after every kernel.

The compiled code has the kernels, plans and arena of the plain build. Between kernels it counts down, and stops at
zero, so one program serves as every prefix of itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.api.reports.build import Build, Runner, buffers_for
from qfuse.api.reports.differences import difference
from qfuse.api.reports.layers import Sample
from qfuse.backends.cpu.host.program import emit_program
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.cf import ops_gen as cf
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import kernels_in
from qfuse.dialects.linalg.structure import loop_sources
from qfuse.dialects.memref import ops_gen as memref

# On each kernel that is interpreted: its number. The interpreter runs copies of some loops' bodies.
_NUMBER = "qfuse.number"


class Fault(NamedTuple):
    kernel: int
    difference: str


class Lockstep(Evaluator):
    def __init__(self, build: Build) -> None:
        super().__init__()
        machine, stoppable = build.machine, _with_countdown(build.function)
        self._function, self._buffers = build.function.clone(), buffers_for(build.function)
        for number, op in enumerate(kernels_in(self._function)):
            op.attributes[_NUMBER] = ir.IntegerAttr(number)
        self._runner = Runner(stoppable, emit_program(stoppable, machine.target, machine.is_x86), machine)
        *ports, self._countdown, arena = self._runner.buffers
        self._compiled = [*ports, arena]
        self._start: list[ir.Array] = []
        self._calls = 0
        self._fault: Fault | None = None

    def first_fault(self, sample: Sample) -> Fault | None:
        """Makes one call. State carries over to the next."""
        for buffer, array in zip(self._buffers, sample, strict=False):
            buffer[...] = np.reshape(array, buffer.shape)
        self._start, self._calls, self._fault = [buffer.copy() for buffer in self._buffers], 0, None
        self.run(self._function.body.block, self._buffers)
        return self._fault

    def apply(self, op: ir.Operation, operands: Sequence[ir.Array]) -> list[ir.Array]:
        results = super().apply(op, operands)
        if isinstance(op, kernel.FusedOp) and not self._fault:
            self._calls += 1
            if operands[-1].size:
                self._compare(op, operands)
        return results

    def _compare(self, op: kernel.FusedOp, operands: Sequence[ir.Array]) -> None:
        for buffer, contents in zip(self._compiled, self._start, strict=True):
            buffer[...] = contents
        self._countdown[...] = self._calls
        self._runner.run()
        expected, written = operands[-1], _written(op, operands)
        actual = self._compiled_view(expected)
        # An integer that is rounded from a sum of floats may land on the next step.
        steps = int(bool(op.inputs) and op.inputs[-1].type.dtype.kind == "f")
        if found := difference(np.asarray(actual[written]), np.asarray(expected[written]), steps):
            number = op.attributes[_NUMBER]
            assert isinstance(number, ir.IntegerAttr)
            self._fault = Fault(number.value, found)
        # The next kernel starts from the same floats on both sides.
        expected[...] = actual

    def _compiled_view(self, view: ir.Array) -> ir.Array:
        """The same place in the compiled code's memory."""
        for own, other in zip(self._buffers, self._compiled, strict=True):
            if 0 <= (offset := view.ctypes.data - own.ctypes.data) < own.nbytes:
                return np.ndarray(view.shape, view.dtype, other, offset, view.strides)
        raise AssertionError("a kernel writes to none of its function's buffers")


def _written(op: kernel.FusedOp, operands: Sequence[ir.Array]) -> ir.Array:
    """A mask of the output. Lanes that only pad a block of channels may hold anything."""
    bounds, shapes = list(op.bounds), [array.shape for array in operands]
    for loop, (operand, axis) in loop_sources(op.indexing_maps, shapes).items():
        bounds[loop] = shapes[operand][axis] if bounds[loop] == ir.DYNAMIC else bounds[loop]
    bounds[op.parallel_loops :] = [1] * (len(bounds) - op.parallel_loops)
    mask = np.zeros(shapes[-1], bool)
    mask[tuple(op.indexing_maps[-1].evaluate(np.indices(bounds, sparse=True)))] = True
    return mask


def _with_countdown(function: ir.Operation) -> ir.Operation:
    """A copy with one more argument, before the arena: how many calls of kernels to make."""
    copy = function.clone()
    block = copy.regions[0].block
    countdown = block.add_argument(ir.MemRefType((), ir.I64))
    block.arguments[-2:] = reversed(block.arguments[-2:])
    for op in kernels_in(copy):
        # A kernel that threads share is finished when their loop is.
        shared = op.parent_op.parent_op if isinstance(op.parent_op, kernel.ShareOp) else None
        builder = ir.Builder.after(shared or op)
        left = Scalar(builder, builder.value(memref.LoadOp(countdown, []))) - 1
        builder.add(memref.StoreOp(left.value, countdown, []))
        builder.add(cf.AssertOp((left > 0).value, msg="stop"))
    return copy
