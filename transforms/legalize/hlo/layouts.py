"""Works out the orders of axes that convolutions, dots, transposes and broadcasts get when they are rewritten."""

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions, Dimensions, DotDimensions, dense, integers
from qfuse.dialects.hlo.shapes import inverse, pick


def is_unusual(op: mhlo.ConvolutionOp) -> bool:
    """Whether it is anything but NHWC x HWIO -> NHWC, with the window in its own order."""
    usual = ConvDimensions.channels_last(op.result.shaped.rank)
    return ConvDimensions.of(op) != usual or any(integers(op, "window_reversal"))


def channels_last(builder: ir.Builder, op: mhlo.ConvolutionOp) -> ir.Value:
    numbers, type = ConvDimensions.of(op), op.result.shaped
    image, kernel = Tensor(builder, op.lhs).transpose(numbers.input), Tensor(builder, op.rhs).transpose(numbers.kernel)
    if flipped := np.flatnonzero(integers(op, "window_reversal")).tolist():
        kernel = kernel.emit(mhlo.ReverseOp(kernel.value, kernel.value.type, dimensions=dense(flipped)))
    attributes = op.attributes | {"dimension_numbers": ConvDimensions.channels_last(type.rank).attribute()}
    attributes.pop("window_reversal", None)
    new = op.create(
        [image.value, kernel.value], [ir.TensorType(pick(type.shape, numbers.output), type.element)], attributes
    )
    return image.emit(new).transpose(inverse(numbers.output)).value


def has_weights_first(op: mhlo.DotGeneralOp) -> bool:
    return op.lhs.constant is not None and op.rhs.constant is None


def _swapped_order(op: mhlo.DotGeneralOp) -> Dimensions:
    """Swapping the factors turns a result of [batch, rows, columns] into one of [batch, columns, rows]."""
    batch, rows, _ = map(len, DotDimensions.of(op).split(0, op.lhs.shaped.rank))
    return (*range(batch), *range(batch + rows, op.result.shaped.rank), *range(batch, batch + rows))


def swapped_numbers(op: mhlo.DotGeneralOp) -> ir.Attribute:
    lhs_batching, rhs_batching, lhs_contracting, rhs_contracting = DotDimensions.of(op)
    return DotDimensions(rhs_batching, lhs_batching, rhs_contracting, lhs_contracting).attribute()


def swapped_type(op: mhlo.DotGeneralOp) -> ir.Type:
    return ir.TensorType(pick(op.result.shape, _swapped_order(op)), op.result.shaped.element)


def order_after_swap(op: mhlo.DotGeneralOp) -> ir.DenseElements:
    return dense(inverse(_swapped_order(op)))


def destinations(op: ir.Operation) -> Dimensions:
    """Where a transpose or a broadcast puts each dimension of its operand."""
    if isinstance(op, mhlo.TransposeOp):
        return inverse(integers(op, "permutation"))
    return integers(op, "broadcast_dimensions")


def keeps_order(op: ir.Operation) -> bool:
    return list(destinations(op)) == sorted(destinations(op))


def order_after_both(first: mhlo.TransposeOp, second: mhlo.TransposeOp) -> ir.DenseElements:
    return dense(pick(integers(first, "permutation"), integers(second, "permutation")))


def destinations_after_both(first: ir.Operation, second: ir.Operation) -> ir.DenseElements:
    return dense(pick(destinations(second), destinations(first)))


def last_two_swapped(value: ir.Value) -> ir.DenseElements:
    *batch, rows, columns = range(len(value.shape))
    return dense((*batch, columns, rows))


def turns_matrices(source: ir.Value, turn: mhlo.TransposeOp, result: mhlo.ReshapeOp) -> bool:
    """Whether the reshapes around a transpose of the last two axes only merge the others, and split them again."""
    shape = source.shape
    is_turn = len(shape) > 1 and integers(turn, "permutation") == (0, 2, 1) and turn.operand.shape[1:] == shape[-2:]
    return is_turn and result.result.shape == (*shape[:-2], shape[-1], shape[-2])
