"""Frees each buffer that a function owns just after its last use.

A function owns what it allocates and what a callee allocated and returned to it, until it returns or yields it.
"""

import functools

from qfuse import ir
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.func.checks import find_callee
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.bufferize import buffers
from qfuse.transforms.bufferize.aliases import ancestor_in


def place_frees(module: ir.Operation) -> None:
    number = {op: index for index, op in enumerate(module.walk())}
    asked: set[ir.Value] = set()

    @functools.cache
    def is_owned(buffer: ir.Value) -> bool:
        op = buffer.owner
        if not isinstance(op, func.CallOp) or buffer in asked:
            return isinstance(op, memref.AllocOp)
        asked.add(buffer)
        blocks = find_callee(op).blocks
        if len(blocks) != 1:
            return not blocks
        roots = [buffers.root_of(value) for value in blocks[0].terminator.operands]
        return is_owned(roots[buffer.index]) and roots.index(roots[buffer.index]) == buffer.index

    for op in list(number):
        for buffer in filter(is_owned, filter(buffers.is_buffer, op.results)):
            # One call may return one buffer twice.
            shown = [buffer, *(other for other in op.results if buffers.is_buffer(other) and not is_owned(other))]
            users = set[ir.Operation]()
            while shown:
                for user in set(shown.pop().users) - users:
                    users.add(user)
                    shown += (result for result in user.results if buffers.is_buffer(result) and not is_owned(result))
            outer = [found for user in users if (found := ancestor_in(op.parent, user))]
            leaves = any(user.has(ir.Trait.TERMINATOR) or isinstance(user, memref.DeallocOp) for user in users)
            if not leaves and len(outer) == len(users):
                last = max([op, *outer], key=lambda each: number.get(each, 0))
                ir.Builder.after(last).add(memref.DeallocOp(buffer))
