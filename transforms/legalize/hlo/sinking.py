"""Rewrites an op to run on transposed tensors, so that a transpose before it can move to after it."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import Dimensions, GatherDimensions, dense, integers
from qfuse.dialects.hlo.declarations import ELEMENTWISE
from qfuse.dialects.hlo.shapes import inverse, is_elementwise, pick
from qfuse.dialects.hlo.trace import rebuild
from qfuse.dialects.tosa import ops_gen as tosa

PATTERNS = ir.Patterns()
# Attributes that name dimensions. Any other list has an entry for each dimension.
_AXES = ("dimensions", "dimension")
_WITH_AXES = (mhlo.ReverseOp, mhlo.SliceOp, mhlo.PadOp, mhlo.ConcatenateOp, mhlo.ReduceOp, mhlo.ReduceWindowOp)


def has_no_layout(value: ir.Value) -> bool:
    return not value.shape or value.constant is not None or isinstance(value.owner, mhlo.BroadcastInDimOp)


def _shared_permutation(op: ir.Operation) -> Dimensions | None:
    """The one transpose that all operands have been through, apart from those that can be had in any layout."""
    owners = [value.owner for value in op.operands if not has_no_layout(value)]
    found = {integers(owner, "permutation") if isinstance(owner, mhlo.TransposeOp) else None for owner in owners}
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


@PATTERNS.on(tosa.RescaleOp, *_WITH_AXES, *(mhlo.DIALECT.ops[f"mhlo.{name}"] for name in ELEMENTWISE))
def sink(op: ir.Operation, builder: ir.Builder) -> list[ir.Value] | None:
    """op(transpose(x)) becomes transpose(op(x)). A transpose of the last axis stays where `channels` has put it."""
    order = _shared_permutation(op) if takes_any_order(op) else None
    return permuted(builder, op, order) if order and (len(order) == 2 or order[-1] == len(order) - 1) else None


def permuted(builder: ir.Builder, op: ir.Operation, permutation: Sequence[int]) -> list[ir.Value]:
    """The op on tensors that this permutation turns into its own."""

    def untransposed(value: ir.Value) -> ir.Value:
        if len(value.shape) != len(permutation):
            return value
        if isinstance(value.owner, mhlo.TransposeOp) and integers(value.owner, "permutation") == tuple(permutation):
            return value.owner.operand
        return Tensor(builder, value).transpose(inverse(permutation)).value

    dropped = integers(op, "dimensions") if isinstance(op, mhlo.ReduceOp) else ()
    kept = [source for axis, source in enumerate(permutation) if axis not in dropped]
    after = list(map(sorted(kept).index, kept))
    types = [ir.TensorType(pick(result.shape, inverse(after)), result.shaped.element) for result in op.results]
    results = rebuild(builder, op, list(map(untransposed, op.operands)), types, _permuted_attributes(op, permutation))
    return [result.transpose(after).value for result in results]
