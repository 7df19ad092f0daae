"""Fuses producers into loops that are already tiled: where a loop takes a slice of a result, it computes the slice."""

from qfuse import ir
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.transforms.tiling.emitter import Emitter
from qfuse.transforms.tiling.fusion import Fusion
from qfuse.transforms.tiling.indices import Indices
from qfuse.transforms.tiling.lowering import resolve_dim
from qfuse.transforms.tiling.nest import Nest
from qfuse.transforms.tiling.views import enclosing_loops, fuse_into_view


def fuse_greedily(function: ir.Operation) -> None:
    changed = True
    while changed:
        changed = False
        for op in list(function.walk()):
            if isinstance(op, tensor.ExtractSliceOp) and op.parent:
                changed |= _fuse_into_slice(op)
            elif isinstance(op, memref.SubviewOp):
                changed |= fuse_into_view(op)


def _fuse_into_slice(op: tensor.ExtractSliceOp) -> bool:
    """Only if the producer can then go: were it needed whole as well, fusion would double its work."""
    producer, indices = op.source.owner, Indices()
    if not isinstance(producer, ir.Operation) or producer.parent not in [loop.parent for loop in enclosing_loops(op)]:
        return False
    users = [user for result in producer.results for user in result.users]
    box = indices.box_of(op)
    if box is None or not all(isinstance(user, tensor.ExtractSliceOp | tensor.DimOp) for user in users):
        return False
    nest = Nest.of(producer)
    if not (nest.tile_for(indices, nest.outputs[op.source.index], box) if nest else isinstance(producer, tensor.PadOp)):
        return False
    emitter = Emitter(ir.Builder.before(op), indices)
    op.replace_with([emitter.cast(Fusion(emitter, [producer]).provide(op.source, box), op.result.type)])
    for user in users:
        if isinstance(user, tensor.DimOp):
            resolve_dim(user)
    if not producer.is_used and ir.is_pure(producer):
        producer.erase()
    return True
