"""What the linalg ops mean."""

import numpy as np

from qfuse import ir
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.checks import verify_accesses
from qfuse.dialects.linalg.interface import indexing_maps, iterator_types
from qfuse.dialects.linalg.loop_nest import LoopNest
from qfuse.dialects.linalg.packing import Packing
from qfuse.dialects.linalg.structure import loop_bounds
from qfuse.dialects.semantics import Frame, Semantics

SEMANTICS = Semantics()


@SEMANTICS.with_frame(*(op for op in linalg.DIALECT.ops.values() if op.DEFINITION.regions))
def generic(frame: Frame, op: ir.Operation, *operands: ir.Array) -> list[ir.Array]:
    maps, count, shapes = indexing_maps(op), len(op.group("inputs")), [array.shape for array in operands]
    bounds = loop_bounds(maps, shapes)
    verify_accesses(op, maps, shapes, bounds, exact=True)
    outputs = [array.copy() if op.results else array for array in operands[count:]]
    if all(bounds):
        reduced = [loop for loop, kind in enumerate(iterator_types(op)) if kind == "reduction"]
        nest = LoopNest(frame, bounds, reduced, maps)
        elements = [nest.read(array, map) for array, map in zip(operands, maps, strict=True)]
        results = nest.reduce(op.regions[0].block, elements[:count], elements[count:])
        # A result may be a view of a buffer that an earlier one is about to overwrite.
        results = [result.copy() for result in results] if len(results) > 1 else results
        outputs = [a.astype(object) if ir.has_free_sizes(b) else a for a, b in zip(outputs, results, strict=True)]
        for output, map, result in zip(outputs, maps[count:], results, strict=True):
            nest.write(output, map, result)
    return outputs if op.results else []


@SEMANTICS.of(linalg.PackOp)
def pack(op: linalg.PackOp, source: ir.Array, dest: ir.Array, *rest: ir.Array) -> ir.Array:
    packing = Packing.of(op, source.shape, dest.shape)
    padded = np.full(packing.padded, rest[0] if op.padding_value else 0, source.dtype)
    padded[tuple(map(slice, source.shape))] = source
    return padded.reshape(packing.split).transpose(packing.order)


@SEMANTICS.of(linalg.UnpackOp)
def unpack(op: linalg.UnpackOp, source: ir.Array, dest: ir.Array, *_: ir.Array) -> ir.Array:
    packing = Packing.of(op, dest.shape, source.shape)
    return source.transpose(packing.inverse).reshape(packing.padded)[tuple(map(slice, dest.shape))]


@SEMANTICS.with_frame(linalg.IndexOp)
def index(frame: Frame, op: linalg.IndexOp) -> ir.Array:
    return frame.loop_indices[op.dim]
