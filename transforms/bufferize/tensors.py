"""The conversions of the ops that make, cut, reshape and read tensors."""

from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.trace import as_value
from qfuse.dialects.bufferization import ops_gen as bufferization
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.transforms.bufferize import buffers
from qfuse.transforms.bufferize.aliases import changes_while_read
from qfuse.transforms.bufferize.converter import Conversions, Converter
from qfuse.transforms.bufferize.sizes import pad_amounts

_READS: dict[type[ir.Operation], type[ir.Operation]] = {
    tensor.ExtractOp: memref.LoadOp,
    tensor.DimOp: memref.DimOp,
    tensor.RankOp: memref.RankOp,
}
_REGROUPINGS: dict[type[ir.Operation], type[ir.Operation]] = {
    tensor.CollapseShapeOp: memref.CollapseShapeOp,
    tensor.ExpandShapeOp: memref.ExpandShapeOp,
}


def pads_with_one_value(op: tensor.PadOp) -> bool:
    (fill,) = op.body.block.terminator.operands
    return isinstance(fill.owner, arith.ConstantOp) or fill.block is not op.body.block


def convert_reads(converter: Converter, op: ir.Operation, builder: ir.Builder) -> None:
    """Converts the op, or those in its scalar body, that read an element or a size."""
    for inner in [inner for inner in op.walk() if type(inner) in _READS]:
        operands = [converter.buffer(builder, value) for value in inner.operands]
        read = _READS[type(inner)].create(operands, [inner.results[0].type])
        inner.results[0].replace_uses(ir.Builder.before(inner).value(read))
        if inner is not op:
            inner.erase()


def _from_elements(converter: Converter, op: tensor.FromElementsOp, builder: ir.Builder) -> None:
    target = converter.place.home(builder, op.result)
    for element, index in zip(op.operands, np.ndindex(*target.shape), strict=True):
        builder.add(memref.StoreOp(element, target, [as_value(builder, position) for position in index]))


def _generate(converter: Converter, op: tensor.GenerateOp, builder: ir.Builder) -> None:
    target, body = converter.place.home(builder, op.result), op.body.take()
    sizes = [as_value(builder, size) for size in converter.memory.sizes.of(op.result)]
    zeros, ones = ([as_value(builder, number)] * max(len(sizes), 1) for number in (0, 1))
    end, indices = body.block.terminator, list(body.block.arguments)
    ir.Builder.before(end).add(memref.StoreOp(end.operands[0], target, indices))
    body.block.end_with(scf.ReduceOp())
    if not sizes:
        body.block.add_argument(ir.INDEX)
    builder.add(scf.ParallelOp(zeros, sizes or ones, ones, [], body=body))
    converter.enter(body.block, [])


def _pad(converter: Converter, op: tensor.PadOp, builder: ir.Builder) -> None:
    if not pads_with_one_value(op):
        raise op.error("cannot be bufferized unless it pads with one value")
    (fill,) = op.body.block.terminator.operands
    if isinstance(fill.owner, arith.ConstantOp):
        fill = builder.value(fill.owner.clone())
    padded = converter.place.home(builder, op.result)
    if op not in converter.place.filled_in:
        converter.write(builder, op.source, converter.place.interior(builder, op, padded))
    (low, static_low), (high, static_high) = map(mixed.split, pad_amounts(op))
    builder.add(kernel.FillHaloOp(padded, fill, low, high, static_low=static_low, static_high=static_high))


def _regroup(converter: Converter, op: Any, builder: ir.Builder) -> None:
    if op in converter.place.filled_in:
        return
    source = converter.contiguous(builder, op.source)
    if getattr(source.type, "layout", None):
        raise op.error("cannot be compiled with dynamic sizes")
    view = _REGROUPINGS[type(op)].create([source, *op.operands[1:]], [buffers.type_for(op.result.type)], op.attributes)
    converter.alias(builder, op, builder.value(view))


def reshape(converter: Converter, op: ir.Operation, builder: ir.Builder) -> None:
    """For any op that takes a tensor and its new shape."""
    source, shape = (converter.contiguous(builder, value) for value in op.operands)
    view = memref.ReshapeOp.create([source, shape], [buffers.type_for(op.results[0].type)])
    converter.alias(builder, op, builder.value(view))


def _cast(converter: Converter, op: tensor.CastOp, builder: ir.Builder) -> None:
    type = buffers.type_for(op.result.type)
    if isinstance(type, ir.MemRefType) and isinstance(op.source.type, ir.TensorType):
        source = converter.buffer(builder, op.source)
        type = ir.MemRefType(type.shape, type.element, buffers.layout_of(source))
    else:
        source = converter.contiguous(builder, op.source)
    converter.alias(builder, op, builder.value(memref.CastOp(source, type)))


def _extract_slice(converter: Converter, op: tensor.ExtractSliceOp, builder: ir.Builder) -> None:
    source = converter.buffer(builder, op.source)
    converter.alias(builder, op, buffers.subview(builder, source, Slice.of(op), op.result.shape))


def _insert_slice(converter: Converter, op: tensor.InsertSliceOp, builder: ir.Builder) -> None:
    whole = converter.place.home(builder, op.result)
    converter.write(builder, op.dest, whole)
    if op not in converter.place.filled_in:
        converter.write(builder, op.source, buffers.subview(builder, whole, Slice.of(op), op.source.shape))


def _insert(converter: Converter, op: tensor.InsertOp, builder: ir.Builder) -> None:
    whole = converter.place.home(builder, op.result)
    converter.write(builder, op.dest, whole)
    builder.add(memref.StoreOp(op.scalar, whole, op.indices))


def _to_tensor(converter: Converter, op: bufferization.ToTensorOp, builder: ir.Builder) -> None:
    if changes_while_read(op):
        converter.copy(builder, op.buffer, converter.place.home(builder, op.result))
    else:
        converter.alias(builder, op, op.buffer)


def _materialize(converter: Converter, op: bufferization.MaterializeInDestinationOp, builder: ir.Builder) -> None:
    converter.store(builder, op.source, op.dest)


CONVERSIONS: Conversions = {
    **dict.fromkeys(_READS, convert_reads),
    **dict.fromkeys(_REGROUPINGS, _regroup),
    tensor.FromElementsOp: _from_elements,
    tensor.GenerateOp: _generate,
    tensor.PadOp: _pad,
    tensor.ReshapeOp: reshape,
    tensor.CastOp: _cast,
    tensor.ExtractSliceOp: _extract_slice,
    tensor.InsertSliceOp: _insert_slice,
    tensor.InsertOp: _insert,
    bufferization.ToTensorOp: _to_tensor,
    bufferization.MaterializeInDestinationOp: _materialize,
}
