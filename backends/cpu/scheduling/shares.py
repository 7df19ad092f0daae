"""Divides each large kernel that is not yet in a parallel loop among the threads."""

from dataclasses import replace

from qfuse import ir
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.scheduling.costs import cycles, expected_size, useful_threads, worth_sharing
from qfuse.backends.cpu.scheduling.layout import find_target
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import KernelParts, kernels_in
from qfuse.dialects.scf import ops_gen as scf
from qfuse.transforms.bufferize.buffers import root_of


def share_kernels(function: ir.Operation, target: str, threads: int) -> None:
    machine = find_target(function, target)
    threads = useful_threads(function, machine, threads)
    parallel = {op for loop in function.walk() if isinstance(loop, scf.ForallOp | scf.ParallelOp) for op in loop.walk()}
    for op in kernels_in(function):
        in_place = root_of(op.output) in map(root_of, op.operands[:-1])
        if op not in parallel and not op.results and not in_place and worth_sharing(cycles(op, machine), threads):
            _share(op, threads)


def _share(op: kernel.FusedOp, threads: int) -> None:
    # Each thread reads all of what is not divided, so the larger of the weights and the activations is.
    operands = KernelParts(op).inputs
    constants, variables = (
        sum(expected_size(each.value) for each in operands if (each.value.constant is None) == side)
        for side in (False, True)
    )
    replace(Plan.of(op), shares_channels=constants > variables).attach(op)

    builder, loop_body, shared = ir.Builder.before(op), ir.Block([ir.INDEX]), ir.Block()
    inner = builder.inside(loop_body)
    inner.add(kernel.ShareOp(loop_body.arguments[0], count=threads, body=ir.Region(shared)))
    inner.add(scf.InParallelOp(body=ir.Region(ir.Block())))
    builder.add(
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
