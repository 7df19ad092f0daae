"""Rough times of whole kernels, in cycles. They only decide how work is divided, so they need not be close."""

import math

from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.targets import Target
from qfuse.dialects.kernel import ops_gen as kernel

# What a core's own cache holds beside everything else.
CACHE_BYTES = 512 * 1024
# Starting a parallel loop and waiting for its end, with the cache lines that then change hands.
FORK_CYCLES = 2500


def cycles(op: kernel.FusedOp, target: Target) -> float:
    plan, bounds = Plan.of(op), [max(bound, 1) for bound in op.bounds]
    outputs, terms = math.prod(bounds[: op.parallel_loops]), math.prod(bounds[op.parallel_loops :])
    vectors, epilogue = outputs / target.lanes, len(list(op.epilogue.block)) / 8
    if not plan.dot:
        return vectors * (epilogue + (terms * len(list(op.reduction.block)) / 4 if op.inputs else 0))
    channels = bounds[op.parallel_loops - 1]
    steps = terms / target.dot(plan.dot).group * (2 if plan.generator == "depthwise" else 1)
    return vectors * (channels + -channels % target.block) / channels * (epilogue + steps / 2)


def worth_sharing(work: float, threads: int) -> bool:
    return threads > 1 and work - work / threads > 4 * FORK_CYCLES
