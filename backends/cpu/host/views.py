"""Emits views of buffers, and accesses to single elements. What arrives at run time is checked first."""

from collections.abc import Sequence
from typing import Any

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Index, Value
from qfuse.backends.cpu.codegen.memory import from_stored, stored_name, to_stored
from qfuse.backends.cpu.host.frame import Frame, Handlers
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.convention import is_arena
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.shaped import Slice, kept_dimensions
from qfuse.transforms.bufferize.buffers import layout_of


def _constant(frame: Frame, op: kernel.ConstantOp) -> None:
    """A kernel packs its own constants, so only other users need this one in the pool."""
    direct = any(
        not isinstance(user, kernel.FusedOp) and not isinstance(user.parent_op, kernel.FusedOp)
        for user in op.result.users
    )
    frame.place(op.result, frame.locate(op.value.array) if direct else frame.constants)


def _view(frame: Frame, op: memref.ViewOp) -> None:
    shift, source = frame.index(op.byte_shift), frame.buffers[op.source]
    frame.place(op.result, frame.code.offset(source.pointer, shift))
    # Free sizes were given their room in the arena. Checking that again at each call would only take time.
    if op.source.shaped.is_fixed or not is_arena(op.source):
        frame.require(
            (shift, source.sizes[0]),
            (shift + frame.code.size(op.result.shaped.size * op.result.type.dtype.itemsize), source.sizes[0]),
        )


def _element(frame: Frame, buffer: ir.Value, indices: Sequence[Index]) -> Value:
    offset = sum((index * stride for index, stride in zip(indices, layout_of(buffer).strides, strict=True)), Index())
    return frame.code.offset(frame.buffers[buffer].pointer, offset * buffer.type.dtype.itemsize)


def _subview(frame: Frame, op: memref.SubviewOp) -> None:
    if ir.DYNAMIC in layout_of(op.result).strides:
        raise op.error("cannot be compiled with dynamic strides")
    offsets, sizes, steps = (list(map(frame.index, part)) for part in Slice.of(op))
    stated = zip(op.static_offsets, op.static_sizes, op.static_strides, op.source.shape, strict=True)
    for offset, size, step, whole, known in zip(
        offsets, sizes, steps, frame.buffers[op.source].sizes, stated, strict=True
    ):
        if ir.DYNAMIC not in known and ir.has_free_sizes(known):
            # The verifier has made this a condition of the call.
            continue
        frame.require((size, whole), (offset, whole), (frame.at_least_zero(offset + (size - 1) * step + 1), whole))
    kept = kept_dimensions(op.static_sizes, op.result.shape) or ()
    frame.place(op.result, _element(frame, op.source, offsets), [sizes[axis] for axis in kept])


def _reshape(frame: Frame, op: Any) -> None:
    frame.place(op.result, frame.buffers[op.source].pointer)


def _cast(frame: Frame, op: memref.CastOp) -> None:
    if layout_of(op.result).strides != layout_of(op.source).strides:
        raise op.error("cannot be compiled unless it keeps the strides static")
    pointer, sizes = frame.buffers[op.source]
    new_sizes = [
        size if static == ir.DYNAMIC else frame.code.size(static)
        for size, static in zip(sizes, op.result.shape, strict=True)
    ]
    for size, new_size in zip(sizes, new_sizes, strict=True):
        frame.require((size - new_size, Index()))
    frame.place(op.result, pointer, new_sizes)


def _dim(frame: Frame, op: memref.DimOp) -> None:
    if op.index.constant is None or not 0 <= op.index.constant < len(op.source.shape):
        raise op.error("needs a constant index within its operand's rank to be compiled")
    frame.values[op.result] = frame.code.integer(frame.buffers[op.source].sizes[int(op.index.constant)])


def _checked_element(frame: Frame, op: memref.LoadOp | memref.StoreOp) -> Value:
    indices = list(map(frame.index, op.indices))
    for index, size in zip(indices, frame.buffers[op.memref].sizes, strict=True):
        if index.terms:
            frame.fail_if(frame.code.binary("icmp uge", frame.code.integer(index), frame.code.integer(size)))
        else:
            frame.require((index, size), (index + 1, size))
    return _element(frame, op.memref, indices)


def _load(frame: Frame, op: memref.LoadOp) -> None:
    stored = frame.code.load(_checked_element(frame, op), stored_name(op.memref.type), reuse=False)
    frame.values[op.result] = from_stored(frame.code, stored, op.result.type)


def _store(frame: Frame, op: memref.StoreOp) -> None:
    frame.code.store(to_stored(frame.code, frame.values[op.value], op.value.type), _checked_element(frame, op))


HANDLERS: Handlers = {
    kernel.ConstantOp: _constant,
    memref.ViewOp: _view,
    memref.SubviewOp: _subview,
    memref.CollapseShapeOp: _reshape,
    memref.ExpandShapeOp: _reshape,
    memref.CastOp: _cast,
    memref.DimOp: _dim,
    memref.LoadOp: _load,
    memref.StoreOp: _store,
}
