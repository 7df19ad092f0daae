"""The conversions from `mhlo` to `lmhlo`, whose ops write to buffers that they are given."""

from typing import Any

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.trace import Scalar, as_value
from qfuse.dialects.hlo import lmhlo_ops_gen as lmhlo
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import integers, mnemonic
from qfuse.dialects.hlo.declarations import ELEMENTWISE
from qfuse.dialects.hlo.shapes import STRUCTURAL
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor.builders import size_of
from qfuse.transforms.bufferize import buffers, heap
from qfuse.transforms.bufferize.converter import Conversions, Converter
from qfuse.transforms.bufferize.tensors import reshape


def _size_sources(op: ir.Operation) -> list[tuple[int, int]]:
    """For each dimension of the result, the operand and the axis that have its size."""
    ranks = [len(value.shape) for value in op.operands]
    axes = [[(position, axis) for axis in range(rank)] for position, rank in enumerate(ranks)]
    match mnemonic(op):
        case name if name in (*ELEMENTWISE, "reverse", "dynamic_update_slice", "batch_norm_inference"):
            return max(axes, key=len)
        case "transpose":
            return [(0, axis) for axis in integers(op, "permutation")]
        case "reduce":
            return [source for source in axes[0] if source[1] not in integers(op, "dimensions")]
        case "dot":
            return [*axes[0][:-1], *axes[1][1:]]
    raise ir.Error(f"failed to bufferize operation '{op.name}': its result needs a static shape", op.location)


def _operator(converter: Converter, op: ir.Operation, builder: ir.Builder) -> None:
    if any(isinstance(value.type, ir.UnrankedType) for value in (*op.operands, *op.results)):
        raise ir.Error(f"failed to bufferize operation '{op.name}': its ranks must be known", op.location)
    inputs = [converter.buffer(builder, value) for value in op.operands]
    for result in (result for result in op.results if not result.shaped.is_static):
        sizes = [size_of(builder, inputs[position], axis) for position, axis in _size_sources(op)]
        converter.place.homes[result] = heap.allocate(builder, result, sizes)
    outputs = [converter.place.home(builder, result) for result in op.results]
    for region in op.regions:
        _convert_body(converter, region.block)
    regions = [region.take() for region in op.regions]
    builder.add(lmhlo.DIALECT.ops[f"l{op.name}"].create([*inputs, *outputs], [], op.attributes, regions))


def _convert_body(converter: Converter, block: ir.Block) -> None:
    """The body takes a buffer for each argument, and then one for each result."""
    end, builder = block.terminator, ir.Builder.before(block.terminator)
    inputs, outputs = (
        [block.add_argument(buffers.type_for(value.type)) for value in values]
        for values in (list(block.arguments), end.operands)
    )
    converter.assign(builder, converter.enter(block, inputs), outputs)
    builder.add(lmhlo.TerminatorOp())
    converter.retire(end)


def _constant(converter: Converter, op: Any, builder: ir.Builder) -> None:
    builder.add(lmhlo.ConstantOp.create([converter.place.home(builder, op.result)], [], op.attributes))


def _allocate_as_told(converter: Converter, op: ir.Operation, builder: ir.Builder) -> list[mixed.Size]:
    """Allocates the result in the shape that the last operand holds."""
    shape, result = converter.buffer(builder, op.operands[-1]), op.results[0]
    sizes: list[mixed.Size] = [
        Scalar(builder, builder.value(memref.LoadOp(shape, [as_value(builder, axis)]))).to(ir.INDEX).value
        if size == ir.DYNAMIC
        else size
        for axis, size in enumerate(result.shape)
    ]
    converter.place.homes[result] = heap.allocate(builder, result, sizes)
    return sizes


def _dynamic_iota(converter: Converter, op: mhlo.DynamicIotaOp, builder: ir.Builder) -> None:
    _allocate_as_told(converter, op, builder)
    builder.add(lmhlo.IotaOp.create([converter.place.homes[op.result]], [], op.attributes))


def _dynamic_broadcast(converter: Converter, op: mhlo.DynamicBroadcastInDimOp, builder: ir.Builder) -> None:
    """A view in which each dimension that expands has stride 0 leaves the op itself only new dimensions to add."""
    sizes, source = _allocate_as_told(converter, op, builder), converter.contiguous(builder, op.operand)
    wanted = [sizes[axis] for axis in integers(op, "broadcast_dimensions")]
    stride, strides = Scalar(builder, as_value(builder, 1)), list[ir.Value]()
    for axis in reversed(range(len(wanted))):
        own = Scalar(builder, as_value(builder, size_of(builder, source, axis)))
        strides.insert(0, (own < wanted[axis]).select(0, stride).value)
        stride *= own
    type = ir.MemRefType(mixed.static(wanted), source.shaped.element, ir.StridedLayout(mixed.static(strides)))
    view = builder.value(memref.ReinterpretCastOp(source, result_type=type, **Slice([0], wanted, strides).arguments()))
    builder.add(lmhlo.BroadcastInDimOp.create([view, converter.place.homes[op.result]], [], op.attributes))


CONVERSIONS: Conversions = {
    **{
        op: _operator
        for name, op in mhlo.DIALECT.ops.items()
        if f"l{name}" in lmhlo.DIALECT.ops and name.removeprefix("mhlo.") not in STRUCTURAL
    },
    arith.ConstantOp: _constant,
    mhlo.ConstantOp: _constant,
    mhlo.DynamicReshapeOp: reshape,
    mhlo.DynamicIotaOp: _dynamic_iota,
    mhlo.DynamicBroadcastInDimOp: _dynamic_broadcast,
}
