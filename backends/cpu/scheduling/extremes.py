"""Finds a whole tensor's least and greatest float while it is written, in place of reading it again for each.

Dynamic quantization needs both before each product, and a large batch would come back from memory twice for them.
"""

import math
from collections.abc import Iterator

from qfuse import ir
from qfuse.backends.cpu.generators.choice import generator_of
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.scheduling.bands import BAND_LOOPS
from qfuse.backends.cpu.scheduling.layout import find_target
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.trace import constant
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import KernelParts, kernels_in
from qfuse.dialects.linalg.structure import Reduction
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.bufferize.buffers import root_of
from qfuse.transforms.fusion.body import inverse

# In the order of `kernel.note_extremes`' buffers.
_STARTS: dict[object, float] = {arith.MinimumfOp: math.inf, arith.MaximumfOp: -math.inf}


def note_extremes(function: ir.Operation, target: str) -> None:
    # Threads merge their findings with atomic instructions, which small CPUs may lack.
    for op in kernels_in(function) if not find_target(function, target).embedded else ():
        if op.parallel_loops or not (kind := _extreme_of(op)):
            continue
        # Long rows are folded first, by a kernel of their own.
        passes = [op]
        while (writer := _writer(passes[-1])) and _extreme_of(writer) is kind and _serves_only(writer, passes[-1]):
            # One that runs in bands stays, since it sees only a part of its input at a time.
            if BAND_LOOPS in writer.attributes:
                break
            passes.append(writer)
        if writer and generator_of(Plan.of(writer)).notes_extremes:
            _read_instead(op, _noted(writer)[list(_STARTS).index(kind)])
            for each in passes[1:]:
                each.erase()
    ir.erase_dead_ops(function)


def _extreme_of(op: kernel.FusedOp) -> object:
    """The combiner's class, if the kernel folds each element of one buffer of float32 into a minimum or a maximum."""
    if len(op.inputs) != 2 or op.results or not (reduction := Reduction.of(op.reduction.block)):
        return None
    (source, start), kind = op.inputs, type(reduction.combiner)
    is_plain = reduction.term is op.reduction.block.arguments[0] and reduction.term.type == ir.F32
    starts_empty = start.constant is not None and bool((start.constant == _STARTS.get(kind)).all())
    return kind if is_plain and starts_empty and _covers(source, op.indexing_maps[0], op.bounds) else None


def _covers(buffer: ir.Value, map: ir.AffineMap, bounds: tuple[int, ...]) -> bool:
    """Whether the loops meet each element of an allocation once."""
    root = root_of(buffer)
    is_whole = isinstance(root.owner, memref.AllocOp) and root.shaped.is_static and ir.DYNAMIC not in bounds
    return is_whole and math.prod(bounds) == root.shaped.size and inverse(map) is not None


def _users(buffer: ir.Value) -> Iterator[ir.Operation]:
    """Through any reshapes and slices."""
    for user in buffer.users:
        is_view = isinstance(user, memref.CollapseShapeOp | memref.ExpandShapeOp | memref.SubviewOp)
        yield from _users(user.results[0]) if is_view else [user]


def _with_its_bands(op: ir.Operation) -> ir.Operation:
    """The outermost of the loops over the bands of a kernel's result, or else the kernel."""
    loops = op.attributes.get(BAND_LOOPS)
    for _ in range(loops.value if isinstance(loops, ir.IntegerAttr) else 0):
        op = op.parent_op or op
    return op


def _writer(reader: kernel.FusedOp) -> kernel.FusedOp | None:
    """The one kernel that writes all that this one folds, if nothing else can change that."""
    buffer = root_of(reader.inputs[0])
    users = [user for user in _users(buffer) if not isinstance(user, memref.DeallocOp)]
    kernels = [user for user in users if isinstance(user, kernel.FusedOp)]
    writers = [each for each in kernels if root_of(each.output) is buffer]
    if len(kernels) < len(users) or len(writers) != 1 or _with_its_bands(writers[0]).parent is not reader.parent:
        return None
    if BAND_LOOPS in writers[0].attributes:
        return writers[0]
    loops = writers[0].parallel_loops
    map = ir.AffineMap.of(loops, writers[0].indexing_maps[-1].results)
    return writers[0] if _covers(writers[0].output, map, writers[0].bounds[:loops]) else None


def _serves_only(op: kernel.FusedOp, reader: kernel.FusedOp) -> bool:
    """Whether it stores its result unchanged, and just for this reader's fold."""
    block, buffer = op.epilogue.block, root_of(op.output)
    others = (user for user in _users(buffer) if user not in (op, reader) and not isinstance(user, memref.DeallocOp))
    is_unchanged = block.terminator.operands[0] is block.arguments[0]
    return is_unchanged and not any(others) and buffer not in map(root_of, reader.extras) and not KernelParts(op).note


def _noted(op: kernel.FusedOp) -> list[ir.Value]:
    """The buffers in which the kernel leaves its least and its greatest result."""
    if not (note := KernelParts(op).note):
        builder, end = ir.Builder.before(_with_its_bands(op)), op.epilogue.block.terminator
        buffers = [builder.value(memref.AllocOp([], [], ir.MemRefType((), ir.F32))) for _ in _STARTS]
        for buffer, start in zip(buffers, _STARTS.values(), strict=True):
            builder.add(memref.StoreOp(constant(builder, start, ir.F32), buffer, []))
        note = ir.Builder.before(end).add(kernel.NoteExtremesOp(end.operands[0], *buffers))
    return [note.least, note.greatest]


def _read_instead(op: kernel.FusedOp, extreme: ir.Value) -> None:
    """The kernel keeps its epilogue, and folds just one number."""
    parts = KernelParts(op)
    parts.bounds, parts.inputs[0].value = (1,), extreme
    for operand in parts.operands:
        operand.map = ir.AffineMap.of(1, operand.map.results if operand is not parts.inputs[0] else [])
    parts.commit()
