"""A function on buffers of any layout in; the same with static strides and allocations of bounded size out.

Callers pass contiguous arrays whatever the types say, so every stride follows from the arguments' shapes.
"""

import itertools
import math
from typing import Any

from qfuse import ir
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.shaped import Slice
from qfuse.transforms.bufferize import buffers
from qfuse.transforms.bufferize.memory import Bounded
from qfuse.transforms.common.signatures import update_signature


def resolve_layouts(function: ir.Operation) -> None:
    assert isinstance(function, func.FuncOp)
    memory, block = Bounded(), function.body.block
    for argument in filter(buffers.is_buffer, block.arguments):
        argument.type = ir.MemRefType(argument.shape, argument.shaped.element)
    for op in list(function.walk()):
        if not any(map(buffers.is_buffer, op.results)):
            continue
        builder, result = ir.Builder.before(op), op.results[0]
        if isinstance(op, memref.AllocOp | memref.AllocaOp):
            op.replace_with([memory.allocate(builder, result)])
        elif isinstance(op, memref.SubviewOp):
            op.replace_with([_subview(builder, op)])
        elif isinstance(op, memref.CastOp):
            result.type = ir.MemRefType(result.shape, result.shaped.element, buffers.layout_of(op.source))
        elif isinstance(op, memref.CollapseShapeOp | memref.ExpandShapeOp):
            result.type = ir.MemRefType(result.shape, result.shaped.element, _regrouped_layout(op))
        elif not isinstance(op, memref.ViewOp):
            raise op.error("cannot be compiled with a buffer as its result")
    if any(map(buffers.is_buffer, (*block.arguments, *block.terminator.operands))):
        update_signature(function)


def _subview(builder: ir.Builder, op: memref.SubviewOp) -> ir.Value:
    offsets, sizes, strides = Slice.of(op)
    steps = [int(step.constant) if isinstance(step, ir.Value) and step.constant else step for step in strides]
    return buffers.subview(builder, op.source, Slice(offsets, sizes, steps), op.result.shape)


def _regrouped_layout(op: Any) -> ir.StridedLayout | None:
    if not (op.source.shaped.is_static and op.result.shaped.is_static):
        raise op.error("cannot be compiled with dynamic sizes")
    if buffers.is_plain(op.source):
        return None
    old, shape = buffers.layout_of(op.source), op.result.shape
    strides = [1] * len(shape)
    for index, group in enumerate(op.reassociation):
        if isinstance(op, memref.ExpandShapeOp):
            for axis in group:
                strides[axis] = old.strides[index] * math.prod(shape[axis + 1 : group[-1] + 1])
            continue
        axes = [axis for axis in group if op.source.shape[axis] != 1]
        if any(old.strides[a] != old.strides[b] * op.source.shape[b] for a, b in itertools.pairwise(axes)):
            raise op.error("merges dimensions that are not contiguous")
        strides[index] = old.strides[axes[-1]] if axes else 1
    return ir.StridedLayout(tuple(strides), old.offset)
