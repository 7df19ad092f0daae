"""Rewrites the ways of making a tensor that the back end lacks into forms that kernels can take."""

from collections.abc import Callable, Sequence
from typing import Any

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.trace import Scalar, as_value, constant, constant_tensor
from qfuse.dialects.bufferization import ops_gen as bufferization
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.builders import elementwise, generate, loop_index
from qfuse.dialects.linalg.movement import rearrange
from qfuse.dialects.linalg.packing import Packing
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import extract_slice, insert_slice, pad, reshape, size_of
from qfuse.transforms.bufferize.buffers import is_plain, root_of
from qfuse.transforms.bufferize.sizes import pad_amounts
from qfuse.transforms.bufferize.tensors import pads_with_one_value


def expand_pads(function: ir.Operation) -> None:
    """A pad whose value varies becomes a generated tensor, with the source inserted."""
    for op in [op for op in function.walk() if isinstance(op, tensor.PadOp) and not pads_with_one_value(op)]:
        builder, (low, high) = ir.Builder.before(op), pad_amounts(op)
        inner = [size_of(builder, op.source, axis) for axis in range(len(low))]
        sizes = [
            (Scalar(builder, as_value(builder, size)) + before + after).value
            for size, before, after, declared in zip(inner, low, high, op.result.shape, strict=True)
            if declared == ir.DYNAMIC
        ]
        around = builder.value(tensor.GenerateOp(sizes, op.result.type, body=op.body.take()))
        op.replace_with([insert_slice(builder, op.source, around, Slice.box(low, inner))])


def expand_tensor_ops(function: ir.Operation) -> None:
    expand_pads(function)
    for op in reversed(list(function.walk())):
        if (expansion := _EXPANSIONS.get(type(op))) and (value := expansion(ir.Builder.before(op), op)):
            op.replace_with([value])
        elif op.has(ir.Trait.ELEMENTWISE) and isinstance(op.results[0].type, ir.TensorType):
            op.replace_with([_map_elements(op, result) for result in op.results])
    ir.erase_dead_ops(function)


def _map_elements(op: ir.Operation, result: ir.Value) -> ir.Value:
    def body(*elements: Scalar) -> Scalar:
        types = [each.shaped.element for each in op.results]
        scalar = elements[0].builder.add(op.create([each.value for each in elements], types, op.attributes))
        return elements[0].like(scalar.results[result.index])

    return elementwise(ir.Builder.before(op), op.operands, result.shaped.element, body)


def _is_static(*values: ir.Value) -> bool:
    return all(isinstance(value.type, ir.ShapedType) and value.type.is_static for value in values)


def _from_indices(
    builder: ir.Builder, sizes: Sequence[mixed.Size], element: ir.Type, at: Callable[[Scalar, list[Scalar]], ir.Value]
) -> ir.Value:
    def body(old: Scalar) -> Scalar:
        return old.like(at(old, [loop_index(old, loop) for loop in range(len(sizes))]))

    return generate(builder, sizes, element, body)


def _generate(builder: ir.Builder, op: tensor.GenerateOp) -> ir.Value | None:
    if any(inner.regions for inner in op.body.block):
        return None
    return _from_indices(
        builder,
        mixed.merge(op.result.shape, op.sizes),
        op.result.shaped.element,
        lambda near, indices: near.builder.inline(op.body.block, [index.value for index in indices])[0],
    )


def _free_sizes(builder: ir.Builder, op: arith.ConstantOp) -> ir.Value | None:
    """A list that has free sizes is written at each call."""
    if op.result.constant is not None or not isinstance(op.result.type, ir.TensorType) or op.result.known is None:
        return None
    elements = [constant(builder, size, op.result.type.element) for size in op.result.known.flat]
    return builder.value(tensor.FromElementsOp(elements, op.result.type))


def _reshape(builder: ir.Builder, op: tensor.ReshapeOp) -> ir.Value | None:
    return reshape(builder, op.source, op.result.shape) if _is_static(op.source, op.result) else None


def _dim(builder: ir.Builder, op: tensor.DimOp | memref.DimOp) -> ir.Value | None:
    """An axis that is chosen at run time looks its size up."""
    if op.index.constant is not None or not _is_static(op.source):
        return None
    return builder.value(tensor.ExtractOp(constant_tensor(builder, op.source.shape, ir.INDEX), [op.index]))


def _strided_read(builder: ir.Builder, op: bufferization.ToTensorOp) -> ir.Value | None:
    """Any strides can be read as addresses in the whole buffer, where each access is checked."""
    view = op.buffer.owner
    if not isinstance(view, memref.ReinterpretCastOp) or len(view.operands) > 1:
        return None
    if not is_plain(view.source) or root_of(view.source) is not view.source:
        return None
    whole = bufferization.ToTensorOp(view.source, ir.TensorType(view.source.shape, view.source.shaped.element))
    flat = reshape(builder, builder.value(whole), [view.source.shaped.size])

    def element(near: Scalar, indices: list[Scalar]) -> ir.Value:
        start = near.like(view.static_offsets[0], ir.INDEX)
        address = sum((index * stride for index, stride in zip(indices, view.static_strides, strict=True)), start)
        return near.builder.value(tensor.ExtractOp(flat, [address.value]))

    return _from_indices(builder, op.result.shape, flat.shaped.element, element) if _is_static(op.result) else None


def _pack(builder: ir.Builder, op: linalg.PackOp) -> ir.Value | None:
    if not _is_static(op.source, op.dest):
        return None
    packing, padded = Packing.of(op, op.source.shape, op.dest.shape), op.source
    if op.padding_value:
        high = [whole - size for whole, size in zip(packing.padded, op.source.shape, strict=True)]
        padded = pad(builder, op.source, [0] * len(high), high, op.padding_value)
    return rearrange(builder, reshape(builder, padded, packing.split), op.dest.shape, packing.inverse)


def _unpack(builder: ir.Builder, op: linalg.UnpackOp) -> ir.Value | None:
    if not _is_static(op.source, op.dest):
        return None
    packing, shape = Packing.of(op, op.dest.shape, op.source.shape), op.dest.shape
    padded = reshape(builder, rearrange(builder, op.source, packing.split, packing.order), packing.padded)
    return padded if padded.shape == shape else extract_slice(builder, padded, Slice.box([0] * len(shape), shape))


_EXPANSIONS: dict[type[ir.Operation], Callable[[ir.Builder, Any], ir.Value | None]] = {
    arith.ConstantOp: _free_sizes,
    tensor.GenerateOp: _generate,
    tensor.ReshapeOp: _reshape,
    linalg.PackOp: _pack,
    linalg.UnpackOp: _unpack,
    tensor.DimOp: _dim,
    memref.DimOp: _dim,
    bufferization.ToTensorOp: _strided_read,
}
