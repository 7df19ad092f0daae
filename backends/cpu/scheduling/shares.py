"""Divides each large kernel that is not yet in a parallel loop among the threads."""

import math
from dataclasses import replace

from qfuse import ir
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.scheduling.costs import cycles, expected_size, least_shared_work, useful_threads, worth_sharing
from qfuse.backends.cpu.scheduling.layout import find_target
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.convention import WORTH_THREADS
from qfuse.dialects.kernel.parts import KernelParts, kernels_in
from qfuse.dialects.scf import ops_gen as scf
from qfuse.ir.sizes import limits
from qfuse.transforms.bufferize.buffers import root_of

# A kernel that would have to grow more than this is a tiny part of any call.
_MOST_GROWTH = 32
# With so many of its own, a thread multiplies for long enough to hide that it reads all the weights.
_PIXELS_FOR_A_THREAD = 16


def share_kernels(function: ir.Operation, target: str, threads: int) -> None:
    machine = find_target(function, target)
    threads = useful_threads(function, machine, threads)
    parallel = {op for loop in function.walk() if isinstance(loop, scf.ForallOp | scf.ParallelOp) for op in loop.walk()}
    for op in kernels_in(function):
        in_place = root_of(op.output) in map(root_of, op.operands[:-1])
        if op in parallel or op.results or in_place or threads == 1:
            continue
        if worth_sharing(work := cycles(op, machine), threads):
            _share(op, threads)
        elif work and ir.has_free_sizes(op.bounds[: op.parallel_loops]) and ir.DYNAMIC not in op.bounds:
            # It is short at typical sizes, but grows with them.
            points = math.prod(op.bounds)
            enough = math.ceil(ir.typical(points) * least_shared_work(threads) / work)
            if 0 < enough <= min(limits(points)[1], _MOST_GROWTH * ir.typical(points)):
                _share(op, threads).attributes[WORTH_THREADS] = ir.IntegerAttr(points // enough, ir.INDEX)


def _share(op: kernel.FusedOp, threads: int) -> scf.ForallOp:
    # Each thread reads all of what is not divided, so the larger of the weights and the activations is.
    operands = KernelParts(op).inputs
    constants, variables = (
        sum(expected_size(each.value) for each in operands if (each.value.constant is None) == side)
        for side in (False, True)
    )
    # Floats are the most bytes to pass between cores, and the norms that read them next are divided by rows.
    many_pixels = threads * _PIXELS_FOR_A_THREAD * (op.output.shaped.element == ir.F32)
    replace(Plan.of(op), shares_channels=constants > variables, shares_pixels_from=many_pixels).attach(op)

    builder, loop_body, shared = ir.Builder.before(op), ir.Block([ir.INDEX]), ir.Block()
    inner = builder.inside(loop_body)
    inner.add(kernel.ShareOp(loop_body.arguments[0], count=threads, body=ir.Region(shared)))
    inner.add(scf.InParallelOp(body=ir.Region(ir.Block())))
    loop = builder.add(
        scf.ForallOp(
            [],
            [],
            [],
            [],
            [],
            staticLowerBound=(0,),
            staticUpperBound=(threads,),
            staticStep=(1,),
            body=ir.Region(loop_body),
        )
    )
    # If tiles were planned first, Winograd's method has its scratch by now, and each thread needs its own.
    if Plan.of(op).rows and Plan.of(op).winograd and isinstance(scratch := op.extras[-1].owner, ir.Operation):
        shared.insert(scratch.detach())
    shared.insert(op.detach())
    builder.inside(shared).add(scf.YieldOp([]))
    return loop
