"""A kernel's maps, operands and regions agree, and no access leaves its operand."""

from __future__ import annotations

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.linalg.checks import verify_accesses, verify_body, verify_maps
from qfuse.dialects.linalg.structure import loop_sources, shape_of


def verify_fused(op: kernel.FusedOp) -> None:
    maps, shapes = op.indexing_maps, [shape_of(operand) for operand in op.operands]
    verify_maps(op, maps, len(op.bounds))
    verify_accesses(op, maps, shapes, op.bounds, exact=False)
    if any(bound == ir.DYNAMIC and loop not in loop_sources(maps, shapes) for loop, bound in enumerate(op.bounds)):
        raise op.error("has a dynamic loop whose size no operand gives")
    after_reduction = maps[max(len(op.inputs) - 1, 0) :]
    if any(loop >= op.parallel_loops for map in after_reduction for loop in map.dimensions):
        raise op.error("may index only the inputs of its reduction with reduced loops")
    if op.inputs:
        verify_body(op, op.reduction, op.inputs, op.inputs[-1:])
    verify_body(op, op.epilogue, [*op.inputs[-1:], *op.extras], [op.output])
    if [value.type for value in op.results] != [op.output.type] * isinstance(op.output.type, ir.TensorType):
        raise op.error("expected a result of the output's type if that is a tensor, and none otherwise")


def verify_note_extremes(op: kernel.NoteExtremesOp) -> None:
    end, epilogues = op.next, [each.epilogue.block for each in op.ancestors() if isinstance(each, kernel.FusedOp)]
    if not (op.parent in epilogues and isinstance(end, kernel.YieldOp) and end.value is op.value):
        raise op.error("must come last in a kernel's epilogue, and take what that yields")
    if op.least.type != ir.MemRefType((), ir.F32):
        raise op.error("expects buffers of one 'f32'")


def verify_fill_halo(op: kernel.FillHaloOp) -> None:
    mixed.check_count(op, "low", op.static_low, op.low, op.buffer.shaped.rank)
    mixed.check_count(op, "high", op.static_high, op.high, op.buffer.shaped.rank)
