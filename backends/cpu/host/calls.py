"""Generates a function for each kernel and each halo, and calls it."""

import functools
import math
from collections.abc import Sequence

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Function, Index, Value
from qfuse.backends.cpu.codegen.memory import to_stored
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.backends.cpu.generators.choice import generator_of
from qfuse.backends.cpu.host import rounding
from qfuse.backends.cpu.host.frame import Frame, Handlers
from qfuse.backends.cpu.host.halo import HaloFiller
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.dialects import mixed
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.rounding import rounds_down, rounds_to_nearest
from qfuse.dialects.linalg.structure import loop_sources, shape_of
from qfuse.ir.sizes import limits
from qfuse.transforms.analysis.products import Products
from qfuse.transforms.bufferize.buffers import layout_of


def _call_kernel(frame: Frame, op: kernel.FusedOp) -> None:
    code, plan = frame.code, Plan.of(op)
    sizes = [frame.buffers[value].sizes if shape_of(value) else () for value in op.operands]
    bounds = list(map(code.size, op.bounds))
    dynamic = [loop for loop, bound in enumerate(op.bounds) if bound == ir.DYNAMIC]
    for loop, (operand, axis) in loop_sources(op.indexing_maps, list(map(shape_of, op.operands))).items():
        bounds[loop] = sizes[operand][axis] if loop in dynamic else bounds[loop]
    _check_accesses(frame, op, bounds, sizes)
    if any(map(rounds_down, op.walk())):
        frame.round(rounding.DOWN)
    elif any(map(rounds_to_nearest, op.walk())):
        frame.round(rounding.TO_NEAREST)
    extents = [bounds[loop] for loop in dynamic]
    needed = generator_of(plan).least_image(plan)
    image = op.bounds[op.parallel_loops - 3 : op.parallel_loops - 1] if needed else ()
    if sides := [side for side in image if limits(side)[0] < needed]:
        least = code.integer(functools.reduce(code.minimum, map(code.size, sides)))
        for comparison, own in (("sge", plan), ("slt", Plan("contraction", plan.dot, rows=1))):
            with code.when(code.binary(f"icmp {comparison}", least, needed)):
                _call_by_plan(frame, op, own, extents)
    else:
        _call_by_plan(frame, op, plan, extents)
    frame.spend(math.prod(bounds, start=Index.of(1)))


def _call_by_plan(frame: Frame, op: kernel.FusedOp, plan: Plan, dynamic_bounds: Sequence[Index]) -> None:
    code, library = frame.code, frame.library
    nest = Nest(op, plan, library.target, frame.share[1] if frame.share else 1, library.written)
    generator = generator_of(plan)
    if reason := generator.misfit(Products.of(nest.parts) if plan.dot else None, plan, library.target):
        raise op.error(f"does not fit its plan: {reason}")
    if nest.parts.note and not generator.notes_extremes:
        raise op.error("does not fit its plan: that generator notes no extremes")
    generator.emit(nest)
    arguments = [
        code.offset(frame.constants, library.constants.add(nest.constants.contents())),
        frame.status,
        *(frame.buffers[value].pointer if value in frame.buffers else frame.values[value] for value in nest.arguments),
        *map(code.integer, dynamic_bounds),
        *(frame.share[:1] if frame.share else ()),
        *map(frame.locate, nest.weights.values()),
    ]
    _call(frame, op, nest.code, plan.generator, arguments)


def _check_accesses(
    frame: Frame, op: kernel.FusedOp, bounds: Sequence[Index], sizes: Sequence[Sequence[Index]]
) -> None:
    """Checks at run time the axes that the verifier could not."""
    limited = []
    for map, own, operand in zip(op.indexing_maps, sizes, op.operands, strict=True):
        for index, size, stated in zip(map.results, own, shape_of(operand), strict=True):
            if ir.DYNAMIC in (stated, *(op.bounds[loop] for loop in index.dimensions)):
                reach = Index.of(index.evaluate([bound - 1 for bound in bounds])) + 1
                if reach != size:
                    limited.append((frame.at_least_zero(reach), size))
    frame.require(*limited)


def _fill_halo(frame: Frame, op: kernel.FillHaloOp) -> None:
    if not op.buffer.shape:
        return
    code, buffer = Function(frame.library.target), frame.buffers[op.buffer]
    arguments = [buffer.pointer, to_stored(frame.code, frame.values[op.value], op.value.type)]
    pointer, fill = (code.parameter(argument.element) for argument in arguments)

    def passed(index: Index) -> Index:
        if not index.terms:
            return index
        arguments.append(frame.code.integer(index))
        return code.index(code.parameter("i64"))

    low, high = (
        list(map(frame.index, mixed.merge(*side))) for side in ((op.static_low, op.low), (op.static_high, op.high))
    )
    for axis, (before, after, size) in enumerate(zip(low, high, buffer.sizes, strict=True)):
        stated = op.static_low[axis], op.static_high[axis], op.buffer.shape[axis]
        if ir.DYNAMIC in stated or not all(map(ir.at_most, (0, 0, stated[0] + stated[1]), stated)):
            frame.require((before, size), (after, size - before))
    filler = HaloFiller(code, frame.library.target, fill, list(map(passed, buffer.sizes)), layout_of(op.buffer).strides)
    filler.emit(pointer, list(map(passed, low)), list(map(passed, high)))
    _call(frame, op, code, "halo", arguments)


def _call(frame: Frame, op: ir.Operation, callee: Function, kind: str, arguments: Sequence[Value]) -> None:
    code, library = frame.code, frame.library
    name, arguments = library.add(callee, kind), [*arguments, *map(code.integer, callee.size_parameters)]
    start = code.call("@llvm.readcyclecounter", "i64") if library.timed else None
    code.call(name, "void", *arguments)
    if start:
        elapsed = code.binary("sub", code.call("@llvm.readcyclecounter", "i64"), start)
        counter = code.offset(Value("@cycles", "ptr"), 8 * len(library.calls))
        code.store(code.binary("add", code.load(counter, "i64", reuse=False), elapsed), counter)
    library.calls.append((op, name.removeprefix("@")))


HANDLERS: Handlers = {kernel.FusedOp: _call_kernel, kernel.FillHaloOp: _fill_halo}
