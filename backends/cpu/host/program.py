"""A function on one arena in, the LLVM IR and the constants of a whole program out.

    i32 run(ptr arena, ptr constants, ptr input..., ptr output..., ptr unknowns)

gives 0, or `OUT_OF_BOUNDS` if an index or a size that arrived at run time was out of range. Only a function with free
sizes has `unknowns`, an i64 for each, whose conditions the caller has checked. A *watched* program takes one more
pointer, last, through which it can be interrupted: see `watch.py`. It runs in this process, and its large constants are
`weights` outside the pool, named by their digests.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Function, Index, Value, constant
from qfuse.backends.cpu.codegen.matrices import keeping_configuration
from qfuse.backends.cpu.codegen.memory import Weight
from qfuse.backends.cpu.codegen.sizes import SizeEmitter
from qfuse.backends.cpu.host import calls, control, parallel, rounding, views, watch
from qfuse.backends.cpu.host.frame import Frame, Library
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.targets import Target
from qfuse.dialects.func import interface
from qfuse.dialects.kernel.parts import kernels_in
from qfuse.dialects.kernel.rounding import rounds_down, rounds_to_nearest

_HANDLERS = {**calls.HANDLERS, **views.HANDLERS, **control.HANDLERS, **parallel.HANDLERS}


class Program(NamedTuple):
    text: str
    constants: bytes
    weights: dict[str, Weight]
    # 1 if the program has no parallel loop.
    threads: int
    # For each call of a kernel or a halo, in order: the op, and the name of its function.
    calls: Sequence[tuple[ir.Operation, str]]


def emit_program(
    function: ir.Operation, target: Target, x86: bool, threads: int = 1, timed: bool = False, watched: bool = False
) -> Program:
    """A `timed` program adds each call's cycles to an i64 of its global `cycles`, and leaves the clock in one more."""
    if not any(isinstance(op, parallel.ParallelLoop) for op in function.walk()):
        threads = 1
    library = Library(target, x86, threads, _HANDLERS, timed)
    library.weights = {} if watched else None
    if threads > 1:
        library.constants.add(parallel.POOL_HEADER)
    library.unknowns = list(unknowns.typical) if (unknowns := ir.unknowns_of(function)) else []
    body, buffers = _emit_body(function, library, watched), function.regions[0].block.arguments[:-1]

    code = Function()
    arena, constants, *pointers = (code.parameter("ptr") for _ in range(len(buffers) + 2))
    sizes = code.parameter("ptr") if library.unknowns else Value("null", "ptr")
    watching = [code.parameter("ptr")] if watched else []
    code.compute_size = SizeEmitter.loading(code, sizes, library.unknowns)
    status = code.alloca("i32")
    code.store(constant(0, "i32"), status)
    saved = (
        rounding.read_control(code)
        if x86 and any(rounds_down(op) or rounds_to_nearest(op) for op in function.walk())
        else None
    )
    if saved:
        rounding.write_control(code, rounding.TO_NEAREST)

    def run_sample(index: Index, _: object) -> None:
        steps = (buffer.shaped.size * buffer.type.dtype.itemsize for buffer in buffers)
        own = (code.offset(pointer, index * step) for pointer, step in zip(pointers, steps, strict=True))
        with code.when(code.binary("icmp eq", code.load(status, "i32", reuse=False), 0)):
            code.call(body, "void", status, arena, constants, sizes, *own, *watching)

    plans = (Plan.of(op) for op in kernels_in(function))
    has_tiles = any(plan.dot and target.dot(plan.dot).unit for plan in plans)
    with keeping_configuration(code, target) if has_tiles else contextlib.nullcontext():
        code.loop(interface.samples_of(function), run_sample)
    if saved:
        rounding.write_control(code, saved)
    if timed:
        code.store(
            code.call("@llvm.readcyclecounter", "i64"), code.offset(Value("@cycles", "ptr"), 8 * len(library.calls))
        )
    code.statement(f"ret {code.load(status, 'i32')}")
    counters = [f"@cycles = global [{len(library.calls) + 1} x i64] zeroinitializer"] if timed else []
    text = "\n".join([*library.texts(), code.text("run", "i32", "external"), *counters])
    return Program(text, library.constants.contents(), library.weights or {}, threads, library.calls)


def _emit_body(function: ir.Operation, library: Library, watched: bool) -> str:
    code = Function()
    status, arena, constants, unknowns = (code.parameter("ptr") for _ in range(4))
    frame, arguments = Frame(library, code, status, constants, unknowns), function.regions[0].block.arguments
    for argument in arguments:
        if argument.type != ir.MemRefType(argument.shape, argument.shaped.element):
            raise function.error(f"needs contiguous buffers, but has a '{argument.type}'")
        frame.place(argument, arena if argument is arguments[-1] else code.parameter("ptr"))
    frame.watch = code.parameter("ptr") if watched else None
    frame.spend(watch.TURN)
    frame.emit(function.regions[0])
    return library.add(code, "body")
