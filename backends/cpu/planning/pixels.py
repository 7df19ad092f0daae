"""The loops that a register tile's rows and columns run along."""

from collections.abc import Collection

from qfuse import ir
from qfuse.backends.cpu.planning.addresses import address_of, runs_on
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import KernelParts

# What a dynamic number of pixels is taken to be.
_SOME_ROWS = 6
# What a free number of pixels is taken to be. Most tiles divide it, so none wins for the sake of one value.
_MANY_PIXELS = 240


def pixel_loops(parts: KernelParts, excluded: Collection[int] = ()) -> list[int]:
    """The loops of a tile's rows and columns: the last two before the channel that run more than once."""
    return [loop for loop in range(parts.parallel_loops - 1) if parts.bounds[loop] != 1 and loop not in excluded][-2:]


def pixel_extent(parts: KernelParts, excluded: Collection[int] = ()) -> tuple[int, int]:
    """Rows and columns. Rows that follow each other in every operand's buffer count as one long row."""
    loops = pixel_loops(parts, excluded)
    rows, columns = [1, 1, *(parts.bounds[loop] for loop in loops)][-2:]
    if len(loops) == 2 and columns != ir.DYNAMIC:
        merged = all(runs_on(address_of(operand), loops[0], loops[1], columns) for operand in parts.operands)
        if merged:
            rows, columns = 1, columns * (_SOME_ROWS if rows == ir.DYNAMIC else rows)
    rows, columns = (
        _SOME_ROWS if size == ir.DYNAMIC else size if ir.is_fixed(size) else _MANY_PIXELS for size in (rows, columns)
    )
    return rows, columns


def share_count(parts: KernelParts) -> int:
    return parts.op.parent_op.count if isinstance(parts.op.parent_op, kernel.ShareOp) else 1
