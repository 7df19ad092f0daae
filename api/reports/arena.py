"""Reads off a lowered function which bytes of the arena each buffer takes, and for how long."""

from dataclasses import dataclass

from qfuse import ir
from qfuse.api.reports.build import Build
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.kernel import convention
from qfuse.dialects.kernel.parts import kernels_in
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.bufferize.buffers import root_of


@dataclass(frozen=True)
class Buffer:
    """It lives from kernel `first` to kernel `last`. Of a buffer that each thread has, this is the first thread's."""

    type: str
    offset: int
    bytes: int
    first: int
    last: int
    is_state: bool


def buffers_of(build: Build) -> list[Buffer]:
    arena, state_bytes = build.function.body.block.arguments[-1], len(convention.initial_arena(build.function) or b"")
    lives: dict[memref.ViewOp, list[int]] = {}
    numbers = {op: number for number, op in enumerate(build.kernels)}
    for op in build.kernels:
        for view in (root_of(value).owner for inner in op.walk() for value in inner.operands):
            if isinstance(view, memref.ViewOp) and view.source is arena:
                # A use inside a loop counts for the whole loop.
                outer: ir.Operation = op
                while outer.parent is not view.parent and outer.parent_op:
                    outer = outer.parent_op
                lives.setdefault(view, []).extend(numbers[each] for each in kernels_in(outer))
    buffers = []
    for view, users in lives.items():
        offset, type = int(Evaluator().evaluate(view.byte_shift)), view.result.shaped
        first, last = (0, len(build.kernels) - 1) if offset < state_bytes else (min(users), max(users))
        buffers.append(Buffer(str(type), offset, type.size * type.dtype.itemsize, first, last, offset < state_bytes))
    return buffers
