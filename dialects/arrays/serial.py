"""Loops over single elements, for work in which each step depends on the last, such as sorting.

Numbers and whole tensors are both `Scalar`s here, and share one builder. A carried tensor changes in place.
"""

from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar, as_value
from qfuse.dialects.arrays.control import fill, for_scalars
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty

Index = Scalar | int
Step = Callable[..., Sequence[Scalar]]


def enter(*tensors: Tensor) -> list[Scalar]:
    builder = for_scalars(tensors[0])
    return [Scalar(builder, each.value) for each in tensors]


def unset(near: Scalar, shape: Sequence[int], element: ir.Type) -> Scalar:
    return Scalar(near.builder, empty(near.builder, shape, element))


def index(near: Scalar, at: Index) -> Scalar:
    return at.to(ir.INDEX) if isinstance(at, Scalar) else Scalar(near.builder, as_value(near.builder, at))


def put(x: Scalar, element: Scalar, *place: Index) -> Scalar:
    return x.emit(tensor.InsertOp(element.value, x.value, [index(x, at).value for at in place]))


def run_of(matrix: Scalar, row: Index, start: Index, length: int) -> ir.Value:
    """Part of a row, as a matrix."""
    corner = [each.value if isinstance(each, Scalar) else each for each in (row, start)]
    type, box = ir.TensorType((1, length), matrix.element), Slice(corner, [1, length], [1, 1]).arguments()
    return matrix.builder.value(tensor.ExtractSliceOp(matrix.value, result_type=type, **box))


def _region(near: Scalar, types: Sequence[ir.Type], end: Callable[..., ir.Operation]) -> ir.Region:
    block = ir.Block(types)
    return fill(near.builder, block, lambda: end(*map(near.like, block.arguments)))


def _yielding(step: Step) -> Callable[..., ir.Operation]:
    return lambda *arguments: scf.YieldOp([each.value for each in step(*arguments)])


def count(end: Index, carried: Sequence[Scalar], step: Step) -> list[Scalar]:
    """`step(counter, *carried)` gives the next carried values, for each counter from 0 to before `end`."""
    near, types = carried[0], [each.type for each in carried]
    lower, upper, stride = (index(near, bound).value for bound in (0, end, 1))
    body = _region(near, [ir.INDEX, *types], _yielding(step))
    loop = scf.ForOp(lower, upper, stride, [each.value for each in carried], types, body=body)
    return list(map(near.like, near.builder.add(loop).results))


def repeat(carried: Sequence[Scalar], condition: Callable[..., Scalar], step: Step) -> list[Scalar]:
    """While `condition(*carried)` holds, `step(*carried)` gives the next carried values."""
    near, types = carried[0], [each.type for each in carried]
    before = _region(near, types, lambda *x: scf.ConditionOp(condition(*x).value, [each.value for each in x]))
    loop = scf.WhileOp(
        [each.value for each in carried], types, before=before, after=_region(near, types, _yielding(step))
    )
    return list(map(near.like, near.builder.add(loop).results))
