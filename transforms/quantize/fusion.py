"""A function of mhlo ops in; the same with each kernel in a `quant.region` out."""

from qfuse import ir
from qfuse.transforms.quantize import kernels_gen


def fuse_kernels(function: ir.Operation) -> None:
    """From the last op to the first, so that a kernel is found whole before any of its parts is."""
    for op in reversed([op for block in function.regions[0].blocks for op in block]):
        if ir.is_dead(op):
            op.erase()
        elif (results := kernels_gen.PATTERNS.apply(op, ir.Rewriter(op))) and not isinstance(results, ir.Operation):
            op.replace_with(results)
