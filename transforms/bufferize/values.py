"""Ops that compute on buffers in; the same ops on tensors, between reads and writes of those buffers, out.

So one lowering and one way of forming kernels serve both, and the converter decides which reads and writes are free.
"""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.bufferization import ops_gen as bufferization
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.linalg.interface import is_structured
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.bufferize.buffers import is_buffer


def _tensor_type(buffer: ir.Value) -> ir.TensorType:
    return ir.TensorType(buffer.shape, buffer.shaped.element)


def _read(builder: ir.Builder, value: ir.Value) -> ir.Value:
    return builder.value(bufferization.ToTensorOp(value, _tensor_type(value))) if is_buffer(value) else value


def _replace(op: ir.Operation, results: Sequence[ir.Value]) -> None:
    for result, buffer in zip(results, op.operands[-len(results) :], strict=True):
        ir.Builder.before(op).add(bufferization.MaterializeInDestinationOp(result, buffer))
    op.erase()


def linalg_to_tensors(function: ir.Operation) -> None:
    for op in list(function.walk()):
        if isinstance(op, memref.CopyOp):
            _replace(op, [_read(ir.Builder.before(op), op.source)])
        elif is_structured(op) and op.group("outputs") and not op.results:
            builder, types = ir.Builder.before(op), map(_tensor_type, op.group("outputs"))
            if not all(inner.has(ir.Trait.PURE) or inner.has(ir.Trait.TERMINATOR) for inner in op.walk()):
                raise op.error("cannot be compiled with a body that has side effects")
            operands = [_read(builder, value) for value in op.operands]
            _replace(op, builder.add(op.create(operands, types, op.attributes, [op.regions[0].take()])).results)


def _is_lmhlo(op: ir.Operation) -> bool:
    return op.name.startswith("lmhlo.")


def lmhlo_to_tensors(root: ir.Operation) -> None:
    for op in list(root.walk()):
        if _is_lmhlo(op) and op.parent and not op.has(ir.Trait.TERMINATOR):
            _replace(op, _as_mhlo(ir.Builder.before(op), op, {}))


def _as_mhlo(builder: ir.Builder, op: ir.Operation, held: dict[ir.Value, ir.Value]) -> Sequence[ir.Value]:
    """`held` has the contents of the buffers that belong to a body."""
    # The body of a reduction takes two values and gives one, for each result.
    count = len(op.regions[0].block.arguments) // 3 if op.regions and op.regions[0].blocks else 1
    if not 0 < count <= len(op.operands) or (op.regions and not op.name.startswith("lmhlo.reduce")):
        raise op.error("cannot be lowered: it must compute its last operands, or be a reduction")
    inputs = [held.get(value) or _read(builder, value) for value in op.operands[:-count]]
    types = [_tensor_type(value) for value in op.operands[-count:]]
    if op.name == "lmhlo.copy" and len(inputs) == 1:
        return inputs
    regions = [_body_on_tensors(builder, region.block, count) for region in op.regions]
    return builder.add(mhlo.DIALECT.ops[op.name[1:]].create(inputs, types, op.attributes, regions)).results


def _body_on_tensors(builder: ir.Builder, body: ir.Block, count: int) -> ir.Region:
    block = ir.Block(map(_tensor_type, body.arguments[:-count]))
    held, inner = dict(zip(body.arguments, block.arguments, strict=False)), builder.inside(block)
    for op in list(body)[:-1]:
        if _is_lmhlo(op):
            if not all(value in held for value in op.operands[:-1]):
                raise op.error("cannot be lowered: in a body, it may read only what the body takes or computes")
            held[op.operands[-1]] = _as_mhlo(inner, op, held)[-1]
        elif not isinstance(op, memref.AllocOp | memref.AllocaOp | memref.DeallocOp):
            raise op.error("cannot be lowered in the body of an lmhlo op")
    if not all(output in held for output in body.arguments[-count:]):
        raise body.terminator.error("ends a body that has not written all its results")
    inner.add(mhlo.ReturnOp([held[output] for output in body.arguments[-count:]]))
    return ir.Region(block)
