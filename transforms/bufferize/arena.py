"""Replaces a function's state and allocations with views of one buffer, the arena.

    | state | buffers of fixed sizes | buffers of free sizes | slack |

Buffers that are never live together share bytes. The slack is for vector loads that run past the last buffer.
"""

import functools
from dataclasses import dataclass, field

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar, constant
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.kernel import convention
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.scf import ops_gen as scf
from qfuse.ir import limits
from qfuse.transforms.bufferize.aliases import ancestor_in
from qfuse.transforms.bufferize.buffers import root_of


@dataclass(eq=False)
class _Slot:
    """The bytes of one buffer, which is live from op `first` to op `last` in program order.

    A parallel loop has one slot too. It holds a copy of its `inner` slots for each thread.
    """

    size: int
    first: int
    last: int
    offset: int = 0
    inner: list["_Slot"] = field(default_factory=list)


def assign_arena(function: ir.Operation, threads: int, slack: int) -> None:
    assert isinstance(function, func.FuncOp)
    block, state = function.body.block, convention.state_of(function)
    for op in [op for op in function.walk() if isinstance(op, memref.DeallocOp)]:
        op.erase()
    slots, loops = _lifetimes(function)
    shared = [slot for buffer, slot in slots.items() if not _parallel_loop(buffer)]
    for loop in loops.values():
        loop.size = _pack(loop.inner) * threads
    state_offsets = convention.state_offsets(value.array.nbytes for value in state)
    scratch = _pack([*shared, *loops.values()])
    size = state_offsets[-1] + scratch + (slack if scratch or state else 0)
    if not ir.at_most(size, limits.ARENA_BYTES):
        raise ir.Error(f"the model needs {size} bytes of working memory, over the limit of 4 GiB", function.location)

    state_arguments = block.arguments[len(block.arguments) - len(state) :]
    del block.arguments[len(block.arguments) - len(state) :]
    arena = block.add_argument(ir.MemRefType((size,), ir.I8))
    initial = np.zeros(state_offsets[-1], np.int8)
    for argument, value, offset in zip(state_arguments, state, state_offsets, strict=False):
        builder = ir.Builder(block, block.first, function.location)
        argument.replace_uses(
            builder.value(memref.ViewOp(arena, constant(builder, offset, ir.INDEX), [], argument.type))
        )
        initial[offset : offset + value.array.nbytes] = np.frombuffer(value.array.tobytes(), np.int8)
    for buffer, slot in slots.items():
        assert isinstance(buffer.owner, ir.Operation)
        builder, start = ir.Builder.before(buffer.owner), state_offsets[-1] + slot.offset
        if parallel := _parallel_loop(buffer):
            worker = Scalar(builder, builder.value(kernel.WorkerOp()))
            shift = (worker * (loops[parallel].size // threads) + (start + loops[parallel].offset)).value
        else:
            shift = constant(builder, start, ir.INDEX)
        buffer.owner.replace_with([builder.value(memref.ViewOp(arena, shift, [], buffer.type))])
    function.function_type = ir.function_type_of(block.arguments, ())
    function.arg_attrs = None
    function.attributes[convention.INITIAL_ARENA] = ir.DenseElements.of(initial, ir.I8)


def _aligned(size: int) -> int:
    return -(-size // convention.ARENA_ALIGNMENT) * convention.ARENA_ALIGNMENT


def _parallel_loop(buffer: ir.Value) -> ir.Operation | None:
    """The outermost parallel loop around an allocation."""
    assert isinstance(buffer.owner, ir.Operation)
    loops = [op for op in buffer.owner.ancestors() if isinstance(op, scf.ForallOp | scf.ParallelOp)]
    return loops[-1] if loops else None


def _lifetimes(function: ir.Operation) -> tuple[dict[ir.Value, _Slot], dict[ir.Operation, _Slot]]:
    ops = list(function.walk())
    number = {op: index for index, op in enumerate(ops)}
    slots: dict[ir.Value, _Slot] = {}
    loops: dict[ir.Operation, _Slot] = {}
    for op in ops:
        if isinstance(op, memref.AllocOp | memref.AllocaOp):
            if not op.result.shaped.is_static:
                raise op.error("cannot be placed in the arena without a static size")
            slots[op.result] = _Slot(op.result.shaped.size * op.result.type.dtype.itemsize, len(ops), -1)
            if parallel := _parallel_loop(op.result):
                loops.setdefault(
                    parallel, _Slot(0, number[parallel], number[parallel] + len(list(parallel.walk())) - 1)
                )
                loops[parallel].inner.append(slots[op.result])
        elif op.results and root_of(op.results[0]) is not op.results[0]:
            continue
        for buffer in (root for root in map(root_of, op.operands) if root in slots):
            # A use inside a region counts for the whole of its op, as a loop may come round to it again.
            outer = ancestor_in(buffer.block, op) or function
            end = number[outer.next] - 1 if outer.next else len(ops)
            slot = slots[buffer]
            slot.first, slot.last = min(slot.first, number[outer]), max(slot.last, end)
    return slots, loops


def _pack(slots: list[_Slot]) -> int:
    """Gives each slot its offset. Returns the total size."""
    end = _pack_fixed([slot for slot in slots if ir.is_fixed(slot.size)])
    for shelf in _shelves([slot for slot in slots if not ir.is_fixed(slot.size)]):
        for slot in shelf:
            slot.offset = end
        end += _aligned(functools.reduce(ir.maximum, dict.fromkeys(slot.size for slot in shelf)))
    return end


def _shelves(slots: list[_Slot]) -> list[list[_Slot]]:
    """Groups of slots that are never live together. A group shares one offset, which is computed at run time."""
    shelves: list[list[_Slot]] = []
    for slot in sorted(slots, key=lambda slot: -ir.typical(slot.size)):
        free = (shelf for shelf in shelves if all(o.last < slot.first or slot.last < o.first for o in shelf))
        if (shelf := next(free, None)) is None:
            shelves.append(shelf := [])
        shelf.append(slot)
    return shelves


def _pack_fixed(slots: list[_Slot]) -> int:
    """Each slot takes the lowest offset that is free while it lives, largest first."""
    for slot in slots:
        slot.size = _aligned(slot.size)
    order = sorted(slots, key=lambda slot: -slot.size)
    first, last = (np.array([getattr(slot, end) for slot in order]) for end in ("first", "last"))
    for index, slot in enumerate(order):
        overlapping = np.flatnonzero((first[:index] <= slot.last) & (last[:index] >= slot.first))
        for other in sorted((order[position] for position in overlapping), key=lambda other: other.offset):
            if other.offset >= slot.offset + slot.size:
                break
            slot.offset = max(slot.offset, other.offset + other.size)
    return max((slot.offset + slot.size for slot in slots), default=0)
