"""Which ops on buffers must keep their order."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from qfuse import ir
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.bufferize.aliases import may_alias
from qfuse.transforms.bufferize.buffers import VIEWS, is_buffer
from qfuse.transforms.tiling.nest import Nest

_VIEWS = (*VIEWS, memref.ViewOp)


class Access(NamedTuple):
    op: ir.Operation
    buffer: ir.Value
    writes: bool


def may_overlap(first: ir.Value, second: ir.Value) -> bool:
    """As in MLIR, whoever asks to tile ops on buffers promises distinct arguments. `compile` tiles only tensors."""
    return may_alias(first, second, distinct_arguments=True)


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
