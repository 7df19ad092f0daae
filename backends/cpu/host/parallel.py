"""Emits parallel loops. With several threads, an outermost loop's body becomes a task for the pool.

The program's constants start with the address of the pool's `fan_out` and with that of the pool.
"""

import math
from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Function, Index, Value, constant
from qfuse.backends.cpu.host import watch
from qfuse.backends.cpu.host.control import trip_count
from qfuse.backends.cpu.host.frame import Frame, Handlers
from qfuse.dialects import mixed
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.convention import WORTH_THREADS
from qfuse.dialects.scf import ops_gen as scf

POOL_HEADER = b"fan_out\0pool\0\0\0\0"
ParallelLoop = scf.ForallOp | scf.ParallelOp
# A loop's start, step and number of iterations.
Counted = tuple[Index, Index, Index]


def _loops(frame: Frame, op: ParallelLoop) -> list[Counted]:
    parts: Sequence[Sequence[mixed.Size]] = (op.lower, op.upper, op.step)
    if isinstance(op, scf.ForallOp):
        parts = list(map(mixed.merge, (op.staticLowerBound, op.staticUpperBound, op.staticStep), parts))
    loops = (list(map(frame.index, each)) for each in zip(*parts, strict=True))
    return [(lower, step, trip_count(frame, lower, upper, step)) for lower, upper, step in loops]


def _iteration(frame: Frame, op: ParallelLoop, loops: Sequence[Counted], index: Index) -> None:
    frame.spend(watch.TURN)
    counters = []
    for lower, step, count in reversed(loops[1:]):
        counters.append(lower + index % count * step)
        index //= count
    counters += [lower + index * step for lower, step, _ in loops[:1]]
    frame.emit(op.body, list(map(frame.code.integer, reversed(counters))))


def _parallel(frame: Frame, op: ParallelLoop) -> None:
    loops = _loops(frame, op)
    total = math.prod((count for _, _, count in loops), start=Index.of(1))
    if frame.library.threads == 1 or frame.worker:
        frame.code.loop(total, lambda index, _: _iteration(frame, op, loops, index))
        return
    frame.require((total, Index.of(2**31)))
    task, captured = Function(), list[Value]()
    context, index, worker = map(task.parameter, ("ptr", "i64", "i64"))

    def capture(value: Value) -> Value:
        if not value.name.startswith("%"):
            return value
        captured.append(value)
        return task.load(task.offset(context, 8 * (len(captured) - 1)), value.element)

    def capture_index(size: Index) -> Index:
        return task.index(capture(frame.code.integer(size)))

    inner = Frame(frame.library, task, capture(frame.status), capture(frame.constants), capture(frame.unknowns))
    inner.worker = worker
    _capture_operands(frame, inner, op, capture, capture_index)
    inner_loops = [(capture_index(lower), capture_index(step), capture_index(count)) for lower, step, count in loops]
    _iteration(inner, op, inner_loops, task.index(index))

    code = frame.code
    slots = code.alloca(f"[{len(captured)} x i64]")
    for position, value in enumerate(captured):
        code.store(value, code.offset(slots, 8 * position))
    fan_out, pool = (code.load(code.offset(frame.constants, offset), "ptr") for offset in (0, 8))
    name, worth = frame.library.add(task, "task"), op.attributes.get(WORTH_THREADS)
    forks = code.minimum(code.size(worth.value), 1) if isinstance(worth, ir.IntegerAttr) else Index.of(1)

    def together(*_: object) -> None:
        code.call(fan_out.name, "void", pool, Value(name, "ptr"), slots, code.integer(total))

    def alone(index: Index, _: object) -> None:
        code.call(name, "void", slots, code.integer(index), constant(0, "i64"))

    code.loop(forks, together)
    code.loop(total * (Index.of(1) - forks), alone)
    frame.forget_rounding()
    # Tasks are not watched, so their work is unknown. A poll costs little beside starting them.
    frame.spend(watch.FULL_BUDGET // 4)


def _capture_operands(
    frame: Frame,
    inner: Frame,
    op: ir.Operation,
    capture: Callable[[Value], Value],
    capture_index: Callable[[Index], Index],
) -> None:
    for value in dict.fromkeys(value for nested in op.walk() for value in nested.operands):
        if value in frame.values:
            inner.values[value] = capture(frame.values[value])
        elif value in frame.buffers:
            pointer, sizes = frame.buffers[value]
            inner.place(value, capture(pointer), None if value.shaped.is_static else list(map(capture_index, sizes)))


def _worker(frame: Frame, op: kernel.WorkerOp) -> None:
    frame.values[op.result] = frame.worker or constant(0, "i64")


def _share(frame: Frame, op: kernel.ShareOp) -> None:
    frame.share = frame.values[op.index], op.count
    frame.emit(op.body)
    frame.share = None


HANDLERS: Handlers = {
    scf.ForallOp: _parallel,
    scf.ParallelOp: _parallel,
    kernel.WorkerOp: _worker,
    kernel.ShareOp: _share,
}
