"""The conditions and rewrites of the layout rules."""

from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions, Dimensions, DotDimensions, dense, integers
from qfuse.dialects.hlo.shapes import inverse, pick
from qfuse.dialects.hlo.trace import rebuild
from qfuse.dialects.tosa import ops_gen as tosa

# Attributes that name dimensions. Any other list has an entry for each dimension.
_AXES = ("dimensions", "dimension")


def is_unusual(op: mhlo.ConvolutionOp) -> bool:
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


def weights_last(builder: ir.Builder, op: mhlo.DotGeneralOp) -> ir.Value:
    numbers, type = DotDimensions.of(op), op.result.shaped
    batching, free, _ = map(len, numbers.split(0, op.lhs.shaped.rank))
    order = [*range(batching), *range(batching + free, type.rank), *range(batching, batching + free)]
    swapped = {"dot_dimension_numbers": DotDimensions(*(numbers[index] for index in (1, 0, 3, 2))).attribute()}
    (product,) = rebuild(builder, op, [op.rhs, op.lhs], [ir.TensorType(pick(type.shape, order), type.element)], swapped)
    return product.transpose(inverse(order)).value


def _permutation(op: ir.Operation) -> Dimensions:
    return integers(op, "permutation")


def is_identity(op: mhlo.TransposeOp) -> bool:
    return _permutation(op) == tuple(range(op.result.shaped.rank))


def compose(builder: ir.Builder, first: mhlo.TransposeOp, second: mhlo.TransposeOp) -> ir.Value:
    return Tensor(builder, first.operand).transpose(pick(_permutation(first), _permutation(second))).value


def destinations(op: ir.Operation) -> Dimensions:
    """Where a transpose or a broadcast puts each dimension of its operand."""
    return inverse(_permutation(op)) if isinstance(op, mhlo.TransposeOp) else integers(op, "broadcast_dimensions")


def rebroadcast(builder: ir.Builder, first: ir.Operation, second: ir.Operation) -> ir.Value:
    axes = pick(destinations(second), destinations(first))
    return Tensor(builder, first.operands[0]).broadcast_to(second.results[0].shape, axes).value


def keeps_channels(transpose: mhlo.TransposeOp, op: tosa.RescaleOp) -> bool:
    return not op.per_channel or _permutation(transpose)[-1] == op.input.shaped.rank - 1


def sink_rescale(builder: ir.Builder, transpose: mhlo.TransposeOp, op: tosa.RescaleOp) -> ir.Value:
    type = transpose.operand.shaped.with_element(op.output.shaped.element)
    return (
        rebuild(builder, op, [transpose.operand, *op.operands[1:]], [type])[0].transpose(_permutation(transpose)).value
    )


def _has_no_layout(value: ir.Value) -> bool:
    return not value.shape or value.constant is not None or isinstance(value.owner, mhlo.BroadcastInDimOp)


def _shared_permutation(op: ir.Operation) -> Dimensions | None:
    """The one transpose that all operands have been through, apart from those that can be had in any layout."""
    owners = [value.owner for value in op.operands if not _has_no_layout(value)]
    found = {_permutation(owner) if isinstance(owner, mhlo.TransposeOp) else None for owner in owners}
    return found.pop() if len(found) == 1 else None


def can_sink(op: ir.Operation) -> bool:
    ranks = {value.shaped.rank for value in (*op.operands, *op.results)}
    return bool(_shared_permutation(op)) and not (isinstance(op, mhlo.BitcastConvertOp) and len(ranks) > 1)


def _permuted_attributes(op: ir.Operation, permutation: Sequence[int]) -> dict[str, ir.Attribute]:
    changes: dict[str, ir.Attribute] = {}
    for name in op.DEFINITION.attrs:
        match op.attributes.get(name):
            case ir.IntegerAttr(axis) if name in _AXES:
                changes[name] = ir.IntegerAttr(permutation[axis])
            case ir.DenseElements() if name in _AXES:
                changes[name] = dense(sorted(pick(permutation, integers(op, name))))
            case ir.DenseElements(array=array):
                entries = array.reshape((-1, 2) if name == "padding" else -1)
                changes[name] = ir.DenseElements.of(entries[list(inverse(permutation))], ir.I64)
    return changes


def sink(builder: ir.Builder, op: ir.Operation) -> list[ir.Value]:
    """op(transpose(x)) becomes transpose(op(x))."""
    permutation = _shared_permutation(op)
    assert permutation

    def untransposed(value: ir.Value) -> ir.Value:
        if isinstance(value.owner, mhlo.TransposeOp) and value.shape:
            return value.owner.operand
        return Tensor(builder, value).transpose(inverse(permutation)).value if value.shape else value

    dropped = integers(op, "dimensions") if isinstance(op, mhlo.ReduceOp) else ()
    kept = [source for axis, source in enumerate(permutation) if axis not in dropped]
    after = list(map(sorted(kept).index, kept))
    types = [ir.TensorType(pick(result.shape, inverse(after)), result.shaped.element) for result in op.results]
    results = rebuild(builder, op, list(map(untransposed, op.operands)), types, _permuted_attributes(op, permutation))
    return [result.transpose(after).value for result in results]
