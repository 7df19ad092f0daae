"""Looks at the plans that a model gets."""

from qfuse.api import pipeline
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.dialects.kernel.parts import KernelParts, kernels_in
from qfuse.dialects.linalg.structure import Reduction
from tests.support.running import SPEED, load


def general_products(source, inputs):
    """The type and the loops of each sum of products that is left to the general loop nest."""
    pipeline.lower(module := load(source, inputs), jit_machine().target, SPEED)
    sums = [op for op in kernels_in(module) if KernelParts(op).init and not Plan.of(op).dot]
    return [
        (str(op.epilogue.block.arguments[0].type), op.bounds)
        for op in sums
        if getattr(Reduction.of(op.reduction.block), "factors", None)
    ]
