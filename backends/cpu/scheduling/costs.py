"""Rough times of whole kernels, in cycles. They only decide how work is divided, so they need not be close."""

import math
from collections.abc import Iterable

from qfuse import ir
from qfuse.backends.cpu.generators.choice import generator_of
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.targets import Target
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import kernels_in
from qfuse.dialects.linalg.structure import shape_of
from qfuse.dialects.scf import ops_gen as scf

# What a core's own cache holds beside everything else.
CACHE_BYTES = 512 * 1024
# Starting a parallel loop and waiting for its end, with the cache lines that then change hands. It is a
# fraction of this between cores that share a cache, but nothing says that the threads will get such cores.
FORK_CYCLES = 10_000
_BYTES_IN_A_CYCLE = 24
# A model of fewer cycles stays on one thread.
_WORTH_WAKING = 200_000


def expected(sizes: Iterable[int]) -> list[int]:
    """Free sizes count as their typical values, and dynamic ones as 1."""
    return [1 if size == ir.DYNAMIC else ir.typical(size) for size in sizes]


def expected_size(value: ir.Value) -> int:
    return math.prod(expected(shape_of(value)))


def cycles(op: kernel.FusedOp, target: Target) -> float:
    plan, bounds = Plan.of(op), [max(bound, 1) for bound in expected(op.bounds)]
    outputs, terms = math.prod(bounds[: op.parallel_loops]), math.prod(bounds[op.parallel_loops :])
    # One rough measure serves all small CPUs, so that they get the same bands, and the same arena.
    lanes, block = (2, 2) if target.embedded else (target.lanes, target.block)
    vectors, epilogue = outputs / lanes, len(list(op.epilogue.block)) / 8
    if not plan.dot:
        computing = vectors * (epilogue + (terms * len(list(op.reduction.block)) / 4 if op.inputs else 0))
        sizes = (expected_size(value) * value.type.dtype.itemsize for value in op.operands)
        return max(computing, sum(sizes) / _BYTES_IN_A_CYCLE)
    channels = bounds[op.parallel_loops - 1]
    steps = terms / (1 if target.embedded else target.dot(plan.dot).group) * generator_of(plan).slots_for_a_step
    return vectors * (channels + -channels % block) / channels * (epilogue + steps / 2)


def useful_threads(function: ir.Operation, target: Target, threads: int) -> int:
    """A short model stays on one thread: after a pause, waking another takes longer than it saves."""
    parallel = any(isinstance(op, scf.ForallOp) for op in function.walk())
    return threads if parallel or sum(cycles(op, target) for op in kernels_in(function)) > _WORTH_WAKING else 1


def least_shared_work(threads: int) -> float:
    """From there on, several threads save more than it takes to start them."""
    return FORK_CYCLES * threads / (threads - 1) if threads > 1 else math.inf


def worth_sharing(work: float, threads: int) -> bool:
    return work > least_shared_work(threads)
