"""Rewrites the tensor ops that compute each element by a region into forms that kernels can take."""

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.builders import generic, loop_index
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty, reshape, size_of
from qfuse.transforms.bufferize.sizes import as_value, pad_amounts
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
        box = Slice(low, inner, [1] * len(low))
        op.replace_with([builder.value(tensor.InsertSliceOp(op.source, around, **box.arguments()))])


def expand_tensor_ops(function: ir.Operation) -> None:
    expand_pads(function)
    for op in list(function.walk()):
        if isinstance(op, tensor.GenerateOp) and not any(inner.regions for inner in op.body.block):
            op.replace_with([_as_generic(ir.Builder.before(op), op)])
        elif isinstance(op, tensor.ReshapeOp) and all(
            getattr(value.type, "is_static", False) for value in (op.source, op.result)
        ):
            op.replace_with([reshape(ir.Builder.before(op), op.source, op.result.shape)])


def _as_generic(builder: ir.Builder, op: tensor.GenerateOp) -> ir.Value:
    def body(old: Scalar) -> Scalar:
        indices = [loop_index(old, loop).value for loop in loops]
        return old.like(*old.builder.inline(op.body.block, indices))

    output = empty(builder, mixed.merge(op.result.shape, op.sizes), op.result.shaped.element)
    loops = range(len(output.shape))
    return generic(builder, [], (output, ir.dims(len(loops))), body, len(loops))
