"""Chooses the register tile and the loop order of each dot-product kernel."""

from qfuse import ir
from qfuse.backends.cpu.generators.choice import generator_of
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.scheduling.layout import find_target
from qfuse.dialects.kernel.parts import KernelParts, kernels_in
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.analysis.products import Products


def plan_tiles(function: ir.Operation, target: str, optimize: str) -> None:
    machine = find_target(function, target)
    for op in kernels_in(function):
        plan = Plan.of(op)
        if not plan.dot:
            continue
        generator, products = generator_of(plan), Products.of(KernelParts(op))
        if not plan.rows:
            # Only now are the operands final. What its generator cannot take after all, the general one can.
            if not products or generator.misfit(products, plan, machine):
                Plan(shares_channels=plan.shares_channels).attach(op)
                continue
            (plan := generator.tile(products, plan, machine, optimize == "memory")).attach(op)
        if products and (size := generator.scratch_bytes(products, plan, machine)):
            _add_scratch(products.parts, size)


def _add_scratch(parts: KernelParts, size: int) -> None:
    scratch = ir.Builder.before(parts.op).value(memref.AllocOp([], [], ir.MemRefType((size,), ir.I8)))
    parts.add_extra(scratch, ir.AffineMap.of(len(parts.bounds), [0]))
    parts.commit(keep_unused=True)
