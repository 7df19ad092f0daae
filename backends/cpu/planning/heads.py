"""Marks bands in a function with a length: attention runs one head at a time, so that its scores stay in cache.

Such a chain is told by its kernels having two dynamic loops, since their tensors grow with the square of the length.
"""

from qfuse import ir
from qfuse.backends.cpu.planning.costs import CACHE_BYTES, expected_size
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.transforms.tiling.bands import mark_band
from qfuse.transforms.tiling.nest import Nest


def plan_heads(function: ir.Operation, threads: int) -> None:
    block = function.regions[0].block
    pending = [op for op in block if isinstance(op, kernel.FusedOp) and op.results and op.bounds.count(ir.DYNAMIC) > 1]
    while pending:
        root = pending.pop()
        loop = max(range(root.parallel_loops - 1), key=root.bounds.__getitem__, default=None)
        nest = Nest.of(root)
        if loop is None or root.bounds[loop] < 2 or not (nest and nest.partitions(loop)):
            continue
        chain: dict[ir.Operation, int] = {root: loop}
        while pending and (own := _loop_in_chain(pending[-1], chain)) is not None:
            chain[pending.pop()] = own
        results = [op.results[0] for op in chain if op is not root]
        sizes = (expected_size(value, root) * value.type.dtype.itemsize for value in results)
        if max(sizes, default=0) * threads > CACHE_BYTES:
            mark_band(root, loop, 1, [op for op in chain if op is not root], parallel=threads > 1)


def _loop_in_chain(op: kernel.FusedOp, chain: dict[ir.Operation, int]) -> int | None:
    """The loop that the chain's bands cut, if they alone read the kernel's result, and all cut it alike."""
    loops = set()
    for user, position in op.results[0].uses:
        if isinstance(user, kernel.FusedOp) and user in chain:
            pairs = zip(user.indexing_maps[position].results, op.indexing_maps[-1].results, strict=True)
            loops.add(next((written.dimension for read, written in pairs if read.dimension == chain[user]), None))
        elif not isinstance(user, tensor.DimOp):
            return None
    return loops.pop() if len(loops) == 1 else None
