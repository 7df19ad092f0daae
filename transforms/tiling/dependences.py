"""Which buffers may overlap, and which ops must keep their order because of them.

Different allocations and different arguments of a function do not overlap. A view may overlap all of its source,
and a buffer of any other origin may overlap anything.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from qfuse import ir
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.bufferize.buffers import VIEWS, is_buffer
from qfuse.transforms.tiling.nest import Nest

_VIEWS = (*VIEWS, memref.ViewOp)


class Access(NamedTuple):
    op: ir.Operation
    buffer: ir.Value
    writes: bool


def origin(buffer: ir.Value) -> ir.Value:
    while isinstance(buffer.owner, _VIEWS):
        buffer = buffer.owner.source
    return buffer


def is_allocation(buffer: ir.Value) -> bool:
    return isinstance(buffer.owner, memref.AllocOp | memref.AllocaOp)


def _is_argument(buffer: ir.Value) -> bool:
    region = buffer.owner.parent if isinstance(buffer.owner, ir.Block) else None
    return region is not None and isinstance(region.parent, func.FuncOp) and region.block is buffer.owner


def may_overlap(first: ir.Value, second: ir.Value) -> bool:
    origins = origin(first), origin(second)
    return origins[0] is origins[1] or not all(is_allocation(each) or _is_argument(each) for each in origins)


def accesses(root: ir.Operation) -> Iterator[Access]:
    """What an op, and all inside it, may do to buffers. An op that is not known here may write every one it takes."""
    for op in root.walk():
        nest = Nest.of(op)
        for position, operand in enumerate(op.operands):
            if not is_buffer(operand) or (position == 0 and isinstance(op, (*_VIEWS, memref.DimOp, memref.RankOp))):
                continue
            only_reads = isinstance(op, memref.LoadOp | memref.ReshapeOp) or (
                isinstance(op, memref.CopyOp) and not position
            )
            yield Access(op, operand, position in nest.outputs if nest else not only_reads)


def conflict(first: ir.Operation, second: ir.Operation) -> bool:
    """Whether one op may write what the other reads or writes."""
    others = list(accesses(second))
    return any(
        (access.writes or other.writes) and may_overlap(access.buffer, other.buffer)
        for access in accesses(first)
        for other in others
    )


def following(op: ir.Operation, stop: ir.Operation | None = None) -> Iterator[ir.Operation]:
    """The ops after `op` in its block, up to and without `stop`."""
    current = op.next
    while current and current is not stop:
        yield current
        current = current.next


def last_writer(buffer: ir.Value, before: ir.Operation) -> Nest | None:
    """The last op of the block to write to the buffer before `before`, if it has just that buffer as an output."""
    earlier = list(itertools.takewhile(lambda op: op is not before, before.parent or ()))
    for op in reversed(earlier):
        if any(access.writes and may_overlap(access.buffer, buffer) for access in accesses(op)):
            nest = Nest.of(op)
            return nest if nest and buffer in op.operands[nest.outputs.start :] else None
    return None
