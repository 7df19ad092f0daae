"""A function of mhlo ops in; the same with each kernel in a `quant.region` out."""

from qfuse import ir
from qfuse.dialects.quant import ops_gen as quant
from qfuse.transforms.quantize import kernels_gen


def fuse_kernels(function: ir.Operation) -> None:
    """From the last op to the first, so that a kernel is found whole before any of its parts is."""
    for op in reversed([op for block in function.regions[0].blocks for op in block]):
        if ir.is_dead(op):
            op.erase()
        elif (results := kernels_gen.PATTERNS.apply(op, ir.Rewriter(op))) and not isinstance(results, ir.Operation):
            op.replace_with(results)


def region_edges(function: ir.Operation) -> set[ir.Value]:
    """The values of a function that would be the results of its regions. The function stays as it is."""
    copy, ops = function.clone(), list(function.regions[0].block)
    # An op's copy in a region keeps its location.
    for position, op in enumerate(copy.regions[0].block):
        op.location = ir.Location(line=position)
    fuse_kernels(copy)
    ends = (op.body.block.terminator for op in copy.regions[0].block if isinstance(op, quant.RegionOp))
    lasts = [value.owner for end in ends for value in end.operands if isinstance(value.owner, ir.Operation)]
    return {value for last in lasts for value in ops[last.location.line].results}
