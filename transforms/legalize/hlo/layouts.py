"""The conditions and rewrites of the layout rules."""

from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions, Dimensions, DotDimensions, GatherDimensions, dense, integers
from qfuse.dialects.hlo.shapes import inverse, is_elementwise, pick
from qfuse.dialects.hlo.trace import rebuild
from qfuse.dialects.tosa import ops_gen as tosa

# Attributes that name dimensions. Any other list has an entry for each dimension.
_AXES = ("dimensions", "dimension")
_WITH_AXES = (mhlo.ReverseOp, mhlo.SliceOp, mhlo.PadOp, mhlo.ConcatenateOp, mhlo.ReduceOp, mhlo.ReduceWindowOp)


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


def has_no_layout(value: ir.Value) -> bool:
    return not value.shape or value.constant is not None or isinstance(value.owner, mhlo.BroadcastInDimOp)


def _shared_permutation(op: ir.Operation) -> Dimensions | None:
    """The one transpose that all operands have been through, apart from those that can be had in any layout."""
    owners = [value.owner for value in op.operands if not has_no_layout(value)]
    found = {_permutation(owner) if isinstance(owner, mhlo.TransposeOp) else None for owner in owners}
    return found.pop() if len(found) == 1 else None


def taken_axis(op: ir.Operation) -> int | None:
    """The axis along which a gather takes whole slices by a vector of indices, if that is all that it does."""
    numbers, shape = GatherDimensions.of(op), op.operands[0].shape
    axis = numbers.start_index_map[0] if numbers.start_index_map else 0
    whole = tuple(1 if each == axis else size for each, size in enumerate(shape))
    is_take = numbers == _taking(axis, len(shape)) and len(op.operands[1].shape) == 1
    return axis if is_take and integers(op, "slice_sizes") == whole else None


def _taking(axis: int, rank: int) -> GatherDimensions:
    others = tuple(each for each in range(rank) if each != axis)
    return GatherDimensions(others, (axis,), start_index_map=(axis,), index_vector_dim=1)


def takes_any_order(op: ir.Operation) -> bool:
    """Whether `permuted` can rewrite the op."""
    if isinstance(op, tosa.RescaleOp):
        return not op.per_channel
    if isinstance(op, mhlo.GatherOp):
        return taken_axis(op) is not None
    if isinstance(op, mhlo.BitcastConvertOp):
        return op.operand.shape == op.result.shape
    return op.name.startswith("mhlo.") and (is_elementwise(op) or isinstance(op, _WITH_AXES))


def can_sink(op: ir.Operation) -> bool:
    """Where a transpose moves the last axis, `channels` has chosen its place."""
    order = _shared_permutation(op) if takes_any_order(op) else None
    return bool(order and (len(order) == 2 or order[-1] == len(order) - 1))


def _permuted_attributes(op: ir.Operation, permutation: Sequence[int]) -> dict[str, ir.Attribute]:
    changes: dict[str, ir.Attribute] = {}
    if isinstance(op, mhlo.GatherOp):
        changes["dimension_numbers"] = _taking(permutation[taken_axis(op) or 0], len(permutation)).attribute()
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
    return permuted(builder, op, _shared_permutation(op) or ())


def permuted(builder: ir.Builder, op: ir.Operation, permutation: Sequence[int]) -> list[ir.Value]:
    """The op on tensors that this permutation turns into its own."""

    def untransposed(value: ir.Value) -> ir.Value:
        if len(value.shape) != len(permutation):
            return value
        if isinstance(value.owner, mhlo.TransposeOp) and _permutation(value.owner) == tuple(permutation):
            return value.owner.operand
        return Tensor(builder, value).transpose(inverse(permutation)).value

    dropped = integers(op, "dimensions") if isinstance(op, mhlo.ReduceOp) else ()
    kept = [source for axis, source in enumerate(permutation) if axis not in dropped]
    after = list(map(sorted(kept).index, kept))
    types = [ir.TensorType(pick(result.shape, inverse(after)), result.shaped.element) for result in op.results]
    results = rebuild(builder, op, list(map(untransposed, op.operands)), types, _permuted_attributes(op, permutation))
    return [result.transpose(after).value for result in results]
