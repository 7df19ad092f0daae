"""What the linalg ops mean."""

from qfuse import ir
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.checks import verify_accesses
from qfuse.dialects.linalg.loop_nest import LoopNest
from qfuse.dialects.linalg.structure import loop_bounds
from qfuse.dialects.semantics import Frame, Semantics

SEMANTICS = Semantics()


@SEMANTICS.with_frame(linalg.GenericOp)
def generic(frame: Frame, op: linalg.GenericOp, *operands: ir.Array) -> list[ir.Array]:
    maps, count, shapes = op.indexing_maps, len(op.inputs), [array.shape for array in operands]
    bounds = loop_bounds(maps, shapes)
    verify_accesses(op, maps, shapes, bounds, exact=True)
    outputs = [array.copy() if op.results else array for array in operands[count:]]
    if all(bounds):
        nest = LoopNest(frame, bounds, [loop for loop, kind in enumerate(op.iterator_types) if kind == "reduction"])
        elements = [nest.read(array, map) for array, map in zip(operands, maps, strict=True)]
        results = nest.reduce(op.body.block, elements[:count], elements[count:])
        for output, map, result in zip(outputs, maps[count:], results, strict=True):
            nest.write(output, map, result)
    return outputs if op.results else []


@SEMANTICS.with_frame(linalg.IndexOp)
def index(frame: Frame, op: linalg.IndexOp) -> ir.Array:
    return frame.loop_indices[op.dim]
